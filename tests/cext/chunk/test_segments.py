"""Segments of the host index, read back as cext/chunk/segment.h lays them out."""

import os
import struct
from contextlib import ExitStack
from tempfile import TemporaryFile

import pytest

from tests.support.tables import random_rows, table_of
from vhs import _core

HINT = struct.Struct("<32s16s4IQQ")


@pytest.fixture
def new_file(tmp_path):
    with ExitStack() as files:
        yield lambda: files.enter_context(TemporaryFile(dir=tmp_path)).fileno()


def hints_in(file, sized_for):
    """Also checks that a look-up, which goes on from an ID's own slot until an empty one, meets each."""
    hints, run_start = [], 0
    for slot, (chunk, *rest, checksum) in enumerate(HINT.iter_unpack(os.pread(file, 1 << 30, 0))):
        if checksum:
            assert run_start <= (sized_for + sized_for // 4) * int.from_bytes(chunk[:4]) >> 32 <= slot
            hints.append((chunk, *rest))
        else:
            run_start = slot + 1
    return hints


def reference(rows, stamp):
    whole = (extent for _, extents in rows for extent in extents if extent.length == extent.chunk_length)
    return {(e.chunk_id, e.frame[0]): (e.chunk_id, *e.frame, e.frame_offset, stamp) for e in whole}


def write(file, rows, stamp):
    table = table_of(rows)
    return _core.write_segment(file, table, 0, table.extent_count(), stamp)


@pytest.mark.parametrize("count", [0, 3, 600])
def test_a_segment_has_every_whole_chunk_in_order(new_file, count):
    rows, file = random_rows(count), new_file()
    assert hints_in(file, write(file, rows, 5)) == sorted(reference(rows, 5).values())


def test_a_merge_keeps_the_newer_stamp_and_drops_dead_packs(new_file):
    rows = random_rows(600)
    older, newer, merged = new_file(), new_file(), new_file()
    write(older, rows[:400], 1)
    write(newer, rows[200:], 2)
    expected = reference(rows[:400], 1) | reference(rows[200:], 2)
    dead = sorted({pack for _, pack in expected})[::3]
    assert hints_in(merged, _core.merge_segments(merged, newer, older, b"".join(dead))) == sorted(
        hint for (_, pack), hint in expected.items() if pack not in dead
    )


def test_a_merge_reports_a_damaged_hint(new_file):
    rows, damaged, merged = random_rows(50), new_file(), new_file()
    first = hints_in(damaged, write(damaged, rows, 1))[0]
    os.pwrite(damaged, b"wrong", os.pread(damaged, 1 << 30, 0).index(first[0]) + 40)
    with pytest.raises(_core.Failure, match="damaged"):
        _core.merge_segments(merged, damaged, new_file(), b"")
