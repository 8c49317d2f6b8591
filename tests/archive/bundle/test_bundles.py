import io
import itertools
import os
import stat
from contextlib import suppress

import pytest

import vhs
from tests.support.archives import MIB, Pipe, files_of, member, tar_of
from tests.support.keys import write_key
from tests.support.saves import save_table
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs import _core
from vhs.catalog.names import names
from vhs.catalog.removal import forget_snapshots
from vhs.format.records import Record

MARKER = b"planted-marker"


@pytest.fixture
def other(tmp_path):
    with vhs.Repository.open(tmp_path / "other", create=True) as repository:
        yield repository


def base_and_child(repo, source):
    write_tree(source, {"large": noise(3 * MIB), **{f"many/{n}": str(n) for n in range(1200)}})
    base = repo.pack(source, name="base")
    os.rename(source / "large", source / "renamed")
    return base, repo.pack(write_tree(source, {"new": noise(50_000, 1)}), parent=base)


def bundle_of(repo, ref, **options):
    repo.export(ref, file := io.BytesIO(), format="vhs", **options)
    return file.getvalue()


def test_a_bundle_keeps_the_snapshot_its_id_and_its_tags(repo, other, awkward, tmp_path):
    packed = repo.pack(awkward, name="theirs", tags={"a": "1", "b": "2"}, expires="1d", exclude=".env")
    repo.export(packed, tmp_path / "a.vhs")
    saved = other.import_(tmp_path / "a.vhs", name="ours", tags={"b": "3"})
    assert (saved.id, saved.name, saved.tags) == (packed.id, "ours", {"a": "1", "b": "3"})
    assert (saved.expires_ns, saved.excludes) == (None, (".env",))
    other.restore("ours", tmp_path / "out")
    assert_same_tree(awkward, tmp_path / "out")
    assert other.import_(Pipe((tmp_path / "a.vhs").read_bytes())).bytes_stored == 0
    other.verify(read_data=True)


def test_a_bundle_holds_only_what_its_snapshot_uses(repo, source):
    repo.pack(write_tree(source, {"kept": "1", "secret": MARKER + noise(1000)}), level=0)
    os.unlink(source / "secret")
    assert MARKER not in bundle_of(repo, repo.pack(source))


def test_commands_read_a_full_bundle_with_no_repository(repo, cli, source, tmp_path):
    packed = repo.pack(write_tree(source, {"d/file": "text"}))
    bundle = tmp_path / "a.vhs"
    assert cli.json("export", packed.id, bundle)["format"] == "vhs"
    cli.repo = tmp_path / "nowhere"
    cli("restore", bundle, tmp_path / "out")
    assert_same_tree(source, tmp_path / "out")
    assert cli("cat", "a.vhs", "d/file", cwd=tmp_path).stdout == "text"
    assert [item["path"] for item in cli.json("ls", bundle, "d")["items"]] == ["d/file"]
    assert cli.json("verify", "--read-data", "--repo", bundle)["snapshots"] == 1
    cli("ls", tmp_path / "missing.vhs", status=3)
    assert not cli.repo.exists()


def test_the_library_opens_a_bundle_for_reading_only(repo, source, tmp_path):
    packed = repo.pack(write_tree(source, {"file": "text"}))
    repo.export(packed, tmp_path / "a.vhs")
    with vhs.Repository.open(tmp_path / "a.vhs") as bundle:
        (snapshot,) = bundle.list()
        assert (snapshot.id, bundle.cat(snapshot, "file")) == (packed.id, b"text")
        with pytest.raises(vhs.AccessDeniedError, match="is a bundle"):
            bundle.pack(source)


def test_a_thin_bundle(repo, other, source, tmp_path):
    base, child = base_and_child(repo, source)
    done = repo.export(child, tmp_path / "thin.vhs", base="base")
    assert done.base == base.id
    assert done.bytes_written < 100_000
    for attempt in (other.import_, vhs.Repository.open):
        with pytest.raises(vhs.NotFoundError, match=f"base, snapshot {base.id}"):
            attempt(tmp_path / "thin.vhs")
    assert not other.list()

    other.import_(Pipe(bundle_of(repo, base)))
    saved = other.import_(tmp_path / "thin.vhs")
    assert saved.id == child.id
    assert saved.bytes_stored < 100_000
    other.forget(base)
    other.gc(grace=0, thorough=True)
    other.restore(saved, tmp_path / "out")
    assert_same_tree(source, tmp_path / "out")


def test_a_thin_bundle_with_nothing_new(repo, other, source):
    base = repo.pack(write_tree(source, {"file": "text"}))
    repo.copy(base, to=other)
    assert other.cat(other.import_(Pipe(bundle_of(repo, repo.pack(source), base=base))), "file") == b"text"


def test_damage_anywhere_is_refused(other, source, refused):
    data = bundle_of(other, other.pack(write_tree(source, {"file": noise(2000)})))
    for at in [*range(4, len(data), 37), len(data) - 1]:
        flipped = data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]
        for bad in (flipped, data[:at]):
            refused(Pipe(bad), vhs.DamagedError, "^the input")


