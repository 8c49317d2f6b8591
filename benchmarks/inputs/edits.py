"""The edits of an agent's turn. They change what they are given, so give them a copy."""

import os
import random
import stat
from pathlib import Path

from benchmarks.errors import BenchmarkError
from benchmarks.files import entries_under, regular_files
from benchmarks.programs import find_program, run_program

FILES_AN_EDIT = 20


def edit_tree(tree: Path, turn: int) -> int:
    """Append a line to some files, others each turn. Return the total size of the files that changed."""
    writable = [file for file in regular_files(tree) if os.stat(file).st_mode & stat.S_IWUSR]
    if not writable:
        raise BenchmarkError(f"{tree} has no writable file to edit")
    return append_to_some(writable, turn)


def append_to_some(files: list[str], turn: int) -> int:
    chosen = random.Random(turn).sample(files, min(FILES_AN_EDIT, len(files)))
    for number, file in enumerate(chosen):
        with open(file, "a") as output:
            output.write(f"\n// edit {number} of turn {turn}\n")
    return sum(os.stat(file).st_size for file in chosen)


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
