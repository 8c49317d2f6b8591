"""A process that maps a file as a VM's monitor maps its memory. As a program, this is that process."""

import mmap
import subprocess
import sys

PAGE = 4096
_PAGE_OUT = 21  # MADV_PAGEOUT


class Monitor:
    """`sees` is what it has in its first mapping, if the file itself does not change."""

    def __init__(self, path, flags=mmap.MAP_PRIVATE):
        self.sees = bytearray(path.read_bytes())
        self._process = subprocess.Popen(
            [sys.executable, "-IS", __file__, path, str(flags)], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.pid = self._process.pid
        self.run("pass")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._process.communicate()

    def run(self, line):
        """Run a line of Python there, with `memory` mapped and `file` open."""
        self._process.stdin.write(line.encode() + b"\n")
        self._process.stdin.flush()
        assert self._process.stdout.readline()

    def write(self, offset, data):
        self.sees[offset : offset + len(data)] = data
        self.run(f"memory[{offset}:{offset + len(data)}] = {data!r}")

    def swap_out(self):
        self.run(f"memory.madvise({_PAGE_OUT})")

    def end_unreaped(self):
        self._process.kill()
        assert not self._process.stdout.read()


if __name__ == "__main__":
    flags = int(sys.argv[2])
    with open(sys.argv[1], "rb" if flags == mmap.MAP_PRIVATE else "r+b") as file:
        memory = mmap.mmap(file.fileno(), 0, flags)
        for line in sys.stdin:
            exec(line)
            print(flush=True)