def test_a_damaged_bundle_never_gives_wrong_bytes(repo, cli, source, tmp_path):
    data = bundle_of(repo, repo.pack(write_tree(source, {"file": noise(MIB)})))
    (tmp_path / "a.vhs").write_bytes(data[:5000] + b"damage" + data[5006:])
    assert "does not match its ID" in cli("cat", tmp_path / "a.vhs", "file", status=1).stderr


def test_a_manifest_with_a_child_under_a_symlink_is_refused(other, refused):
    table = _core.Table()
    table.append(Record(b"", stat.S_IFDIR | 0o755), [])
    table.append(Record(b"\0link", stat.S_IFLNK | 0o777, target=b"elsewhere"), [])
    table.append(Record(b"link\0\0child", stat.S_IFREG | 0o644), [])
    bad = save_table(other, table)
    refused(Pipe(bundle_of(other, bad)), vhs.DamagedError, "malformed.*link/child")
    with pytest.raises(vhs.DamagedError, match="malformed"):
        other.export(bad, io.BytesIO())


def test_a_bundle_that_expands_too_far_is_refused(repo, other, source, refused):
    repeated = other.pack(write_tree(source / "a", {str(n): noise(100_000) for n in range(30)}))
    data = bundle_of(other, repeated)
    assert len(data) < 200_000
    refused(Pipe(data), vhs.SourceError, "unpacks to over.*--max-size", max_size="1M")
    assert repo.import_(Pipe(data), max_size="3M").id == repeated.id

    # These take the place of the base's files, so only what has to be decoded is too much.
    dense = other.pack(write_tree(source / "a", {str(n): f"{n:5}" * 20_000 for n in range(30)}))
    refused(Pipe(bundle_of(other, dense, base=repeated)), vhs.SourceError, "unpacks to over", max_size="1M")


def test_holes_hard_links_and_the_base_are_not_expansion(repo, other, source):
    write_tree(source, {"file": noise(500_000), "hole": b""})
    os.truncate(source / "hole", 20 * MIB)
    for number in range(5):
        os.link(source / "file", source / str(number))
    base = other.pack(source)
    repo.import_(Pipe(bundle_of(other, base)), max_size="1M")
    child = other.pack(write_tree(source, {"new": "1"}))
    assert repo.import_(Pipe(bundle_of(other, child, base=base)), max_size="100K").id == child.id


def test_options_of_an_import(repo, other, source, refused):
    packed = other.pack(write_tree(source, {".env": "1", "b": "2"}))
    data, first = bundle_of(other, packed), repo.import_(Pipe(tar_of()), name="agent")
    refused(Pipe(data), vhs.UsageError, "--parent", parent=first)
    refused(Pipe(data), vhs.SourceError, "over 2 entries", max_entries=2)
    with repo.lease("agent") as lease:
        with pytest.raises(vhs.ConflictError) as conflict:
            repo.import_(Pipe(data), name="agent")
        assert (conflict.value.snapshot_id, repo.show("agent").id) == (packed.id, first.id)
        assert repo.import_(Pipe(data), name="agent", lease=lease).new_credentials == (".env",)
    assert repo.show("agent").id == packed.id


def test_an_encrypted_bundle_stays_sealed(encrypted, repo, cli, source, tmp_path):
    word = MARKER.decode()
    packed = repo.pack(write_tree(source, {word: MARKER}), name=word, tags={word: word}, level=0)
    bundle = tmp_path / "a.vhs"
    assert repo.export(packed, bundle).encrypted
    assert MARKER not in bundle.read_bytes()
    assert cli("cat", bundle, word).stdout == word
    assert "is encrypted" in cli("ls", bundle, env={"VHS_KEY_FILE": ""}, status=1).stderr
    assert "not encrypted" in cli("export", word, tmp_path / "a.tar").stderr

    for key in (False, os.urandom(32)):
        with vhs.Repository.open(tmp_path / f"other-{bool(key)}", create=True, key=key) as other:
            with pytest.raises(vhs.EncryptionKeyError):
                other.import_(bundle)
            assert not other.list()
            assert other.cat(other.import_(bundle, key_file=encrypted), word) == MARKER


def test_a_tar_imports_sealed_and_chunked_by_the_key(encrypted, repo, tmp_path):
    archive = tar_of(member(MARKER.decode(), MARKER + noise(2 * MIB)))
    saved = repo.import_(Pipe(archive), level=0)
    assert not any(MARKER in path.read_bytes() for path in (tmp_path / "repo").rglob("*") if path.is_file())
    repo.restore(saved, tmp_path / "out")
    assert repo.pack(tmp_path / "out", parent=saved, rehash=True).bytes_stored < 5000


