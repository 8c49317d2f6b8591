"""The steps in docs/secrets.md leave nothing of a secret, even for someone who has the key."""

import os

import pytest
from blake3 import blake3

import vhs
from tests.support.commands import CommandLine
from tests.support.snooping import visible
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.format import frames, layout, packs

SECRET = "TOKEN=" + noise(24).hex()
PLAIN_ID = blake3(SECRET.encode()).digest()


def decoded_frames(location):
    """Every frame in every pack, whether or not a snapshot uses it."""
    with vhs.Repository.open(location) as repository, repository._call() as call:
        for item in call.repo.store.list(layout.PACKS):
            data, pack = call.repo.store.read(item.key).data, layout.pack_of(item.key, layout.PACKS)
            for indexed in packs.decode_index(pack, data, call.repo.protection):
                _, offset, stored, plain = indexed.frame
                opened = call.repo.protection.unseal(data[offset : offset + stored], item.key, offset)
                yield bytes(frames.decompress(opened, plain, item.key))


def holds_secret(location):
    return any(SECRET.encode() in frame or PLAIN_ID in frame for frame in decoded_frames(location))


@pytest.mark.parametrize("keyed", [False, True], ids=["plain", "encrypted"])
def test_the_documented_steps_remove_a_secret(request, place, source, tmp_path, keyed):
    if keyed:
        request.getfixturevalue("encrypted")
    cli, cache = CommandLine(place), os.environ["VHS_CACHE_DIR"]
    # The secret shares its frame and its pack with far more data that stays.
    write_tree(source, {".env": SECRET, **{f"file-{n}": noise(20_000, n) for n in range(40)}})
    with vhs.Repository.open(place, create=True) as repository:
        leaked = [repository.pack(source, name="agent").id]
        repository.fork("agent", "fork")
        leaked.append(repository.pack(write_tree(source, {"later": "work"}), name="agent").id)
        clean = repository.pack(source, name="agent", exclude=".env").id
        assert [entry.path for entry in repository.ls(leaked[0], ".env")] == [".env"]
        with pytest.raises(vhs.NotFoundError):
            repository.ls(clean, ".env")

        assert [forgotten.names for forgotten in repository.forget(leaked)] == [("fork",), ()]
        repository.gc(thorough=True)
        assert repository.show("fork").open(".env").read() == SECRET.encode()
        repository.name_delete("fork")
        repository.gc(grace=0)
    assert holds_secret(place)

    cli("gc", "--thorough")
    assert not holds_secret(place)
    assert bool(visible([SECRET, PLAIN_ID], cache)) == (not keyed)
    cli("cache", "clear")
    assert visible([SECRET, PLAIN_ID], place, cache) == set()

    cli("restore", "agent", tmp_path / "out")
    status = source.stat()
    (source / ".env").unlink()
    os.utime(source, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_same_tree(source, tmp_path / "out")
