"""Random edits, saves and rollbacks of a writable tree, each held to what reading all of it gives."""

import os
import random
import shutil
from contextlib import suppress

import pytest

import vhs
from tests.support.mounts import evict_inodes
from tests.support.rollbacks import check_diff, check_rollback
from tests.support.trees import assert_same_tree, noise

ROUNDS = 25
NAMES = ["a", "b", "c", "a\x01", "d.log", "e.keep"]
RULES = ["*.log\n", "b\n", "c/\n", "!*.log\n", ".vhsignore\n"]


class Editor:
    def __init__(self, top, chooser):
        self.top, self.chooser = top, chooser

    def paths(self, suits=lambda path: True):
        return sorted(path for path in self.top.rglob("*") if suits(path))

    def file(self):
        return self.chooser.choice(self.paths(lambda path: path.is_file() and not path.is_symlink()))

    def folder(self):
        return self.chooser.choice([self.top, *self.paths(lambda path: path.is_dir())])

    def place(self):
        return self.folder() / self.chooser.choice(NAMES)

    def create(self):
        with self.place().open("xb") as file:
            file.write(noise(self.chooser.choice([0, 10, 10, 5000, 400_000]), self.chooser.randrange(3)))

    def overwrite(self):
        """Keep the size and the time, so that only the data tells."""
        before = (path := self.file()).stat()
        with path.open("r+b") as file:
            os.pwrite(file.fileno(), self.chooser.randbytes(1), self.chooser.randrange(before.st_size or 1))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def resize(self):
        os.truncate(self.file(), self.chooser.choice([0, 7, 300_000]))

    def make_folder(self):
        self.place().mkdir()

    def make_symlink(self):
        self.place().symlink_to(self.chooser.choice(["/missing", "/gone"]))

    def link(self):
        os.link(self.file(), self.place())

    def remove(self):
        path = self.chooser.choice(self.paths())
        shutil.rmtree(path) if path.is_dir() else path.unlink()
        return path

    def change_type(self):
        path = self.remove()
        self.chooser.choice([path.mkdir, path.touch])()

    def rename(self):
        self.chooser.choice(self.paths()).rename(self.place())

    def change_metadata(self):
        path, number = self.chooser.choice([self.file, self.folder])(), self.chooser.randrange(3)
        self.chooser.choice(
            [
                lambda: path.chmod(0o750 + number),
                lambda: os.chown(path, number, 0),
                lambda: os.utime(path, (number, number)),
                lambda: os.setxattr(path, "user.note", b"%d" % number),
            ]
        )()

    def ignore(self):
        (self.folder() / ".vhsignore").write_text(self.chooser.choice(RULES))

    def edit(self, count, ignoring=False):
        edits = [self.create, self.make_folder] * 3 + [self.overwrite, self.rename, self.change_metadata] * 2
        edits += self.resize, self.make_symlink, self.link, self.remove, self.change_type
        for _ in range(count):
            with suppress(OSError, IndexError):  # The place is taken, or there is nothing to choose.
                self.chooser.choice(edits + [self.ignore] * ignoring)()


def paths_without_links(repo, ref):
    """Whether `path` splits an unchanged hard link from its names elsewhere depends on the stat cache."""
    entries = list(repo.ls(ref, recursive=True))
    links = [f"{entry.path}/" for entry in entries if entry.links > 1]
    return [
        ".",
        *(entry.path for entry in entries if not any(link.startswith(f"{entry.path}/") for link in links)),
    ]


@pytest.mark.parametrize("seed", range(int(os.environ.get("VHS_TEST_SEEDS", 3))))
def test_a_mount_is_compared_and_rolled_back_like_a_copy(mounts, repo, tmp_path, seed):
    chooser, snapshots, ignoring = random.Random(seed), [], seed % 3 == 2
    for name in ("unrelated", "base"):
        (tmp_path / name).mkdir()
        Editor(tmp_path / name, chooser).edit(80, ignoring)
        snapshots.append(repo.pack(tmp_path / name))
    editor = Editor(box := mounts(snapshots[-1], writable=True), chooser)
    for _ in range(ROUNDS):
        editor.edit(chooser.randrange(6), ignoring)
        if chooser.random() < 0.2:
            evict_inodes(tmp_path)
        ref = chooser.choice([*snapshots, snapshots[1], snapshots[-1]])
        chosen = {"path": chooser.choice(paths_without_links(repo, ref))}
        check_diff(mounts, repo, ref, box, **chooser.choice([{}, {}, chosen, {"ignore_files": False}]))
        if chooser.random() < 0.6:
            options = chooser.choice([{}, {}, {}, chosen, {"keep": "*.keep"}])
            try:
                check_rollback(mounts, repo, ref, box, **options)
            except vhs.TargetError as refusal:
                assert "must be kept" in str(refusal)
            else:
                if not (options or ignoring):
                    assert_same_tree(mounts.restored(ref), box)
        if chooser.random() < 0.5:
            snapshots.append(repo.pack(box) if ignoring else mounts.save_and_compare(box))
