"""Steps that many tests of saving and restoring share."""

import os
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import vhs
from tests.support.trees import assert_same_tree
from vhs.catalog.refs import resolve
from vhs.save.edits import Edits
from vhs.save.options import SaveOptions
from vhs.save.producer import Content
from vhs.save.save import save


def at_phase(phase, action):
    """A progress callback that calls `action` once, before any of that phase's work."""
    waiting = [action]

    def progress(now):
        if now.phase == phase and waiting:
            waiting.pop()()

    return progress


def cold(repo):
    """The same repository, as a host with an empty cache sees it."""
    cache = tempfile.mkdtemp(dir=Path(os.environ["VHS_CACHE_DIR"]).parent)
    return vhs.Repository.open(repo.location, cache_dir=cache)


def assert_restores(repo, snapshot, expected):
    """On a cold host, into a new target."""
    scratch = Path(tempfile.mkdtemp(dir=Path(os.environ["VHS_CACHE_DIR"]).parent))
    with cold(repo) as other:
        other.restore(snapshot, scratch / "target")
    assert_same_tree(expected, scratch / "target")
    shutil.rmtree(scratch)


def paths_in(repo, snapshot):
    return [entry.path for entry in repo.ls(snapshot, recursive=True)]


def manifest_root(repo, snapshot):
    with repo._call() as call:
        return resolve(call.repo, snapshot.id).snapshot.manifest


def rewrite(path, content, offset=0):
    """Change bytes in place, and put the mtime back."""
    before = os.stat(path)
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def allocated(path):
    return os.stat(path).st_blocks * 512


def save_table(repo, table):
    """Save entries as they are, whatever is wrong with them."""

    def produce(attempt):
        edits = Edits(attempt)
        edits.put_back(table, 0, len(table))
        return Content(edits=edits)

    with repo._call() as call:
        return save(call, SaveOptions.check(), SimpleNamespace(produce=produce))
