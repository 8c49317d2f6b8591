import os
import threading
import time

import pytest

import vhs
from benchmarks.compare import fingerprint
from testbed.faults import Reply, at_random
from testbed.relay import round_trips
from tests.support.commands import CommandLine
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.context import host as host_module
from vhs.packs import writer as pack_writer
from vhs.store.s3 import S3Store


def test_another_host_restores_in_few_large_requests(new_host, workspace, relay, tmp_path):
    saved = new_host().pack(workspace, name="base")
    reader = new_host()
    relay.clear()
    reader.restore("base", tmp_path / "out")
    assert_same_tree(workspace, tmp_path / "out")
    assert len(relay.requests) <= 16  # There are some 40 frames.
    assert sum(request.bytes_down for request in relay.requests) < saved.bytes_stored * 1.01


def test_a_warm_save_takes_at_most_five_round_trips_and_lists_nothing(new_host, workspace, relay):
    host = new_host()
    host.pack(workspace, name="agent")
    (workspace / "src/0/0.txt").write_text("edited")
    relay.delay = 0.25  # Long enough that requests sent together overlap on a busy machine.
    relay.clear()
    saved = host.pack(workspace, name="agent")
    assert saved.bytes_read == len("edited")
    assert round_trips(relay.requests) <= 5
    assert [request for request in relay.requests if not request.key] == []
    assert [
        request for request in relay.requests if request.method == "GET" and "/packs/" in request.key
    ] == []


def test_packs_go_up_while_the_source_is_still_being_read(new_host, source, relay):
    write_tree(source, {"large": noise(48 << 20)})
    host = new_host(threads=1)
    uploaded = threading.Event()
    relay.rule = lambda request: uploaded.set() if "/packs/" in request.key else None
    add, frames = pack_writer.PackWriter.add, []

    def add_and_wait_halfway(self, plain, kind):
        frames.append(len(plain))
        assert sum(frames) < 24 << 20 or uploaded.wait(60)
        return add(self, plain, kind)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pack_writer.PackWriter, "add", add_and_wait_halfway)
        host.pack(source)
    assert sum(frames) >= 48 << 20


def test_a_slow_link_holds_reading_back(new_host, source, monkeypatch):
    monkeypatch.setattr(host_module, "_UPLOAD_BYTES", 4 << 20)
    monkeypatch.setattr(pack_writer, "PACK_SIZE", 1 << 20)
    write_tree(source, {"large": noise(40 << 20)})
    host = new_host(threads=2)
    put, add = S3Store.put, pack_writer.PackWriter.add
    compressed, sent, backlog = [], [], []

    def slow_put(self, key, parts):
        time.sleep(0.03)
        put(self, key, parts)
        sent.append(sum(map(len, parts)))

    def counting_add(self, plain, kind):
        compressed.append(len(plain))
        backlog.append(sum(compressed) - sum(sent))
        return add(self, plain, kind)

    monkeypatch.setattr(S3Store, "put", slow_put)
    monkeypatch.setattr(pack_writer.PackWriter, "add", counting_add)
    host.pack(source)
    # The budget, the pack that is filling, and for each thread one that waits to go up.
    assert max(backlog) < 12 << 20


def test_a_slow_disk_holds_fetching_back(new_host, source, monkeypatch, tmp_path):
    write_tree(source, {"large": noise(40 << 20)})
    new_host().pack(source, name="large")
    monkeypatch.setattr(host_module, "_DOWNLOAD_BYTES", 9 << 20)
    host = new_host()
    read_range, decompress = S3Store.read_range, vhs.format.frames.decompress
    fetched, decoded, backlog = [], [], []

    def counting_read(self, key, start, length):
        fetched.append(length)
        backlog.append(sum(fetched) - sum(decoded))
        return read_range(self, key, start, length)

    def slow_decompress(stored, *rest):
        time.sleep(0.01)
        decoded.append(len(stored))
        return decompress(stored, *rest)

    monkeypatch.setattr(S3Store, "read_range", counting_read)
    monkeypatch.setattr(vhs.format.frames, "decompress", slow_decompress)
    host.restore("large", tmp_path / "out")
    assert sum(fetched) >= 40 << 20
    assert max(backlog) <= 9 << 20


