"""Build inputs whose point is their size: many small files, a large image, and a vast sparse one."""

import multiprocessing
import random
from pathlib import Path

from benchmarks.programs import CORES

FILES_A_FOLDER = 100
TENTHS = [f"tenth-{number}" for number in range(10)]
MARKED_BLOCK_BYTES = 64 << 10
SCATTERED_PIECE_BYTES = 256 << 10


def build_small_files(directory: Path, count: int) -> None:
    """Each has a few hundred bytes of text that no other has."""
    chooser = random.Random(directory.name)
    for first in range(0, count, FILES_A_FOLDER):
        folder = directory / f"package-{first // FILES_A_FOLDER**2}/module-{first // FILES_A_FOLDER}"
        folder.mkdir(parents=True)
        for number in range(first, min(first + FILES_A_FOLDER, count)):
            line = f"export const value{number} = '{chooser.randbytes(16).hex()}';\n".encode()
            with open(f"{folder}/file-{number}.js", "wb", buffering=0) as file:
                file.write(line * (1 + number % 10))


def build_small_files_in_tenths(directory: Path, count: int) -> None:
    with multiprocessing.get_context("spawn").Pool(CORES) as pool:
        pool.starmap(build_small_files, [(directory / tenth, count // len(TENTHS)) for tenth in TENTHS])


def build_repeated(image: Path, original: Path, times: int) -> None:
    """Repeat a file, marking each block of the copies so that none is a duplicate."""
    with image.open("wb") as output:
        for copy in range(times):
            with original.open("rb") as source:
                while block := source.read(MARKED_BLOCK_BYTES):
                    output.write(copy.to_bytes(8) + block[8:] if copy else block)


def build_scattered(image: Path, original: Path, size: int) -> None:
    """Scatter a file's bytes in pieces over a sparse image of `size`."""
    count = -(-original.stat().st_size // SCATTERED_PIECE_BYTES)
    places = random.Random(0).sample(range(0, size, SCATTERED_PIECE_BYTES), count)
    with image.open("wb") as output, original.open("rb") as source:
        output.truncate(size)
        for place in places:
            output.seek(place)
            output.write(source.read(SCATTERED_PIECE_BYTES))
