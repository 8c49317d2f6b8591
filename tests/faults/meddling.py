"""Another process that changes a source or a target just before vhs's nth file operation."""

import os
import shutil
import stat
from contextlib import suppress

import vhs
from benchmarks.compare import fingerprint
from tests.faults.hooks import Nth, hooked, sweep
from tests.faults.scenes import varied_tree
from tests.support.trees import assert_same_tree, write_tree

SECRET = b"what lies outside"
FILES = ("kept", "large", "symlink", "folder/edited", "folder/link")
FOLDERS = ("folder", "only-1", "only-2")


def swap_each(top, names, put):
    for name in names:
        with suppress(FileNotFoundError, NotADirectoryError):
            path = top / name
            shutil.rmtree(path) if stat.S_ISDIR(path.lstat().st_mode) else path.unlink()
        with suppress(FileNotFoundError, NotADirectoryError):
            put(top / name, name)


def move_folders(top, outside):
    """Each goes beside what lies outside, where `..` would lead to it, and leaves a symlink behind."""
    for name in FOLDERS:
        with suppress(FileNotFoundError):
            os.rename(top / name, outside.parent / f"moved-{name}")
            os.symlink(outside / name, top / name)


MEDDLERS = {
    "symlinks": lambda top, outside: swap_each(
        top, FILES, lambda path, name: path.symlink_to(outside / name)
    ),
    "fifos": lambda top, _: swap_each(top, (*FILES, *FOLDERS[1:]), lambda path, _: os.mkfifo(path)),
    "hard-links": lambda top, outside: swap_each(
        top, FILES, lambda path, name: os.link(outside / name, path)
    ),
    "moved-folders": move_folders,
}


def meddled(scene, stride, meddler):
    """For a save, the outside must stay out of the snapshot. For a restore, it must stay as it is."""
    is_restore = hasattr(scene, "target")
    top, beyond = scene.target if is_restore else scene.new, scene.top / "beyond"

    def case(number):
        shutil.rmtree(beyond, ignore_errors=True)
        shutil.rmtree(top, ignore_errors=True)
        scene.reset()
        if not is_restore:
            varied_tree(top, 2)
        outside = write_tree(
            beyond / "outside", dict.fromkeys((*FILES, "only-1/file", "only-2/file"), SECRET)
        )
        before = fingerprint(outside)
        meddle = Nth(number, lambda: MEDDLERS[meddler](top, outside))
        with scene.open() as repo:
            try:
                with hooked(meddle):
                    scene.act(repo)
            except (vhs.TargetError, vhs.SourceError) as error:
                assert meddle.hit and len(str(error).splitlines()) == 1
            files = [entry.path for entry in repo.ls("work", recursive=True) if entry.type == "file"]
            assert all(repo.cat("work", path) != SECRET for path in files)
        assert_same_tree(before, outside)
        if is_restore:
            scene.run()
            assert_same_tree(scene.trees["old"], top)
            assert_same_tree(before, outside)
        return meddle.hit

    return sweep(case, stride)
