"""What `/metrics` says of the work of all of the service's processes."""

import os
import signal

from testbed.faults import Fault, Reply, in_turn
from tests.support.gateways import file_target
from tests.support.mounts import need_mounts
from tests.support.services import ask, eventually
from tests.support.trees import noise, write_tree

MIB = 1 << 20


def test_requests_are_counted_under_labels_that_no_client_chooses(api, base):
    def calls(word):
        api.call("show", ref="base")
        api.post("show", {"ref": word, "repo": f"/{word}"})
        api.exchange("GET", f"/{word}")
        api.exchange("GET", file_target(ref=word, path=word))
        api.metrics()
        return api.metrics()

    first, second = calls("apple"), calls("pear")
    assert first.keys() == second.keys() and not any("apple" in name for name in first)
    assert second["vhs_requests_total show 200"] == second["vhs_requests_total unknown 404"] == 2
    assert second["vhs_request_duration_seconds_count show"] == 4


def test_mounts_their_writes_and_their_quotas(api, repo, source, tmp_path):
    need_mounts()
    repo.pack(write_tree(source, {"file": noise(2 * MIB)}), name="tree")
    repo.pack(source / "file", name="image")
    tree, image, drive = (tmp_path / name for name in ("tree", "image", "drive"))
    api.call("mount", ref="tree", directory=tree, writable=True, quota="8M")
    api.call("mount", ref="image", directory=image, writable=True)
    idle = api.metrics()
    assert (idle["vhs_mounts running"], idle["vhs_unsaved_bytes"], idle["vhs_quota_bytes"]) == (2, 0, 8 * MIB)

    assert (tree / "file").read_bytes() == noise(2 * MIB)  # Which the server fetches.
    write_tree(tree, {"large": noise(4 * MIB, 1)})
    written = api.metrics()
    assert written["vhs_store_fetched_bytes_total"] >= idle["vhs_store_fetched_bytes_total"] + 2 * MIB
    assert written["vhs_mounts_unsaved"] == 1 and 4 * MIB <= written["vhs_unsaved_bytes"] < 4.1 * MIB
    assert written["vhs_quota_used_bytes"] >= 4 * MIB and 0.5 <= written["vhs_quota_fullest_ratio"] < 0.6

    stored = api.call("pack", source=tree)["bytes_stored"]
    saved = api.metrics()
    assert (saved["vhs_unsaved_bytes"], saved["vhs_store_stored_bytes_total"]) == (0, stored)
    write_tree(tree, {"small": "x"})
    with (image / "file").open("r+b") as file:
        file.write(bytes(MIB))
    assert MIB < api.metrics()["vhs_unsaved_bytes"] < 1.1 * MIB

    api.call("mount", ref="drive", directory=drive, writable=True, create=True, save_every="1s")
    write_tree(drive, {"file": noise(MIB, 2)})
    eventually(lambda: api.metrics()["vhs_store_stored_bytes_total"] > stored + MIB)  # By a saver.

    os.kill(api.call("host_status")["gateway_pid"], signal.SIGKILL)
    eventually(lambda: ask("status")["gateway_pid"] is None)
    api.close()
    assert api.metrics()["vhs_store_stored_bytes_total"] > stored + MIB


def test_caches_retries_and_errors(serve, relay, s3_url, source, tmp_path):
    api = serve("--repo", s3_url)
    api.call("pack", source=write_tree(source, {"file": noise(MIB)}), name="base")
    api.call("cache_clear")

    def change_by(method, **fields):
        before = api.metrics()
        api.post(method, fields)
        return {name: value - before.get(name, 0) for name, value in api.metrics().items()}

    cold, warm = (change_by("restore", ref="base", target=tmp_path / name) for name in ("cold", "warm"))
    assert cold["vhs_cache_misses_total disk"] and cold["vhs_store_fetched_bytes_total"] >= MIB
    assert warm["vhs_cache_hits_total disk"] and warm["vhs_cache_hits_total memory"]
    assert warm["vhs_cache_misses_total disk"] == warm["vhs_store_fetched_bytes_total"] == 0

    relay.rule = in_turn(Fault.SLOW_DOWN, Fault.SLOW_DOWN, key_part="names/")
    retried = change_by("show", ref="base")
    assert retried["vhs_store_retries_total"] >= 2 and retried["vhs_store_errors_total"] == 0
    relay.rule = in_turn(Reply.error(403, "AccessDenied"), key_part="names/")
    assert change_by("show", ref="base")["vhs_store_errors_total"] == 1


def test_a_listing_that_hangs_holds_up_no_scrape(serve):
    changes = {
        "mount/listing.py": "import time; list_mounts = lambda *_: time.sleep(600)",
        "host/http/metrics.py": "_WAIT_SECONDS = 0.05",
    }
    metrics = serve(changes=changes).metrics()
    assert "vhs_calls_in_flight" in metrics and "vhs_mounts running" not in metrics
