"""The writer of images, held against `fsck.erofs` and against what the kernel makes of them."""

import os
import stat
import subprocess
from contextlib import contextmanager

import pytest
from blake3 import blake3

from tests.support.needs import need_program, need_root
from tests.support.tables import random_rows, table_of
from vhs import _core
from vhs.format.paths import key_of, names_of
from vhs.format.records import Extent, Record
from vhs.format.xattrs import decode_xattrs, encode_xattrs
from vhs.mount import system
from vhs.mount.erofs.image import Names
from vhs.mount.erofs.kernel import mount_image

HASHER = _core.Hasher(None)
TOP = Record(b"", stat.S_IFDIR | 0o755)
METACOPY, REDIRECT = "trusted.overlay.metacopy", "trusted.overlay.redirect"


def file(*names, content=b"c", **fields):
    extent = Extent(0, 1, 0, 1, content * 32, (bytes(16), 0, 1, 1), 0)
    return Record(key_of(names), stat.S_IFREG | 0o644, **{"size": 1} | fields), [extent]


def write(rows, identity=bytes(range(16))):
    return _core.write_erofs(table_of(sorted(rows)), HASHER, identity)


@contextmanager
def checked_and_mounted(folder, rows, identity=bytes(range(16))):
    need_root()
    need_program("fsck.erofs")
    data, head, gap, *names = write(rows, identity)
    runs = [(0, data[:head]), (head + gap, data[head:])]
    with open(folder / "image", "wb") as image:
        for offset, run in runs:
            image.seek(offset)
            image.write(run)
        image.truncate(gap + len(data))
    fsck = subprocess.run(["fsck.erofs", folder / "image"], capture_output=True)
    assert (fsck.returncode, fsck.stderr) == (0, b"")
    (point := folder / "point").mkdir()
    mount_image(runs, str(point), str(folder))
    try:
        yield os.fsencode(point), Names(*names)
    finally:
        system.take_off(str(point))


def assert_shows(point, names, rows):
    children = {}
    for record, _ in rows:
        path = b"/".join([point, *names_of(record.key)])
        status = os.lstat(path)
        assert (status.st_mode, status.st_uid, status.st_gid) == record[1:4]
        if abs(record.mtime) < 1 << 62:  # The kernel drops the nanoseconds at either end.
            assert status.st_mtime_ns == record.mtime * 10**9 + record.mtime_ns
        xattrs = {
            name: os.getxattr(path, name, follow_symlinks=False)
            for name in os.listxattr(path, follow_symlinks=False)
        }
        if stat.S_ISREG(record.mode):
            assert status.st_size == record.size
            assert not record.size or (xattrs.pop(METACOPY), len(xattrs.pop(REDIRECT))) == (b"", 33)
        elif stat.S_ISLNK(record.mode):
            assert os.readlink(path) == record.target
        elif stat.S_ISDIR(record.mode):
            children.setdefault(path, set())
        else:
            assert status.st_rdev == os.makedev(*divmod(record.size, 1 << 32))
        wanted = decode_xattrs(record.xattrs)
        assert {os.fsencode(name): value for name, value in xattrs.items()} == wanted
        assert record.key in names.keys_of(status.st_ino)
        if record.key:
            children[os.path.dirname(path)].add(os.path.basename(path))
    assert {path: set(os.listdir(path)) for path in children} == children


@pytest.mark.parametrize("seed", range(3))
def test_a_random_tree_is_sound_and_shows_as_it_is(tmp_path, seed):
    def fit(record):  # Linux shows `user.` xattrs only on files and directories.
        return record._replace(xattrs=record.xattrs.replace(b"user.", b"security."))

    rows = [(fit(record), extents) for record, extents in random_rows(1500, seed, most_extents=30)]
    with checked_and_mounted(tmp_path, rows, blake3(bytes([seed])).digest(16)) as mounted:
        assert_shows(*mounted, rows)


