import errno
import os

import pytest

from tests.support.trees import noise
from vhs.store.local import LocalStore, direct


@pytest.fixture
def store(tmp_path):
    store = LocalStore(tmp_path / "store")
    store.prepare()
    return store


@pytest.mark.parametrize("sizes", [[4 << 20], [1, 0, (6 << 20) - 1], [3 << 20, 4095, 2 << 20, 7]])
def test_a_large_object_is_exact_whatever_its_alignment(store, sizes):
    parts = [noise(size, seed) for seed, size in enumerate(sizes)]
    store.put("large", parts)
    assert store.read("large").data == b"".join(parts)


def test_a_file_system_that_refuses_midway_gets_an_ordinary_write(store, monkeypatch):
    def refuse_second(file, data, offset):
        if offset:
            raise OSError(errno.EINVAL, "refused")
        os.pwrite(file, data, offset)

    monkeypatch.setattr(direct, "_write_all", refuse_second)
    store.put("large", [noise(5 << 20)])
    assert store.read("large").data == noise(5 << 20)
