"""Names, parents, tags, exclusions, ID maps, levels and parts."""

import os

import pytest

import vhs
from benchmarks.compare import fingerprint
from tests.support.metadata import ACCESS_ACL, DEFAULT_ACL, acl
from tests.support.needs import need_root
from tests.support.saves import assert_restores, at_phase, manifest_root, paths_in
from tests.support.trees import assert_same_tree, noise, write_tree


def test_a_name_gives_the_parent_and_moves(repo, source):
    first = repo.pack(source, name="team/agent-1", tags={"turn": "1"})
    second = repo.pack(source, name="team/agent-1")
    other = repo.pack(source, name="team", parent=first.id[:8].upper())
    assert (first.parent, second.parent, other.parent) == (None, first.id, first.id)
    assert repo.show("team/agent-1").id == second.id != first.id
    assert (repo.show(first).tags, repo.show(first).name) == ({"turn": "1"}, "team/agent-1")
    assert repo.pack(source).parent is None
    assert repo.pack(source, name="team/agent-1", parent="team").parent == other.id


@pytest.mark.parametrize(
    "options",
    [
        *({"name": name} for name in ("", "abcdef", "-x", "a b", "a~b", "../x", "n" * 201, "é", 5)),
        *({"tags": tags} for tags in ({"": "x"}, {"a=b": "x"}, {"a": 1}, {"a": "\n"}, ["a=b"])),
        *({"level": level} for level in (-1, 23, "1", 1.0)),
        *({"idmap": text} for text in ("1:2", "a:b:c", "0:0:0", "0:4294967295:1", ["0:9:5", "4:20:1"])),
        {"exclude": "a\nb"},
        {"if_current": "abcdef"},
        {"name": "work", "if_current": "work"},
        {"parts": {"a": "."}},
        {"parent": 5},
        {"base": [None]},
    ],
    ids=lambda options: ascii(options)[:40],
)
def test_a_wrong_argument_writes_nothing(repo, source, options):
    with pytest.raises(vhs.UsageError):
        repo.pack(source, **options)
    assert len(repo.list()) == 0


@pytest.mark.parametrize("name", ["a", "a/", "a/..", "a//b", "x.tmp-1", "n" * 200, "a:b@c+d=e", "ABCDE"])
def test_every_allowed_name_works(repo, source, name):
    saved = repo.pack(source, name=name)
    assert repo.show(name).id == saved.id == repo.list(name=name)[0].id


@pytest.mark.parametrize("options", [{"parent": "nobody"}, {"base": "abcdef"}])
def test_a_missing_relative_is_not_found(repo, source, options):
    with pytest.raises(vhs.NotFoundError):
        repo.pack(source, **options)


def test_if_current(repo, source):
    first = repo.pack(source, name="work")
    second = repo.pack(source, name="work", if_current=first)
    for name in ("work", "unset"):
        with pytest.raises(vhs.ConflictError) as caught:
            repo.pack(write_tree(source, {"file": name}), name=name, if_current=first.id[:10])
        assert repo.cat(caught.value.snapshot_id, "file") == name.encode()
    assert repo.show("work").id == second.id
    with pytest.raises(vhs.NotFoundError):
        repo.show("unset")


@pytest.mark.parametrize("exists", [False, True])
def test_a_name_that_moves_meanwhile_is_a_conflict_and_both_are_kept(repo, source, exists):
    if exists:
        repo.pack(source, name="work")
    rival = []
    overtake = at_phase("read", lambda: rival.append(repo.pack(source, name="work")))
    with pytest.raises(vhs.ConflictError, match="changed during the save") as caught:
        repo.pack(source, name="work", progress=overtake)
    assert repo.show("work").id == rival[0].id
    assert_restores(repo, caught.value.snapshot_id, source)


def test_exclusions_may_change_between_saves(repo, source):
    write_tree(source, {"a.log": "x", "b.log": "x", "#c": "x", "out/d": "x", "src/out": "x"})
    everything = paths_in(repo, repo.pack(source, name="work"))
    saved = repo.pack(source, name="work", exclude=["*.log", "!b.log", "out/", "#c"])
    assert paths_in(repo, saved) == ["b.log", "src", "src/out"]
    assert repo.show("work").excludes[:3] == ("*.log", "!b.log", "out/")
    assert paths_in(repo, repo.pack(source, name="work")) == everything


def test_an_argument_overrules_an_ignore_file(repo, source):
    write_tree(source, {".vhsignore": "a\n!b\n", "a": "x", "b": "x"})
    assert paths_in(repo, repo.pack(source, exclude=["!a", "b"])) == [".vhsignore", "a"]


def test_an_ignore_file_that_excludes_itself_still_protects(repo, source):
    write_tree(source, {"in/.vhsignore": "*\n", "in/secret": "x"})
    saved = repo.pack(source)
    assert paths_in(repo, saved) == ["in"]
    assert repo.restore(saved, source, overwrite=True).removed == 0


@pytest.mark.parametrize("text", [".env\n".encode("utf-16"), b".env\r*.log\r"])
def test_an_ignore_file_that_cannot_work_gets_a_warning(repo, source, caplog, text):
    write_tree(source, {".vhsignore": b"\xef\xbb\xbf.env\r\nIcon\r\r\n", ".env": "x", "in/.vhsignore": text})
    assert ".env" not in paths_in(repo, repo.pack(source))
    assert [message.split()[0] for message in caplog.messages] == ["in/.vhsignore"]


