"""A mount's record, when a write of it is torn."""

import os

import pytest

from vhs.errors import DamagedError
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import FILE, MountRecord


def record(pid, **fields):
    return MountRecord(
        directory="/d", kind="tree", repository="r", scope="s", snapshot="0", pid=pid, **fields
    )


def write_torn(state, written, whole_writes):
    pwrite, left = os.pwrite, iter(range(whole_writes))

    def torn(file, data, offset):
        if next(left, None) is not None:
            return pwrite(file, data, offset)
        pwrite(file, data[:40], offset)
        raise OSError("torn")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="torn"):
        patch.setattr(os, "pwrite", torn)
        state.write(written)


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("second", [0, 1])
def test_a_torn_write_leaves_the_old_record_or_the_new(tmp_path, first, second):
    state = MountState("/d", str(tmp_path))
    state.write(record(1))
    for pid, whole_writes in ((2, first), (3, second)):
        before = state.read()
        write_torn(state, record(pid), whole_writes)
        assert state.read() == (record(pid) if whole_writes else before)


def test_damage_never_brings_an_older_record_back(tmp_path):
    state = MountState("/d", str(tmp_path))
    for written in (record(1), record(2, excluded="x" * 20_000), record(3)):
        state.write(written)
        assert state.read() == written
    stored = (tmp_path / FILE).read_bytes()
    (tmp_path / FILE).write_bytes(stored.replace(b'"pid": 3', b'"pid": 4', 1))
    assert state.read() == record(3)
    (tmp_path / FILE).write_bytes(stored.replace(b'"pid": 3', b'"pid": 4'))
    with pytest.raises(DamagedError, match="--discard"):
        state.read()


def test_one_half_is_on_the_disk_whenever_the_other_is_written(tmp_path, monkeypatch):
    state, pwrite, fdatasync = MountState("/d", str(tmp_path)), os.pwrite, os.fdatasync
    state.write(record(1))
    unsynced, syncs = set(), []

    def noting_write(file, data, offset):
        unsynced.add(offset)
        assert len(unsynced) == 1
        return pwrite(file, data, offset)

    def noting_sync(file):
        syncs.append(fdatasync(file))
        unsynced.clear()

    monkeypatch.setattr(os, "pwrite", noting_write)
    monkeypatch.setattr(os, "fdatasync", noting_sync)
    for pid, syncs_so_far in ((2, 1), (3, 3), (4, 5)):
        state.write(record(pid))
        assert (state.read(), len(syncs), 0 in unsynced) == (record(pid), syncs_so_far, False)
