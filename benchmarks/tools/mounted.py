"""Tools that show a snapshot without restoring it."""

import json
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks.errors import BenchmarkError, UnavailableError
from benchmarks.figures import Figures
from benchmarks.measure import Pipeline
from benchmarks.programs import find_program, run_program
from benchmarks.tools.squashfs import Squashfs
from benchmarks.tools.tool import Role, Tool
from benchmarks.tools.vhs_command import SNAPSHOT_NAME, VhsCommand
from benchmarks.tools.vhs_library import VhsLibrary


class Resumer(Tool):
    """Makes its last save usable, and writable, in a directory."""

    def resume_commands(self, directory: Path) -> list[Pipeline]:
        raise NotImplementedError

    def resume_and_read(self, directory: Path, first_file: str, original: Path) -> Figures:
        """Resume, and read a file that must equal `original`."""
        compare = [find_program("cmp"), original, directory / first_file]
        return self.run(*self.resume_commands(directory), [compare]).figures

    def put_away(self, directory: Path) -> None:
        """Undo a resume, even one that failed. This is never timed."""


def need_mounts() -> None:
    if os.geteuid() or not os.path.exists("/dev/fuse"):
        raise UnavailableError("writable mounts need root and /dev/fuse")


class VhsRestore(VhsCommand, Resumer):
    name = "vhs-restore"
    # It is what a mount is measured against.
    role = Role.PEER

    def resume_commands(self, directory: Path) -> list[Pipeline]:
        return [[self._command("restore", SNAPSHOT_NAME, directory)]]


class VhsMount(VhsCommand, Resumer):
    def create(self) -> None:
        need_mounts()
        super().create()

    def own_environment(self) -> dict[str, str]:
        return super().own_environment() | {"VHS_STATE_DIR": str(self.setting.cache / "state")}

    def resume_commands(self, directory: Path) -> list[Pipeline]:
        return [[self._command("mount", SNAPSHOT_NAME, directory, "--writable")]]

    def put_away(self, directory: Path) -> None:
        if os.path.ismount(directory):
            self._vhs("unmount", directory, "--discard")

    def service_status(self) -> Any:
        return json.loads(self._vhs("host", "status", "--json").output)

    def kill_server(self) -> None:
        os.kill(self.service_status()["pid"], signal.SIGKILL)

    def restart_server(self) -> None:
        self._vhs("host", "restart")

    def close(self) -> None:
        with suppress(BenchmarkError):  # None runs.
            self._vhs("host", "stop")


class VhsMountLibrary(VhsLibrary, VhsMount):
    def resume_and_read(self, directory: Path, first_file: str, original: Path) -> Figures:
        figures, content = self._call("resume", directory=str(directory), first_file=first_file)
        if content != original.read_bytes():
            raise BenchmarkError(f"{directory / first_file} differs from {original}")
        return figures

    def put_away(self, directory: Path) -> None:
        try:
            if os.path.ismount(directory):
                self._call("put_away", directory=str(directory))
        finally:
            # A worker that has died leaves it to the command.
            super().put_away(directory)


class SquashfuseUnderOverlay(Squashfs, Resumer):
    name = "squashfuse"

    def create(self) -> None:
        need_mounts()

    def resume_commands(self, directory: Path) -> list[Pipeline]:
        layers = {name: Path(f"{directory}-{name}") for name in ("lowerdir", "upperdir", "workdir")}
        for folder in (directory, *layers.values()):
            folder.mkdir()
        options = ",".join(f"{name}={folder}" for name, folder in layers.items())
        return [
            # The low-level program is the faster of the two.
            [[find_program("squashfuse_ll"), self.archive, layers["lowerdir"]]],
            [[find_program("mount"), "-t", "overlay", "-o", options, "overlay", directory]],
        ]

    def put_away(self, directory: Path) -> None:
        for point in (directory, Path(f"{directory}-lowerdir")):
            if os.path.ismount(point):
                run_program([find_program("umount"), point])
