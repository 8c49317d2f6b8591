"""Random lives of a few sandboxes on one host, beside a model of what each must show, keep and refuse."""

import errno
import itertools
import os
import random
from collections import Counter

import pytest

import vhs
from tests.support.file_systems import ext4, fill_blocks, fill_inodes, tmpfs
from tests.support.mappers import Monitor
from tests.support.mounts import bound, comes_true, evict_inodes, mounts_under
from tests.support.trees import noise, write_tree

TREE = {"one": b"linked", "two": b"linked", "plain": b"plain"}
IMAGES = {"disk": noise(30_000), "memory": noise(9000, 1)}
STEPS = 90
QUOTA = 1 << 20


class Sandbox:
    """What the model knows of one directory."""

    def __init__(self, directory, name):
        self.directory, self.name = directory, name
        self.mount = None  # Until it is released.
        self.running = self.unsaved = False
        self.files = {}
        self.quota = None
        self.left_name_at = None
        self.in_conflict = False
        self.read_only = []

    def writable_files(self):
        return sorted(name for name in self.files if name not in self.read_only)

    def release(self):
        self.mount, self.running, self.unsaved, self.quota, self.in_conflict = None, False, False, None, False


class Host:
    """Each step does one thing to a sandbox, or returns False if that cannot be done now."""

    def __init__(self, mounts, repo, disk, chooser, may_fill):
        self.mounts, self.repo, self.disk, self.chooser = mounts, repo, disk, chooser
        self.names = {"tree": dict(TREE), "images": dict(IMAGES)}
        self.sandboxes = [Sandbox(mounts.new_path(), name) for name in ("tree", "tree", "images")]
        self.is_full, self.may_fill = False, may_fill
        self.modes = itertools.cycle(range(0o700, 0o1000))  # One that came back would leave nothing unsaved.

    def mount(self, box):
        if box.running:
            with pytest.raises(vhs.TargetError, match="a vhs mount already"):
                self.repo.mount(box.name, box.directory)
        elif box.unsaved:
            with pytest.raises(vhs.ConflictError):
                self.repo.mount(box.mount.id, box.directory)
            self.mounts(box.mount.id, box.directory, writable=True)
            assert self.mounts.last.recovered
        elif self.is_full:
            return False
        else:
            if box.mount:
                self.unmount(box)
            writable = self.chooser.random() < 0.8
            box.quota = QUOTA if writable and self.chooser.random() < 0.3 else None
            box.read_only = ["memory"] * (box.name == "images" and self.chooser.random() < 0.5)
            self.mounts(box.name, box.directory, writable=writable, quota=box.quota, read_only=box.read_only)
            box.files, box.left_name_at = dict(self.names[box.name]), self.mounts.last.id
        if not box.running:
            box.mount, box.running = self.mounts.last, True

    def write(self, box):
        if not (box.running and box.mount.writable):
            return False
        name, data = self.chooser.choice(box.writable_files()), self.chooser.randbytes(6000)
        offset = self.chooser.randrange(len(box.files[name]))
        try:
            with (box.directory / name).open("r+b", buffering=0) as file:
                data = data[: os.pwrite(file.fileno(), data, offset)]
        except OSError:
            assert self.is_full
            data = b""
        old = box.files[name]
        for each in ("one", "two") if name in ("one", "two") else [name]:
            box.files[each] = old[:offset] + data + old[offset + len(data) :]
        box.unsaved = True if data else box.unsaved or None  # A write that failed may count as one.

    def write_past_the_quota(self, box):
        if not (box.running and box.quota):
            return False
        name = self.chooser.choice(box.writable_files())
        with (box.directory / name).open("ab", buffering=0) as file:
            with pytest.raises(OSError) as refusal:
                for _ in range(17):
                    file.write(b"x" * (QUOTA // 16))
            assert refusal.value.errno == errno.ENOSPC
            file.truncate(len(box.files[name]))
        box.unsaved = True

    def change_mode(self, box):
        if not (box.running and box.mount.writable) or self.is_full:
            return False
        path = box.directory / self.chooser.choice(box.writable_files())
        path.chmod(next(self.modes))
        box.unsaved = True

    def roll_back(self, box):
        if not (box.running and box.mount.writable) or self.is_full or box.read_only:
            return False
        differs = bool(self.repo.diff(box.name, box.directory, content_only=True))
        assert differs == (box.files != self.names[box.name])
        done = self.repo.restore(box.name, box.directory, overwrite=True)
        box.files = dict(self.names[box.name])
        if done.created or done.updated or done.removed:
            box.unsaved = None  # It may be back at what was saved.

    def change_names(self, box):
        """Create, delete or rename a file that is not a hard link."""
        if not (box.running and box.mount.writable and box.name == "tree") or self.is_full:
            return False
        old, new = self.chooser.sample(["plain", "third", "fourth"], 2)
        if old not in box.files:
            box.files[old] = self.chooser.randbytes(100)
            (box.directory / old).write_bytes(box.files[old])
        elif self.chooser.random() < 0.5:
            (box.directory / old).unlink()
            del box.files[old]
        else:
            (box.directory / old).rename(box.directory / new)
            box.files[new] = box.files.pop(old)
        box.unsaved = True

    def save_repeatedly(self, box):
        if not (box.running and box.mount.writable):
            return False
        for _ in range(4):
            self.chooser.choice([self.write, self.change_mode, self.change_names, self.change_names])(box)
            self.save(box)
            self.check()

    def save(self, box):
        if not box.mount:
            return False
        if not box.running:
            with pytest.raises(vhs.SourceError, match="has stopped"):
                self.repo.pack(box.directory, name=box.name)
        elif box.mount.writable:
            box.left_name_at = self.repo.pack(box.directory, name=box.name).id
            self.names[box.name], box.unsaved, box.in_conflict = dict(box.files), False, False

    def save_as_a_guest(self, box):
        if not (box.running and box.mount.writable and box.name == "images") or self.is_full:
            return False
        with Monitor(box.directory / "memory") as monitor:
            monitor.write(self.chooser.randrange(8000), self.chooser.randbytes(100))
            paused = box.files | {"memory": monitor.sees}
            box.unsaved = False
            saved = self.repo.pack(
                box.directory, mapped_by={"memory": monitor.pid}, on_source_read=lambda: self.write(box)
            )
        assert {path: self.repo.cat(saved, path) for path in paused} == paused
        self.save(box)  # The name's snapshot is again what the mount shows, as the other steps expect.

    def save_as_a_part(self, box):
        if not box.running:
            return False
        saved = self.repo.pack(parts={"part": box.directory})
        assert {path: self.repo.cat(saved, f"part/{path}") for path in box.files} == box.files

    def unmount(self, box):
        if not box.mount:
            with pytest.raises(vhs.NotFoundError):
                self.repo.unmount(box.directory)
        elif box.unsaved:
            with pytest.raises(vhs.ConflictError):
                self.repo.unmount(box.directory)
        else:
            self.repo.unmount(box.directory, discard=box.unsaved is None)
            box.release()

    def unmount_with_a_save(self, box):
        if not box.mount or box.unsaved is None:
            return False
        if box.unsaved and not box.running:
            with pytest.raises(vhs.SourceError, match="has stopped"):
                self.repo.unmount(box.directory, save=True)
        elif box.unsaved and self.repo.show(box.name).id != box.left_name_at:
            with pytest.raises(vhs.ConflictError) as conflict:
                self.repo.unmount(box.directory, save=True)
            assert {path: self.repo.cat(conflict.value.snapshot_id, path) for path in box.files} == box.files
            box.in_conflict = True
        else:
            self.repo.unmount(box.directory, save=True)
            if box.unsaved:
                self.names[box.name] = dict(box.files)
            box.release()

    def discard(self, box):
        if not box.mount:
            return False
        self.repo.unmount(box.directory, discard=True)
        box.release()

    def unmount_under_a_container(self, box):
        if not (box.running and box.mount.writable and box.unsaved is False):
            return False
        with bound(box.directory, self.mounts.new_path()), pytest.MonkeyPatch.context() as patch:
            patch.setattr("vhs.mount.unmount._EXIT_SECONDS", 0)
            with pytest.raises(vhs.VhsError, match="still mounted elsewhere"):
                self.repo.unmount(box.directory)
        box.running = False

    def kill_server(self, box):
        if not box.running:
            return False
        self.mounts.kill(killed := self.repo.host_status().pid)
        assert comes_true(lambda: self.repo.host_status().pid not in (None, killed))

    def restart(self, box):
        if not box.running:
            return False
        assert self.repo.host_status().pid != self.repo.host_restart().pid

    def kill_service(self, _):
        self.mounts.stop_service()
        for box in self.sandboxes:
            box.running = False

    def list_mounts(self, _):
        """This is a step and not part of `check`, since it mounts the quota of a stopped mount."""
        listed = {mount.directory: mount for mount in self.repo.mounts()}
        for box in filter(lambda box: box.mount, self.sandboxes):
            found = listed.pop(str(box.directory))
            state = "stopped" if not box.running else "conflict" if box.in_conflict else "running"
            assert (found.id, found.name, found.state) == (box.mount.id, box.name, state)
            assert found.quota == box.quota
            assert box.unsaved in (None, found.unsaved)
            assert found.unsaved or not found.bytes_unsaved
        assert not listed

    def reboot(self, _):
        self.mounts.reboot()
        for box in self.sandboxes:
            box.running = False

    def fill_or_free(self, _):
        if self.is_full:
            for path in (self.disk / "others").iterdir():
                path.unlink()
        elif not self.may_fill or any(box.quota for box in self.sandboxes):
            return False  # A quota's file system stops if the disk under it is full.
        else:
            fill_blocks(self.disk / "others/filler")
            fill_inodes(self.disk / "others")
        self.is_full = not self.is_full

    def evict(self, _):
        evict_inodes(self.disk.parent)

    def collect(self, _):
        """Leave the mounts' snapshots to their pins alone."""
        current = {name.id for name in self.repo.name_list()}
        for snapshot in self.repo.list():
            if snapshot.id not in current:
                self.repo.forget(snapshot)
        self.repo.gc(grace=0, thorough=True)

    def check(self):
        for box in self.sandboxes:
            if box.running:
                assert {path.name: path.read_bytes() for path in box.directory.iterdir()} == box.files
        for name, files in self.names.items():
            assert {entry.path: self.repo.cat(name, entry.path) for entry in self.repo.ls(name)} == files
        pins = {box.mount.pin for box in self.sandboxes if box.mount}
        assert {pin.id for pin in self.repo.pin_list()} == pins


WEIGHTS = {
    Host.mount: 8,
    Host.write: 8,
    Host.save: 5,
    Host.unmount: 3,
    Host.change_mode: 3,
    Host.roll_back: 3,
    Host.change_names: 3,
    Host.save_repeatedly: 3,
    Host.unmount_with_a_save: 3,
    Host.save_as_a_guest: 6,
    Host.save_as_a_part: 3,
    **dict.fromkeys([Host.evict, Host.write_past_the_quota, Host.kill_server, Host.list_mounts], 2),
    **dict.fromkeys([Host.discard, Host.unmount_under_a_container, Host.kill_service, Host.reboot], 1),
    **dict.fromkeys([Host.restart, Host.fill_or_free, Host.collect], 1),
}


@pytest.mark.parametrize("seed", range(int(os.environ.get("VHS_TEST_SEEDS", 3))))
@pytest.mark.parametrize("kind", ["tmpfs", "ext4"])  # Only on the second can a save build on the last.
def test_mounts_agree_with_the_model(mounts, repo, source, tmp_path, monkeypatch, seed, kind):
    write_tree(source, {"one": TREE["one"], "plain": TREE["plain"]})
    os.link(source / "one", source / "two")
    repo.pack(source, name="tree")
    repo.pack(parts={name: write_tree(tmp_path, IMAGES) / name for name in IMAGES}, name="images")
    chooser, taken = random.Random(seed), Counter()
    place = tmp_path / "state disk"
    with tmpfs(place, "16m", "nr_inodes=300") if kind == "tmpfs" else ext4(place) as disk:
        (disk / "others").mkdir()
        monkeypatch.setenv("VHS_STATE_DIR", str(disk / "state"))
        host = Host(mounts, repo, disk, chooser, may_fill=kind == "tmpfs")
        while taken.total() < STEPS:
            step, box = (
                chooser.choices(*zip(*WEIGHTS.items(), strict=True))[0],
                chooser.choice(host.sandboxes),
            )
            if step(host, box) is not False:
                print(step.__name__, box.directory.name)  # Shown if the test fails.
                taken[step] += 1
                host.check()
        for box in host.sandboxes:
            host.discard(box)
        assert not (mounts_under(disk) or repo.pin_list())
    assert len(taken) > len(WEIGHTS) // 2
