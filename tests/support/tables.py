"""Manifest tables as lists of (record, extents), and random ones that strain every field."""

import random
import stat

from vhs import _core
from vhs.format.paths import key_of
from vhs.format.records import Extent, Record
from vhs.format.xattrs import encode_xattrs

KINDS = [*[stat.S_IFREG] * 5, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO, stat.S_IFCHR, stat.S_IFBLK]


def table_of(rows):
    table = _core.Table()
    for record, extents in rows:
        table.append(record, extents)
    return table


def rows_of(table):
    return [
        (Record(*table.entry(index)), [Extent(*extent) for extent in table.extents(index)])
        for index in range(len(table))
    ]


def random_rows(count, seed=0, most_extents=3000):
    """The top directory and `count` more entries, in order."""
    choice = random.Random(seed)
    frames = [
        (choice.randbytes(16), choice.getrandbits(23), 1 + choice.getrandbits(19), 1 << 20) for _ in range(9)
    ]
    rows = {b"": (Record(b"", stat.S_IFDIR | 0o755), [])}
    folders = [[]]
    while len(rows) <= count:
        names = [
            *choice.choice(folders),
            choice.choice([b"n", b"\xff", b"l" * 200]) + b"%d" % choice.getrandbits(12),
        ]
        if key_of(names) not in rows:
            kind = choice.choice(KINDS)
            length = most_extents if choice.random() < 0.01 else choice.choice([0, 1, 1, 3])
            rows[key_of(names)] = _row(choice, key_of(names), kind, length, frames)
            folders += [names] if kind == stat.S_IFDIR else []
    return sorted(rows.values())


def _row(choice, key, kind, extent_count, frames):
    record = Record(
        key,
        kind | choice.getrandbits(12),
        uid=choice.choice([0, 1000, 2**32 - 2]),
        gid=choice.choice([0, 1000, 2**32 - 2]),
        mtime=choice.choice([0, -1, 1_700_000_000, 2**63 - 1, -(2**63)]),
        mtime_ns=choice.choice([0, 1, 999_999_999]),
        xattrs=encode_xattrs(choice.choice([{}, {}, {b"user.a": b"", b"user.b": choice.randbytes(40)}])),
    )
    if kind != stat.S_IFDIR and choice.random() < 0.2:
        record = record._replace(link_group=choice.getrandbits(64) | 1, link_count=choice.randint(2, 70_000))
    if kind == stat.S_IFLNK:
        return record._replace(target=choice.choice([b"x", b"../\xff", b"t" * 4095])), []
    if kind in (stat.S_IFCHR, stat.S_IFBLK):
        return record._replace(size=choice.getrandbits(12) << 32 | choice.getrandbits(20)), []
    if kind != stat.S_IFREG:
        return record, []
    extents, end = [], 0
    for _ in range(extent_count):
        whole = choice.choice([1, 65536, _core.MAX_CHUNK])
        skip = choice.choice([0, 0, choice.randrange(whole)])
        length = choice.choice([whole - skip, whole - skip, 1])
        offset = end + choice.choice([0, 0, 65536, 1 << 36])
        place = choice.choice(frames), choice.choice([0, 65536, 12345])
        extents.append(Extent(offset, length, skip, whole, choice.randbytes(32), *place))
        end = offset + length
    return record._replace(
        size=end + choice.choice([0, 0, 5]), flags=choice.choice([0, _core.ENTRY_ALIGNED])
    ), extents
