"""An image's written blocks, when the daemon dies before any one of its writes to them."""

import ctypes
import itertools
import os
import stat
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest

from tests.support.trees import noise
from vhs.format.records import Record
from vhs.mount import system
from vhs.mount.blocks.written_blocks import BLOCK, UNSAVED, WrittenBlocks

SAVED = noise(5 * BLOCK + 100)


class Killed(BaseException):
    pass


def read_saved(buffer, offset):
    data = SAVED[offset : offset + len(buffer)]
    buffer[: len(data)] = data
    return len(data)


def shown(blocks):
    blocks.read_into(buffer := memoryview(bytearray(blocks.size())), 0, read_saved)
    return bytes(buffer)


def saved_now(blocks):
    """What a save would make of the unsaved ranges, laid over the snapshot's file."""
    image = bytearray(SAVED.ljust(blocks.size(), b"\0")[: blocks.size()])
    for start, end in blocks.ranges(UNSAVED):
        image[start:end] = os.pread(blocks.data, end - start, start)
    return bytes(image)


def is_killed_in(act, before_step):
    steps = itertools.count()

    def mortal(call):
        def step(*arguments):
            if next(steps) == before_step:
                raise Killed
            return call(*arguments)

        return step

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        patch.setattr(os, "pwrite", mortal(os.pwrite))
        patch.setattr(os, "ftruncate", mortal(os.ftruncate))
        act()
        return False
    return True


@pytest.mark.parametrize("cut", [0, BLOCK, BLOCK + 7])
@pytest.mark.parametrize("by_writing", [False, True])
@pytest.mark.parametrize("grown", [3 * BLOCK + 9, 9 * BLOCK])
def test_what_was_cut_off_never_comes_back(tmp_path, cut, by_writing, grown):
    stem = str(tmp_path / "image")
    for step in itertools.count():
        WrittenBlocks.create(stem, Record(b"\0disk", stat.S_IFREG | 0o600, size=len(SAVED)))
        with closing(WrittenBlocks(stem)) as blocks:
            killed = is_killed_in(lambda: blocks.resize(cut, read_saved), step)
        with closing(WrittenBlocks(stem)) as blocks:
            assert shown(blocks) in (SAVED, SAVED[:cut])
            if blocks.size() == cut:
                if by_writing:
                    blocks.write(memoryview(b"\0"), grown - 1, read_saved)
                else:
                    blocks.resize(grown, read_saved)
                assert shown(blocks) == saved_now(blocks) == SAVED[:cut].ljust(grown, b"\0")
        if not killed:
            break
    assert step >= 3


def test_holes_are_punched_with_a_c_library_that_has_no_fallocate64(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "_libc", SimpleNamespace(fallocate=ctypes.CDLL(None).fallocate))
    WrittenBlocks.create(stem := str(tmp_path / "image"), Record(b"", stat.S_IFREG, size=len(SAVED)))
    with closing(WrittenBlocks(stem)) as blocks:
        blocks.zero(7, 2 * BLOCK, read_saved)
        assert shown(blocks) == SAVED[:7] + bytes(2 * BLOCK) + SAVED[2 * BLOCK + 7 :]
