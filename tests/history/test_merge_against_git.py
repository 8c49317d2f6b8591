"""`merge` agrees with `git merge`, with no detection of renames."""

import os
import random

import pytest

import vhs
from tests.support import git as trees
from tests.support.git import Git

ROUNDS = int(os.environ.get("VHS_MERGE_ROUNDS", "25"))


@pytest.mark.parametrize("seed", range(4))
def test_random_edits_of_random_trees(repo, tmp_path, seed):
    choice, git, outcomes = random.Random(seed), Git(tmp_path / "git"), set()
    for _ in range(ROUNDS):
        old = trees.edited(choice, {}, 30, repeats=0.1)
        shared = trees.edited(choice, old, choice.randrange(2), repeats=0.1)
        base = repo.pack(top := trees.write(tmp_path / "top", old))
        root, saved, commits = git.commit(top), [], []
        for _ in range(2):
            trees.write(top, trees.edited(choice, shared, choice.randint(1, 6), repeats=0.1))
            saved.insert(0, repo.pack(top, parent=base))
            commits.insert(0, git.commit(top, root))
        git("update-ref", "HEAD", commits[0])
        conflicts = git.merge(top, commits[1])
        outcomes.add(bool(conflicts))
        if conflicts:
            with pytest.raises(vhs.ConflictError) as refusal:
                repo.merge(*saved)
            assert {conflict.path for conflict in refusal.value.conflicts} == conflicts
            merged = repo.merge(*saved, prefer=choice.choice(["ours", "theirs"]))
            assert set() < set(merged.resolved) <= set(refusal.value.conflicts)
        else:
            merged = repo.merge(*saved)
        repo.restore(merged, target := tmp_path / "merged", overwrite=True)
        assert conflicts or trees.read(target) == trees.read(top)
    assert outcomes == {True, False}
    repo.verify(read_data=True)