def test_every_nested_ignore_file_protects(repo, source):
    folders = ["a", "a/b", "a-b", "a.b", "a\x01", "b", "\udcff", "a/b/c"]
    write_tree(source, {f"{folder}/.vhsignore": f"/{n}\n" for n, folder in enumerate(folders)})
    write_tree(source, {f"{folder}/{n}": "x" for n, folder in enumerate(folders)})
    assert repo.restore(repo.pack(source), source, overwrite=True).removed == 0


def test_rehash_reads_everything_and_stores_nothing_again(repo, source):
    repo.pack(write_tree(source, {"file": noise(100_000)}), name="work")
    saved = repo.pack(source, name="work", rehash=True)
    assert (saved.bytes_read, saved.bytes_stored) == (100_000, 0)


def test_levels(tmp_path, source):
    write_tree(source, {"text": " ".join(str(n * n) for n in range(30_000))})
    stored = {}
    for level in (0, 1, 19):
        with vhs.Repository.open(tmp_path / str(level), create=True) as repo:
            saved = repo.pack(source, level=level)
            stored[level] = saved.bytes_stored
            assert_restores(repo, saved, source)
    assert stored[0] > saved.size > stored[1] > stored[19]


def owned_by(top, first):
    write_tree(top, {"folder/file": "x", "unmapped": "y"})
    os.link(top / "folder/file", top / "link")
    os.setxattr(top / "folder/file", ACCESS_ACL, acl([first + 5, 2000], [first + 6]))
    os.setxattr(top / "folder", DEFAULT_ACL, acl([first + 7]))
    for name, owner in {"folder/file": first + 1, "folder": first + 2, "unmapped": 3000, "": first}.items():
        os.chown(top / name, owner, owner + 1)
        os.utime(top / name, (1, 1))
    return top


def test_an_idmap_shifts_owners_and_acls_both_ways(repo, tmp_path):
    need_root()
    plain, shifted = owned_by(tmp_path / "plain", 0), owned_by(tmp_path / "shifted", 100_000)
    saved = repo.pack(shifted, idmap="0:100000:1000")
    assert manifest_root(repo, saved).content_id == manifest_root(repo, repo.pack(plain)).content_id
    target = tmp_path / "target"
    repo.restore(saved, target, idmap=[(0, 100_000, 1000)])
    assert_same_tree(shifted, target)
    assert repo.pack(target, idmap="0:100000:1000").bytes_stored == 0
    assert_restores(repo, repo.pack(target), shifted)
    repo.restore(saved, target, overwrite=True)
    assert_same_tree(plain, target)
    repo.restore(saved, target, overwrite=True, idmap="0:100000:1000")
    assert_same_tree(shifted, target)


def test_an_idmap_that_merges_two_owners_still_rolls_back(repo, source):
    """ID 0 on the host lies outside the range, so it is saved as 0, and restored as 100000."""
    need_root()
    write_tree(source, {"file": "x", "shared": "x"})
    os.chown(source / "shared", 100_000, 100_000)
    os.setxattr(source / "shared", ACCESS_ACL, acl([5]))
    saved = repo.pack(source, idmap="0:100000:1000")
    repo.restore(saved, source, overwrite=True, idmap="0:100000:1000")
    assert (source / "file").stat().st_uid == source.stat().st_uid == 100_000
    assert os.getxattr(source / "shared", ACCESS_ACL) == acl([100_005])


def test_parts_are_one_tree(repo, source, tmp_path):
    write_tree(
        source, {"disk": noise(300_000), "state": "s", "tree/a/b": "x", "tree/a/skip": "x", "more/c": "x"}
    )
    parts = {name: source / name for name in ("state", "disk", "tree", "more")}
    repo.pack(parts=parts, name="vm", exclude="/tree/a/skip")
    write_tree(source, {"tree/a/b": "edited", "state": "t"})
    saved = repo.pack(parts=parts, name="vm", exclude="/tree/a/skip")
    assert saved.file_name is None and saved.bytes_stored < 5000
    repo.restore(saved, tmp_path / "target")
    expected, found = fingerprint(source), fingerprint(tmp_path / "target")
    del expected["tree/a/skip"], expected["."], found["."]
    assert found == expected
    assert paths_in(repo, repo.pack(parts={"only": source / "more"}, name="vm")) == ["only", "only/c"]


def test_one_tree_may_be_two_parts(repo, source, tmp_path):
    write_tree(source, {"file": "x"})
    os.link(source / "file", source / "link")
    repo.restore(repo.pack(parts={"a": source, "b": source}), tmp_path / "target")
    assert [path.read_text() for path in (tmp_path / "target").glob("*/*")] == ["x"] * 4


@pytest.mark.parametrize("name", ["", ".", "..", "a/b", "n" * 256])
def test_a_part_needs_a_plain_name(repo, source, name):
    with pytest.raises(vhs.UsageError, match="cannot name a part"):
        repo.pack(parts={name: source})


def test_the_source_is_free_once_it_has_been_read(repo, source):
    before = fingerprint(write_tree(source, {"file": noise(20 << 20)}))
    saved = repo.pack(source, strict=True, on_source_read=(source / "file").unlink)
    assert not (source / "file").exists()
    assert_restores(repo, saved, before)
