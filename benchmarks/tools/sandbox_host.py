"""Tools that mount many siblings on one host, and vhs as one of them."""

from pathlib import Path
from typing import ClassVar

from benchmarks.figures import Figures
from benchmarks.host_memory import with_descendants
from benchmarks.inputs.siblings import Siblings
from benchmarks.tools.mounted import VhsMountLibrary, need_mounts
from benchmarks.tools.tool import Setting, Tool
from benchmarks.tools.vhs_command import SNAPSHOT_NAME
from benchmarks.tools.vhs_library import VhsLibrary


class SandboxHost(Tool):
    """Mounts siblings writable. Only the calls are timed, as in a backend that keeps running."""

    # The tool that saves their source for this one.
    saver: ClassVar[type[Tool] | None] = None

    def hold(self, siblings: Siblings, count: int, saved: Tool | None) -> None:
        """Get ready to mount the first `count`, given the `saver` that has saved their source."""
        raise NotImplementedError

    def mount(self, number: int, directory: Path, first_file: str | None = None) -> tuple[Figures, bytes]:
        """Return what it cost, with the reading of a first file, and what that holds."""
        raise NotImplementedError

    def unmount(self, directory: Path) -> Figures:
        raise NotImplementedError

    def service_processes(self) -> list[int]:
        return []


def sibling_name(number: int) -> str:
    return f"sibling-{number}"


class VhsSiblingSaver(VhsLibrary):
    _saved = 0

    def save_siblings(self, siblings: Siblings, count: int) -> None:
        """Save each of the first `count` that the repository lacks, as a child of the last save."""
        while self._saved < count:
            layer, name = siblings.layer(self._saved), sibling_name(self._saved)
            self._call("save", source=str(layer), overlay=True, parent=SNAPSHOT_NAME, name=name)
            self._saved += 1
        self.close()


class VhsHost(VhsMountLibrary, SandboxHost):
    saver = VhsSiblingSaver

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._location = super().repository
        self._mounted: set[Path] = set()

    @property
    def repository(self) -> str:
        return self._location

    def create(self) -> None:
        need_mounts()

    def hold(self, siblings: Siblings, count: int, saved: Tool | None) -> None:
        assert isinstance(saved, VhsSiblingSaver)
        saved.save_siblings(siblings, count)
        self._location = saved.repository

    def mount(self, number: int, directory: Path, first_file: str | None = None) -> tuple[Figures, bytes]:
        self._mounted.add(directory)
        return self._call(
            "resume", name=sibling_name(number), directory=str(directory), first_file=first_file
        )

    def unmount(self, directory: Path) -> Figures:
        figures = self._call("put_away", directory=str(directory))[0]
        self._mounted.remove(directory)
        return figures

    def service_processes(self) -> list[int]:
        return with_descendants(self.service_status()["keeper_pid"])

    def close(self) -> None:
        while self._mounted:
            self.put_away(self._mounted.pop())
        super().close()


class VhsFuseHost(VhsHost):
    """With the backend that ordinary users and old kernels get."""

    name = "vhs-fuse"

    def own_environment(self) -> dict[str, str]:
        return super().own_environment() | {"VHS_MOUNT_BACKEND": "fuse"}
