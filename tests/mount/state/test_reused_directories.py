"""A directory outlives its mounts. Nothing that belongs to one of them may be taken for another's."""

import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import vhs
from tests.support.file_systems import tmpfs
from tests.support.mounts import bound, comes_true, mounts_under, open_files
from tests.support.trees import noise, write_tree


@pytest.fixture
def base(repo, source):
    return repo.pack(write_tree(source, {"file": "text"}), name="work")


def count_connections(server):
    return list(open_files(server).values()).count("/dev/fuse")


@pytest.mark.parametrize("taken_off_by", ["vhs", "umount"])
@pytest.mark.parametrize("writable", [False, True])
def test_an_old_mounts_end_leaves_a_later_one_alone(mounts, repo, base, monkeypatch, taken_off_by, writable):
    monkeypatch.setattr("vhs.mount.unmount._EXIT_SECONDS", 0)
    shown, old = mounts("work"), mounts.last
    with bound(shown, mounts.new_path()):
        repo.unmount(shown) if taken_off_by == "vhs" else subprocess.run(["umount", shown], check=True)
        mounts("work", shown, writable=writable)
        if writable:
            (shown / "file").write_text("written")
        assert (old.pin in [pin.id for pin in repo.pin_list()]) == (taken_off_by == "umount")
        mounts.save_and_compare(shown)
    assert comes_true(lambda: count_connections(old.pid) == 1 and len(repo.pin_list()) == 1)

    assert [pin.id for pin in repo.pin_list()] == [mounts.last.pin]
    assert repo.cat(repo.pack(shown), "file") == (b"written" if writable else b"text")
    assert repo.unmount(shown).pin == mounts.last.pin


@pytest.mark.parametrize("kind", ["tree", "image"])
def test_a_mount_is_followed_when_its_parent_is_renamed(mounts, repo, base, source, tmp_path, kind):
    repo.pack(source if kind == "tree" else source / "file", name="moving")
    old = mounts("moving", tmp_path / "old/box", writable=True)
    shown = old.parent.rename(tmp_path / "new place") / "box"
    (shown / "file").write_text("written")
    with pytest.raises(vhs.ConflictError):
        repo.unmount(shown)
    old.mkdir(parents=True)
    with pytest.raises(vhs.SourceError):
        repo.pack(old)

    mounts.stop_service()
    mounts("moving", shown, writable=True)

    assert (mounts.last.recovered, mounts.last.directory) == (True, str(shown))
    assert repo.cat(repo.pack(shown if kind == "tree" else shown / "file"), "file") == b"written"
    assert repo.unmount(shown).directory == str(shown)
    assert not (mounts_under(tmp_path) or repo.pin_list())


def test_a_bind_mount_does_not_stand_for_a_mount_that_is_in_its_place(mounts, repo, base):
    with bound(mounts("work"), mounts.new_path()) as place, pytest.raises(vhs.NotFoundError):
        repo.unmount(place)


class Waiting(threading.Event):
    """A `cancel` that is never set, and tells when its call has begun to wait."""

    def __init__(self):
        super().__init__()
        self.asked = threading.Event()

    def is_set(self):
        self.asked.set()
        return False


@pytest.mark.parametrize("writable", [False, True])
@pytest.mark.parametrize("as_part", [False, True])
def test_a_save_that_waited_for_an_unmount_fails(mounts, repo, base, monkeypatch, writable, as_part):
    from vhs.mount import system

    shown, waiting, unmount, saves = mounts("work", writable=writable), Waiting(), system.unmount, []
    given = {"parts": {"tree": shown}} if as_part else {"source": shown}

    def once_a_save_waits(*arguments, **options):
        if not saves:
            saves.append(pool.submit(repo.pack, name="work", cancel=waiting, **given))
            assert waiting.asked.wait(60)
        unmount(*arguments, **options)

    monkeypatch.setattr(system, "unmount", once_a_save_waits)
    with ThreadPoolExecutor(1) as pool:
        repo.unmount(shown)
    with pytest.raises(vhs.SourceError, match="was unmounted"):
        saves[0].result()
    assert repo.show("work").id == base.id