@pytest.mark.parametrize("keys", ["same same", "one two", "plain one", "one plain"])
def test_thin_bundles_between_keys(seeded_keys, source, tmp_path, keys):
    files = {name: write_key(tmp_path / name) for name in keys.split() if name != "plain"}
    theirs, ours = ({"key_file": files[name]} if name in files else {} for name in keys.split())
    with (
        vhs.Repository.open(tmp_path / "a", create=True, **theirs) as sender,
        vhs.Repository.open(tmp_path / "b", create=True, **ours) as receiver,
    ):
        base, child = base_and_child(sender, source)
        received = receiver.import_(Pipe(bundle_of(sender, base)), **theirs)
        saved = receiver.import_(Pipe(bundle_of(sender, child, base=base)), **theirs)
        assert saved.parent == received.id
        assert saved.bytes_stored < 150_000
        assert files_of(receiver, saved) == files_of(sender, child)


def test_through_s3(s3_url, repo, source):
    base, child = base_and_child(repo, source)
    with vhs.Repository.open(s3_url, create=True) as remote:
        remote.import_(Pipe(bundle_of(repo, base)))
        remote.import_(Pipe(bundle_of(repo, child, base=base)))
        remote.export(child.id, archive := io.BytesIO())
    assert repo.import_(Pipe(archive.getvalue()), parent=child).bytes_stored == 0


def at_step(monkeypatch, repo, number, act):
    """Have `act` run at a step, where each swap has one before and one after it. Collect its result."""
    real, calls, results = repo._store.swap, itertools.count(1), []

    def swap(*arguments):
        if next(calls) == number:
            results.append(act())
        version = real(*arguments)
        if next(calls) == number:
            results.append(act())
        return version

    monkeypatch.setattr(repo._store, "swap", swap)
    return results


@pytest.mark.parametrize("holds", ["nothing", "an older one", "a newer one", "the same one"])
def test_an_import_that_races_a_name_delete_keeps_what_it_says(other, source, tmp_path, monkeypatch, holds):
    older = bundle_of(other, other.pack(write_tree(source, {"file": "older"})))
    packed = other.pack(write_tree(source, {"file": "wanted"}))
    data, newer = bundle_of(other, packed), bundle_of(other, other.pack(write_tree(source, {"file": "new"})))
    earlier = {"an older one": older, "a newer one": newer, "the same one": data}.get(holds)
    for number in itertools.count(1):
        place = tmp_path / str(number)
        with vhs.Repository.open(place, create=True) as repo, vhs.Repository.open(place) as rival:
            if earlier:
                repo.import_(Pipe(earlier), name="agent")

            def delete(rival=rival):
                held = [name.id for name in rival.name_list()]
                with suppress(vhs.NotFoundError):
                    rival.name_delete("agent")
                return held

            deleted = at_step(monkeypatch, repo, number, delete)
            try:
                assert repo.import_(Pipe(data), name="agent").id == packed.id
                is_kept = [name.id for name in repo.name_list()] == [packed.id]
                assert is_kept or deleted == [[packed.id]]
            except vhs.ConflictError as conflict:
                assert (conflict.snapshot_id, len(repo.name_list())) == (packed.id, 0)
                is_kept = True
            assert (packed.id in [snapshot.id for snapshot in repo.list()]) == is_kept
            assert not is_kept or repo.cat(packed.id, "file") == b"wanted"
        if not deleted:
            break
    assert number > 4


def test_a_name_delete_that_ends_after_an_import_spares_what_that_kept(repo, other, source, monkeypatch):
    packed = other.pack(write_tree(source, {"file": "wanted"}))
    first, forget_later = repo.import_(Pipe(tar_of()), name="agent"), []
    monkeypatch.setattr(names, "forget_snapshots", lambda *arguments: forget_later.append(arguments) or [])
    at_step(monkeypatch, repo, 5, lambda: repo.name_delete("agent"))
    with pytest.raises(vhs.ConflictError, match=f"kept as {packed.id}"):
        repo.import_(Pipe(bundle_of(other, packed)), name="agent")
    ((call, history),) = forget_later
    assert {own.root.snapshot.id for own in history} == {first.id, packed.id}
    assert forget_snapshots(call, history) == [first.id]
    assert repo.cat(packed.id, "file") == b"wanted"


@pytest.mark.parametrize("step", range(1, 8))
def test_an_import_does_not_overwrite_a_name_that_was_made_meanwhile(repo, other, source, monkeypatch, step):
    packed = other.pack(write_tree(source, {"file": "wanted"}))
    with vhs.Repository.open(repo.location) as rival:
        made = at_step(monkeypatch, repo, step, lambda: rival.import_(Pipe(tar_of()), name="agent"))
        with pytest.raises(vhs.ConflictError, match=f"set meanwhile.*kept as {packed.id}"):
            repo.import_(Pipe(bundle_of(other, packed)), name="agent")
    assert repo.show("agent").id == made[0].id
    assert repo.cat(packed.id, "file") == b"wanted"


def test_two_imports_of_one_bundle_may_both_make_the_name(repo, other, source, monkeypatch):
    data = bundle_of(other, other.pack(write_tree(source, {"file": "wanted"})))
    with vhs.Repository.open(repo.location) as rival:
        made = at_step(monkeypatch, repo, 5, lambda: rival.import_(Pipe(data), name="agent"))
        assert repo.import_(Pipe(data), name="agent").id == made[0].id == repo.show("agent").id
