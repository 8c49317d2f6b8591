import fcntl
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import vhs
from tests.support.commands import CommandLine
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.cache import frames
from vhs.format.records import Frame

VHS_WITHOUT_DUPLICATES = """
from vhs.cli.main import run
from vhs.store.s3 import stragglers
stragglers.FIRST_STALL = stragglers.SHORTEST_STALL = 600
run()
"""


def cached_files(folder):
    return [path for path in Path(folder).rglob("*") if path.is_file()]


def test_a_host_that_has_the_base_fetches_only_the_child(new_host, workspace, pack_bytes, tmp_path):
    writer = new_host()
    writer.pack(workspace, name="agent")
    new_host(cache_dir=tmp_path / "cache").restore("agent", tmp_path / "base")
    write_tree(workspace, {"src/0/0.txt": noise(50_000, 1), "src/9/new": noise(50_000, 2)})
    child = writer.pack(workspace, name="agent")
    later_process = new_host(cache_dir=tmp_path / "cache")
    pack_bytes()
    later_process.restore("agent", tmp_path / "child")
    assert 100_000 < pack_bytes() <= child.bytes_stored
    assert_same_tree(workspace, tmp_path / "child")


def test_restores_that_run_together_fetch_each_frame_once(
    new_host, s3_url, workspace, relay, pack_bytes, tmp_path
):
    saved = new_host().pack(workspace, name="base")
    pack_bytes()
    relay.delay = 0.2
    command = [sys.executable, "-c", VHS_WITHOUT_DUPLICATES, "restore", "base", "--repo", s3_url]
    running = [subprocess.Popen([*command, tmp_path / f"out-{n}"]) for n in range(4)]
    for n, process in enumerate(running):
        assert process.wait() == 0
        assert_same_tree(workspace, tmp_path / f"out-{n}")
    assert pack_bytes() <= saved.bytes_stored * 1.01


def test_a_stopped_fetcher_delays_others_but_does_not_stop_them(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "_WAIT_SECONDS", 0.1)
    monkeypatch.delattr(fcntl, "F_OFD_SETLK", raising=False)  # As in conda-forge's and uv's Pythons.
    cache = frames.FrameCache(vhs.cache.folder.CacheFolder(str(tmp_path)), "scope")
    frame = Frame(bytes(16), 0, 4, 4)
    waits = []

    def stopped(wanted):
        assert cache.get(wanted, lambda _: {frame: b"data"}, lambda: waits.append(1)) == {frame: b"data"}
        return {frame: b"data"}

    assert cache.get([frame], stopped, lambda: None) == {frame: b"data"}
    assert waits


def test_the_cache_is_bounded_and_drops_what_was_used_longest_ago(new_host, pack_bytes, tmp_path):
    writer = new_host()
    for seed, name in enumerate(("one", "two", "three")):
        writer.pack(write_tree(tmp_path / name, {"data": noise(4 << 20, seed)}), name=name)
    host = new_host(cache_size="10M")
    for turn, name in enumerate(("one", "two", "one", "three")):
        host.restore(name, tmp_path / f"out-{turn}")
        assert sum(path.stat().st_size for path in cached_files(host.cache_info().location)) <= 10 << 20
    assert host.cache_warm("one").bytes_fetched == host.cache_warm("three").bytes_fetched == 0
    assert host.cache_warm("two").bytes_fetched >= 2 << 20


@pytest.mark.parametrize("size", [0, "1M"])
def test_a_cache_smaller_than_the_snapshot_still_works(new_host, workspace, tmp_path, size):
    host = new_host(cache_size=size)
    host.pack(workspace, name="base")
    assert host.pack(workspace, name="base").bytes_stored < 10_000
    host.restore("base", tmp_path / "out")
    assert_same_tree(workspace, tmp_path / "out")
    assert host.cache_info().size <= host.cache_info().limit


@pytest.mark.parametrize(
    "harm", [lambda data: b"", lambda data: bytes(len(data)), lambda data: data[:9] + b"?" + data[9:-1]]
)
def test_damage_to_the_cache_only_costs_a_fetch(new_host, workspace, pack_bytes, tmp_path, harm, caplog):
    new_host(cache_dir=tmp_path / "cache").pack(workspace, name="base")
    for path in cached_files(tmp_path / "cache"):
        path.write_bytes(harm(path.read_bytes()))
    host = new_host(cache_dir=tmp_path / "cache")
    host.restore("base", tmp_path / "out")
    assert_same_tree(workspace, tmp_path / "out")
    assert pack_bytes() >= 20 << 20
    assert host.cache_warm("base").bytes_fetched == 0
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_a_frame_that_was_bad_in_the_bucket_is_not_kept(new_host, s3_server, s3_url, source, tmp_path):
    new_host().pack(write_tree(source, {"file": noise(100_000)}), name="base")
    client, prefix = s3_server.client(), s3_url.split("/", 3)[3]
    (item,) = client.list_objects_v2(Bucket=s3_server.bucket, Prefix=f"{prefix}/packs/")["Contents"]
    place = {"Bucket": s3_server.bucket, "Key": item["Key"]}
    good = client.get_object(**place)["Body"].read()
    client.put_object(**place, Body=bytes([good[0] ^ 1]) + good[1:])
    host = new_host()
    with pytest.raises(vhs.DamagedError, match="file"):
        host.restore("base", tmp_path / "out")
    client.put_object(**place, Body=good)
    host.restore("base", tmp_path / "out", overwrite=True)
    assert_same_tree(source, tmp_path / "out")


def test_the_cache_is_private_to_its_user(new_host, workspace, tmp_path):
    mask = os.umask(0)
    try:
        new_host(cache_dir=tmp_path / "cache").pack(workspace)
    finally:
        os.umask(mask)
    (own,) = (tmp_path / "cache").iterdir()
    assert stat.S_IMODE(own.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in cached_files(own)} == {0o600}


def test_info_warm_and_clear(new_host, s3_url, workspace, pack_bytes, tmp_path):
    saved = new_host().pack(workspace, name="base")
    cli = CommandLine(s3_url)
    bystander = Path(os.environ["VHS_CACHE_DIR"], "not-ours")
    write_tree(bystander.parent, {bystander.name: "kept"})
    assert cli.json("cache", "info")["size"] == 0
    warmed = cli.json("cache", "warm", "base")
    assert warmed["bytes_fetched"] == warmed["size"] > 20 << 20
    info = cli.json("cache", "info", env={"VHS_CACHE_SIZE": "2G"})
    assert info["size"] > info["bytes_in_frames"] >= saved.bytes_stored * 0.99
    assert info["limit"] == 2 << 30
    pack_bytes()
    cli("restore", "base", tmp_path / "out")
    assert pack_bytes() == 0
    assert cli.json("cache", "clear")["bytes_freed"] >= info["size"]
    assert cli.json("cache", "info")["size"] == 0
    assert bystander.read_text() == "kept"
    assert "VHS_CACHE_SIZE" in cli("cache", "info", env={"VHS_CACHE_SIZE": "lots"}, status=2).stderr
