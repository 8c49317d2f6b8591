import os
import random
import subprocess
import time
from pathlib import Path

import pytest

import vhs
from tests.support.archives import write_sparse
from tests.support.needs import need_root
from tests.support.packs import decoded_bytes, objects, pack_bytes
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.catalog.refs import resolve
from vhs.catalog.roots import read_control, update_control
from vhs.format.records import Extent
from vhs.snapshot.reader import Reader
from vhs.store.local import LocalStore

MIB = 1 << 20


def assert_whole(repo, ref, expected, tmp_path):
    target = tmp_path / os.urandom(8).hex()
    with vhs.Repository.open(repo.location, cache_dir=f"{target}-cache") as cold:
        cold.restore(ref, target)
        cold.verify(read_data=True)
    assert_same_tree(expected, target)


def thin_out(repo, source, every=4):
    """Leave the name `a` at a snapshot that uses one file in `every` of a forgotten one's."""
    first = repo.pack(write_tree(source, {f"f{n:03}": noise(20_000, n) for n in range(100)}), name="a")
    for n in range(100):
        if n % every:
            (source / f"f{n:03}").unlink()
    second = repo.pack(source, name="a")
    repo.forget(first)
    return second


def control_of(repo):
    return read_control(repo._repo)[0]


def test_nothing_is_written_while_everything_is_in_use(repo, source):
    for n in range(3):
        repo.pack(write_tree(source, {"f": noise(300_000, n)}), name="a")
    before = objects(repo)
    for settings in {"grace": 0}, {"thorough": True}:
        assert repo.gc(**settings).packs_deleted == 0
    assert objects(repo) == before


def test_a_root_is_read_once_if_nothing_goes_and_thrice_if_a_snapshot_expires(repo, source, monkeypatch):
    for n in range(3):
        repo.pack(write_tree(source, {"f": noise(100_000, n)}), name="a")
    repo.fork("a", "bystander")
    keys, read = [], LocalStore.read
    monkeypatch.setattr(LocalStore, "read", lambda store, key: keys.append(key) or read(store, key))
    repo.gc(grace=0)
    assert keys.count("names/bystander") == 1
    repo.name_set("a", keep_last=1)
    assert repo.gc(grace=0).packs_deleted == 2
    assert keys.count("names/bystander") == 1 + 3


def test_unused_packs_go_once_past_the_grace(repo, source, tmp_path):
    repo.forget(repo.pack(write_tree(source, {"f": noise(MIB, 1)})))
    kept = repo.pack(write_tree(source, {"f": noise(1000, 2)}))
    spared = repo.gc()
    assert (spared.packs_deleted, spared.bytes_in_grace > MIB) == (0, True)
    for key in objects(repo, "packs/"):
        os.utime(tmp_path / "repo" / key, (time.time() - 3700,) * 2)
    assert repo.gc().bytes_freed == spared.bytes_in_grace
    assert pack_bytes(repo) == kept.bytes_stored
    assert_whole(repo, kept, source, tmp_path)


def test_a_dry_run_foretells_the_run_and_changes_nothing(repo, source):
    thin_out(repo, source)
    expired = repo.pack(write_tree(source, {"more": noise(MIB)}), expires=1e-6)
    repo.fork("a", "brief", expires=1e-6)
    before = objects(repo)
    foretold = repo.gc(grace=0, dry_run=True)
    assert objects(repo) == before
    done = repo.gc(grace=0)
    assert (done.expired_names, done.expired_snapshots) == (("brief",), (expired.id,))
    assert done.bytes_freed == pytest.approx(foretold.bytes_freed, rel=0.01)
    sizes = {"bytes_freed": 0, "bytes_written": 0}
    assert foretold.replace(dry_run=False, **sizes) == done.replace(**sizes)


@pytest.mark.parametrize("kind", ["plain", "encrypted", "s3"])
def test_compaction_keeps_ids_and_moves_every_holder(request, source, tmp_path, kind):
    if kind == "encrypted":
        request.getfixturevalue("encrypted")
    location = request.getfixturevalue("s3_url") if kind == "s3" else tmp_path / "repo"
    with vhs.Repository.open(location, create=True) as repo:
        kept = thin_out(repo, source)
        repo.fork("a", "b", tags={"k": "v"}, keep_last=2)
        names = repo.name_list()
        with kept.open("f004") as opened_before, repo.lease("a") as lease:
            assert repo.gc(grace=0).packs_compacted
            assert opened_before.read() == noise(20_000, 4)
            assert (repo.show("a"), repo.name_list()[1]) == (repo.show(kept), names[1])
            assert pack_bytes(repo) < 25 * 20_000 * 1.02
            assert repo.pack(source, name="a", lease=lease).bytes_stored < 2000
        assert_whole(repo, "b", source, tmp_path)
        assert repo.gc(grace=0).packs_deleted == 0


