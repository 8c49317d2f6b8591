"""Bases and deltas: what siblings share, where images are kept, and what becomes of damaged ones."""

import errno
import os
import shutil
from pathlib import Path
from unittest import mock

import pytest

import vhs
from tests.support.mounts import evict_inodes, mounts_under
from tests.support.services import eventually
from tests.support.snooping import visible
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.cache.folder import CacheFolder
from vhs.mount.erofs import bases
from vhs.mount.overlay import choice

pytestmark = pytest.mark.usefixtures("chosen_backend")

FILES = {f"package-{n % 20}/module-{n}.py": f"value = {n}\n" for n in range(600)}


@pytest.fixture
def family(repo, source):
    """The name `base`, with a hard link, and `sibling`, which differs by one file."""
    write_tree(source, FILES)
    os.link(source / "package-0/module-0.py", source / "link")
    repo.pack(source, name="base")
    write_tree(source, {"package-1/module-1.py": "edited"})
    repo.pack(source, name="sibling")


def images(variable):
    folder = Path(os.environ[variable])
    return sorted([*folder.glob("v1/*/erofs/*.erofs"), *folder.glob("mounts/*-*/*.erofs")])


def kinds(tmp_path):
    return sorted(kind for _, kind in mounts_under(tmp_path))


def backends(repo):
    return [mount.backend for mount in repo.mounts()]


def damage(path, offset=-200):
    with open(path, "r+b") as file:
        file.seek(offset, os.SEEK_END if offset < 0 else os.SEEK_SET)
        file.write(b"\xff" * 16)


def test_siblings_share_one_base_and_all_trees_one_data_layer(repo, mounts, family, source, tmp_path):
    shown = [mounts(name, writable=True) for name in ("base", "sibling", "sibling")]
    assert kinds(tmp_path) == ["erofs", "fuse.vhs", *["overlay"] * 3] and backends(repo) == ["erofs"] * 3
    assert len(images("VHS_CACHE_DIR")) == 1
    assert [path.stat().st_size < 16 << 10 for path in images("VHS_STATE_DIR") if "delta" in path.name] == [
        True
    ] * 2
    other = mounts(repo.pack(write_tree(tmp_path / "other", {"a": "b"})), writable=True)
    assert kinds(tmp_path) == ["erofs", "erofs", "fuse.vhs", *["overlay"] * 4]
    repo.unmount(other)
    repo.unmount(shown[0])
    assert kinds(tmp_path) == ["erofs", "fuse.vhs", "overlay", "overlay"]
    assert_same_tree(source, shown[1])
    for directory in shown[1:]:
        repo.unmount(directory)
    assert kinds(tmp_path) == [] and not os.listdir(Path(os.environ["VHS_STATE_DIR"], "lowers"))


def test_a_delta_that_would_be_large_becomes_a_base(repo, mounts, family, source):
    mounts("base", writable=True)
    write_tree(source, {f"package-3/more-{n}": "more" for n in range(600)})
    assert_same_tree(source, mounts(repo.pack(source), writable=True))
    assert len(images("VHS_CACHE_DIR")) == 2


def test_one_renamed_name_of_a_hard_link_leaves_it_linked(repo, mounts, family, source):
    mounts("base", writable=True)
    os.rename(source / "package-0/module-0.py", source / "package-19/renamed")
    shown = mounts(repo.pack(source), writable=True)
    assert os.path.samefile(shown / "link", shown / "package-19/renamed")


def test_a_sibling_outlives_the_snapshot_that_its_base_was_made_from(repo, mounts, source):
    write_tree(source, FILES | {"big": noise(3 << 20)})
    repo.unmount(mounts(first := repo.pack(source), writable=True))
    os.unlink(source / "big")
    shown = mounts(second := repo.pack(source), writable=True)
    repo.forget(first)
    assert repo.gc(thorough=True).bytes_freed > 2 << 20
    assert_same_tree(source, shown)
    with vhs.Repository.open(repo.location) as cold:  # Which finds the base's pages gone.
        assert_same_tree(source, mounts(second, repo=cold, writable=True))


def test_only_unchanged_files_keep_their_inode_numbers_from_one_resume_to_the_next(
    repo, mounts, family, source
):
    def numbers(ref):
        shown = mounts(ref, writable=True)
        found = [os.stat(shown / f"package-{n}/module-{n}.py").st_ino for n in (1, 2)]
        repo.unmount(shown)
        return found

    before = os.stat(edited := source / "package-1/module-1.py")
    edited.write_text("EDITED")
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    edited, unchanged = zip(*map(numbers, ("base", "sibling", repo.pack(source))), strict=True)
    assert len({number % 2**32 for number in edited}) == 3 and len(set(unchanged)) == 1


