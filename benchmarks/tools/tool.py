"""What a row may ask of a tool."""

import copy
import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import ClassVar, Self

from benchmarks.compare import Fidelity
from benchmarks.figures import Figures
from benchmarks.measure import Measurement, Pipeline, measure
from benchmarks.programs import copy_exactly, find_program

# The user's settings could select another repository, a key or slower flags.
FOREIGN_SETTINGS = ("AWS_", "BORG_", "GIT_", "RESTIC_", "RSYNC_", "TAR_", "VHS_", "ZSTD_")


class Role(StrEnum):
    VHS = "vhs"
    PEER = "peer"
    # Not a rival: it shows how much room is left.
    FLOOR = "floor"


@dataclass(frozen=True)
class Bucket:
    endpoint: str
    name: str
    environment: Mapping[str, str]


@dataclass(frozen=True)
class Setting:
    """What one instance of a tool works with. With a bucket, the repository is there and not in `folder`."""

    folder: Path
    cache: Path
    vhs_program: Path
    bucket: Bucket | None = None


class Tool:
    """One tool with one repository, as seen from one host.

    A save returns once its data is durable. A restore brings back the last save, and does not sync.
    A tool implements only the operations of the rows that name it.
    """

    name: ClassVar[str]
    role: ClassVar[Role] = Role.PEER
    fidelity: ClassVar[Fidelity] = Fidelity.ORDINARY
    keeps_data: ClassVar[bool] = True

    def __init__(self, setting: Setting) -> None:
        self.setting = setting

    def create(self) -> None:
        """Make the empty repository. This is never timed."""

    def take_over(self, original: "Tool") -> None:
        """Hold what another instance has saved in its folder, without the work of saving it again."""
        raise NotImplementedError(f"{self.name} does not take over a repository")

    def save(self, source: Path) -> Figures:
        raise NotImplementedError(f"{self.name} does not save")

    def restore(self, target: Path) -> Figures:
        raise NotImplementedError(f"{self.name} does not restore")

    def roll_back(self, target: Path) -> Figures:
        raise NotImplementedError(f"{self.name} does not restore in place")

    def diff(self, target: Path) -> tuple[Figures, list[str]]:
        """Also return the paths in which `target` differs from the last save."""
        raise NotImplementedError(f"{self.name} does not list differences")

    def close(self) -> None:
        """End any process that the tool keeps between operations."""

    def with_cache(self, cache: Path) -> Self:
        """The same repository as another host sees it."""
        other = copy.copy(self)
        other.setting = dataclasses.replace(self.setting, cache=cache)
        return other

    def own_environment(self) -> dict[str, str]:
        return {}

    def environment(self) -> dict[str, str]:
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(FOREIGN_SETTINGS)}
        bucket = self.setting.bucket
        return {**inherited, **(bucket.environment if bucket else {}), **self.own_environment()}

    def run(self, *pipelines: Pipeline, cwd: Path | None = None) -> Measurement:
        return measure(*pipelines, cwd=cwd, environment=self.environment())


class ArchiveTool(Tool):
    """A tool that writes each save as one whole file, and does not sync it."""

    archive: Path

    def take_over(self, original: Tool) -> None:
        assert isinstance(original, ArchiveTool)
        self.archive = copy_exactly(original.archive, self.setting.folder / original.archive.name)

    def save(self, source: Path) -> Figures:
        # Writing over the last archive would charge the tool for deleting it.
        self.archive = self.setting.folder / f"save-{len(os.listdir(self.setting.folder))}"
        fsync = [find_program("sync"), self.archive, self.setting.folder]
        return self.run(self.archiving_pipeline(source), [fsync]).figures

    def archiving_pipeline(self, source: Path) -> Pipeline:
        raise NotImplementedError
