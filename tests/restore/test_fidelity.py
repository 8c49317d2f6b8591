"""Everything comes back, or what cannot is summarised."""

import os
import stat

import pytest

import vhs
from benchmarks.compare import fingerprint
from tests.support import file_systems
from tests.support.children import USER, as_user, home_of_user
from tests.support.metadata import ACCESS_ACL, CAPABILITY, DEFAULT_ACL, NET_RAW, acl
from tests.support.needs import need_root
from tests.support.saves import allocated, assert_restores, rewrite
from tests.support.trees import assert_same_tree, noise, write_tree


def privileged_tree(top):
    need_root()
    write_tree(top, {"setuid": "x", "capable": noise(3 << 20), "shared/file": "x", "empty": ""})
    for name, mode in {
        "setuid": 0o6755,
        "capable": 0o4711,
        "shared": 0o3775,
        "empty": 0o4755,
        "": 0o751,
    }.items():
        os.chown(top / name, 1234, 4321)
        os.chmod(top / name, mode)
    os.setxattr(top / "capable", CAPABILITY, NET_RAW)
    os.setxattr(top / "shared", DEFAULT_ACL, acl([77]))
    os.setxattr(top / "shared/file", ACCESS_ACL, acl([78], [79]))
    os.setxattr(top, "user.top", b"")
    (top / "link").symlink_to("nowhere")
    os.lchown(top / "link", 5, 6)
    os.setxattr(top / "link", "trusted.note", b"\0\xff", follow_symlinks=False)
    # Numbers that are reserved for local use, so that no driver answers to them.
    os.mknod(top / "character", stat.S_IFCHR | 0o600, os.makedev(60, 300))
    os.mknod(top / "block", stat.S_IFBLK | 0o600, os.makedev(60, 1))
    return top


def test_owners_setuid_capabilities_acls_and_devices(repo, source):
    assert_restores(repo, repo.pack(privileged_tree(source)), source)


@pytest.mark.parametrize("rehash", [False, True])
def test_a_rollback_in_place_puts_back_what_writing_clears(repo, source, rehash):
    before = fingerprint(privileged_tree(source))
    saved = repo.pack(source)
    rewrite(source / "capable", b"edit", 1 << 20)
    os.setxattr(source / "capable", CAPABILITY, NET_RAW)
    os.chown(source / "setuid", 1, 1)
    write_tree(source, {"shared/extra": "x"})
    (source / "shared/file").unlink()
    (source / "block").unlink()
    os.mknod(source / "block", stat.S_IFBLK | 0o600, os.makedev(60, 2))
    repo.restore(saved, source, overwrite=True, rehash=rehash)
    assert_same_tree(before, source)


def test_a_user_restores_and_rolls_back_read_only_things():
    def run(repo):
        source = write_tree(home / "source", {"locked/file": noise(1 << 20), "locked/inner/x": "x"})
        os.link(source / "locked/file", source / "locked/inner/link")
        for name, mode in {"locked/file": 0o444, "locked/inner": 0o500, "locked": 0o555, "": 0o555}.items():
            os.setxattr(source / name, "user.note", b"kept")
            os.chmod(source / name, mode)
        saved, target = repo.pack(source), home / "target"
        assert repo.restore(saved, target).not_restored == ()
        assert_same_tree(source, target)

        for name in ("", "locked", "locked/file"):
            os.chmod(target / name, 0o700)
        rewrite(target / "locked/file", b"edit")
        os.setxattr(target / "locked/file", "user.extra", b"")
        write_tree(target, {"locked/extra/deep/file": "x"})
        for name in ("locked/extra/deep", "locked/extra", "locked/file", "locked/inner/x", "locked", ""):
            os.chmod(target / name, 0)
        assert repo.restore(saved, target, overwrite=True).not_restored == ()
        assert_same_tree(source, target)

    with home_of_user() as home:
        as_user(home, run)


def test_what_needs_root_is_summarised_once(caplog):
    def restore(repo):
        done = repo.restore("work", home / "target")
        return dict(done.not_restored), caplog.messages

    with home_of_user() as home:
        as_user(home, lambda repo: None)
        source = privileged_tree(home / "source")
        write_tree(source, {"closed/inner/file": "x"})
        os.link(source / "closed/inner/file", source / "link-to-closed")
        os.link(source / "block", source / "link-to-block")
        for name in ("closed/inner/file", "closed/inner", "closed"):
            os.chmod(source / name, 0)
        save_as_root(home, source)
        omitted, messages = as_user(home, restore)
        assert len(messages) == 1 and "needs root" in messages[0]
        assert len(omitted) == 3 and all(kind in messages[0] for kind in omitted)
        target = home / "target"
        assert (target / "capable").read_bytes() == noise(3 << 20)
        assert (target / "setuid").stat().st_uid == USER
        assert stat.S_IMODE((target / "setuid").stat().st_mode) == 0o755
        assert (target / "link-to-closed").samefile(target / "closed/inner/file")
        assert not (target / "block").exists()
        assert as_user(home, lambda repo: repo.restore("work", target, overwrite=True)).removed == 0
        assert stat.S_IMODE((target / "closed").stat().st_mode) == 0


