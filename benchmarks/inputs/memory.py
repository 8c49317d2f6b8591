"""Build `memory`: a real process's writable memory, before and after it did a little work.

The folder holds `base.img`, `edited.img`, and `diff.img`: a sparse file of the same length in which only the
4 KiB pages that changed are data, as a hypervisor writes a diff snapshot.
"""

import subprocess
import sys
from pathlib import Path

from benchmarks.errors import BenchmarkError
from benchmarks.files import data_ranges

PAGE_BYTES = 4096
# Above 256 MiB by a margin, since resident memory also counts the interpreter's read-only code.
RESIDENT_BYTES = 280 << 20


def build_memory(directory: Path) -> None:
    directory.mkdir()
    command = [sys.executable, "-I", str(Path(__file__).with_name("memory_subject.py")), str(RESIDENT_BYTES)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as subject:
        assert subject.stdin is not None
        _wait_until_idle(subject)
        regions = _writable_regions(subject.pid)
        _dump(subject.pid, regions, directory / "base.img")
        print("work", file=subject.stdin, flush=True)
        _wait_until_idle(subject)
        _dump(subject.pid, regions, directory / "edited.img")
    write_sparse_diff(directory / "base.img", directory / "edited.img", directory / "diff.img")


def write_sparse_diff(base: Path, edited: Path, diff: Path) -> None:
    with base.open("rb") as before, edited.open("rb") as after, diff.open("wb") as output:
        while page := after.read(PAGE_BYTES):
            if page != before.read(PAGE_BYTES):
                output.seek(after.tell() - len(page))
                output.write(page)
        output.truncate(after.tell())


def written_pages(diff: Path) -> list[int]:
    """The offset of each page that a sparse diff holds."""
    with diff.open("rb") as file:
        return [offset for data in data_ranges(file.fileno()) for offset in data[::PAGE_BYTES]]


def _wait_until_idle(subject: "subprocess.Popen[str]") -> None:
    assert subject.stdout is not None
    if not subject.stdout.readline():
        raise BenchmarkError("the process whose memory was to be saved ended early")


def _writable_regions(pid: int) -> list[range]:
    regions = []
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        addresses, permissions = line.split()[:2]
        if permissions == "rw-p":
            start, end = addresses.split("-")
            regions.append(range(int(start, 16), int(end, 16)))
    return regions


def _dump(pid: int, regions: list[range], image: Path) -> None:
    with open(f"/proc/{pid}/mem", "rb") as memory, image.open("wb") as output:
        for region in regions:
            memory.seek(region.start)
            output.write(memory.read(len(region)))