def test_gc_does_not_take_its_own_leftover_reservation_for_a_running_save(repo, source, monkeypatch):
    thin_out(repo, source)
    delete, refused = LocalStore.delete, []

    def fail_once(store, keys):
        keys = list(keys)
        if not refused and any(key.startswith("writers/") for key in keys):
            refused.append(keys)
            raise vhs.StoreUnavailableError("the store is down")
        delete(store, keys)

    monkeypatch.setattr(LocalStore, "delete", fail_once)
    assert repo.gc(thorough=True).packs_compacted
    assert refused and not objects(repo, "writers/")


def test_a_pin_keeps_a_forgotten_snapshot_through_compaction(repo, source, tmp_path):
    kept = thin_out(repo, source)
    store = LocalStore(repo.location)
    store.swap("pins/" + "0" * 32, store.read("names/a").data, None)
    repo.name_delete("a")
    assert repo.gc(grace=0).packs_compacted
    assert pack_bytes(repo) < 25 * 20_000 * 1.02
    assert_whole(repo, kept, source, tmp_path)


def test_many_slightly_dead_packs_are_brought_within_a_tenth(repo, source):
    first = repo.pack(write_tree(source, {f"f{n}": noise(20_000, n) for n in range(100)}), name="a")
    repo.pack(write_tree(source, {f"f{n}": b"" for n in range(0, 100, 5)}), name="a")
    repo.forget(first)
    repo.gc(grace=0)
    assert pack_bytes(repo) < 80 * 20_000 * 1.1


def test_a_host_with_an_old_cache_stores_collected_content_again(repo, source, tmp_path):
    first = repo.pack(write_tree(source, {"f": noise(MIB)}))
    with vhs.Repository.open(repo.location, cache_dir=tmp_path / "b") as other:
        other.forget(first)
        other.gc(grace=0)
    again = repo.pack(source)
    assert again.bytes_stored > MIB
    assert_whole(repo, again, source, tmp_path)


def two_copies(repo, source, tmp_path):
    """Return two snapshots of one file that share no pack, and the second's packs."""
    first = repo.pack(write_tree(source, {"f": noise(MIB)}))
    before = objects(repo, "packs/")
    with vhs.Repository.open(repo.location, cache_dir=tmp_path / "b") as other:
        second = other.pack(source)
    assert pack_bytes(repo) > 2 * MIB
    return first, second, objects(repo, "packs/").keys() - before.keys()


def test_of_two_writers_copies_one_survives_two_gcs(repo, source, tmp_path):
    first, second, _ = two_copies(repo, source, tmp_path)
    for _ in range(2):
        repo.gc(grace=0)
    assert pack_bytes(repo) < 1.1 * MIB
    for snapshot in first, second:
        assert_whole(repo, snapshot, source, tmp_path)


def test_a_good_copy_is_never_given_up_for_a_bad_one(repo, source, tmp_path, caplog):
    first, _, (newer,) = two_copies(repo, source, tmp_path)
    with open(tmp_path / "repo" / newer, "r+b") as pack:
        pack.write(b"rot")
    repo.gc(grace=0)
    assert "vhs verify" in caplog.text
    repo.restore(first, tmp_path / "out")
    assert_same_tree(source, tmp_path / "out")


@pytest.mark.parametrize("prefix", ["snapshots/", "names/"])
def test_an_unreadable_root_stops_everything_and_is_named(repo, source, tmp_path, prefix):
    repo.pack(source, name="a")
    (key,) = objects(repo, prefix)
    repo.forget(repo.pack(write_tree(source, {"f": noise(1000)})))
    repo.pack(source, expires=1e-6)
    (tmp_path / "repo" / key).write_bytes(b"")
    before = objects(repo)
    with pytest.raises(vhs.DamagedError, match=f"{key}.*deletes nothing"):
        repo.gc(grace=0)
    assert objects(repo) == before


