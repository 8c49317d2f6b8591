"""Siblings: trees that each differ from one source by an edit of their own."""

import os
import random
import shutil
from pathlib import Path

from benchmarks.inputs.edits import append_to_some, chosen_for_edit, editable_files
from benchmarks.programs import Command, find_program, run_program

COMMON_BYTES, COMMON_FILE_BYTES, MOST_COMMON_FILES = 20 * 10**6, 10**6, 30
# An edit appends a line that is not Python, after which a sibling could not import its packages.
PYTHON_SOURCES = (".py", ".pth")


class Siblings:
    def __init__(self, source: Path, folder: Path) -> None:
        self.source = source
        self._folder = folder
        self._names = names = editable_files(source)
        # What every sibling reads, and none edits.
        self.common_files = _common_files(source, names)
        common = set(self.common_files)
        self._editable = [name for name in names if name not in common and not name.endswith(PYTHON_SOURCES)]

    def layer(self, number: int) -> Path:
        """A tree of just the files that a sibling has edited. Laid over the source, it makes that sibling."""
        layer = self._folder / str(number)
        if not layer.exists():
            layer.mkdir()
            if names := chosen_for_edit(self._editable, number):
                copy: Command = [find_program("cp"), "--archive", "--parents", "--target-directory", layer]
                run_program([*copy, "--", *names], cwd=self.source)
            append_to_some(layer, self._editable, number)
            shutil.copystat(self.source, layer)
        return layer

    def first_file(self, number: int) -> str:
        """The one that a sibling reads first. It is chosen without regard to the edit."""
        return random.Random(f"first of {number}").choice(self._names)

    def content(self, number: int, name: str) -> bytes:
        edited = self.layer(number) / name
        return (edited if edited.exists() else self.source / name).read_bytes()


def _common_files(source: Path, names: list[str]) -> list[str]:
    """Those nearest to a megabyte, until they make 20 MB. A tree with few that large gives less."""
    sizes = {name: size for name in names if (size := os.stat(source / name).st_size)}
    nearest = sorted(sizes, key=lambda name: abs(sizes[name] - COMMON_FILE_BYTES))
    chosen, total = [], 0
    for name in nearest[: min(MOST_COMMON_FILES, (len(nearest) + 1) // 2)]:
        chosen.append(name)
        if (total := total + sizes[name]) >= COMMON_BYTES:
            break
    return chosen