@pytest.mark.parametrize("offset", [0, 40, 2000, -200])
def test_a_damaged_image_in_the_cache_is_made_again(repo, mounts, family, source, offset):
    repo.unmount(mounts("sibling", writable=True))
    (image,) = images("VHS_CACHE_DIR")
    whole = image.read_bytes()
    damage(image, offset)
    assert_same_tree(source, mounts("sibling", writable=True))
    assert backends(repo) == ["erofs"] and image.read_bytes() == whole


def test_images_count_towards_the_cache_and_a_mount_does_without_it(repo, mounts, family, source, tmp_path):
    before = repo.cache_info().size
    mounts("base", writable=True)
    assert repo.cache_info().size >= before + images("VHS_CACHE_DIR")[0].stat().st_size
    shown = mounts("sibling", writable=True)
    repo.cache_clear()
    assert not images("VHS_CACHE_DIR")
    evict_inodes(tmp_path)
    assert_same_tree(source, shown)


def test_a_cache_that_is_too_small_for_an_image_only_does_not_keep_it(repo, mounts, family, source):
    with vhs.Repository.open(repo.location, cache_size="16K") as small:
        assert_same_tree(source, mounts("sibling", repo=small, writable=True))
    assert backends(repo) == ["erofs"] and not images("VHS_CACHE_DIR")


@pytest.mark.parametrize("lost", ["nothing", "delta", "base", "base and its header", "base and cache"])
def test_a_stopped_tree_gets_its_writes_back_whatever_became_of_its_images(repo, mounts, family, lost):
    repo.unmount(mounts("base", writable=True))
    shown = mounts("sibling", writable=True)
    (shown / "link").write_text("through one name")
    os.chmod(shown / "package-1/module-1.py", 0o600)
    os.rename(shown / "package-2", shown / "moved")
    expected = shutil.copytree(shown, mounts.new_path())
    mounts.reboot()
    if lost in ("nothing", "base and cache"):
        shutil.rmtree(os.environ["VHS_CACHE_DIR"])
    for image in (path for path in images("VHS_STATE_DIR") if path.stem in lost):
        damage(image, 30 if "header" in lost else -200)
    mounts("sibling", shown, writable=True)
    assert mounts.last.recovered and os.path.samefile(shown / "link", shown / "package-0/module-0.py")
    assert (shown / "package-0/module-0.py").read_text() == "through one name"
    assert sorted(os.listdir(shown / "moved")) == sorted(os.listdir(expected / "moved"))
    mounts.save_and_compare(shown)


@pytest.mark.parametrize("has_changed_link", [False, True])
def test_a_base_that_is_lost_for_good_is_replaced_unless_a_link_needs_it(
    repo, mounts, family, has_changed_link
):
    repo.unmount(mounts("base", writable=True))
    shown = mounts("sibling", writable=True)
    os.chmod(shown / "package-3/module-3.py", 0o600)
    os.rename(shown / "package-2", shown / "moved")
    (shown / ("link" if has_changed_link else "new")).write_text("written")
    mounts.reboot()
    for image in (*images("VHS_CACHE_DIR"), *images("VHS_STATE_DIR")):
        image.unlink()
    if has_changed_link:
        with pytest.raises(vhs.DamagedError, match="copy its writes out of"):
            mounts("sibling", shown, writable=True)
        assert [
            path.read_text() for path in Path(os.environ["VHS_STATE_DIR"]).glob("mounts/*/upper/link")
        ] == ["written"]
        return
    mounts("sibling", shown, writable=True)
    assert (shown / "new").read_text() == "written"
    assert (shown / "package-3/module-3.py").read_text() == "value = 3\n"
    assert (shown / "moved/module-2.py").read_text() == "value = 2\n"
    mounts.save_and_compare(shown)


@pytest.mark.parametrize("lost", [False, True])
def test_a_running_tree_is_saved_though_its_base_is_damaged(repo, mounts, family, source, caplog, lost):
    caplog.set_level("INFO", "vhs")
    mounts("base", writable=True)
    shown = mounts("sibling", writable=True)
    os.chmod(shown / "package-3/module-3.py", 0o600)
    for image in images("VHS_STATE_DIR"):
        if image.stem == "base":
            for offset in (30, 2000) if lost else (2000,):  # In its header, and in its names.
                damage(image, offset)
    if lost:
        repo.cache_clear()
    mounts.save_and_compare(shown)
    assert ("its images are lost" in caplog.text) == lost


