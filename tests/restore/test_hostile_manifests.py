"""Manifests that no save would write, committed with valid checksums."""

import os
import stat

import pytest

import vhs
from vhs import _core
from vhs.format.paths import key_of
from vhs.format.records import Record
from vhs.manifest import writer
from vhs.manifest.writer import draft_leaves


def entry(kind, *names, target=b""):
    return Record(key_of(names), kind | 0o755, target=target)


TOP = entry(stat.S_IFDIR)
# A table takes only valid keys, so stand-ins of the same length are replaced in the encoded page.
CASES = {
    "dot-dot": ([entry(stat.S_IFDIR, b"QQ"), entry(stat.S_IFREG, b"QQ", b"escaped")], b"QQ", b".."),
    "dot": ([entry(stat.S_IFDIR, b"Q")], b"Q", b"."),
    "absolute": ([entry(stat.S_IFREG, b"Qescaped")], b"Q", b"/"),
    "slash": ([entry(stat.S_IFREG, b"..Qescaped")], b"Q", b"/"),
    "duplicate": ([entry(stat.S_IFLNK, b"P", target=b"../escaped"), entry(stat.S_IFREG, b"Q")], b"Q", b"P"),
    "disorder": ([entry(stat.S_IFREG, b"P"), entry(stat.S_IFREG, b"Q")], b"Q", b"A"),
    "under-symlink": (
        [entry(stat.S_IFLNK, b"a", target=b".."), entry(stat.S_IFREG, b"a", b"escaped")],
        b"",
        b"",
    ),
    "under-file": ([entry(stat.S_IFREG, b"a"), entry(stat.S_IFREG, b"a", b"b")], b"", b""),
    "orphan": ([entry(stat.S_IFREG, b"a", b"b")], b"", b""),
}


def forge(repo, source, monkeypatch, records, old=b"", new=b""):
    table = _core.Table()
    for record in records:
        table.append(record, [])
    drafts = [draft._replace(content=draft.content.replace(old, new)) for draft in draft_leaves(table)]
    with monkeypatch.context() as patch:
        patch.setattr(writer, "draft_leaves", lambda _: drafts)
        return repo.pack(source, rehash=True)


def test_an_honest_forgery_restores(repo, source, tmp_path, monkeypatch):
    saved = forge(repo, source, monkeypatch, [TOP, entry(stat.S_IFREG, b"Q")], b"Q", b"R")
    repo.restore(saved, tmp_path / "target")
    assert os.listdir(tmp_path / "target") == ["R"]


@pytest.mark.parametrize("case", CASES)
def test_a_manifest_that_is_not_a_tree_is_refused(repo, source, tmp_path, monkeypatch, case):
    records, old, new = CASES[case]
    saved = forge(repo, source, monkeypatch, [TOP, *records], old, new)
    (tmp_path / "around").mkdir()
    with pytest.raises(vhs.DamagedError, match="malformed"):
        repo.restore(saved, tmp_path / "around/target")
    assert os.listdir(tmp_path / "around") == []


def test_choosing_a_path_does_not_get_past_a_symlink(repo, source, tmp_path, monkeypatch):
    saved = forge(repo, source, monkeypatch, [TOP, *CASES["under-symlink"][0]])
    with pytest.raises(vhs.DamagedError, match="malformed"):
        repo.restore(saved, tmp_path / "target", path="a/escaped")
    assert not (tmp_path / "escaped").exists()
