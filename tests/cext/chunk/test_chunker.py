"""Chunk boundaries and zero detection, against a plain reference."""

import os
import random
import struct

import pytest
from blake3 import blake3

from tests.support.trees import noise
from vhs import _core
from vhs.catalog.refs import resolve
from vhs.format.protection import Protection
from vhs.snapshot.reader import Reader

GEAR = struct.unpack("<256Q", Protection.gear)
BLOCK, LEAST, NORMAL, MOST = 64 << 10, 32 << 10, 64 << 10, 256 << 10
FROZEN = [54194, 94802, 54370, 99815, 74721, 56787, 78387, 103698]
FROZEN += [70725, 33491, 37266, 106640, 36851, 76185, 70644]


def first_cut(data):
    rolling = 0
    for at in range(LEAST, min(len(data), MOST)):
        rolling = (rolling * 2 + GEAR[data[at]]) % 2**64
        if rolling < (2**48 if at < NORMAL else 2**50):
            return at + 1
    return min(len(data), MOST)


def reference(data, aligned=False):
    def has_data(offset, length):
        return bool(data[offset : offset + length].strip(b"\0"))

    blocks = [(at, min(BLOCK, len(data) - at)) for at in range(0, len(data), BLOCK)]
    if aligned:
        chunks = blocks
    elif len(data) <= MOST:
        chunks = [(0, len(data))]
    else:
        chunks, at = [], 0
        for end, gap in [*(block for block in blocks if not has_data(*block)), (len(data), 0)]:
            while at < end:
                chunks.append((at, first_cut(data[at:end])))
                at += chunks[-1][1]
            at = end + gap
    return [chunk for chunk in chunks if has_data(*chunk)]


def patchwork(seed, pieces=7):
    choice = random.Random(seed)
    sizes = [1, 4096, BLOCK - 1, BLOCK, 2 * BLOCK, 100_000, MOST, 400_000]
    makers = [bytes, bytes, choice.randbytes, choice.randbytes, lambda size: b"\7" * size]
    return b"".join(choice.choice(makers)(choice.choice(sizes)) for _ in range(pieces))


def cut(data, aligned=False):
    chunks, consumed = _core.cut(Protection.gear, data, 0, aligned, True)
    assert consumed == len(data)
    return chunks


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_whole_and_in_pieces(seed, aligned):
    data, choice = patchwork(seed), random.Random(seed)
    expected = reference(data, aligned)
    assert cut(data, aligned) == expected

    chunks, at, end = [], 0, MOST
    while at < len(data):
        end = min(len(data), end + BLOCK * choice.randint(1, 4))
        found, consumed = _core.cut(Protection.gear, data[at:end], at, aligned, end == len(data))
        chunks, at = chunks + found, at + consumed
        assert end - at < MOST
    assert chunks == expected


@pytest.mark.parametrize("size", [1, 2, 63, BLOCK, BLOCK + 1, MOST, MOST + 1])
def test_one_set_byte_is_never_taken_for_zeros(size):
    assert cut(bytes(size)) == []
    for at in {0, size // 2, size - 1}:
        data = bytes(at) + b"\1" + bytes(size - at - 1)
        assert cut(data) == reference(data) != []
        assert cut(data, aligned=True) == reference(data, aligned=True)


def test_boundaries_are_frozen():
    """Moving them would end deduplication against every existing snapshot."""
    assert [length for _, length in cut(blake3(b"frozen").digest(1 << 20))] == FROZEN


def test_an_insertion_moves_only_its_own_chunk():
    data = noise(3 << 20)
    before, after = ({text[at : at + size] for at, size in cut(text)} for text in (data, b"new" + data))
    assert len(after - before) == 1


@pytest.mark.parametrize("aligned", [False, True])
def test_a_save_cuts_alike_however_the_file_is_laid_out(repo, source, aligned):
    contents = {
        f"{seed}": patchwork(seed, pieces) for seed, pieces in enumerate([1, 2, 3, 5, 9, 30, 90, 150])
    }
    for name, data in contents.items():
        (source / f"{name}-dense").write_bytes(data)
        with open(source / f"{name}-sparse", "wb") as file:
            file.truncate(len(data))
            for at in range(0, len(data), 4096):
                if data[at : at + 4096].strip(b"\0"):
                    os.pwrite(file.fileno(), data[at : at + 4096], at)
    saved = repo.pack(parts={path.name: path for path in source.iterdir()}) if aligned else repo.pack(source)
    with repo._call() as call:
        table = Reader(call, resolve(call.repo, saved.id)).cursor.load()
    assert len(table) == 1 + 2 * len(contents)
    for index in range(1, len(table)):
        data = contents[table.key(index)[1:2].decode()]
        assert [(extent[0], extent[1], extent[4]) for extent in table.extents(index)] == [
            (at, size, blake3(data[at : at + size]).digest()) for at, size in cut(data, aligned)
        ]
