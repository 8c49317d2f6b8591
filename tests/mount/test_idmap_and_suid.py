"""--idmap shows a snapshot as `restore --idmap` would, and saves undo it. --suid lets setuid bits act."""

import errno
import os
import shutil
import stat
import struct
import subprocess

import pytest

import vhs
from benchmarks.compare import fingerprint
from tests.support.metadata import ACCESS_ACL, CAPABILITY, DEFAULT_ACL, NET_RAW, acl
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.mount.overlay import originals

IDMAP = "0:1000:65536"  # The two sides overlap, so an ID that is shifted twice shows.


def capability_of_root(uid):
    return struct.pack("<6I", 0x03000001, 1 << 13, 0, 0, 0, uid)


def owner(path):
    return path.lstat().st_uid, path.lstat().st_gid


@pytest.fixture
def tree(mounts, repo, source):
    write_tree(source, {"a/linked": "1", "acl": "2", "capable": "3", "plain": "4", "outside": "5"})
    os.link(source / "a/linked", source / "link")
    (source / "symlink").symlink_to("plain")
    for name, ids in {
        ".": (3, 4),
        "link": (2000, 2001),
        "symlink": (7, 8),
        "outside": (70000, 70001),
    }.items():
        os.lchown(source / name, *ids)
    os.setxattr(source / "acl", ACCESS_ACL, acl(users=[5, 2000], groups=[6]))
    os.setxattr(source, DEFAULT_ACL, acl(users=[9]))
    os.setxattr(source / "capable", CAPABILITY, capability_of_root(10))
    os.setxattr(source / "outside", CAPABILITY, NET_RAW)  # This kind names no user.
    return repo.pack(source, name="tree")


@pytest.fixture
def image(mounts, repo, tmp_path):
    file = write_tree(tmp_path, {"disk": noise(8192)}) / "disk"
    os.chown(file, 2000, 2001)
    os.setxattr(file, ACCESS_ACL, acl(users=[2500]))
    return repo.pack(file, name="image")


def shifted_restore(mounts, repo, ref):
    repo.restore(ref, target := mounts.new_path(), idmap=IDMAP)
    return target


@pytest.mark.parametrize("writable", [False, True])
def test_a_mount_shows_what_a_restore_would(mounts, repo, tree, image, writable):
    shown = mounts(tree, writable=writable, idmap=IDMAP)
    assert_same_tree(shifted_restore(mounts, repo, tree), shown)
    assert [owner(shown / name) for name in (".", "link", "outside")] == [
        (1003, 1004),
        (3000, 3001),
        (70000, 70001),
    ]
    assert os.getxattr(shown / "acl", ACCESS_ACL) == acl(users=[1005, 3000], groups=[1006])
    assert os.getxattr(shown / "capable", CAPABILITY) == capability_of_root(1010)
    disk = mounts(image, writable=writable, idmap=IDMAP) / "disk"
    assert_same_tree(shifted_restore(mounts, repo, image), disk)


