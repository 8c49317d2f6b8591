"""What is sealed cannot be changed or moved unnoticed, and follows the specification."""

import os
import shutil

import pytest
from blake3 import blake3
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

import vhs
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.format.encryption import Encryption
from vhs.format.protection import Protection

pytestmark = pytest.mark.usefixtures("encrypted")

MASTER, REPOSITORY = bytes(range(32)), bytes(16)


def test_any_change_of_bytes_or_place_is_refused():
    protection = Encryption(MASTER, REPOSITORY)
    sealed = protection.seal(b"data", "packs/1", 5)
    assert protection.unseal(memoryview(sealed), "packs/1", 5) == b"data"
    assert len(sealed) == 4 + protection.overhead
    flipped = [sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :] for at in range(len(sealed))]
    cut = [sealed[:length] for length in range(len(sealed))]
    for reader, stored, key, offset in [
        *((protection, wrong, "packs/1", 5) for wrong in (*flipped, *cut, sealed + b"\0")),
        (protection, sealed, "packs/2", 5),
        (protection, sealed, "packs/1", 6),
        (Encryption(MASTER, b"x" * 16), sealed, "packs/1", 5),
        (Encryption(bytes(32), REPOSITORY), sealed, "packs/1", 5),
    ]:
        with pytest.raises(vhs.DamagedError, match="fails authentication"):
            reader.unseal(stored, key, offset)


def test_salts_differ_even_if_random_bytes_repeat(monkeypatch):
    protection = Encryption(MASTER, REPOSITORY)
    assert protection.seal(b"a", "gc") != protection.seal(b"a", "gc")
    monkeypatch.setattr(os, "urandom", bytes)
    messages = [(b"a", "gc", 0), (b"b", "gc", 0), (b"a", "other", 0), (b"a", "gc", 1)]
    assert len({protection.seal(*message)[:24] for message in messages}) == 4


def test_ids_cuts_and_names_depend_on_the_key():
    three = [Protection(), Encryption(MASTER, REPOSITORY), Encryption(bytes(32), REPOSITORY)]
    for values in zip(*((one.digest(b"data"), one.gear, one.spell("agent")) for one in three), strict=True):
        assert len(set(values)) == 3


def test_a_root_can_be_read_from_the_specification_alone(encrypted, repo, source, tmp_path):
    repo.pack(source, name="agent-1")
    config = (tmp_path / "repo/config").read_bytes()

    def derive(purpose, secret):
        return blake3(secret + config[8:24], derive_key_context=f"vhs 1 {purpose}").digest()

    def unseal(key, sealed, place):
        return AESGCM(blake3(sealed[:24], key=key).digest()).decrypt(sealed[:12], sealed[24:], place)

    assert (config[6], config[24]) == (1, 72)
    master = unseal(derive("wrapping", bytes.fromhex(encrypted.read_text())), config[25:97], b"")
    key = "names/" + blake3(b"agent-1", key=derive("names", master)).hexdigest(16)
    root = unseal(derive("objects", master), (tmp_path / "repo" / key).read_bytes(), bytes(8) + key.encode())
    assert root.startswith(b"VHSR") and b"agent-1" in root


def flip(path, _other):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def swap(path, other):
    shutil.copyfile(other, path)


@pytest.mark.parametrize("folder", ["packs", "names", "snapshots"])
@pytest.mark.parametrize("harm", [flip, swap])
def test_a_tampered_or_swapped_object_hits_only_its_snapshot(repo, tmp_path, folder, harm):
    def objects():
        return set((tmp_path / "repo" / folder).glob("[!.]*"))

    repo.pack(write_tree(tmp_path / "one", {"file": noise(50_000, 1)}), name="one")
    (other,) = objects()
    hit = repo.pack(write_tree(tmp_path / "two", {"file": noise(50_000, 2)}), name="two")
    (path,) = objects() - {other}
    path.chmod(0o600)
    harm(path, other)

    with vhs.Repository.open(repo.location, cache_dir=tmp_path / "cold") as cold:
        with pytest.raises(vhs.DamagedError, match=r"fails authentication|cut short"):
            cold.restore(hit.id if folder == "snapshots" else "two", tmp_path / "bad")
        with pytest.raises(vhs.DamagedError):
            cold.verify(read_data=True)
        cold.restore("one", tmp_path / "good")
    assert_same_tree(tmp_path / "one", tmp_path / "good")


@pytest.mark.parametrize("key", [None, False], ids=["same key", "plain"])
def test_another_repositorys_gc_object_stops_a_save(repo, source, tmp_path, key):
    vhs.Repository.open(tmp_path / "other", create=True, key=key).close()
    shutil.copyfile(tmp_path / "other/gc", tmp_path / "repo/gc")
    with pytest.raises(vhs.DamagedError, match="gc fails authentication"):
        repo.pack(source)
    assert not repo.list().items


def test_the_sealed_stat_cache_still_spares_reading(repo, source, tmp_path):
    write_tree(source, {"a": noise(600_000), "b": "text"})
    with vhs.Repository.open(tmp_path / "plain", create=True, key=False) as plain:
        read = [[one.pack(source, name="n", level=0).bytes_read for _ in range(3)] for one in (plain, repo)]
    assert read[0][-1] == read[1][-1]
    assert repo.pack(source, name="n", rehash=True).bytes_stored == 0


def test_a_damaged_name_can_be_given_up_without_knowing_it(repo, source, tmp_path):
    repo.pack(source, name="agent")
    (path,) = (tmp_path / "repo/names").glob("[!.]*")
    key = f"names/{path.name}"
    with pytest.raises(vhs.NotFoundError):
        repo.name_delete(key)
    flip(path, None)
    with pytest.raises(vhs.DamagedError, match=f"`vhs name delete {key}`"):
        repo.gc()
    repo.name_delete(key)
    repo.gc()
    assert repo.verify().snapshots == 1
