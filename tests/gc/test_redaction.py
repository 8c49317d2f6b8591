"""After `gc --thorough`, a chunk that is used only in slices has lost its other bytes."""

import os

import pytest

import vhs
from tests.support.packs import decoded_bytes, objects
from tests.support.trees import noise
from vhs.format import redaction
from vhs.format.protection import Protection

PAGE = 4096
SIZE = 64 * PAGE
ORIGINAL = noise(SIZE)


def page(data, number):
    return data[number * PAGE : (number + 1) * PAGE]


class Memory:
    """An image that is saved once whole, and then by sparse diffs."""

    def __init__(self, repo, folder):
        self.repo, self.folder, self.bytes = repo, folder, bytearray(ORIGINAL)
        (folder / "memory").write_bytes(ORIGINAL)
        self.first = repo.pack(parts={"memory": folder / "memory"}, name="vm")

    def overwrite(self, number):
        self.bytes[number * PAGE : (number + 1) * PAGE] = data = noise(PAGE, -1 - number)
        with open(self.folder / "diff", "wb") as diff:
            diff.truncate(SIZE)
            os.pwrite(diff.fileno(), data, number * PAGE)
        return self.repo.pack(sparse_diffs={"memory": self.folder / "diff"}, name="vm")

    def assert_read_by_every_reader(self, repo):
        repo.restore("vm", target := self.folder / os.urandom(4).hex())
        with repo.show("vm").open("memory") as file:
            assert file.read() == (target / "memory").read_bytes() == self.bytes
        repo.verify(read_data=True)


@pytest.fixture
def memory(repo, tmp_path):
    return Memory(repo, tmp_path)


@pytest.mark.parametrize("kind", ["plain", "encrypted"])
def test_each_overwritten_page_goes_with_the_last_snapshot_that_has_it(request, tmp_path, kind):
    if kind == "encrypted":
        request.getfixturevalue("encrypted")
    with vhs.Repository.open(tmp_path / "repo", create=True) as repo:
        memory = Memory(repo, tmp_path)
        earlier = memory.first
        for number in 3, 4, 9:
            later = memory.overwrite(number)
            repo.gc(thorough=True)
            assert page(ORIGINAL, number) in decoded_bytes(repo)
            repo.forget(earlier)
            repo.gc(thorough=True)
            assert page(ORIGINAL, number)[:16] not in decoded_bytes(repo)
            assert repo.gc(thorough=True).packs_deleted == 0
            memory.assert_read_by_every_reader(repo)
            earlier = later


def test_a_redacted_chunk_is_copied_but_never_stands_for_the_whole(memory, repo, tmp_path):
    memory.overwrite(3)
    repo.forget(memory.first)
    repo.gc(thorough=True)
    for key in False, os.urandom(32):
        with vhs.Repository.open(tmp_path / os.urandom(4).hex(), create=True, key=key) as far:
            repo.copy("vm", to=far)
            memory.assert_read_by_every_reader(far)
            whole = repo.pack(parts={"memory": tmp_path / "memory"}, parent="vm")
            (copied,) = repo.copy(whole, to=far).items
            for there, ref in (repo, whole), (far, copied.id):
                with there.show(ref).open("memory") as file:
                    assert file.read() == ORIGINAL


def test_every_reader_notices_damage_to_a_redacted_chunk(memory, repo, tmp_path):
    memory.overwrite(3)
    repo.forget(memory.first)
    repo.gc(thorough=True)
    for key in objects(repo, "packs/"):
        pack = tmp_path / "repo" / key
        pack.write_bytes(pack.read_bytes().replace(page(ORIGINAL, 5)[:8], b"12345678"))
    with vhs.Repository.open(repo.location) as cold:
        for read in (
            lambda: cold.restore("vm", tmp_path / "out"),
            lambda: cold.show("vm").open("memory").read(),
            lambda: cold.copy("vm", to=tmp_path / "far"),
            lambda: cold.verify(read_data=True),
        ):
            with pytest.raises(vhs.DamagedError):
                read()


def test_a_redacted_chunk_serves_only_its_ranges_of_its_own_id():
    protection, chunk = Protection(), noise(100)
    chunk_id = protection.digest(chunk)
    stored = redaction.redact(protection, chunk_id, chunk, ((0, 10), (50, 100)))

    def serves(skip, length, data=stored, claimed=chunk_id):
        return redaction.serves(protection, data, [(0, 100, claimed, skip, length)])

    assert serves(0, 10) and serves(60, 40)
    assert not any([serves(0, 11), serves(20, 5), serves(0, 100), serves(0, 10, claimed=bytes(32))])
    for at in range(len(stored)):
        assert not serves(0, 10, stored[:at])
        assert not serves(0, 10, stored[:at] + bytes([stored[at] ^ 1]) + stored[at + 1 :])
    assert not serves(0, 100, redaction.redact(protection, chunk_id, noise(100, 1), ((0, 100),)))
