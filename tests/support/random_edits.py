"""Random edits of a tree, with every kind of entry and metadata, as strategies for Hypothesis."""

import os
import shutil
import stat
from contextlib import suppress

from hypothesis import strategies as st

from tests.support.metadata import ACCESS_ACL, DEFAULT_ACL, acl
from tests.support.trees import noise

IS_ROOT = os.geteuid() == 0

picks = st.integers(0, 1 << 16)
names = st.sampled_from(["a", "b", "c", "a.b", "a\x01", "A", "\udcff", "x\ny", "z" * 255])
sizes = st.sampled_from([0, 1, 100, 4096, 65536, 70_000, 262_144, 262_145, 1_500_000, 4_500_000])
offsets = st.sampled_from([0, 1, 4096, 65536, 100_000, 262_144, 1 << 20, 1 << 30])
contents = st.builds(lambda size, seed: noise(size, seed) if seed else bytes(size), sizes, st.integers(0, 3))

KINDS = ["file", "file", "directory", "directory", "symlink", "fifo", *["device"] * IS_ROOT]
EDITS = st.one_of(
    st.tuples(st.just("create"), picks, names, st.sampled_from(KINDS), contents),
    st.tuples(st.just("create"), picks, names, st.sampled_from(KINDS), contents),
    st.tuples(st.just("write"), picks, offsets, contents, st.booleans()),
    st.tuples(st.just("truncate"), picks, offsets),
    st.tuples(st.just("link"), picks, picks, names),
    st.tuples(st.just("link_outside"), picks),
    st.tuples(st.just("rename"), picks, picks, names),
    st.tuples(st.just("remove"), picks),
    st.tuples(
        st.just("chmod"), picks, st.sampled_from([0o700, 0o755, 0o4750, 0o3777, *[0, 0o444] * IS_ROOT])
    ),
    st.tuples(st.just("chown"), picks, st.integers(0, 2)),
    st.tuples(st.just("touch"), picks, st.integers(-(10**18), 4 * 10**18)),
    st.tuples(st.just("xattr"), picks, st.sampled_from(["user.a", "user.b", ACCESS_ACL, DEFAULT_ACL]), picks),
    st.tuples(st.just("crowd"), picks, st.integers(0, 2)),
    st.tuples(st.just("thin_out"), picks, st.integers(1, 300)),
    st.tuples(st.just("scatter"), picks),
)


class Editor:
    """Each edit picks its paths by number, so that it applies to any tree."""

    def __init__(self, top, outside):
        self.top, self.outside = top, outside

    def apply(self, edits):
        for name, *arguments in edits:
            with suppress(LookupError):
                getattr(self, name)(*arguments)

    def paths(self, crowds=False):
        found = [self.top]
        for path in found:
            if stat.S_ISDIR(path.lstat().st_mode):
                children = sorted(os.listdir(path))
                found += [
                    path / name for name in (children if crowds else children[:: len(children) // 8 or 1])
                ]
        return found

    def pick(self, number, wanted=lambda mode: True, top=True):
        paths = [path for path in self.paths()[not top :] if wanted(path.lstat().st_mode)]
        if not paths:
            raise LookupError
        return paths[number % len(paths)]

    def vacate(self, path):
        if os.path.lexists(path):
            (shutil.rmtree if stat.S_ISDIR(path.lstat().st_mode) else os.unlink)(path)
        return path

    def create(self, folder, name, kind, content):
        path = self.vacate(self.pick(folder, stat.S_ISDIR) / name)
        if kind == "file":
            path.write_bytes(content)
        elif kind == "directory":
            path.mkdir()
        elif kind == "symlink":
            path.symlink_to(f"nowhere-{len(content)}")
        elif kind == "fifo":
            os.mkfifo(path)
        else:
            os.mknod(path, stat.S_IFCHR | 0o600, os.makedev(60, len(content) % 7))

    def write(self, file, offset, content, hide):
        path = self.pick(file, stat.S_ISREG)
        before = path.stat()
        with open(path, "r+b") as opened:
            os.pwrite(opened.fileno(), content, offset)
        if hide:
            os.utime(path, ns=(0, before.st_mtime_ns))

    def truncate(self, file, size):
        os.truncate(self.pick(file, stat.S_ISREG), size)

    def link(self, old, folder, name):
        with suppress(FileExistsError):
            path = self.pick(old, lambda mode: not stat.S_ISDIR(mode))
            os.link(path, self.pick(folder, stat.S_ISDIR) / name, follow_symlinks=False)

    def link_outside(self, file):
        os.link(self.pick(file, stat.S_ISREG), self.outside / str(len(os.listdir(self.outside))))

    def rename(self, old, folder, name):
        with suppress(OSError):  # Into itself, or onto what is in the way.
            os.rename(self.pick(old, top=False), self.pick(folder, stat.S_ISDIR) / name)

    def remove(self, number):
        self.vacate(self.pick(number, top=False))

    def chmod(self, number, mode):
        self.pick(number, lambda mode: not stat.S_ISLNK(mode)).chmod(mode)

    def chown(self, number, owner):
        if IS_ROOT:
            os.lchown(self.pick(number), owner, owner * 70_000)

    def touch(self, number, time):
        os.utime(self.pick(number), ns=(0, time), follow_symlinks=False)

    def xattr(self, number, name, value):
        path = self.pick(
            number, lambda mode: stat.S_ISDIR(mode) or (stat.S_ISREG(mode) and name != DEFAULT_ACL)
        )
        if name in os.listxattr(path):
            os.removexattr(path, name)
        else:
            os.setxattr(path, name, noise(value % 300) if name.startswith("user.") else acl([value]))

    def crowd(self, folder, batch):
        """Enough entries for several manifest pages."""
        path = self.pick(folder, stat.S_ISDIR)
        for number in range(batch, 1500, 3):
            (path / f"n{number}").is_dir() or self.vacate(path / f"n{number}").write_text(str(number % 50))

    def thin_out(self, start, count):
        paths = self.paths(crowds=True)[1:]
        for path in paths[start % (len(paths) or 1) :][:count][::-1]:
            self.vacate(path)

    def scatter(self, file):
        """Enough extents that one file spans pages."""
        with open(self.pick(file, stat.S_ISREG), "r+b") as opened:
            for number in range(file % 2, 600, 2):
                os.pwrite(opened.fileno(), b"x", number << 17)
