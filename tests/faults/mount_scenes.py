"""One mount a command, and what must hold of it after that command was cut short.

Everything here goes through the public interface, and through what a sandbox sees in its directory.
"""

import logging
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from logging.handlers import BufferingHandler
from unittest import mock

import vhs
from tests.faults.leftovers import drives_held, loop_devices_under, mounts_held, soon
from tests.faults.scenes import contents, put_back
from tests.support.mappers import Monitor
from tests.support.mounts import Mounts, bound, mounts_under
from tests.support.trees import noise, write_tree
from vhs.cache.folder import CacheFolder
from vhs.context import Host
from vhs.store import open_store

IMAGE = noise(40_000)
QUOTA = 1 << 20


def files_in(top):
    return {str(path.relative_to(top)): data for path, data in contents(top).items() if data is not None}


class Tree:
    """What is mounted, and a sandbox's turns in it."""

    writable = True
    options = ()  # Those of `mount`, in pairs.
    backend = ""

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
    options = ()
    backend = ""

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


class Machine(Image):
    """Its memory is on the data layer."""

    options = (("read_only", "memory"),)

    def make(self, top):
        return write_tree(top, {"disk": IMAGE, "memory": noise(20_000, 1)})


class ReadOnly(Tree):
    writable = False

    def first_turn(self, shown):
        pass

    second_turn = late_write = first_turn


class View(Tree):
    backend = "fuse"


class Sibling(Tree):
    """The cache has the base of a snapshot with one more file, so this lies on a delta."""


class Drive(Tree):
    options = (("exclusive", True), ("save_every", "1h"))


class ImageDrive(Image):
    options = Drive.options


class Quota(Tree):
    options = (("quota", QUOTA),)


class ImageQuota(Image):
    options = Quota.options