def test_directories_and_symlinks_of_every_length_around_a_block(tmp_path):
    rows = [(TOP._replace(xattrs=encode_xattrs({b"user.%d" % n: bytes(60_000) for n in range(4)})), [])]
    for length in (1, 2047, 2048, 2049, 4030, 4095):
        rows.append((Record(key_of([b"to-%d" % length]), stat.S_IFLNK | 0o777, target=b"t" * length), []))
    for length in range(40, 80):  # With the two dots, these fill one block, or just fail to.
        folder = b"folder-%d" % length
        names = [b"!" * length, b".-", b".a", *(b"%03d" % n * 85 for n in range(14)), b"z" * 224]
        rows += [(TOP._replace(key=key_of([folder])), []), *(file(folder, name) for name in names)]
    with checked_and_mounted(tmp_path, rows) as mounted:
        assert_shows(*mounted, sorted(rows))


def test_only_entries_that_are_equal_in_all_but_their_keys_are_links(tmp_path):
    link = {"link_group": 7, "link_count": 5}
    rows = [
        (TOP, []),
        (TOP._replace(key=b"\0later"), []),
        (TOP._replace(key=key_of([b"later", b"deep"])), []),
        file(b"a", **link),
        file(b"later", b"deep", b"b", **link),
        file(b"other-bytes", content=b"d", **link),
        file(b"other-owner", uid=1, **link),
        file(b"no-group"),
    ]
    with checked_and_mounted(tmp_path, rows) as (point, names):
        assert_shows(point, names, sorted(rows))
        assert names.keys_of(os.stat(point + b"/a").st_ino) == [b"\0a", b"later\0deep\0\0b"]
        links = {name: os.stat(b"%b/%b" % (point, name)).st_nlink for name in os.listdir(point)}
        assert links == {b"a": 2, b"later": 1, b"other-bytes": 1, b"other-owner": 1, b"no-group": 1}
        objects = {
            name: os.getxattr(b"%b/%b" % (point, name), REDIRECT) for name in links.keys() - {b"later"}
        }
        assert objects[b"a"] == objects[b"no-group"] == objects[b"other-owner"] != objects[b"other-bytes"]


def test_another_id_gives_other_inode_numbers():
    rows = [(TOP, []), file(b"a")]
    numbers = {memoryview(write(rows, blake3(b"%d" % n).digest(16))[3]).cast("I")[4] for n in range(200)}
    assert len(numbers) == 200


def test_the_bytes_of_an_image_never_change():
    """Stopped mounts rely on them. A writer that gives others needs another name, in `erofs/image.py`."""
    data, *_ = write(random_rows(300, 1, most_extents=3))
    assert blake3(data).hexdigest(8) == "8483e59555e8d56b"


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ((Record(b"\0it", stat.S_IFCHR), []), "numbered 0:0"),
        ((Record(b"\0it", stat.S_IFBLK, size=1 << 44), []), "device number is too large"),
        (file(b"it", size=(8 << 40) + 1), "larger than 8 TiB"),
        (file(b"=" * 32), "the form of those in the data layer"),
        (file(b"it", xattrs=encode_xattrs({b"com.apple.x": b""})), "outside Linux's namespaces"),
        (file(b"it", xattrs=encode_xattrs({b"user.": b""})), "outside Linux's namespaces"),
        (file(b"it", xattrs=encode_xattrs({b"user.x": bytes(65536)})), "an xattr of 64 KiB"),
        (file(b"it", xattrs=encode_xattrs({b"trusted.overlay." + b"x" * 235: b""})), "too long a name"),
        (
            file(b"it", xattrs=encode_xattrs({b"user.%d" % n: bytes(60_000) for n in range(5)})),
            "over 256 KiB",
        ),
    ],
)
def test_what_an_image_cannot_hold_is_refused_with_its_path(row, reason):
    with pytest.raises(_core.Failure) as refusal:
        write([(TOP, []), row])
    code, said, path = refusal.value.args
    assert (code, path) == (_core.FAILURE_REFUSED, row[0].key[1:]) and reason in said
