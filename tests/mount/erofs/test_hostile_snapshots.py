"""Snapshots that strain the kernel: each mounts as it is and survives a save, or is refused."""

import os
import stat

import pytest

import vhs
from tests.support.saves import save_table
from tests.support.tables import table_of
from tests.support.trees import write_tree
from vhs.format.paths import key_of
from vhs.format.records import Record
from vhs.format.xattrs import encode_xattrs
from vhs.mount import system

TOP = Record(b"", stat.S_IFDIR | 0o755)


def forged(repo, records):
    return save_table(repo, table_of((record, []) for record in sorted([TOP, *records])))


def assert_survives_a_save(repo, base, shown):
    (shown / "new").touch()
    assert {change.path for change in repo.diff(base, repo.pack(shown))} == {".", "new"}


def xattrs_of(path):
    return {name: os.getxattr(path, name) for name in os.listxattr(path)}


def test_overlay_xattrs_are_shown_and_not_obeyed(repo, mounts, backend, source, tmp_path):
    secret = mounts(repo.pack(write_tree(tmp_path / "other", {"secret": "their bytes"})), writable=True)
    assert (secret / "secret").read_text() == "their bytes"
    theirs = b"/secret"
    for base in tmp_path.glob("state*/lowers/*/secret"):
        theirs = xattrs_of(base).get("trusted.overlay.redirect", theirs)
    write_tree(source, {"file": "our own one", "folder/kept": "1", "empty": ""})
    mounts(repo.pack(source), writable=True)  # So that the marks are in a delta, over what they could hide.
    marks = {"metacopy": b"", "redirect": theirs, "opaque": b"y", "whiteout": b"y", "overlay.origin": b"x"}
    marks = {f"trusted.overlay.{name}": value for name, value in marks.items()}
    paths = [".", "file", "folder", "empty"]
    for path in paths:
        for name, value in marks.items():
            os.setxattr(source / path, name, value)
    shown = mounts(base := repo.pack(source), writable=True)
    assert [xattrs_of(shown / path) for path in paths] == [marks] * 4
    assert [(shown / path).read_text() for path in ("file", "folder/kept", "empty")] == [
        "our own one",
        "1",
        "",
    ]
    assert_survives_a_save(repo, base, shown)
    (shown / "file").write_text("copied up")
    assert xattrs_of(mounts.restored(repo.pack(shown)) / "file") == marks


def test_a_file_named_as_an_object_cannot_stand_in_for_that(repo, mounts, chosen_backend, source, tmp_path):
    victim = repo.pack(write_tree(tmp_path / "victim", {"file": "good", "same": "1"}))
    shown = mounts(victim, writable=True)
    (base,) = tmp_path.glob("state*/lowers/*/file")
    name = os.getxattr(base, "trusted.overlay.redirect").decode()[1:]
    repo.unmount(shown)
    repo.cache_clear()
    shown = mounts(repo.pack(write_tree(source, {name: "evil", "same": "1"})), writable=True)
    assert (shown / name).read_text() == "evil"
    assert (mounts(victim, writable=True) / "file").read_text() == "good"


def test_a_device_that_would_pass_for_a_whiteout_is_refused_by_its_path(repo, mounts, backend, monkeypatch):
    base = forged(repo, [TOP._replace(key=b"\0dev"), Record(key_of([b"dev", b"gone"]), stat.S_IFCHR | 0o600)])
    with pytest.raises(vhs.UnsupportedError, match="dev/gone is a character device numbered 0:0"):
        mounts(base, writable=True)
    assert not repo.mounts() and not repo.pin_list()
    monkeypatch.delenv("VHS_MOUNT_BACKEND")
    assert stat.S_ISCHR(os.lstat(mounts(base) / "dev/gone").st_mode)


