"""Build `disk`: a small Debian system in a sparse ext4 image."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.errors import UnavailableError
from benchmarks.programs import find_program, run_program

DEBIAN_SUITE = "bookworm"
DEBIAN_PACKAGES = ["python3", "git", "gcc", "make"]
IMAGE_BYTES = 8 << 30
# About 40 MB in thousands of files once pip has compiled it.
EDIT_PACKAGE = "django==5.2.*"


def configured_debian_mirror() -> str:
    """The mirror from which this machine's apt takes Debian's main archive."""
    listing = run_program([find_program("apt-get"), "indextargets", "--format", "$(LABEL)\t$(REPO_URI)"])
    for line in listing.splitlines():
        label, _, address = line.partition("\t")
        if label == "Debian":
            return address
    raise UnavailableError("apt knows no Debian mirror: run `apt-get update`, or pass --debian-mirror")


def build_debian_root(directory: Path, mirror: str | None) -> None:
    debootstrap = find_program("debootstrap")
    if os.geteuid() != 0:
        raise UnavailableError("debootstrap needs root: run as root once, or pass your own image with --disk")
    run_program(
        [
            debootstrap,
            "--variant=minbase",
            f"--include={','.join(DEBIAN_PACKAGES)}",
            DEBIAN_SUITE,
            directory,
            mirror or configured_debian_mirror(),
        ]
    )


def build_disk(image: Path, debian_root: Path) -> None:
    mke2fs = find_program("mke2fs")
    with image.open("wb") as file:
        file.truncate(IMAGE_BYTES)
    run_program([mke2fs, "-q", "-t", "ext4", "-d", debian_root, image])


def build_package(directory: Path) -> None:
    """Install the package that an edit copies into an image."""
    # The running interpreter may have no pip, as in an environment made by uv.
    with tempfile.TemporaryDirectory() as temporary:
        run_program([sys.executable, "-m", "venv", temporary])
        installed = Path(temporary, "installed")
        pip = [f"{temporary}/bin/python", "-m", "pip"]
        run_program([*pip, "install", "--target", installed, EDIT_PACKAGE])
        shutil.copytree(installed, directory, symlinks=True)
