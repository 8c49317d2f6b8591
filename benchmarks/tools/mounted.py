"""Tools that show a snapshot without restoring it."""

import os
from pathlib import Path

from benchmarks.errors import UnavailableError
from benchmarks.measure import Pipeline
from benchmarks.programs import Command, find_program, run_program
from benchmarks.tools.squashfs import Squashfs
from benchmarks.tools.tool import Tool
from benchmarks.tools.vhs_command import SNAPSHOT_NAME, VhsCommand
from benchmarks.tools.vhs_library import VhsLibrary


class Resumer(Tool):
    """Makes its last save usable, and writable, in a directory."""

    def resume_commands(self, directory: Path) -> list[Pipeline]:
        raise NotImplementedError

    def put_away(self, directory: Path) -> None:
        """Undo a resume, even one that failed. This is never timed."""


def _need_mounts() -> None:
    if os.geteuid() or not os.path.exists("/dev/fuse"):
        raise UnavailableError("writable mounts need root and /dev/fuse")


class VhsRestore(VhsCommand, Resumer):
    name = "vhs-restore"

    def resume_commands(self, directory: Path) -> list[Pipeline]:
        return [[[self.setting.vhs_program, "restore", SNAPSHOT_NAME, directory, "--repo", self.repository]]]


class VhsMount(VhsCommand, Resumer):
    def create(self) -> None:
        _need_mounts()
        super().create()

    def own_environment(self) -> dict[str, str]:
        return super().own_environment() | {"VHS_STATE_DIR": str(self.setting.cache / "state")}

    def resume_commands(self, directory: Path) -> list[Pipeline]:
        words: Command = ["mount", SNAPSHOT_NAME, directory, "--writable", "--repo", self.repository]
        return [[[self.setting.vhs_program, *words]]]

    def put_away(self, directory: Path) -> None:
        if os.path.ismount(directory):
            self._vhs("unmount", directory, "--discard")


class VhsMountLibrary(VhsLibrary, VhsMount):
    """Mounted by the command, and saved by a library call."""


class SquashfuseUnderOverlay(Squashfs, Resumer):
    name = "squashfuse"

    def create(self) -> None:
        _need_mounts()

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