class MountScene:
    """A subclass's `prepare` leaves the mount as `act`, the command under test, is to find it."""

    needs_room = False  # Whether it may fail on a full disk.
    name = "work"

    def __init__(self, top, quick, kind):
        self.kind, self.shown, self._top = kind, top / "box", top
        self.location, self._cache, self.state = quick / "repo", quick / "cache", top / "disk/state"
        self.options = {"writable": kind.writable, **dict(kind.options)}
        os.environ["VHS_STATE_DIR"] = str(self.state)
        os.environ["VHS_MOUNT_BACKEND"] = kind.backend
        self.warnings = BufferingHandler(1000)
        logging.getLogger("vhs").handlers[:] = [self.warnings]
        self.repo = vhs.Repository.open(self.location, create=True, cache_dir=self._cache, threads=1)
        source = kind.make(top / "source")
        if isinstance(kind, Sibling):
            self._elder = self.repo.pack(write_tree(source, {"a/extra": "gone"})).id
            (source / "a/extra").unlink()
        parts = {path.name: path for path in source.iterdir()} if isinstance(kind, Machine) else None
        self.base = self.repo.pack(None if parts else source, parts=parts, name="work").id
        self._original, self._stored = files_in(top / "source"), contents(self.location)
        self.mounts = Mounts(self.repo, top)

    def open(self, wrap=lambda store: store):
        return vhs.Repository(
            wrap(open_store(str(self.location))), True, Host(CacheFolder(str(self._cache)), 1)
        )

    def close(self):
        self.reboot()
        self.repo.close()

    def reboot(self):
        self.mounts.reboot()
        for point, kind in mounts_under(self._top):
            if kind == "ext4":
                subprocess.run(["umount", "--lazy", point], check=True)

    def reset(self):
        """Start afresh. A service takes long to start, so one that the last case left idle goes on."""
        if list(self.state.glob("mounts/*")) or mounts_held():
            self.reboot()
        for path in (*self.state.glob("*"), self.shown, self._cache):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            elif not path.name.startswith("host."):
                path.unlink(missing_ok=True)
        put_back(self.location, self._stored)
        self.expected = self._original
        if isinstance(self.kind, Sibling):
            self.repo.unmount(self.mounts(self._elder, self.shown, writable=True))
        self.prepare()
        self.warnings.flush()

    def prepare(self):
        """Mount, and leave one turn saved and one unsaved."""
        self.mounts("work", self.shown, **self.options)
        self.kind.first_turn(self.shown)
        self.repo.pack(self.shown, name="work")
        self.kind.second_turn(self.shown)
        self.expected = files_in(self.shown)

    def run(self, wrap=lambda store: store):
        with self.open(wrap) as repo:
            self.act(repo)

    def saved(self, ref=None):
        """The files of a snapshot, as a host with no cache gets them."""
        shutil.rmtree(check := self._top / "check", ignore_errors=True)
        check.mkdir()
        with vhs.Repository.open(self.location, cache_dir=check / "cache", threads=1) as cold:
            cold.restore(ref or self.name, check / "restored")
        if (check / "restored").is_file():
            return {"disk": (check / "restored").read_bytes()}
        return files_in(check / "restored")

    def check(self, succeeded):
        """The writes are saved, or cannot be dropped and can be had again; and nothing is left at the end."""
        if self.saved() != self.expected:
            self.assert_unsaved()
            self.mount_unless_mounted()
            assert files_in(self.shown) == self.expected
            self.repo.pack(self.shown, name=self.name)
        self.unmount_saving_if_need_be()
        assert self.saved() == self.expected
        self.assert_nothing_left()

    def assert_unsaved(self):
        try:
            self.repo.unmount(self.shown)
        except vhs.ConflictError:
            return
        raise AssertionError("unsaved writes were dropped")

    def mount_unless_mounted(self, ref=None):
        try:
            self.mounts(ref or self.base, self.shown, **self.options)
        except vhs.TargetError as error:
            assert "a vhs mount already" in str(error), error
        self.assert_options_hold()

    def assert_options_hold(self):
        if "quota" in self.options:
            assert [mount.quota for mount in self.repo.mounts()] == [QUOTA]
            assert soon(lambda: len(loop_devices_under(self.state, "disk.img")) == 1)
        if "exclusive" in self.options:
            assert self.is_leased(), "another writer could take the name"
            assert [(drive.name, bool(drive.token)) for drive in drives_held()] == [(self.name, True)]

    def is_leased(self):
        try:
            self.repo.lease_release(self.name, self.repo.lease_acquire(self.name).token)
        except vhs.ConflictError:
            return True
        return False

    def unmount_saving_if_need_be(self):
        try:
            self.repo.unmount(self.shown)
        except vhs.NotFoundError:
            pass
        except vhs.ConflictError:  # A save may have been cut short between its commit and noting that.
            self.mount_unless_mounted()
            self.repo.pack(self.shown, name=self.name)
            self.repo.unmount(self.shown)

    def assert_nothing_left(self):
        told = " ".join(record.getMessage() for record in self.warnings.buffer)
        assert all(pin.id in told for pin in self.repo.pin_list()), "a pin was left in silence"
        assert [kind for _, kind in mounts_under(self._top) if kind != "tmpfs"] == []
        assert not [path for path in self.state.glob("*/**/*") if path.is_file()]
        assert soon(lambda: not mounts_held()), "the service still holds something of the mount"
        if "quota" in self.options:
            assert soon(lambda: not loop_devices_under(self.state)), "a loop device was left"
        if "exclusive" in self.options:
            assert "the lease on" in told or not self.is_leased(), "a lease was left in silence"


class Mount(MountScene):
    needs_room = True

    def prepare(self):
        pass

    def act(self, repo):
        repo.mount(self.name, self.shown, **self.options)

    def check(self, succeeded):
        if succeeded:
            assert os.path.ismount(self.shown)
            self.assert_options_hold()
        if "the lease on" in " ".join(record.getMessage() for record in self.warnings.buffer):
            with suppress(vhs.NotFoundError):
                self.repo.lease_break(self.name)  # It has said that this takes a minute to run out.
            self.warnings.buffer[:] = [told for told in self.warnings.buffer if "pin" in told.getMessage()]
        self.mount_unless_mounted(self.name)
        assert files_in(self.shown) == self.expected
        self.write()
        self.expected = files_in(self.shown)
        super().check(succeeded)

    def write(self):
        self.kind.first_turn(self.shown)


class Start(Mount):
    """No service runs, and there is no state folder."""

    def prepare(self):
        self.reboot()
        shutil.rmtree(self.state, ignore_errors=True)


class Create(Mount):
    name = "new"

    def prepare(self):
        self.options["create"], self.expected = True, {}

    def write(self):
        write_tree(self.shown, {"first": "turn"})

    def mount_unless_mounted(self, ref=None):
        super().mount_unless_mounted(self.name)


class Save(MountScene):
    def act(self, repo):
        repo.pack(self.shown, name="work")

    def check(self, succeeded):
        assert not succeeded or self.saved() == self.expected
        super().check(succeeded)


