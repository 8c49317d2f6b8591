"""One mount a command, and what must hold of it after that command was cut short.

Everything here goes through the public interface, and through what a sandbox sees in its directory.
"""

import logging
import os
import shutil
from contextlib import contextmanager, suppress
from logging.handlers import BufferingHandler
from unittest import mock

import vhs
from tests.faults.scenes import contents, put_back
from tests.support.mounts import Mounts, bound, mounts_under
from tests.support.trees import noise, write_tree

IMAGE = noise(40_000)


def files_in(top):
    return {str(path.relative_to(top)): data for path, data in contents(top).items() if data is not None}


class Tree:
    """What is mounted, and a sandbox's turns in it."""

    writable = True

    def make(self, top):
        write_tree(top, {"a/linked": "old", "a/edited": "old", "b/deleted": "old"})
        os.link(top / "a/linked", top / "b/alias")
        return top

    def first_turn(self, shown):
        (shown / "b").rename(shown / "moved")
        (shown / "a/edited").write_text("first turn")

    def second_turn(self, shown):
        (shown / "a/linked").write_text("second turn")
        (shown / "moved/deleted").unlink()

    def late_write(self, shown):
        with (shown / "a/edited").open("r+") as file:
            file.write("late")


class Image:
    writable = True

    def make(self, top):
        return write_tree(top, {"disk": IMAGE}) / "disk"

    def first_turn(self, shown):
        self._write(shown, b"first turn", 100)

    def second_turn(self, shown):
        self._write(shown, noise(9000, 2), 20_000)

    def late_write(self, shown):
        self._write(shown, b"late", 0)

    def _write(self, shown, data, offset):
        with (shown / "disk").open("r+b", buffering=0) as file:
            os.pwrite(file.fileno(), data, offset)


class ReadOnly(Tree):
    writable = False

    def first_turn(self, shown):
        pass

    second_turn = late_write = first_turn


class MountScene:
    """A subclass's `prepare` leaves the mount as `act`, the command under test, is to find it."""

    needs_room = False  # Whether it may fail on a full disk.

    def __init__(self, top, quick, kind):
        self.kind, self.shown, self._top = kind, top / "box", top
        self.location, self._cache, self.state = quick / "repo", quick / "cache", top / "disk/state"
        os.environ["VHS_STATE_DIR"] = str(self.state)
        self.warnings = BufferingHandler(1000)
        logging.getLogger("vhs").handlers[:] = [self.warnings]
        self.repo = self.open()
        self.base = self.repo.pack(kind.make(top / "source"), name="work").id
        self._original, self._stored = files_in(top / "source"), contents(self.location)
        self.mounts = Mounts(self.repo, top)

    def open(self):
        return vhs.Repository.open(self.location, create=True, cache_dir=self._cache, threads=1)

    def close(self):
        self.mounts.reboot()
        self.repo.close()

    def reset(self):
        self.mounts.reboot()
        for folder in (self.state, self.shown, self._cache):
            shutil.rmtree(folder, ignore_errors=True)
        put_back(self.location, self._stored)
        self.expected = self._original
        self.prepare()
        self.warnings.flush()

    def prepare(self):
        """Mount, and leave one turn saved and one unsaved."""
        self.mounts("work", self.shown, writable=self.kind.writable)
        self.kind.first_turn(self.shown)
        self.repo.pack(self.shown, name="work")
        self.kind.second_turn(self.shown)
        self.expected = files_in(self.shown)

    def run(self):
        with self.open() as repo:
            self.act(repo)

    def saved(self, ref="work"):
        """The files of a snapshot, as a host with no cache gets them."""
        shutil.rmtree(check := self._top / "check", ignore_errors=True)
        check.mkdir()
        with vhs.Repository.open(self.location, cache_dir=check / "cache", threads=1) as cold:
            cold.restore(ref, check / "restored")
        if (check / "restored").is_file():
            return {"disk": (check / "restored").read_bytes()}
        return files_in(check / "restored")

    def check(self, succeeded):
        """The writes are saved, or cannot be dropped and can be had again; and nothing is left at the end."""
        if self.saved() != self.expected:
            self.assert_unsaved()
            self.mount_unless_mounted()
            assert files_in(self.shown) == self.expected
            self.repo.pack(self.shown, name="work")
        self.unmount_saving_if_need_be()
        assert self.saved() == self.expected
        self.assert_nothing_left()

    def assert_unsaved(self):
        try:
            self.repo.unmount(self.shown)
        except vhs.ConflictError:
            return
        raise AssertionError("unsaved writes were dropped")

    def mount_unless_mounted(self):
        try:
            self.mounts(self.base, self.shown, writable=self.kind.writable)
        except vhs.TargetError as error:
            assert "a vhs mount already" in str(error), error

    def unmount_saving_if_need_be(self):
        try:
            self.repo.unmount(self.shown)
        except vhs.NotFoundError:
            pass
        except vhs.ConflictError:  # A save may have been cut short between its commit and noting that.
            self.mount_unless_mounted()
            self.repo.pack(self.shown, name="work")
            self.repo.unmount(self.shown)

    def assert_nothing_left(self):
        told = " ".join(record.getMessage() for record in self.warnings.buffer)
        assert all(pin.id in told for pin in self.repo.pin_list()), "a pin was left in silence"
        assert [kind for _, kind in mounts_under(self._top) if kind in ("overlay", "fuse.vhs")] == []
        assert not [path for path in self.state.glob("*/**/*") if path.is_file()]