def save_as_root(home, source):

    with vhs.Repository.open(home / "repo") as repo:
        repo.pack(source, name="work")
    for path in (home / "repo").rglob("*"):
        os.chown(path, USER, USER)


@pytest.mark.parametrize("kind", ["missing", "empty", "image"])
def test_the_parents_default_acl_and_group_do_not_leak_in(repo, source, tmp_path, kind):
    write_tree(source, {"folder/file": "x", "file": "x", "empty": "", "large": noise(3 << 20)})
    os.mkfifo(source / "fifo")
    parent = tmp_path / "parent"
    parent.mkdir()
    if os.geteuid() == 0:
        os.chown(parent, 0, 999)
    parent.chmod(0o2777)
    os.setxattr(parent, DEFAULT_ACL, acl([1234]))
    if kind == "empty":
        (parent / "target").mkdir()
    origin = source / "file" if kind == "image" else source
    repo.restore(repo.pack(origin), parent / "target")
    assert_same_tree(origin, parent / "target")
    assert os.getxattr(parent, DEFAULT_ACL) == acl([1234])


@pytest.mark.parametrize("umask", [0, 0o077])
def test_the_umask_does_not_matter(umask):
    def run(repo):
        source = write_tree(home / "source", {"folder/deep/file": "x", "large": noise(3 << 20), "empty": ""})
        os.mkfifo(source / "folder/fifo")
        saved = repo.pack(source)
        os.umask(umask)
        repo.restore(saved, home / "target")
        assert_same_tree(source, home / "target")

    with home_of_user() as home:
        as_user(home, run)


def test_hard_links_among_files_symlinks_and_fifos(repo, source, tmp_path):
    write_tree(source, {"a/file": "same", "a/twin": "same", "a/empty": ""})
    (source / "a/symlink").symlink_to("file")
    os.mkfifo(source / "a/fifo")
    (source / "b/nothing").mkdir(parents=True)
    for name in ("file", "twin", "empty", "symlink", "fifo"):
        os.utime(source / "a" / name, (5, 5), follow_symlinks=False)
        os.link(source / "a" / name, source / "b" / name, follow_symlinks=False)
    os.link(source / "a/file", tmp_path / "outside")
    saved = repo.pack(source)
    assert_restores(repo, saved, source)
    assert {entry.links for entry in repo.ls(saved, "a")} == {2}


def test_holes_come_back_to_the_block(repo, source, tmp_path):
    with open(source / "sparse", "wb") as file:
        for offset in (8192, 40960, 1 << 20, (5 << 20) + 4096):
            os.pwrite(file.fileno(), noise(4096, offset), offset)
        file.truncate(9 << 20)
    repo.restore(repo.pack(source), tmp_path / "target")
    assert_same_tree(source, tmp_path / "target")
    assert allocated(tmp_path / "target/sparse") <= allocated(source / "sparse")


def test_a_file_system_without_xattrs_still_gets_the_bytes(repo, source, tmp_path):
    write_tree(source, {"file": "x"})
    os.setxattr(source / "file", "user.note", b"x")
    with file_systems.mounted(tmp_path / "plain", "-t", "ramfs", "ramfs") as top:
        done = repo.restore(repo.pack(source), top / "target")
        assert [count for _, count in done.not_restored] == [1]
        assert (top / "target/file").read_text() == "x"


def test_the_target_may_be_the_root_of_a_file_system(repo, source, tmp_path):
    saved = repo.pack(write_tree(source, {"file": "x"}))
    with file_systems.ext4(tmp_path / "volume") as top:
        repo.restore(saved, top, overwrite=True)
        assert_same_tree(source, top)


def test_an_xattr_too_large_for_the_target_is_summarised(repo, tmp_path):
    with file_systems.tmpfs(tmp_path / "roomy") as source, file_systems.ext4(tmp_path / "tight") as top:
        write_tree(source, {"file": "x"})
        os.setxattr(source / "file", "trusted.large", noise(20_000))
        os.setxattr(source / "file", "trusted.small", b"kept")
        done = repo.restore(repo.pack(source), top / "target")
        assert [count for _, count in done.not_restored] == [1]
        assert os.listxattr(top / "target/file") == ["trusted.small"]


def test_a_users_dry_run_unlocks_nothing():
    def run(repo):
        saved = repo.pack(write_tree(home / "source", {"file": "x"}))
        (home / "source").chmod(0)
        with pytest.raises(vhs.TargetError, match="Permission denied"):
            repo.restore(saved, home / "source", overwrite=True, dry_run=True)

    with home_of_user() as home:
        as_user(home, run)
        assert stat.S_IMODE((home / "source").stat().st_mode) == 0