@pytest.mark.parametrize("writable", [False, True])
def test_the_bare_directory_of_a_stopped_mount_is_never_saved(mounts, repo, base, source, writable):
    shown = mounts("work", writable=writable)
    mounts.reboot()
    for given in ({"source": shown}, {"parts": {"other": source, "tree": shown}}):
        with pytest.raises(vhs.SourceError, match="has stopped"):
            repo.pack(name="work", **given)
    repo.unmount(shown)
    assert len(repo.ls(repo.pack(shown))) == 0


def test_a_covered_mount_is_not_saved_in_place_of_what_shows(mounts, repo, base):
    shown = mounts("work", writable=True)
    (shown / "hidden").touch()
    with tmpfs(shown):
        (shown / "over").touch()
        mounts.save_and_compare(shown)
    with pytest.raises(vhs.ConflictError, match="unsaved writes"):
        repo.unmount(shown)


def test_of_many_mounts_on_one_directory_one_succeeds(mounts, repo, base, tmp_path):
    def mount(shown):
        try:
            return mounts("work", shown, writable=True)
        except vhs.TargetError as error:
            assert "a vhs mount already" in str(error)

    with ThreadPoolExecutor(4) as pool:
        (shown,) = filter(None, pool.map(mount, [mounts.new_path()] * 4))
    repo.unmount(shown)
    assert not (mounts_under(tmp_path) or repo.pin_list())


def as_git_sees(path):
    status = path.lstat()
    return status.st_ino % 2**32, int(status.st_mtime), int(status.st_ctime), status.st_size


@pytest.mark.parametrize("writable", [False, True])
def test_an_inode_number_comes_back_only_with_the_same_content(mounts, repo, source, monkeypatch, writable):
    seen, shown = [], mounts.new_path()
    for version in "12":
        write_tree(source, {"edited": version, "kept": "same", "linked": version, f"{version}/file": ""})
        write_tree(source, {"long": noise(3 << 20) + version.encode(), "folder/old": ""})
        (source / "folder/old").rename(source / "folder" / version)
        (source / "new symlink").symlink_to(version)
        (source / "new symlink").rename(source / "symlink")
        if version == "1":
            os.link(source / "linked", source / "alias")
        for path in source.rglob("*"):
            os.utime(path, (1000, 1000), follow_symlinks=False)
        mounts(repo.pack(source), shown, writable=writable)
        seen.append({path.name: as_git_sees(path) for path in shown.iterdir()})
        assert all(entry.inode() == entry.stat(follow_symlinks=False).st_ino for entry in os.scandir(shown))
        assert len({path.lstat().st_ino for path in shown.iterdir()}) == len(seen[-1]) - 1
        repo.unmount(shown)

    # The folder "1" is unchanged too, so it may look so.
    assert {name for name in seen[0] if seen[0][name] == seen[1][name]} - {"1"} == {"kept"}


def test_an_image_that_is_written_and_backdated_does_not_look_unchanged(mounts, repo, source):
    write_tree(source, {"disk": "old"})
    os.utime(source / "disk", (1000, 1000))
    disk = mounts(repo.pack(source / "disk"), writable=True) / "disk"
    before = disk.stat()
    disk.write_text("new")
    os.utime(disk, (1000, 1000))
    assert disk.stat().st_mtime_ns == before.st_mtime_ns
    assert disk.stat().st_ctime_ns > before.st_ctime_ns


@pytest.mark.parametrize("has_unique_ids", [True, False])
def test_the_stat_cache_does_not_outlive_a_mount(mounts, repo, source, monkeypatch, has_unique_ids):
    if not has_unique_ids:
        monkeypatch.setattr("vhs._core.unique_mount_id", lambda _: 0)
    base, shown = repo.pack(write_tree(source, {"src/file": "text"})), mounts.new_path()
    monkeypatch.setattr(
        "vhs.mount.parts.baseline_of", lambda *_: None
    )  # Or even the first would read nothing.
    for _ in range(3):
        mounts(base, shown, writable=True)
        assert [repo.pack(shown / "src").bytes_read for _ in range(2)] == [4, 0]
        repo.unmount(shown)
