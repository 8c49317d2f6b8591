"""Damaged repositories give errors that say what is hit, and never wrong bytes."""

import os
import shutil
from pathlib import Path

import pytest

import vhs
from benchmarks.compare import fingerprint
from tests.support.saves import assert_restores, cold
from tests.support.trees import assert_same_tree, noise, write_tree


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1 << at % 8
    path.chmod(0o600)
    path.write_bytes(data)


def cut(path, size):
    path.chmod(0o600)
    os.truncate(path, size)


HARMS = {
    "flipped": lambda path: flip(path, path.stat().st_size // 3),
    "cut short": lambda path: cut(path, path.stat().st_size // 3),
    "emptied": lambda path: cut(path, 0),
    "missing": os.unlink,
}


def objects(repo, prefix):
    return sorted(path for path in Path(repo.location).glob(f"{prefix}*/*") if not path.name.startswith("."))


@pytest.fixture
def victim(repo, source):
    """A snapshot whose first pack holds only data, and that pack."""
    saved = repo.pack(write_tree(source, {"large": noise(9 << 20)}), name="work")
    return saved, objects(repo, "packs")[0]


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_pack_is_named_and_not_reused(repo, source, tmp_path, victim, harm):
    saved, pack = victim
    child = repo.pack(write_tree(source, {"small": "unharmed"}), name="work")
    other = repo.pack(write_tree(tmp_path / "other", {"file": "other"}))
    HARMS[harm](pack)
    with cold(repo) as host:
        with pytest.raises(vhs.DamagedError, match=f"{saved.id[:12]}.*large"):
            host.restore(saved, tmp_path / "target")
        with pytest.raises(vhs.DamagedError, match=f"{saved.id[:12]}.*large"):
            host.cat(saved, "large")
        with pytest.raises(vhs.DamagedError) as caught:
            host.verify(read_data=harm == "flipped")
        assert {(damage.snapshot, damage.paths) for damage in caught.value.verification.damage} == {
            (saved.id, ("large",)),
            (child.id, ("large",)),
        }
        assert host.cat(child, "small") == b"unharmed"
        assert host.verify(other, read_data=True).damage == ()
    assert_restores(repo, other, tmp_path / "other")
    healed = repo.pack(source, name="work")  # On the host whose caches still point into the pack.
    assert_restores(repo, healed, source)
    assert repo.verify(healed, read_data=True).damage == ()


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("verified", [False, True])
def test_a_parent_with_a_damaged_manifest_does_not_stop_a_save(repo, source, harm, verified):
    repo.pack(write_tree(source, {f"empty-{n}": "" for n in range(50)}), name="work")
    HARMS[harm](*objects(repo, "packs"))
    with vhs.Repository.open(repo.location) as reopened:
        if verified:
            with pytest.raises(vhs.DamagedError):
                reopened.verify(read_data=True)
        assert_restores(repo, reopened.pack(write_tree(source, {"new": "x"}), name="work"), source)


def test_a_pack_that_is_put_back_is_used_again(repo, source, victim):
    _, pack = victim
    flip(pack, 1000)
    with pytest.raises(vhs.DamagedError):
        repo.verify(read_data=True)
    flip(pack, 1000)
    assert repo.verify(read_data=True).bytes_read > 9 << 20
    assert repo.pack(source, name="work").bytes_stored == 0


@pytest.mark.parametrize("level", [0, 1])
def test_any_byte_of_any_object(repo, source, tmp_path, level):
    write_tree(source, {"text": "words " * 30, "other": noise(20)})
    expected, saved = fingerprint(source), repo.pack(source, name="work", level=level)
    top = Path(repo.location)
    unnoticed = []
    for path in [
        top / "config",
        top / "gc",
        *(found for kind in ("packs", "snap", "names") for found in objects(repo, kind)),
    ]:
        for at in range(level, path.stat().st_size, 3):
            flip(path, at)
            try:
                with vhs.Repository.open(top, threads=1) as host:
                    shutil.rmtree(tmp_path / "target", ignore_errors=True)
                    try:
                        host.restore(saved if at % 2 else "work", tmp_path / "target")
                        assert_same_tree(expected, tmp_path / "target")
                    except vhs.DamagedError:
                        pass
                    host.verify(read_data=True)
                unnoticed.append((path.name, at))
            except (vhs.DamagedError, vhs.NotFoundError, vhs.UnsupportedError):
                pass
            flip(path, at)
    assert unnoticed == []


@pytest.mark.parametrize("harm", ["flipped", "cut short", "emptied"])
@pytest.mark.parametrize("kind", ["snapshots", "names"])
def test_a_damaged_root_hits_only_itself(repo, source, tmp_path, kind, harm):
    saved = repo.pack(write_tree(source, {"file": "x"}), name="work")
    (root,) = objects(repo, kind)
    other = repo.pack(source, name="other")
    HARMS[harm](root)
    with pytest.raises(vhs.DamagedError, match=root.name):
        repo.verify()
    with pytest.raises(vhs.DamagedError, match=root.name):
        repo.restore(root.name, tmp_path / "target")
    assert_restores(repo, "work" if kind == "snapshots" else saved, source)
    assert_restores(repo, "other", source)
    assert other.id in [snapshot.id for snapshot in repo.list()]
    assert_restores(repo, repo.pack(source, name="other"), source)


def test_a_name_outlives_damage_to_its_snapshots_own_root(repo, source):
    saved = repo.pack(write_tree(source, {"file": "x"}), name="work")
    HARMS["flipped"](*objects(repo, "snapshots"))
    assert repo.show("work").id == saved.id
    assert repo.pack(source, name="work").parent == saved.id


@pytest.mark.parametrize("harm", HARMS)
def test_snapshots_restore_without_the_gc_object(repo, source, harm):
    saved = repo.pack(write_tree(source, {"file": "x"}))
    HARMS[harm](Path(repo.location) / "gc")
    assert_restores(repo, saved, source)
    with pytest.raises(vhs.DamagedError, match="gc"):
        repo.verify()


def test_an_unreadable_pin_can_be_given_up_as_gc_advises(repo, source):
    repo.pack(source)
    pin = "0123456789abcdef" * 2
    write_tree(repo.location, {f"pins/{pin}": "junk"})
    with pytest.raises(vhs.DamagedError, match=f"{pin}.*vhs pin delete"):
        repo.gc()
    assert repo.pin_delete(pin).id == pin
    repo.gc()
