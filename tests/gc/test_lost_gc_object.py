"""`gc` rebuilds the object that every save depends on."""

import os
from pathlib import Path

import pytest

import vhs
from tests.support.saves import assert_restores, at_phase
from tests.support.trees import noise, write_tree

HARMS = {
    "garbled": lambda path: path.write_bytes(path.read_bytes()[::-1]),
    "emptied": lambda path: path.write_bytes(b""),
    "missing": os.unlink,
    "a FIFO": lambda path: (path.unlink(), os.mkfifo(path)),
}


@pytest.mark.parametrize("harm", HARMS)
def test_the_error_names_the_way_out(repo, source, caplog, harm):
    repo.pack(write_tree(source, {"file": "x"}), name="work")
    HARMS[harm](Path(repo.location) / "gc")
    for call in (lambda: repo.pack(source), lambda: repo.fork("work", "b"), lambda: repo.gc(dry_run=True)):
        with pytest.raises(vhs.DamagedError, match="run `vhs gc`"):
            call()
    repo.gc()
    assert "rebuilt" in caplog.text
    assert_restores(repo, repo.pack(write_tree(source, {"new": "y"}), name="work"), source)
    assert repo.verify(read_data=True).snapshots == 2


def test_a_pack_whose_doom_is_forgotten_is_not_used(repo, source, tmp_path, monkeypatch):
    """A collector dooms a pack and stalls. It deletes the pack only after a save that knew of it."""
    repo.pack(write_tree(tmp_path / "other", {"file": "keeps the repository from being empty"}))
    for turn in range(2):  # The second time, stamps from after a rebuild have to be outdone.
        repo.forget(repo.pack(write_tree(source, {"file": noise(100_000, turn)})))
        late = []

        def lose_the_doom(late=late):
            with monkeypatch.context() as patch:
                patch.setattr(type(repo._store), "delete", lambda _, keys: late.extend(keys))
                repo.gc(grace="0s")
            (Path(repo.location) / "gc").unlink()
            repo.gc()

        saved = repo.pack(source, progress=at_phase("commit", lose_the_doom))
        assert any(key.startswith("packs/") for key in late)
        repo._store.delete(late)
        assert_restores(repo, saved, source)