@pytest.mark.parametrize("in_full", [False, True])
def test_a_save_of_a_tree_shifts_back(mounts, repo, tree, monkeypatch, in_full):
    def no_room(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    if in_full:
        monkeypatch.setattr(originals, "copy_up_links", no_room)
    shown = mounts(tree, writable=True, idmap=IDMAP)
    (shown / "new").write_text("new")
    os.chown(shown / "new", 1000, 4000)
    os.setxattr(shown / "new", CAPABILITY, capability_of_root(1000))
    os.chown(shown / "plain", 5000, 5001)
    (shown / "link").write_text("changed")
    os.utime(shown / "acl", (1, 1))
    os.utime(shown / "capable", (1, 1))

    for _ in range(2):  # The second knows the files from the first.
        saved = repo.pack(shown)
        assert_same_tree(shown, shifted_restore(mounts, repo, saved))
    plain = mounts.restored(saved)
    owners = [owner(plain / name) for name in (".", "new", "plain", "a/linked", "symlink")]
    assert owners == [(3, 4), (0, 3000), (4000, 4001), (2000, 2001), (7, 8)]
    assert os.getxattr(plain, DEFAULT_ACL) == acl(users=[9])
    assert os.getxattr(plain / "new", CAPABILITY) == NET_RAW
    assert os.getxattr(plain / "capable", CAPABILITY) == capability_of_root(10)


def test_a_mount_whose_state_cannot_be_read_is_not_saved_with_shifted_ids(
    mounts, repo, tree, image, source, monkeypatch
):
    def failing(_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    shown, disk = (mounts(each, writable=True, idmap=IDMAP) for each in (tree, image))
    monkeypatch.setattr("vhs.mount.state.places.has_folders", failing)
    for path in (shown, disk / "disk"):
        with pytest.raises(vhs.SourceError, match=r"cannot find the state of the mount .*Input/output error"):
            repo.pack(path)
    assert_same_tree(source, mounts.restored(repo.pack(source)))


def test_a_save_of_an_image_shifts_back(mounts, repo, image):
    disk = mounts(image, writable=True, idmap=IDMAP) / "disk"
    with disk.open("r+b") as file:
        file.write(b"written")
    assert owner(mounts.restored(repo.pack(disk))) == (2000, 2001)
    os.chown(disk, 5000, -1)
    assert owner(disk) == (5000, 3001)
    saved = repo.pack(disk)
    assert owner(mounts.restored(saved)) == (4000, 2001)
    assert_same_tree(disk, shifted_restore(mounts, repo, saved))


def test_forks_with_different_maps_show_their_own_owners(mounts, repo, tree):
    forks = [mounts(tree, writable=True, idmap=idmap) for idmap in (IDMAP, "0:200000:65536", None, IDMAP)]
    repo.unmount(forks.pop())
    assert [owner(fork / "plain") for fork in forks] == [(1000, 1000), (200000, 200000), (0, 0)]


@pytest.mark.parametrize(("base", "name"), [("tree", "link"), ("image", "disk")])
def test_recovery_keeps_the_map(mounts, repo, tree, image, base, name):
    shown = mounts(base, writable=True, idmap=IDMAP)
    (shown / name).write_text("written")
    expected = fingerprint(shown)
    mounts.reboot()
    with pytest.raises(vhs.ConflictError, match="another --idmap"):
        mounts(base, shown, writable=True, idmap="0:5:10")
    assert_same_tree(expected, mounts(base, shown, writable=True))
    with pytest.raises(vhs.UsageError, match="--idmap"):
        repo.pack(shown, idmap="0:5:10")
    restored = mounts.restored(repo.pack(shown))
    assert owner(restored / name if base == "tree" else restored) == (2000, 2001)


@pytest.mark.parametrize(
    "options", [{}, {"writable": True}, {"writable": True, "quota": "4M"}], ids=["read-only", "tree", "quota"]
)
def test_setuid_programs_act_only_with_suid_and_devices_never(mounts, repo, source, options):
    shutil.copy(shutil.which("id"), source / "id")
    os.chown(source / "id", 4321, 0)
    (source / "id").chmod(0o4755)
    os.mknod(source / "null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    saved = repo.pack(source)

    for suid, uid in ((True, 4321), (False, 0)):
        shown = mounts(saved, suid=suid, **options)
        assert int(subprocess.check_output([shown / "id", "-u"], executable=shown / "id")) == uid
        with pytest.raises(PermissionError):
            (shown / "null").read_bytes()


def test_a_save_to_another_repository_shifts_back_too(mounts, tree, tmp_path):
    with vhs.Repository.open(tmp_path / "other", create=True) as other:
        other.restore(other.pack(mounts(tree, writable=True, idmap=IDMAP)), tmp_path / "restored")
    assert owner(tmp_path / "restored/link") == (2000, 2001)
