import os
import shutil

import pytest

import vhs
from tests.support.keys import write_key
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.store.local import LocalStore

MIB = 1 << 20


def cold(location, tmp_path, **settings):
    return vhs.Repository.open(location, cache_dir=tmp_path / os.urandom(8).hex(), **settings)


def assert_restores(location, ref, expected, tmp_path, **settings):
    target = tmp_path / os.urandom(8).hex()
    with cold(location, tmp_path, **settings) as there:
        there.restore(ref, target)
        there.verify(read_data=True)
    assert_same_tree(expected, target)


@pytest.fixture
def tree(source):
    write_tree(source, {f"d{n % 7}/f{n}": noise(300 + n, n) for n in range(900)})
    write_tree(source, {"big": noise(3 * MIB, -1), "text": b"compressible " * 90_000, "empty": b""})
    os.link(source / "big", source / "big-link")
    os.symlink("text", source / "link")
    return source


def test_ids_tags_and_names_are_kept_and_the_destination_is_created(repo, tree, tmp_path):
    saved = repo.pack(tree, name="a", tags={"turn": "7"})
    repo.name_set("a", tags={"team": "x"}, keep_last=3)
    copied = repo.copy("a", to=tmp_path / "far")
    assert [(item.id, item.name) for item in copied.items] == [(saved.id, "a")]
    assert_restores(tmp_path / "far", "a", tree, tmp_path)
    with cold(tmp_path / "far", tmp_path) as far:
        assert list(far.list(name="a")) == list(repo.list(name="a"))
        (name,) = far.name_list()
        assert (name.tags, name.keep_last) == ({"team": "x"}, 3)


def test_an_id_sets_no_name(repo, tree, tmp_path):
    saved = repo.pack(tree, name="a")
    repo.copy(saved, to=tmp_path / "far")
    with cold(tmp_path / "far", tmp_path) as far:
        assert (far.show(saved.id).name, list(far.name_list())) == ("a", [])


def test_a_cold_host_sends_only_what_a_child_adds(repo, tree, tmp_path, s3_url, relay):
    repo.pack(tree, name="a")
    repo.copy("a", to=s3_url)
    write_tree(tree, {"d3/new": noise(50_000, -2)})
    shutil.copy(tree / "big", tree / "d5" / "big-again")
    repo.pack(tree, name="a")
    with cold(repo.location, tmp_path) as host:
        assert 50_000 < host.copy("a", to=s3_url).bytes_stored < 100_000
        assert host.copy("a", to=s3_url).bytes_stored == 0
    assert_restores(s3_url, "a", tree, tmp_path)
    with cold(s3_url, tmp_path) as host:
        host.copy("a", to=tmp_path / "back")
    assert_restores(tmp_path / "back", "a", tree, tmp_path)


def test_a_child_brings_none_of_its_parents_other_data(repo, source, tmp_path):
    repo.pack(write_tree(source, {"gone": noise(100_000, 1), "kept": noise(100_000, 2)}), name="a")
    (source / "gone").unlink()
    repo.pack(source, name="a")
    assert repo.copy("a", to=tmp_path / "far").bytes_stored < 102_000
    assert_restores(tmp_path / "far", "a", source, tmp_path)


def test_what_was_saved_uncompressed_is_compressed_on_the_way(repo, source, tmp_path):
    text = b"".join(b"line %d\n" % n for n in range(200_000))
    saved = repo.pack(write_tree(source, {"log": text}), level=0)
    assert repo.copy(saved, to=tmp_path / "far").bytes_stored < saved.bytes_stored / 4
    assert_restores(tmp_path / "far", saved.id, source, tmp_path)


@pytest.mark.parametrize("key", [False, bytes(32)], ids=["plain", "encrypted"])
def test_another_host_picks_up_an_interrupted_copy(seeded_keys, repo, source, tmp_path, monkeypatch, key):
    monkeypatch.setattr("vhs.packs.writer.PACK_SIZE", MIB)
    repo.pack(write_tree(source, {"big": noise(8 * MIB)}), name="a")
    swap = LocalStore.swap

    def fail_to_publish(store, object_key, data, expected):
        if object_key.startswith("snapshots/") and expected:
            raise vhs.StoreUnavailableError("the link is down")
        return swap(store, object_key, data, expected)

    with cold(tmp_path / "far", tmp_path, create=True, key=key) as far, monkeypatch.context() as patch:
        patch.setattr(LocalStore, "swap", fail_to_publish)
        with pytest.raises(vhs.StoreUnavailableError):
            repo.copy("a", to=far)
        assert list(far.list()) == []
    with cold(repo.location, tmp_path) as host, cold(tmp_path / "far", tmp_path, key=key) as far:
        assert host.copy("a", to=far).bytes_stored < 2 * MIB
    assert_restores(tmp_path / "far", "a", source, tmp_path, key=key)
    assert list(LocalStore(tmp_path / "far").list("receipts/")) == []


