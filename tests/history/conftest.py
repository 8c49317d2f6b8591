import itertools
import subprocess

import pytest


@pytest.fixture
def branch(repo, tmp_path):
    """Saves a child of a snapshot, which a shell command has changed."""
    numbers = itertools.count()

    def save(parent, command="", **options):
        top = tmp_path / f"branch-{next(numbers)}"
        repo.restore(parent, top) if parent else top.mkdir()
        subprocess.run(["bash", "-ec", command], cwd=top, check=True)
        return repo.pack(top, parent=parent, **options)

    return save
