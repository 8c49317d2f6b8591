"""What fuzz targets share: inputs made of parts, a small tree, and a repository that is quick to reset."""

import io
import os
import shutil
import time
import zlib
from contextlib import contextmanager, suppress

import vhs
from tests.support.trees import write_tree
from vhs.cache.folder import CacheFolder
from vhs.catalog.refs import resolve
from vhs.context import Host
from vhs.errors import VhsError
from vhs.runtime.memory_file import memory_file
from vhs.store.memory import MemoryStore

_BETWEEN = b"\n=PART=\n"


def join(*parts):
    return _BETWEEN.join(parts)


def split(data, count=None):
    """Split an input into its parts, or into exactly `count`."""
    if count is None:
        return data.split(_BETWEEN)
    return (data.split(_BETWEEN, count - 1) + [b""] * count)[:count]


def body_of(envelope):
    return envelope[8:-8]


def each_may_refuse(*calls):
    """Make every call, so that one's refusal does not keep the input from the others."""
    for call in calls:
        with suppress(VhsError):
            call()


def a_third_may_refuse(data, *calls):
    """Make the third of the calls that the input's checksum picks, since whole commands are slow."""
    each_may_refuse(*calls[zlib.crc32(data) % 3 :: 3])


def small_tree(top):
    write_tree(top, {"a/one": "1" * 300, "a/b/two": "22", "empty": "", ".vhsignore": "*.o\n", "x.o": "out"})
    with open(top / "sparse", "wb") as file:
        for offset in (0, 1 << 19):
            file.seek(offset)
            file.write(b"%d" % offset)
    os.symlink("a/one", top / "link")
    os.link(top / "a/one", top / "same")
    os.mkfifo(top / "fifo")
    with suppress(OSError):
        os.setxattr(top / "a/one", "user.note", b"hello")
    time.sleep(0.02)  # The stat cache leaves out what changed in the current tick.
    return top


class Bench:
    """A repository in memory that holds `source` as the snapshot `saved`, under the name `work`."""

    def __init__(self, folder, threads=1):
        self.folder = folder
        self.source = small_tree(folder / "source")
        self.cache = CacheFolder(str(folder / "cache"))
        self.store = MemoryStore()
        self.repo = vhs.Repository(self.store, True, Host(self.cache, threads))
        self.saved = self.repo.pack(self.source, name="work", tags={"k": "v"}, expires="9d", level=0)
        with self.repo._call() as call:
            self.context = call.repo
            self.snapshot = resolve(self.context, "work").snapshot
        self.keep()

    def keep(self):
        """Make the store as it is now what `reset` returns to."""
        self._objects = {item.key: self.store.read(item.key).data for item in self.store.list("")}

    def reset(self):
        self.store.delete([item.key for item in self.store.list("")])
        for key, data in self._objects.items():
            self.store.put(key, [data])

    def exported(self, ref, **options):
        output = io.BytesIO()
        self.repo.export(ref, output, **options)
        return output.getvalue()

    @contextmanager
    def target(self):
        """Give a path to restore to. Whatever appears beside it has escaped."""
        around = self.folder / "around"
        around.mkdir(0o700)
        try:
            yield around / "target"
            assert os.listdir(around) in ([], ["target"])
        finally:
            _unlock(around)
            shutil.rmtree(around)


def _unlock(folder):
    os.chmod(folder, 0o700)
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False):
            _unlock(entry.path)


@contextmanager
def memory_holding(data):
    """Give the descriptor of a memory file."""
    with open(memory_file("fuzz"), "r+b", buffering=0) as file:
        file.write(data)
        yield file.fileno()