class Mount(MountScene):
    needs_room = True

    def prepare(self):
        pass

    def act(self, repo):
        repo.mount("work", self.shown, writable=self.kind.writable)

    def check(self, succeeded):
        if succeeded:
            assert os.path.ismount(self.shown)
        self.mount_unless_mounted()
        assert files_in(self.shown) == self.expected
        self.kind.first_turn(self.shown)
        self.expected = files_in(self.shown)
        super().check(succeeded)


class Save(MountScene):
    def act(self, repo):
        repo.pack(self.shown, name="work")

    def check(self, succeeded):
        assert not succeeded or self.saved() == self.expected
        super().check(succeeded)


class SaveStopped(MountScene):
    """It must fail, and never take the bare directory for the sandbox."""

    def prepare(self):
        super().prepare()
        self.before = self.repo.show("work").id
        self.mounts.reboot()

    def act(self, repo):
        with refused("has stopped"):
            repo.pack(self.shown, name="work")

    def check(self, succeeded):
        assert self.repo.show("work").id == self.before
        super().check(succeeded)


class Unmount(MountScene):
    def prepare(self):
        super().prepare()
        self.repo.pack(self.shown, name="work")

    def act(self, repo):
        repo.unmount(self.shown)

    def check(self, succeeded):
        assert not (succeeded and os.path.ismount(self.shown))
        super().check(succeeded)


class UnmountUnsaved(MountScene):
    def act(self, repo):
        with refused("has unsaved writes"):
            repo.unmount(self.shown)


class UnmountInUse(Unmount):
    """A container still has the mount, and writes to it afterwards."""

    def act(self, repo):
        # It stays in use for as long as one waits.
        with refused("still mounted elsewhere"), mock.patch("vhs.mount.unmount._EXIT_SECONDS", 0):
            repo.unmount(self.shown)

    def reset(self):
        super().reset()
        self._container = bound(self.shown, self._top / "container")
        self._inside = self._container.__enter__()

    def check(self, succeeded):
        try:
            self.kind.late_write(self._inside)
            self.expected = files_in(self._inside)
        finally:
            self._container.__exit__(None, None, None)
        super().check(False)


class Discard(MountScene):
    def act(self, repo):
        repo.unmount(self.shown, discard=True)

    def check(self, succeeded):
        with suppress(vhs.NotFoundError):
            self.repo.unmount(self.shown, discard=True)
            assert not succeeded
        self.assert_nothing_left()
        assert files_in(self.mounts(self.base, self.shown, writable=True)) == self._original


class Recover(MountScene):
    def prepare(self):
        super().prepare()
        self.mounts.reboot()

    def act(self, repo):
        assert repo.mount("work", self.shown, writable=True).recovered

    def check(self, succeeded):
        assert not succeeded or files_in(self.shown) == self.expected
        super().check(succeeded)


class RecoverInPlace(Recover):
    """Only the daemon was killed, so its mount is still on the directory."""

    def prepare(self):
        MountScene.prepare(self)
        self.mounts.kill(self.mounts.last.pid)


@contextmanager
def refused(reason):
    try:
        yield
    except vhs.VhsError as error:
        if reason not in str(error):
            raise
    else:
        raise AssertionError(f"it was not refused with '{reason}'")


_WRITABLE = (
    Mount,
    Save,
    SaveStopped,
    Unmount,
    UnmountUnsaved,
    UnmountInUse,
    Discard,
    Recover,
    RecoverInPlace,
)
MOUNT_SCENES = {
    f"{scene.__name__}-{kind.__name__}": (scene, kind)
    for kind, scenes in ((Tree, _WRITABLE), (Image, _WRITABLE), (ReadOnly, (Mount, Unmount)))
    for scene in scenes
}