def test_damage_is_left_in_place_until_its_snapshot_is_forgotten(repo, source, tmp_path):
    kept = thin_out(repo, source)
    largest = max(objects(repo, "packs/"), key=lambda key: objects(repo)[key].size)
    (tmp_path / "repo" / largest).unlink()
    with pytest.raises(vhs.DamagedError):
        repo.verify()
    assert repo.gc(grace=0).packs_deleted == 0 and control_of(repo).damaged
    repo.name_delete("a")
    repo.gc(grace=0)
    assert (objects(repo, "packs/"), control_of(repo).damaged) == ({}, frozenset())
    with pytest.raises(vhs.NotFoundError):
        repo.show(kept)


def test_the_doomed_lists_stay_bounded_and_old_hints_die_with_them(repo, source, tmp_path, monkeypatch):
    monkeypatch.setattr("vhs.gc.sweep._REMEMBERED_EPOCHS", 2)
    for n in range(5):
        repo.forget(repo.pack(write_tree(source, {"f": noise(1000, n)})))
        repo.gc(grace=0)
    control = control_of(repo)
    assert (control.epoch, control.horizon, len(control.doomed)) == (5, 3, 2)
    assert_whole(repo, repo.pack(write_tree(source, {"f": noise(1000, 0)})), source, tmp_path)


def test_hints_without_a_root_go_and_foreign_files_stay(repo, source, tmp_path):
    repo.pack(source, name="a")
    kept = {"prefetch/names/a": b"1", "packs/notes.txt": b"2"}
    write_tree(tmp_path / "repo", {**kept, "prefetch/names/b": b"3", "writers/" + "0" * 24: b"garbage"})
    repo.gc(grace=0)
    assert {key for key in objects(repo) if key.startswith(("prefetch", "writers", "packs/n"))} == kept.keys()


@pytest.mark.parametrize("kind", ["plain", "encrypted"])
def test_thorough_leaves_no_byte_of_a_shared_frame_or_page(request, source, tmp_path, kind):
    if kind == "encrypted":
        request.getfixturevalue("encrypted")
    secret, path = noise(40, 5000), "z/" + noise(20, 5001).hex()
    write_tree(source, {**{f"f{n}": noise(3000, n) for n in range(1000)}, path: secret})
    with vhs.Repository.open(tmp_path / "repo", create=True) as repo:
        first = repo.pack(source, name="a")
        (source / path).unlink()
        repo.pack(source, name="a")
        repo.forget(first)
        repo.gc(grace=0)
        assert secret in decoded_bytes(repo) and path[2:].encode() in decoded_bytes(repo)
        repo.gc(thorough=True)
        assert secret not in decoded_bytes(repo) and path[2:].encode() not in decoded_bytes(repo)
        assert_whole(repo, "a", source, tmp_path)
        assert repo.gc(thorough=True).packs_deleted == 0


@pytest.fixture
def full_disk(tmp_path):
    need_root()
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", disk], check=True)
    yield disk
    subprocess.run(["umount", disk], check=True)


def fill(disk):
    with open(disk / os.urandom(4).hex(), "wb", buffering=0) as filler, pytest.raises(OSError):
        while True:
            filler.write(bytes(4096))