class SaveBeforeCrash(Save):
    """Wherever the save stopped, the command that made the mount brings it back, and it can be saved."""

    def check(self, succeeded):
        self.reboot()
        self.mount_unless_mounted(self.name)
        assert files_in(self.shown) == self.expected
        self.repo.unmount(self.shown, save=True)
        assert self.saved() == self.expected
        self.assert_nothing_left()


class SaveGuest(MountScene):
    """The save is whole or absent, and either way the mount's own is still right after it."""

    def prepare(self):
        super().prepare()
        self._monitor = Monitor(self.shown / "memory")
        self._monitor.write(5000, b"private")
        write_tree(self._top, {"state": "paused"})

    def act(self, repo):
        mapped_by, parts = {"memory": self._monitor.pid}, {"state": self._top / "state"}
        repo.pack(self.shown, mapped_by=mapped_by, parts=parts, name="guest", on_source_read=bool)

    def check(self, succeeded):
        self._monitor.end_unreaped()
        self._monitor.__exit__()
        if succeeded or "guest" in [name.name for name in self.repo.name_list()]:
            assert self.saved("guest") == self.expected | {"memory": self._monitor.sees, "state": b"paused"}
            with suppress(vhs.SourceError):  # It has stopped.
                self.repo.pack(self.shown, name=self.name)
            if self.saved() != self.expected:
                return self.repo.unmount(self.shown, discard=True)
        return super().check(succeeded)


class SaveStopped(MountScene):
    """It must fail, and never take the bare directory for the sandbox."""

    def prepare(self):
        super().prepare()
        self.before = self.repo.show("work").id
        self.reboot()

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


class UnmountSaving(MountScene):
    def act(self, repo):
        repo.unmount(self.shown, save=True)

    def check(self, succeeded):
        """The same command finishes the job."""
        with suppress(vhs.NotFoundError):
            try:
                self.repo.unmount(self.shown, save=True)
            except vhs.SourceError as error:
                assert "has stopped" in str(error) or "may be lost" in str(error), error
                self.mount_unless_mounted()
                if "may be lost" in str(error):  # The fault was in the flush of its quota's disk.
                    self.repo.pack(self.shown, name=self.name, rehash=True)
                self.repo.unmount(self.shown, save=True)
            assert not succeeded
        assert self.saved() == self.expected
        self.assert_nothing_left()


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
        self.repo.unmount(self.shown)


class Recover(MountScene):
    def prepare(self):
        super().prepare()
        self.reboot()

    def act(self, repo):
        assert repo.mount("work", self.shown, **self.options).recovered

    def check(self, succeeded):
        if succeeded:
            assert files_in(self.shown) == self.expected
            self.assert_options_hold()
        super().check(succeeded)


class RecoverImages(Recover):
    """Its images were damaged while it was stopped."""

    needs_room = True

    def prepare(self):
        super().prepare()
        for image in self.state.glob("mounts/*-*/*.erofs"):
            os.truncate(image, image.stat().st_size - 1)


class RecoverInPlace(Recover):
    """Only the service was killed, so its mount is still on the directory."""

    def prepare(self):
        MountScene.prepare(self)
        self.mounts.stop_service()


class RecoverAfterShutdown(Recover):
    """The service was told to end, so it has left no socket whose place the next could take."""

    def prepare(self):
        MountScene.prepare(self)
        os.kill(keeper := self.repo.host_status().keeper_pid, signal.SIGTERM)
        assert self.mounts.has_ended(keeper)
        self.reboot()


class RecoverLostLease(Recover):
    def prepare(self):
        super().prepare()
        assert self.repo.lease_break("work")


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


def _named(*groups):
    return {f"{scene.__name__}-{kind.__name__}": (scene, kind) for kind, scenes in groups for scene in scenes}


PLAIN_SCENES = _named((Tree, _WRITABLE), (Image, _WRITABLE), (ReadOnly, (Mount, Unmount)))
HOST_SCENES = _named(
    (Tree, (Start, UnmountSaving, RecoverAfterShutdown)),
    (Sibling, (Mount, Save, Unmount, Recover, RecoverImages)),
    (View, (Mount, Save, Unmount, Discard, Recover, RecoverInPlace)),
    (Drive, (Mount, Create, SaveBeforeCrash, UnmountSaving, Recover, RecoverLostLease)),
    (ImageDrive, (UnmountSaving,)),
    (Machine, (Mount, SaveGuest, Unmount, Recover)),
    (Quota, (Mount, UnmountSaving, Discard, Recover)),
    (ImageQuota, (Mount, UnmountSaving, Recover)),
)
MOUNT_SCENES = PLAIN_SCENES | HOST_SCENES