def test_a_cold_host_stores_little_of_what_the_repository_has(new_host, workspace, tmp_path):
    first = new_host().pack(workspace, name="first")
    (workspace / "src/0/0.txt").write_text("edited")
    second = new_host().pack(workspace, name="unrelated")
    assert second.bytes_read >= 20 << 20
    assert second.bytes_stored < first.bytes_stored / 100
    new_host().restore("unrelated", tmp_path / "out")
    assert_same_tree(workspace, tmp_path / "out")


@pytest.mark.parametrize("seed", range(3))
def test_a_tenth_of_all_requests_failing_changes_nothing(new_host, workspace, relay, tmp_path, seed):
    relay.rule = at_random(0.1, seed)
    writer, expected, parent = new_host(), {}, None
    for turn in range(5):
        (workspace / "turn").write_bytes(noise(100_000, turn))
        saved = writer.pack(workspace, name="agent")
        assert saved.parent == parent
        expected[parent := saved.id] = fingerprint(workspace)
    reader = new_host()
    assert [snapshot.id for snapshot in reader.list(name="agent")] == list(expected)[::-1]
    for snapshot_id, tree in expected.items():
        reader.restore(snapshot_id, tmp_path / "out", overwrite=True)
        assert_same_tree(tree, tmp_path / "out")
    assert any(request.fault for request in relay.requests)


def test_eight_processes_with_their_own_caches_share_one_bucket(s3_url, tmp_path):
    cli = CommandLine(s3_url)
    shared = {f"shared/{index}": noise(200_000, index) for index in range(10)}
    trees = [write_tree(tmp_path / f"tree-{n}", shared | {"own": noise(1 << 20, 100 + n)}) for n in range(8)]

    def at_once(commands):
        hosts = [{"VHS_CACHE_DIR": str(tmp_path / f"cache-{n}")} for n in range(8)]
        running = [cli.start(*words, env=host) for words, host in zip(commands, hosts, strict=True)]
        for process in running:
            _, stderr = process.communicate()
            assert process.returncode == 0, stderr

    at_once(("pack", trees[n], "--name", f"host-{n}") for n in range(8))  # They race to create it, too.
    at_once(
        ("restore", f"host-{n + 1}", tmp_path / f"out-{n + 1}")
        if n % 2 == 0
        else ("pack", trees[n], "--name", f"host-{n}")
        for n in range(8)
    )
    at_once(("restore", f"host-{7 - n}", tmp_path / f"out-{7 - n}", "--overwrite") for n in range(8))
    for n in range(8):
        assert_same_tree(trees[n], tmp_path / f"out-{n}")
    assert len(cli.json("list")["items"]) == 12
    cli("verify", "--read-data")


def refuse_writes(request):
    return None if request.method in ("GET", "HEAD") else Reply.error(403, "AccessDenied")


def test_reading_needs_no_right_to_write(new_host, workspace, relay, tmp_path):
    new_host().pack(workspace, name="base")
    relay.rule = refuse_writes
    reader = new_host()
    reader.restore("base", tmp_path / "out")
    assert_same_tree(workspace, tmp_path / "out")
    assert reader.cat("base", "src/0/0.txt") == (workspace / "src/0/0.txt").read_bytes()
    assert len(reader.list()) == reader.verify(read_data=True).snapshots == 1
    assert not any(request.fault for request in relay.requests)


def test_only_gc_needs_the_right_to_delete(new_host, source, relay):
    def refuse_deletes(request):
        return Reply.error(403, "AccessDenied") if request.method in ("DELETE", "POST") else None

    relay.rule = refuse_deletes
    host = new_host()
    first, second = (host.pack(write_tree(source, {"file": text}), name="agent") for text in "12")
    host.forget(first.id)
    assert [snapshot.id for snapshot in host.list()] == [second.id]
    host.name_delete("agent")
    assert len(host.list()) == 0


def test_each_bad_setting_has_its_own_line_and_status(new_host, s3_url, relay, source):
    new_host()
    secret = os.environ["AWS_SECRET_ACCESS_KEY"]
    missing = CommandLine("s3://no-such-bucket/prefix")("pack", source, status=3)
    relay.rule = refuse_writes
    read_only = CommandLine(s3_url)("pack", source, status=1)
    relay.rule = lambda request: Reply.error(403, "SignatureDoesNotMatch", f"signed with {secret}")
    wrong_keys = CommandLine(s3_url)("list", status=1)
    for result, words in (
        (missing, "does not exist"),
        (read_only, "lack the right"),
        (wrong_keys, "not valid"),
    ):
        assert words in result.stderr
        assert result.stderr.count("\n") == 1
        assert secret not in result.stderr + result.stdout
