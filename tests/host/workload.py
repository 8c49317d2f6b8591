"""A sandbox's process, which checks every byte that it reads: `workload.py ROLE PATH EXPECTED`.

It answers each line of its input once it has made some more steps. After "hold" it stores what its file
should contain in EXPECTED, and waits for the next line. Any error ends it.
"""

import mmap
import os
import random
import select
import sys
import time
from pathlib import Path

STEPS_AN_ANSWER = 3


def evict(file):
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)


def some_range(size):
    start = random.randrange(size)
    return start, min(size, start + random.choice([1, 4096, 10_000, 300_000]))


def reader(top, source):
    """Read through descriptors and mappings from before any kill, and by name."""
    names = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
    opened = [(name, os.open(top / name, os.O_RDONLY), (source / name).read_bytes()) for name in names]
    mappings = {file: mmap.mmap(file, 0, prot=mmap.PROT_READ) for _, file, _ in opened}
    while True:
        name, file, expected = random.choice(opened)
        start, stop = some_range(len(expected))
        mappings[file].madvise(mmap.MADV_DONTNEED)
        evict(file)
        assert mappings[file][start:stop] == expected[start:stop], name
        start, stop = some_range(len(expected))
        assert os.pread(file, stop - start, start) == expected[start:stop], name
        assert os.fstat(file).st_ino == (top / name).stat().st_ino, name
        assert os.fstat(file).st_nlink == (source / name).stat().st_nlink, name
        assert sorted(os.listdir(top / name.parent)) == sorted(os.listdir(source / name.parent))
        assert not (top / f"missing-{random.random()}").exists()
        yield None


def writer(path, model):
    file, expected = os.open(path, os.O_RDWR), bytearray(model.read_bytes())
    size = len(expected)
    while True:
        start, stop = some_range(size)
        if random.random() < 0.05:
            os.ftruncate(file, start)
            os.ftruncate(file, size)
            expected[start:] = bytes(size - start)
        expected[start:stop] = data = random.randbytes(stop - start)
        assert os.pwrite(file, data, start) == len(data)
        if random.random() < 0.1:
            os.fsync(file)
        evict(file)
        assert os.pread(file, size + 1, 0) == expected
        yield expected


def mapper(path, model):
    file, expected = os.open(path, os.O_RDWR), bytearray(model.read_bytes())
    mapped = mmap.mmap(file, 0)
    while True:
        start, stop = some_range(len(expected))
        mapped[start:stop] = expected[start:stop] = random.randbytes(stop - start)
        if random.random() < 0.5:
            mapped.flush()
            mapped.madvise(mmap.MADV_DONTNEED)
            evict(file)
        assert mapped[:] == expected
        yield expected


def main(role, path, model):
    steps = {"reader": reader, "writer": writer, "mapper": mapper}[role](Path(path), Path(model))
    while True:
        next(steps)
        time.sleep(0.002)  # Seven of these would leave a starting server no processor.
        if select.select([0], [], [], 0)[0]:
            if not (line := os.read(0, 100)):
                return
            for _ in range(STEPS_AN_ANSWER):
                expected = next(steps)
            if line == b"hold\n":
                Path(model).write_bytes(expected)
            print("ok", flush=True)
            if line == b"hold\n":
                select.select([0], [], [])


if __name__ == "__main__":
    main(*sys.argv[1:])