@pytest.mark.parametrize(
    "xattrs",
    [
        {b"user.large": b"v" * 65536},
        {b"user.%d" % n: b"v" * 60_000 for n in range(15)},
        {b"com.apple.x": b"y"},
    ],
    ids=["one of 64 KiB", "900 KB", "macOS's"],
)
def test_xattrs_that_no_image_holds_are_shown_by_the_view(
    repo, mounts, chosen_backend, monkeypatch, caplog, xattrs
):
    caplog.set_level("INFO", "vhs")
    base = forged(repo, [Record(b"\0file", stat.S_IFREG | 0o644, xattrs=encode_xattrs(xattrs))])
    shown = mounts(base, writable=True)
    assert [mount.backend for mount in repo.mounts()] == ["fuse"] and "cannot hold file" in caplog.text
    assert {os.fsencode(name): value for name, value in xattrs_of(shown / "file").items()} == xattrs
    assert_survives_a_save(repo, base, shown)
    monkeypatch.setenv("VHS_MOUNT_BACKEND", "erofs")
    with pytest.raises(vhs.UnsupportedError, match=r"an EROFS image cannot hold file: it has .*xattr"):
        mounts(base, writable=True)


def test_a_top_whose_xattrs_the_upper_layer_cannot_hold_is_refused_by_their_name(repo, mounts, backend):
    base = save_table(
        repo, table_of([(TOP._replace(xattrs=encode_xattrs({b"user.big": b"v" * 20_000})), [])])
    )
    with pytest.raises(vhs.TargetError, match=r"no room for the xattr user\.big .* 20,000 bytes"):
        mounts(base, writable=True, quota="16M")  # Which is ext4, whatever the state folder is on.
    assert not repo.mounts()


def test_a_directory_of_100000_names(repo, mounts, backend):
    names = [b"name-%d" % n for n in range(100_000)]
    base = forged(repo, [Record(key_of([name]), stat.S_IFREG | 0o644) for name in names])
    shown = mounts(base, writable=True)
    assert sorted(os.listdir(os.fsencode(shown))) == sorted(names)
    assert all((shown / name.decode()).is_file() for name in names[::97])
    assert_survives_a_save(repo, base, shown)


def test_1500_levels_and_a_sibling_at_the_bottom(repo, mounts, backend):
    folders = [TOP._replace(key=key_of([b"dir"] * depth)) for depth in range(1, 1501)]
    for target in (b"first", b"second"):
        link = Record(key_of([b"dir"] * 1500 + [b"link"]), stat.S_IFLNK | 0o777, target=target)
        shown = mounts(base := forged(repo, [*folders, link]), writable=True)
        with system.short_path(os.fsencode(shown) + b"/dir" * 1500 + b"/link") as path:
            assert os.readlink(path) == target
    assert_survives_a_save(repo, base, shown)


def test_a_manifest_that_is_not_a_tree_never_reaches_the_kernel(repo, mounts, chosen_backend):
    file = Record(b"\0a", stat.S_IFREG | 0o644)
    orphan = forged(repo, [file, file._replace(key=key_of([b"a", b"b"]))])
    for _ in ("as a base", "as a delta"):
        with pytest.raises(vhs.DamagedError, match="does not lie in a directory"):
            mounts(orphan, writable=True)
        mounts(forged(repo, [file]), writable=True)


def test_without_xino_inode_numbers_are_distinct_as_doubles(repo, mounts, backend, source, monkeypatch):
    monkeypatch.setenv("VHS_MOUNT_XINO", "off")
    write_tree(source, {f"src/{n}.js": str(n) for n in range(50)})
    os.link(source / "src/0.js", source / "link")
    mounts(repo.pack(source), writable=True)
    shown = mounts(repo.pack(write_tree(source, {"src/1.js": "sibling"})), writable=True)
    write_tree(shown, {"src/2.js": "edited", "src/new.js": "new"})
    statuses = [path.stat() for path in (shown, shown / "src", *(shown / "src").iterdir())]
    assert len({(status.st_dev, status.st_ino) for status in statuses}) == len(statuses)
    assert max(status.st_ino for status in statuses) < 2**53
    (shown / "link").write_text("under one name")
    mounts.save_and_compare(shown)
