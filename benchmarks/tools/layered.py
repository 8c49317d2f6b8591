"""Siblings as a container engine has them: an overlay of each one's edit on one shared base."""

import os
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.errors import UnavailableError
from benchmarks.figures import Figures, Metric
from benchmarks.inputs.siblings import Siblings
from benchmarks.programs import Command, find_program, run_program
from benchmarks.system_calls import call
from benchmarks.tools.mounted import need_mounts
from benchmarks.tools.sandbox_host import SandboxHost
from benchmarks.tools.squashfs import Squashfs
from benchmarks.tools.tool import Role, Setting, Tool


class Overlay(SandboxHost):
    """The floor: its base is the tree itself, on the disk."""

    name = "overlay"
    role = Role.FLOOR

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._mounted: list[Path] = []

    def create(self) -> None:
        need_mounts()

    def hold(self, siblings: Siblings, count: int, saved: Tool | None) -> None:
        self._source = siblings.source
        self._layers = [siblings.layer(number) for number in range(count)]

    def _base_for(self, directory: Path) -> Path:
        return self._source

    def mount(self, number: int, directory: Path, first_file: str | None = None) -> tuple[Figures, bytes]:
        upper, work = Path(f"{directory}-upper"), Path(f"{directory}-work")
        for folder in (directory, upper, work):
            folder.mkdir()
        started = time.perf_counter()
        base = self._base_for(directory)
        options = f"lowerdir={self._layers[number]}:{base},upperdir={upper},workdir={work}"
        call("mount", b"overlay", os.fsencode(directory), b"overlay", 0, os.fsencode(options))
        self._mounted.append(directory)
        content = (directory / first_file).read_bytes() if first_file else b""
        return {Metric.SECONDS: time.perf_counter() - started}, content

    def unmount(self, directory: Path) -> Figures:
        self._mounted.remove(directory)
        started = time.perf_counter()
        call("umount", os.fsencode(directory))
        return {Metric.SECONDS: time.perf_counter() - started}

    def close(self) -> None:
        while self._mounted:
            self.unmount(self._mounted[-1])


class OverlayOnArchive(Overlay):
    role = Role.PEER
    saver = Squashfs
    _base: Path | None = None

    def hold(self, siblings: Siblings, count: int, saved: Tool | None) -> None:
        assert isinstance(saved, Squashfs)
        super().hold(siblings, count, saved)
        self._mount_archive = self.mounting_command(saved.archive)

    def mounting_command(self, archive: Path) -> Command:
        """All of it but the mount point."""
        raise NotImplementedError

    def _base_for(self, directory: Path) -> Path:
        if self._base is None:
            (base := Path(f"{directory}-base")).mkdir()
            run_program([*self._mount_archive, base])
            self._mounted.append(base)
            self._base = base
        return self._base

    def close(self) -> None:
        super().close()
        self._base = None


class KernelSquashfs(OverlayOnArchive):
    name = "squashfs"

    def mounting_command(self, archive: Path) -> Command:
        if "squashfs" not in Path("/proc/filesystems").read_text().split():
            raise UnavailableError("the kernel has not loaded squashfs")
        return [find_program("mount"), "-t", "squashfs", "-o", "loop,ro", archive]


class Squashfuse(OverlayOnArchive):
    name = "squashfuse"

    def mounting_command(self, archive: Path) -> Command:
        # The low-level program is the faster of the two.
        return [find_program("squashfuse_ll"), archive]

    def service_processes(self) -> list[int]:
        # It detaches itself, so only its arguments tell which process it is.
        found = []
        for arguments in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                if arguments.read_bytes().endswith(os.fsencode(f"\0{self._base}\0")):
                    found.append(int(arguments.parent.name))
        return found