def test_on_a_full_disk_forget_and_gc_still_free_space(full_disk, source, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("vhs.packs.writer.PACK_SIZE", 1)
    with vhs.Repository.open(full_disk / "repo", create=True) as repo:
        unwanted = repo.pack(write_tree(tmp_path / "other", {"f": noise(400_000, 5000)}))
        thin_out(repo, source, every=2)
        fill(full_disk)
        with pytest.raises(vhs.NoSpaceError, match="run gc"):
            repo.pack(write_tree(tmp_path / "other", {"f": noise(MIB, 5001)}))
        repo.gc(grace=0)
        assert "no room to compact" in caplog.text
        assert_whole(repo, "a", source, tmp_path)
        fill(full_disk)
        repo.forget(unwanted)
        # That makes room for only part of what has to move.
        assert repo.gc(grace=0).bytes_freed > 1_300_000
        assert_whole(repo, "a", source, tmp_path)


@pytest.mark.parametrize("way", ["reading", "sparse diffs"])
def test_100_generations_of_scattered_writes_stay_cheap_to_restore(repo, tmp_path, monkeypatch, way):
    size, chance, image = 8 * MIB, random.Random(0), tmp_path / "image"
    image.write_bytes(noise(size))
    repo.pack(parts={"disk": image}, name="a")
    fetched, worst = [], (0, 0)
    read_range = LocalStore.read_range

    def counting(store, key, start, length):
        fetched.append(length)
        return read_range(store, key, start, length)

    for generation in range(1, 101):
        with open(image, "r+b") as whole, open(tmp_path / "diff", "wb") as diff:
            diff.truncate(size)
            for block in chance.sample(range(size // 4096), 5 if way == "reading" else 32):
                for file in whole, diff:
                    os.pwrite(file.fileno(), noise(4096, generation * size + block), block * 4096)
        given = {"parts": {"disk": image}} if way == "reading" else {"sparse_diffs": {"disk": diff.name}}
        repo.pack(name="a", **given)
        if generation % 10 == 0:
            fetched.clear()
            with monkeypatch.context() as patch, vhs.Repository.open(repo.location) as cold:
                patch.setattr(LocalStore, "read_range", counting)
                cold.restore("a", target := tmp_path / f"restored-{generation}")
            assert (target / "disk").read_bytes() == image.read_bytes()
            (target / "disk").unlink()
            worst = max(worst[0], sum(fetched)), max(worst[1], len(fetched))
    assert worst[0] < 2 * size and worst[1] < 80


def test_replaced_pages_do_not_count_as_fragmentation(repo, tmp_path):
    """Each save replaces every leaf, and these are far larger than the data, which compresses well."""
    blocks, image, diff = 4096, tmp_path / "image", tmp_path / "diff"
    image.write_bytes(b"".join(block.to_bytes(8) * 512 for block in range(1, blocks + 1)))
    repo.pack(parts={"disk": image}, name="a")
    stored = 0
    for generation in range(4):
        with open(diff, "wb") as file:
            file.truncate(blocks * 4096)
            for block in range(generation, blocks, 8):
                os.pwrite(file.fileno(), (blocks + 1 + block).to_bytes(8) * 512, block * 4096)
        stored += repo.pack(sparse_diffs={"disk": diff}, name="a").bytes_stored
    with repo._call() as call:
        assert 0 < resolve(call.repo, "a").snapshot.slack < stored / 2


def test_gathering_keeps_small_frames_and_leaves_a_damaged_one(repo, tmp_path, monkeypatch):
    size, image = 2 * MIB, tmp_path / "image"
    image.write_bytes(noise(size))
    repo.pack(parts={"disk": image}, name="a", level=0)
    pack = max(Path(repo.location, "packs").iterdir(), key=lambda path: path.stat().st_size)
    pack.chmod(0o600)
    with pack.open("r+b") as file:
        file.seek(pack.read_bytes().index(noise(size)[MIB + 5000 : MIB + 5100]))
        file.write(b"damage")
    write_sparse(tmp_path / "diff", size, [(at, 4096) for at in range(0, size, 8192) if at >= 1 << 18])
    monkeypatch.setattr("vhs.save.save.is_scattered", bool)
    monkeypatch.setattr("vhs.save.defragment.slack_to_leave", lambda *_: 0)
    repo.pack(sparse_diffs={"disk": tmp_path / "diff"}, name="a")
    with repo._call() as call:
        extents = list(map(Extent._make, Reader(call, resolve(call.repo, "a")).cursor.load().extents(1)))
    assert {each.offset >> 16 for each in extents if each.frame[0].hex() == pack.name} == {MIB >> 16}
    assert max(each.frame[3] for each in extents) < 3 << 16
    with repo.show("a").open("disk") as file:
        assert file.read(1 << 18) == noise(size)[: 1 << 18]
        file.seek(size - 4096)
        assert file.read() == noise(size)[-4096:]


def test_the_command(cli, repo, source):
    thin_out(repo, source)
    expired = repo.pack(source, expires=1e-6)
    dry = cli("gc", "--dry-run", "--grace", "0s")
    assert dry.stdout == f"would expire snapshot {expired.id}\n" and "would free 1.4 MiB" in dry.stderr
    assert cli.json("gc", "--thorough")["bytes_freed"] > 1_400_000
    assert "the grace" in cli("gc", "--grace", "soon", status=2).stderr


def test_calls_share_the_gc_object_until_it_changes(repo):
    with repo._call() as call:
        doomed = update_control(
            call.repo, lambda control: control.replace(doomed=((1, frozenset([bytes(16)])),))
        )
        first, second = (read_control(call.repo)[0] for _ in range(2))
        assert first == doomed and first is second and first.unusable() is second.unusable()
        update_control(call.repo, lambda control: control.replace(damaged=frozenset([b"d" * 16])))
        assert read_control(call.repo)[0].unusable() == {bytes(16), b"d" * 16}