@pytest.fixture
def needs_its_base(repo, mounts, family):
    """A stopped sibling with a write that no other base can show."""
    repo.unmount(mounts("base", writable=True))
    ((shown := mounts("sibling", writable=True)) / "link").write_text("through one name")
    mounts.reboot()
    return shown


def test_a_failed_read_of_the_cache_does_not_lose_the_last_copy_of_a_base(mounts, needs_its_base):
    for image in images("VHS_STATE_DIR"):
        image.write_bytes(b"")
    failing = mock.patch.object(CacheFolder, "load", side_effect=OSError(errno.EIO, os.strerror(errno.EIO)))
    with failing, pytest.raises(vhs.VhsError, match="Input/output error"):
        mounts("sibling", needs_its_base, writable=True)
    mounts("sibling", needs_its_base, writable=True)
    assert (needs_its_base / "package-0/module-0.py").read_text() == "through one name"


def test_a_base_that_lacks_its_end_is_made_again_without_the_cache(mounts, needs_its_base):
    shutil.rmtree(os.environ["VHS_CACHE_DIR"])
    for image in images("VHS_STATE_DIR"):
        os.truncate(image, image.stat().st_size - 1)
    mounts("sibling", needs_its_base, writable=True)
    assert (needs_its_base / "package-0/module-0.py").read_text() == "through one name"


def test_a_stopped_trees_damaged_base_is_not_passed_on(repo, mounts, family, source):
    (mounts("sibling", writable=True) / "unsaved").touch()
    mounts.reboot()
    for image in images("VHS_STATE_DIR"):
        damage(image)
    assert_same_tree(source, mounts("sibling", writable=True))


def test_a_huge_manifest_is_mounted_through_the_view_while_its_base_is_made(
    repo, mounts, family, source, monkeypatch
):
    monkeypatch.setattr(bases, "_MOST_ENTRIES", 100)
    mounts("base", writable=True)
    eventually(lambda: [path for path in images("VHS_CACHE_DIR") if path.stat().st_size])
    assert_same_tree(source, mounts("sibling", writable=True))
    assert backends(repo) == ["fuse", "erofs"]


def test_a_kernel_that_cannot_lay_an_overlay_on_an_image_gets_the_view(
    repo, mounts, family, source, monkeypatch
):
    monkeypatch.setattr(choice, "try_erofs", lambda *_: "cannot lay an overlay on EROFS: No such device")
    assert_same_tree(source, mounts("sibling", writable=True))
    assert backends(repo) == ["fuse"]
    monkeypatch.setenv("VHS_MOUNT_BACKEND", " EROFS ")
    with pytest.raises(vhs.UnsupportedError, match="No such device; mount without VHS_MOUNT_BACKEND"):
        mounts("sibling", writable=True)
    monkeypatch.setenv("VHS_MOUNT_BACKEND", "overlay")
    with pytest.raises(vhs.UsageError, match="must be erofs or fuse, not 'overlay'"):
        mounts("sibling", writable=True)
    assert len(repo.pin_list()) == 1


def test_a_read_only_tree_can_be_asked_to_lie_on_images(repo, mounts, family, source, monkeypatch, tmp_path):
    monkeypatch.setenv("VHS_MOUNT_BACKEND", "erofs")
    assert_same_tree(source, shown := mounts("sibling"))
    with pytest.raises(OSError, match="Read-only"):
        (shown / "new").touch()
    assert [(mount.backend, mount.writable, mount.state) for mount in repo.mounts()] == [
        ("erofs", False, "running")
    ]
    repo.unmount(shown)
    assert not repo.pin_list() and not kinds(tmp_path)


@pytest.mark.usefixtures("encrypted")
class TestEncrypted:
    def test_no_name_reaches_the_disk_and_writes_are_found_again(self, repo, mounts, family, source):
        mounts("base", writable=True)
        shown = mounts("sibling", writable=True)
        assert_same_tree(source, shown)
        backing = [path.read_text() for path in Path("/sys/block").glob("loop*/loop/backing_file")]
        assert sum("memfd:vhs-image" in text for text in backing) >= 2
        (shown / "new").write_text("written")
        mounts.reboot()
        assert len(images("VHS_STATE_DIR")) == 3
        assert not visible(
            ["module-1.py", "package-1"], os.environ["VHS_STATE_DIR"], os.environ["VHS_CACHE_DIR"]
        )
        mounts("sibling", shown, writable=True)
        mounts.save_and_compare(shown)
