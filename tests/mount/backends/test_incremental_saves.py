"""Saves of a writable tree that build on its last save, and what counts as a change since then."""

import mmap
import os
import random
import shutil
import socket

import pytest

import vhs
from tests.mount.backends.test_writable_trees import outcome, random_operation
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.catalog.refs import resolve
from vhs.format.paths import key_of
from vhs.manifest.cursor import EVERYTHING
from vhs.mount.overlay import originals, upper
from vhs.mount.overlay.changes import changed_since_save
from vhs.mount.state.folder import state_at
from vhs.save.edits import Edits
from vhs.save.sources.merged_view import MergedView
from vhs.snapshot.reader import Reader

SEEDS = range(int(os.environ.get("VHS_TEST_SEEDS", 3)))
FILES = 200


@pytest.fixture
def base(repo, source):
    write_tree(source, {"a/one": "1", "a/deep/two": "2", "b/three": "3", "db": noise(5 << 20)})
    write_tree(source, {f"old/{number}": "" for number in range(FILES)} | {"linked": "4"})
    os.link(source / "linked", source / "b/linked")
    return repo.pack(source, name="work")


@pytest.fixture
def shown(mounts, base):
    return mounts("work", writable=True)


@pytest.fixture
def merged(monkeypatch):
    """The keys of the upper entries that saves have merged."""
    keys, take = [], MergedView._take

    def counting(view, upper):
        rows = list(upper)
        keys.extend(row.record.key for row in rows)
        return take(view, rows)

    monkeypatch.setattr(MergedView, "_take", counting)
    return keys


def fill(top):
    write_tree(top, {f"new/{number % 20}/{number}": "text" for number in range(FILES)})
    for number in range(FILES - 1):
        (top / f"old/{number}").unlink()


def entries_of(repo, saved):
    with repo._call() as call:
        located = resolve(call.repo, saved.id)
        return rows_of(call, located), dict(located.snapshot.exclusions.ignore_files)


def rows_of(call, located):
    return {
        record.key: (record, [extent[:5] for extent in table.extents(index)])
        for record, (table, index) in Reader(call, located).cursor.rows(EVERYTHING)
    }


def assert_as_whole_merge(repo, shown, saved, tmp_path, **options):
    """Compare with a save from a host cache that knows nothing."""
    shutil.rmtree(tmp_path / "empty cache", ignore_errors=True)
    with vhs.Repository.open(repo.location, cache_dir=tmp_path / "empty cache") as cold:
        assert entries_of(repo, saved) == entries_of(cold, cold.pack(shown, **options))


def make_again(path):
    shutil.rmtree(path)
    write_tree(path, {"three": "other"})


def bind_socket(path):
    path.unlink()
    with socket.socket(socket.AF_UNIX) as listener, pytest.MonkeyPatch.context() as patch:
        patch.chdir(path.parent)
        listener.bind(path.name)


