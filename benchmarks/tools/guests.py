"""Tools that fork a real guest, and save a fork."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.figures import Figures, Metric
from benchmarks.programs import copy_exactly, find_program, run_program
from benchmarks.tools.mounted import VhsMountLibrary
from benchmarks.tools.qemu_img import QemuImg
from benchmarks.tools.tool import Role, Tool
from benchmarks.tools.vhs_command import SNAPSHOT_NAME, VhsCommand
from testbed.guest import Guest

PARTS = ("disk", "memory", "state")


class Base(NamedTuple):
    """A guest that has booted and is paused. Its `folder` has its parts."""

    folder: Path
    guest: Guest


class Forker(Tool):
    def adopt(self, base: Base) -> None:
        """Keep a guest, to fork it. This is never timed."""
        raise NotImplementedError

    def forked(self, place: Path) -> AbstractContextManager[Guest]:
        """Run a fork, whose files are to be at `place`."""
        raise NotImplementedError

    def pause_for_save(self, guest: Guest, place: Path) -> Figures:
        """Save a fork, and give the time for which it stood still."""
        raise NotImplementedError


class VhsForker(VhsMountLibrary, Forker):
    def adopt(self, base: Base) -> None:
        self._call("save", parts={name: str(base.folder / name) for name in PARTS})

    @contextmanager
    def forked(self, place: Path) -> Iterator[Guest]:
        self._call("resume_guest", directory=str(place))
        try:
            with Guest(place / "memory", place / "disk", place / "state") as guest:
                yield guest
        finally:
            self.put_away(place)

    def pause_for_save(self, guest: Guest, place: Path, name: str = "fork") -> Figures:
        """The pause is QEMU's time to stop and to go on, and that of the call until `on_source_read`."""
        started = time.perf_counter()
        guest.pause(state := self.setting.folder / "state")
        seconds = time.perf_counter() - started
        _, until_read = self._call(
            "save_guest", name=name, directory=str(place), pid=guest.pid, state=str(state)
        )
        started = time.perf_counter()
        guest.go_on()
        return {Metric.SECONDS: seconds + float(until_read) + time.perf_counter() - started}


class ColdVhsForker(VhsForker):
    """Each fork is on a new host, whose service is running."""

    name = "vhs-cold"
    _hosts = 0

    def _cold_cache(self) -> str:
        self._hosts += 1
        return str(self.setting.cache / f"host-{self._hosts}")


class RestoringForker(VhsCommand, Forker):
    name = "vhs-restore"
    role = Role.PEER

    def adopt(self, base: Base) -> None:
        self._pack(*(word for name in PARTS for word in ("--part", f"{name}={base.folder / name}")))

    @contextmanager
    def forked(self, place: Path) -> Iterator[Guest]:
        self.with_cache(Path(f"{place}-cache"))._vhs("restore", SNAPSHOT_NAME, place)
        with Guest(place / "memory", place / "disk", place / "state") as guest:
            yield guest


class QemuMigration(QemuImg, Forker):
    """A qcow2 on a compressed backing file, and a migration to a file, which is not even synced."""

    name = "qemu-migrate"

    def adopt(self, base: Base) -> None:
        self.save(copy_exactly(base.folder / "disk", self.setting.cache / "disk"))  # QEMU has that locked.
        self._memory_bytes = base.guest.memory_bytes
        base.guest.migrate(self.setting.folder / "migration")

    @contextmanager
    def forked(self, place: Path) -> Iterator[Guest]:
        run_program(
            [
                find_program("qemu-img"),
                "create",
                "-q",
                "-f",
                "qcow2",
                "-F",
                "qcow2",
                "-b",
                self.archive,
                place,
            ]
        )
        with Guest(self._memory_bytes, place, self.setting.folder / "migration", "qcow2") as guest:
            yield guest

    def pause_for_save(self, guest: Guest, place: Path) -> Figures:
        started = time.perf_counter()
        guest.migrate(Path(f"{place}-migration"))
        guest.go_on()
        return {Metric.SECONDS: time.perf_counter() - started}
