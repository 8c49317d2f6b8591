"""Every way through the cursor gives what the whole table has."""

import random
import stat
from itertools import islice

import pytest

from tests.support.saves import save_table
from tests.support.tables import rows_of, table_of
from tests.support.trees import noise
from vhs.catalog.refs import resolve
from vhs.format.records import Extent, Record
from vhs.snapshot.reader import Reader

ENTRIES = 6000
LONG = {1: 3000, 2: 2500, 700: 1200, ENTRIES - 1: 2000}  # The files whose extents fill several leaves.


@pytest.fixture
def rows():
    def extents(count):
        return [Extent(at, 1, 0, 1, noise(32, count + at), (bytes(16), 0, 9, 9), 0) for at in range(count)]

    counts = [LONG.get(number, number % 3) for number in range(1, ENTRIES)]
    files = [
        (Record(b"\0%05d" % (2 * number), stat.S_IFREG | 0o644, size=count), extents(count))
        for number, count in enumerate(counts, 1)
    ]
    return rows_of(table_of([(Record(b"", stat.S_IFDIR | 0o755), []), *files]))


@pytest.fixture
def cursor(repo, rows):
    repo._repo.store.put(f"packs/{bytes(16).hex()}", [bytes(9)])
    saved = save_table(repo, table_of(rows))
    with repo._call() as call:
        cursor = Reader(call, resolve(call.repo, saved.id)).cursor
        assert any(leaf.first_offset for leaf in cursor.leaves()) and len(cursor.pages.interior) > 1
        yield cursor


def whole(row):
    table, index = row.data
    return row.record, list(map(Extent._make, table.extents(index)))


def test_lookups_by_key_and_by_place(cursor, rows):
    assert rows_of(cursor.load()) == rows
    for place, (record, extents) in enumerate(rows):
        assert cursor.find(record.key) == record
        assert whole(cursor.row(record.key)) == (record, extents)
        assert cursor.seek(record.key)[0] == place
        following = [table.key(index) for table, index in islice(cursor.starting_at(place), 2)]
        assert following == [each.key for each, _ in rows[place : place + 2]]
        missing = record.key + b"x" if place else b"\0!"
        assert (cursor.find(missing), cursor.row(missing), cursor.seek(missing)[0]) == (None, None, place + 1)


def test_ranges(cursor, rows):
    chance = random.Random(0)
    near_long = [2 * number + step for number in LONG for step in (-1, 0, 1, 2)]
    for start in [*near_long, *chance.sample(range(2 * ENTRIES), 10)]:
        keys = b"\0%05d" % start, chance.choice([None, b"\0%05d" % (start + chance.randrange(400))])
        wanted = [row for row in rows if keys[0] <= row[0].key and (keys[1] is None or row[0].key < keys[1])]
        assert list(cursor.records(keys)) == [record for record, _ in wanted]
        assert list(map(whole, cursor.rows(keys))) == wanted
        assert rows_of(cursor.select([keys, keys])) == wanted