CHANGES = {
    "nothing": lambda top: None,
    "edit upper": lambda top: (top / "new/1/1").write_text("other"),
    "edit lower": lambda top: (top / "a/deep/two").write_text("other"),
    "edit link": lambda top: (top / "linked").write_text("other"),
    "create": lambda top: write_tree(top, {"a/made/file": "text"}),
    "link": lambda top: os.link(top / "new/1/1", top / "a/more"),
    "delete upper": lambda top: (top / "new/1/1").unlink(),
    "delete lower": lambda top: (top / f"old/{FILES - 1}").unlink(),
    "delete link": lambda top: (top / "linked").unlink(),
    "delete upper tree": lambda top: shutil.rmtree(top / "new/1"),
    "delete lower tree": lambda top: shutil.rmtree(top / "a"),
    "make lower tree again": lambda top: make_again(top / "b"),
    "chmod upper": lambda top: (top / "new/1/1").chmod(0o700),
    "chmod lower": lambda top: (top / "db").chmod(0o700),
    "chmod directory": lambda top: (top / "a/deep").chmod(0o700),
    "rename upper": lambda top: (top / "new/1/1").rename(top / "a/one"),
    "rename lower": lambda top: (top / "db").rename(top / "new/1/db"),
    "rename upper tree": lambda top: (top / "new/1").rename(top / "a/1"),
    "socket": lambda top: bind_socket(top / "a/one"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_save_merges_only_what_changed_since_the_last(repo, shown, merged, tmp_path, change):
    fill(shown)
    repo.pack(shown)
    CHANGES[change](shown)
    merged.clear()
    saved = repo.pack(shown)
    assert len(merged) < 15
    assert_as_whole_merge(repo, shown, saved, tmp_path)
    repo.unmount(shown)


def test_saves_are_incremental_again_after_a_lower_directory_is_renamed(mounts, repo, shown, merged):
    fill(shown)
    repo.pack(shown)
    (shown / "a").rename(shown / "b/moved")
    mounts.save_and_compare(shown)
    (shown / "b/moved/deep/two").chmod(0o700)
    (shown / "b/moved/one").unlink()
    merged.clear()
    mounts.save_and_compare(shown)
    assert len(merged) < 15


def test_a_save_stands_alone_if_the_last_was_forgotten(mounts, repo, shown):
    fill(shown)
    repo.forget(repo.pack(shown))
    repo.gc(grace=0, thorough=True)
    (shown / "a/one").write_text("other")
    mounts.save_and_compare(shown)


def test_a_later_mount_does_not_build_on_an_earlier_ones_save(mounts, repo, base, source, shown):
    shutil.rmtree(shown / "a")
    repo.pack(shown)
    repo.unmount(shown)
    assert_same_tree(source, mounts.restored(repo.pack(mounts(base, shown, writable=True))))


def test_what_a_save_left_out_comes_back_with_other_exclusions(mounts, repo, shown):
    write_tree(shown, {"new/file": "text", "b/.vhsignore": "three\n.vhsignore\n"})
    for options in ({"exclude": ["a", "new"]}, {}, {"ignore_files": False}, {}):
        paths = {entry.path for entry in repo.ls(repo.pack(shown, **options), recursive=True)}
        assert ("a/one" in paths) == ("new/file" in paths) == ("exclude" not in options)
        assert ("b/three" in paths) == ("ignore_files" in options)
    (shown / "b/.vhsignore").unlink()
    mounts.save_and_compare(shown)


def test_a_write_in_an_excluded_directory_is_unsaved(repo, shown):
    write_tree(shown, {"build/deep/file": "text"})
    repo.pack(shown, exclude=["build"])
    assert not repo.mounts()[0].unsaved
    (shown / "build/deep/file").write_text("other")
    assert repo.mounts()[0].unsaved


def test_saves_of_a_scattered_snapshot_gather_it_once(mounts, repo, source, monkeypatch):
    for number in range(40):
        with monkeypatch.context() as patch:
            patch.setattr("vhs.save.save.is_scattered", lambda _: False)
            repo.pack(write_tree(source, {f"{number}": noise(20_000, number)}), name="aged")
    shown = mounts("aged", writable=True)
    stored = [repo.pack(write_tree(shown, {f"note {number}": "text"})).bytes_stored for number in range(3)]
    assert stored[0] > 40 * 20_000 > 10 * max(stored[1:])


def ranges_since_save(repo, shown):
    with repo._call() as call:
        state = state_at(str(shown))
        located, ranges = changed_since_save(call, state, state.read())
        return located.snapshot.id, rows_of(call, located), ranges


def is_within(key, ranges):
    return any(start <= key and (stop is None or key < stop) for start, stop in ranges)


def test_the_ranges_since_a_save_have_only_what_changed(repo, base, shown):
    fill(shown)
    assert ranges_since_save(repo, shown)[0] == base.id
    saved = repo.pack(shown)
    (shown / "linked").write_text("other")
    found, rows, ranges = ranges_since_save(repo, shown)
    assert found == saved.id
    assert {key for key in rows if is_within(key, ranges)} - {b"", key_of([b"b"])} == {
        key_of([b"linked"]),
        key_of([b"b", b"linked"]),
    }


def shown_by(row):
    return row and (row[0]._replace(link_group=0, link_count=0), row[1])


@pytest.mark.parametrize("with_rules", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_each_of_many_saves_equals_a_whole_merge(mounts, repo, source, tmp_path, seed, with_rules):
    chooser, options = random.Random(seed), {}

    def write_rules(top):
        folders = [top, *sorted(path for path in top.rglob("*") if path.is_dir() and not path.is_symlink())]
        path = chooser.choice(folders) / ".vhsignore"
        if not (path.is_symlink() or path.is_dir()):
            path.write_text(chooser.choice(["c\n", "/d/\n", "!c\n", "e\n.vhsignore\n"]))

    for _ in range(200):
        outcome(random_operation(chooser, source), source)
    for _ in range(2 * with_rules):
        write_rules(source)
    shown = mounts(repo.pack(source), writable=True)
    for _ in range(20):
        for _ in range(chooser.choice([1, 3, 10])):
            outcome(random_operation(chooser, shown), shown)
        if with_rules and chooser.random() < 0.15:
            write_rules(shown)
        if with_rules and chooser.random() < 0.2:
            options = chooser.choice([{}, {"exclude": ["b"]}, {"ignore_files": False}])
        _, before, ranges = ranges_since_save(repo, shown)
        assert_as_whole_merge(repo, shown, repo.pack(shown, **options), tmp_path, **options)
        with vhs.Repository.open(repo.location, cache_dir=tmp_path / "empty cache") as cold:
            now = entries_of(cold, cold.pack(shown, ignore_files=False))[0]
        differing = (key for key in before | now if shown_by(before.get(key)) != shown_by(now.get(key)))
        assert all(is_within(key, ranges) for key in differing)


def open_and_close(path):
    path.open("r+b").close()


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize("save", [False, True])
def test_a_copy_up_that_changed_nothing_is_not_unsaved(repo, base, shown, is_saved, save):
    last = repo.pack(write_tree(shown, {"new": "text"}), name="work") if is_saved else base
    for name in ("db", "a/deep/two"):
        open_and_close(shown / name)
    assert not repo.mounts()[0].unsaved
    repo.unmount(shown, save=save)
    assert repo.show("work").id == last.id


def overwrite(path):
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), b"other", (5 << 20) - 5)


def hollow(path):
    os.truncate(path, 0)
    os.truncate(path, 5 << 20)


def swap_in_a_twin(path):
    (path.parent / "b/three").rename(path.parent / "a/one")


HIDDEN_CHANGES = {
    "data": overwrite,
    "hole": hollow,
    "mode": lambda path: path.chmod(0o700),
    "owner": lambda path: os.chown(path, 5, 6),
    "xattr": lambda path: os.setxattr(path, "user.mark", b""),
    "deletion": lambda path: (path.parent / "a/one").unlink(),
    "rename": swap_in_a_twin,
}


@pytest.mark.parametrize("change", HIDDEN_CHANGES)
def test_a_change_that_keeps_every_mtime_is_unsaved(repo, shown, change):
    times = {path: path.stat().st_mtime_ns for path in (shown / name for name in (".", "a", "b", "db"))}
    open_and_close(shown / "db")
    HIDDEN_CHANGES[change](shown / "db")
    for path, mtime in times.items():
        os.utime(path, ns=(mtime, mtime))
    assert repo.mounts()[0].unsaved
    with pytest.raises(vhs.ConflictError):
        repo.unmount(shown)


def test_a_write_through_a_mapping_is_unsaved_after_one_that_changed_nothing(repo, shown):
    mtime = (shown / "db").stat().st_mtime_ns
    with (shown / "db").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[0] = mapped[0]
        os.utime(shown / "db", ns=(mtime, mtime))
        with pytest.raises(vhs.VhsError, match=r"in use|busy"):
            repo.unmount(shown)
        mapped[0] ^= 1
    with pytest.raises(vhs.ConflictError, match="unsaved"):
        repo.unmount(shown)


def test_a_copy_up_is_unsaved_while_the_repository_is_out_of_reach(repo, shown, tmp_path):
    open_and_close(shown / "db")
    os.rename(repo.location, tmp_path / "away")
    with pytest.raises(vhs.ConflictError, match="unsaved"):
        repo.unmount(shown)
    os.rename(tmp_path / "away", repo.location)
    repo.unmount(shown)


@pytest.mark.parametrize("seed", SEEDS)
def test_saves_that_race_a_writer_leave_nothing_wrong_for_the_next(mounts, repo, source, monkeypatch, seed):
    """The writer acts between the walk and the reading, and again between the reading and the merge."""
    chooser, capture = random.Random(seed), Edits.capture
    for _ in range(200):
        outcome(random_operation(chooser, source), source)
    shown = mounts(repo.pack(source), writable=True)

    def write():
        for _ in range(chooser.choice([0, 2, 6])):
            outcome(random_operation(chooser, shown), shown)

    def racing(*arguments, **options):
        write()
        capture(*arguments, **options)
        write()

    for _ in range(10):
        write()
        with monkeypatch.context() as patch:
            patch.setattr(Edits, "capture", racing)
            saved = repo.pack(shown)
        if not repo.mounts()[0].unsaved:
            assert_same_tree(shown, mounts.restored(saved))
        mounts.save_and_compare(shown)


def with_32_bits(handle):
    """Spell a handle as EROFS did before Linux 6.15: the inode's number, and then its generation."""
    return (
        handle if handle[4] == 1 else handle[:2] + b"\x1d" + handle[3:4] + b"\1" + handle[5:21] + handle[25:]
    )


def test_a_changed_hard_link_is_saved_whichever_handles_the_kernel_has(repo, shown, monkeypatch):
    handle_of = originals._handle_of
    if repo.mounts()[0].backend == "erofs":
        monkeypatch.setattr(originals, "_handle_of", lambda copy: with_32_bits(handle_of(copy)))
    (shown / "linked").write_text("other")
    (shown / "linked").unlink()
    saved = repo.pack(shown)
    assert (repo.cat(saved, "b/linked"), saved.bytes_read) == (b"other", 5)


def test_a_changed_hard_link_is_saved_though_its_handle_leads_nowhere(repo, base, shown, monkeypatch):
    monkeypatch.setattr(originals._Images, "keys_of", lambda images, handle: [])
    (shown / "linked").write_text("other")
    (shown / "linked").unlink()
    assert "b/linked" in [difference.path for difference in repo.diff(base, shown)]
    assert repo.cat(repo.pack(shown), "b/linked") == b"other"
    repo.unmount(shown)


@pytest.mark.parametrize("is_walkable", [False, True])
def test_mappings_are_flushed_only_once_a_write_would_move_the_ctime(repo, shown, monkeypatch, is_walkable):
    """Otherwise a page could become dirty again unseen, and stay so for all later writes."""
    steps = []
    monkeypatch.setattr(upper, "is_walkable", lambda state, record: is_walkable)
    monkeypatch.setattr(upper, "_await_tick_after", lambda ctime: steps.append("tick"))
    monkeypatch.setattr(upper, "_flush_mappings", lambda top, paths: steps.append("flush"))
    repo.pack(write_tree(shown, {"mapped": "text"}))
    assert steps == ["tick", "flush"]
