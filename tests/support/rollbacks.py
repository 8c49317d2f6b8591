"""Holding a diff or a rollback of a mount to what reading all of it gives."""

import stat
import subprocess
from contextlib import contextmanager
from unittest import mock

from benchmarks.compare import fingerprint
from vhs import _core


@contextmanager
def scanned():
    """Give a list that, afterwards, has the number of entries that each walk of a merged tree looked at."""
    walks, counts, make = [], [], _core.Walk

    def noting(*arguments, **settings):
        walk = make(*arguments, **settings)
        if not settings.get("is_layer"):
            walks.append(walk)
        return walk

    with mock.patch.object(_core, "Walk", noting):
        yield counts
    counts += (walk.count() for walk in walks)


def copy_of(mounts, path):
    (folder := mounts.new_path()).mkdir()
    subprocess.run(["cp", "--archive", "--preserve=xattr", path, folder / path.name], check=True)
    return folder / path.name


def check_diff(mounts, repo, ref, mount, **options):
    assert repo.diff(ref, mount, **options) == repo.diff(ref, copy_of(mounts, mount), **options)


def check_rollback(mounts, repo, ref, mount, **options):
    """Roll back a mount, and a copy of it by reading that. Return what the first gave."""
    copy = copy_of(mounts, mount)
    began = copy.parent.stat().st_mtime_ns
    planned = repo.restore(ref, mount, overwrite=True, dry_run=True, **options)
    needed = repo.restore(ref, copy, overwrite=True, dry_run=True, **options)
    assert planned.changes == needed.changes, set(planned.changes) ^ set(needed.changes)
    done, expected = (repo.restore(ref, target, overwrite=True, **options) for target in (mount, copy))
    assert (done.created, done.updated, done.removed) == (
        expected.created,
        expected.updated,
        expected.removed,
    )
    assert _as_of(began, mount) == _as_of(began, copy)
    return done


def _as_of(began, tree):
    """Describe a tree, but for the times that a restore leaves on directories that are not its own."""
    return {
        name: entry._replace(mtime_ns=min(entry.mtime_ns, began)) if entry.kind == stat.S_IFDIR else entry
        for name, entry in fingerprint(tree).items()
    }
