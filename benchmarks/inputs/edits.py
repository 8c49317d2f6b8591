"""The edits of an agent's turn. They change what they are given, so give them a copy."""

import os
import random
import shutil
import stat
from pathlib import Path

from benchmarks.errors import BenchmarkError
from benchmarks.files import entries_under, regular_files
from benchmarks.inputs.memory import PAGE_BYTES
from benchmarks.programs import find_program, run_program

FILES_AN_EDIT = 20


def edit_tree(tree: Path, turn: int) -> int:
    """Append a line to some files, others each turn. Return the total size of the files that changed."""
    return size_of(tree, append_to_some(tree, editable_files(tree), turn))


def editable_files(tree: Path) -> list[str]:
    """Relative paths. Hard links are left out, since an edit of one would change the others too."""
    statuses = ((file, os.stat(file)) for file in regular_files(tree))
    names = [
        file.removeprefix(f"{tree}/")
        for file, status in statuses
        if status.st_mode & stat.S_IWUSR and status.st_nlink == 1
    ]
    if not names:
        raise BenchmarkError(f"{tree} has no writable file to edit")
    return names


def chosen_for_edit(names: list[str], turn: int) -> list[str]:
    return random.Random(turn).sample(names, min(FILES_AN_EDIT, len(names)))


def append_to_some(tree: Path, names: list[str], turn: int) -> list[str]:
    """The edit itself, for callers that list the files once. Return those that changed."""
    chosen = chosen_for_edit(names, turn)
    for number, name in enumerate(chosen):
        with open(tree / name, "a") as output:
            output.write(f"\n// edit {number} of turn {turn}\n")
    return chosen


def size_of(tree: Path, names: list[str]) -> int:
    return sum((tree / name).stat().st_size for name in names)


def dirty_pages(memory: Path, diff: Path, pages: list[int], turn: int) -> None:
    """Change the pages at some offsets, differently each turn, and write them alone to a sparse diff."""
    with memory.open("r+b") as whole, diff.open("wb") as changes:
        changes.truncate(memory.stat().st_size)
        for offset in pages:
            page = (turn + 1).to_bytes(8) + os.pread(whole.fileno(), PAGE_BYTES - 8, offset + 8)
            for file in (changes, whole):
                os.pwrite(file.fileno(), page, offset)
    # The file in the snapshot takes its metadata from the diff.
    shutil.copystat(diff, memory)


def copy_into_ext4(image: Path, package: Path) -> None:
    """Copy a tree into an ext4 image as its file system would, without mounting it."""
    script = ["mkdir /edit"]
    for entry in entries_under(package):
        parent = Path("/edit", Path(entry.path).parent.relative_to(package))
        script.append(f'cd "{parent}"')
        if entry.is_dir(follow_symlinks=False):
            script.append(f'mkdir "{entry.name}"')
        else:
            script.append(f'write "{Path(entry.path).relative_to(package)}" "{entry.name}"')
    debugfs = find_program("debugfs")
    transcript = run_program([debugfs, "-w", "-f", "-", image], cwd=package, stdin="\n".join(script) + "\n")
    # debugfs exits with status 0 whatever became of its commands.
    written, wanted = transcript.count("Allocated inode:"), len(regular_files(package))
    if written != wanted:
        raise BenchmarkError(f"debugfs wrote {written} of {wanted} files into {image}")


def overwrite_middle(image: Path, package: Path) -> None:
    """Write a tree's files over the middle of an image whose format is unknown, keeping its length."""
    size = image.stat().st_size
    with image.open("r+b") as output:
        output.seek(size // 2)
        for file in regular_files(package):
            output.write(Path(file).read_bytes()[: size - output.tell()])
