"""The tools that compare and merge two siblings of their last save."""

import json
import shutil
from pathlib import Path

from benchmarks.figures import Figures
from benchmarks.files import regular_files
from benchmarks.programs import copy_exactly
from benchmarks.tools.git import Git
from benchmarks.tools.tool import Tool
from benchmarks.tools.vhs_command import SNAPSHOT_NAME
from benchmarks.tools.vhs_library import VhsLibrary

OURS, THEIRS = "ours", "theirs"


def files_in(layer: Path) -> list[str]:
    return sorted(file.removeprefix(f"{layer}/") for file in regular_files(layer))


class Merger(Tool):
    def hold(self, source: Path) -> None:
        """Save the base."""
        self.save(source)

    def branch(self, side: str, layer: Path) -> None:
        """Make OURS or THEIRS the base with some files replaced. Ours comes last."""
        raise NotImplementedError

    def patch(self) -> tuple[Figures, bytes]:
        raise NotImplementedError

    def merge(self) -> Figures:
        """Move OURS to the merge, durably."""
        raise NotImplementedError

    def merged_paths(self) -> list[str]:
        """List the files in which OURS differs from the base."""
        raise NotImplementedError


class VhsMerger(VhsLibrary, Merger):
    """The siblings are saved by another process, so their own pages are not yet in the library's memory."""

    part = ""

    def branch(self, side: str, layer: Path) -> None:
        puts = [f"--put={self.part}{name}={layer / name}" for name in files_in(layer)]
        self._vhs("edit", SNAPSHOT_NAME, "--name", side, *puts)

    def patch(self) -> tuple[Figures, bytes]:
        return self._call("patch", name=OURS, other=THEIRS)

    def merge(self) -> Figures:
        return self._call("merge", name=OURS, theirs=THEIRS)[0]

    def merged_paths(self) -> list[str]:
        listed = json.loads(self._vhs("diff", SNAPSHOT_NAME, OURS, "--content-only", "--json").output)
        return [item["path"].removeprefix(self.part) for item in listed["items"]]

    def edit(self, name: str, file: Path) -> Figures:
        return self._call("edit", put={name: str(file)})[0]


class VhsMergerTenfold(VhsMerger):
    name = "vhs-library-10x"
    part = "copy-5/"


class GitMerger(Git, Merger):
    """`git merge`, in a work tree."""

    def hold(self, source: Path) -> None:
        self._tree = copy_exactly(source, self.setting.cache / "tree")
        self.save(self._tree)
        self._in_tree("tag", "base")

    def branch(self, side: str, layer: Path) -> None:
        self._in_tree("checkout", "--quiet", "--force", "-B", side, "base")
        shutil.copytree(layer, self._tree, dirs_exist_ok=True, copy_function=shutil.copyfile)
        self.save(self._tree)

    def patch(self) -> tuple[Figures, bytes]:
        output = self.setting.cache / "patch"
        figures = self.run(
            [self._git("diff", "--no-renames", "--binary", f"--output={output}", OURS, THEIRS)]
        ).figures
        return figures, output.read_bytes()

    def merge(self) -> Figures:
        merge = self._git("merge", "--quiet", "--no-edit", "--no-stat", "-Xno-renames", THEIRS)
        return self.run([merge], cwd=self._tree).figures

    def merged_paths(self) -> list[str]:
        return self._in_tree("diff", "--name-only", "-z", "base", OURS).split("\0")[:-1]

    def _in_tree(self, *arguments: str) -> str:
        return self.run([self._git(*arguments)], cwd=self._tree).output