def test_damage_in_the_source_is_not_copied(repo, source, tmp_path):
    repo.pack(write_tree(source, {"big": noise(MIB)}), name="a")
    (pack,) = (tmp_path / "repo" / "packs").glob("[!.]*")
    data = bytearray(pack.read_bytes())
    data[1000] ^= 1
    pack.write_bytes(data)
    with pytest.raises(vhs.DamagedError, match="does not match its ID"):
        repo.copy("a", to=tmp_path / "far")
    with cold(tmp_path / "far", tmp_path) as far:
        assert list(far.list()) == []


def test_copying_again_repairs_known_damage(repo, tree, tmp_path):
    repo.pack(tree, name="a")
    repo.copy("a", to=tmp_path / "far")
    for pack in (tmp_path / "far" / "packs").glob("[!.]*"):
        pack.write_bytes(b"")
    with cold(tmp_path / "far", tmp_path) as far, pytest.raises(vhs.DamagedError):
        far.verify()
    repo.copy("a", to=tmp_path / "far")
    assert_restores(tmp_path / "far", "a", tree, tmp_path)


def test_a_leased_name_stays_but_the_snapshot_arrives(repo, source, tmp_path):
    first = repo.pack(write_tree(source, {"f": "1"}), name="a")
    with cold(tmp_path / "far", tmp_path, create=True) as far:
        repo.copy("a", to=far)
        second = repo.pack(write_tree(source, {"f": "2"}), name="a")
        with far.lease("a"), pytest.raises(vhs.ConflictError) as refusal:
            repo.copy("a", to=far)
        assert (far.show("a").id, far.show(refusal.value.snapshot_id).id) == (first.id, second.id)


def test_between_keys_ids_change_but_lineage_and_savings_hold(seeded_keys, repo, tree, tmp_path):
    first = repo.pack(tree, name="a", tags={"k": "v"})
    key = os.urandom(32)
    with cold(tmp_path / "far", tmp_path, create=True, key=key) as far:
        (parent,) = repo.copy("a", to=far).items
        assert parent.source_id == first.id != parent.id
        repo.pack(write_tree(tree, {"new": noise(50_000, -2)}), name="a")
        (child,) = repo.copy("a", to=far).items
        assert child.bytes_stored < 100_000
        assert (far.show("a").parent, far.show(parent.id).tags) == (parent.id, {"k": "v"})
        assert repo.copy("a", to=far).items == (child.replace(bytes_stored=0),)
        far.copy("a", to=tmp_path / "farther")
    assert_restores(tmp_path / "far", "a", tree, tmp_path, key=key)
    assert_restores(tmp_path / "farther", "a", tree, tmp_path, key=key)


def test_the_command(cli, tree, tmp_path):
    saved = cli("pack", tree, "--name", "a").stdout
    done = cli("copy", "a", "--to", tmp_path / "far")
    assert done.stdout == saved and "created a repository" in done.stderr
    assert cli.json("copy", "a", "--to", tmp_path / "far")["bytes_stored"] == 0
    key_file = write_key(tmp_path / "key")
    assert cli("copy", "a", "--to", tmp_path / "sealed", "--to-key-file", key_file).stdout != saved
    sealed = {"VHS_KEY_FILE": str(key_file), "VHS_REPO": str(tmp_path / "sealed")}
    cli("copy", "a", "--to", tmp_path / "open", "--to-plain", env=sealed)
    assert_restores(tmp_path / "open", "a", tree, tmp_path)


def test_bad_input_creates_nothing(cli, repo, source, tmp_path):
    repo.pack(source, name="a")
    cli("copy", "a", "missing", "--to", tmp_path / "far", status=3)
    cli("copy", "no good", "--to", tmp_path / "far", status=2)
    assert not (tmp_path / "far").exists()
    assert "both the source and" in cli("copy", "a", "--to", repo.location, status=2).stderr


def test_a_manifest_of_several_levels_is_copied_and_compacted(repo, source, tmp_path):
    first = repo.pack(write_tree(source, {f"d{n % 9}/{n}": str(n) for n in range(12_000)}), name="a")
    second = repo.pack(write_tree(source, {"d4/new": "new"}), name="a")
    whole, child = repo.copy(first, "a", to=tmp_path / "far").items
    assert child.id == second.id and child.bytes_stored < whole.bytes_stored / 20
    with cold(tmp_path / "far", tmp_path) as far:
        far.forget(first)
        assert far.gc(thorough=True).packs_compacted
        assert far.verify(read_data=True).snapshots == 1
        assert far.show("a").open("d4/new").read() == b"new"


def test_a_name_delete_spares_an_older_snapshot_that_a_copy_is_moving_the_name_to(
    repo, source, tmp_path, monkeypatch
):
    older = repo.pack(write_tree(source, {"file": "older"}), name="work")
    with cold(tmp_path / "there", tmp_path, create=True) as there, cold(there.location, tmp_path) as rival:
        newer = there.pack(write_tree(source, {"file": "newer"}), name="work")
        swap, deleted = there._store.swap, []

        def delete_once_it_is_listed(*arguments):
            if not deleted and len(rival.list()) == 2:
                deleted.extend(rival.name_delete("work"))
            return swap(*arguments)

        monkeypatch.setattr(there._store, "swap", delete_once_it_is_listed)
        repo.copy("work", to=there)
        assert deleted[0].forgotten == (newer.id,)
        assert [snapshot.id for snapshot in there.list()] == [there.show("work").id] == [older.id]
