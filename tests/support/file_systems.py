"""Mounts and loop devices that last for one block."""

import itertools
import os
import subprocess
from contextlib import contextmanager, suppress

from tests.support.needs import need, need_program, need_root


@contextmanager
def mounted(directory, *arguments):
    need_root()
    if not os.path.lexists(directory):
        directory.mkdir(parents=True)
    done = subprocess.run(["mount", *arguments, directory], capture_output=True, text=True)
    need(done.returncode == 0, f"a mount that failed: {done.stderr.strip()}")
    try:
        yield directory
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def tmpfs(directory, size="64m", *options):
    return mounted(directory, "-t", "tmpfs", "-o", ",".join([f"size={size}", *options]), "tmpfs")


def fill_blocks(path):
    """Grow a file until its disk has no block left."""
    with open(path, "ab", buffering=0) as file:
        for step in (16 << 20, 1 << 20, 64 << 10, 4096, 1024):
            with suppress(OSError):
                while True:
                    os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, step)
    return path


def fill_inodes(folder):
    """Make empty files in a folder until its disk takes no more."""
    with suppress(OSError):
        for number in itertools.count(len(os.listdir(folder))):
            os.close(os.open(folder / f"empty-{number}", os.O_CREAT))


def overlay(directory):
    layers = {name: directory / name for name in ("lowerdir", "upperdir", "workdir")}
    for layer in layers.values():
        layer.mkdir(parents=True, exist_ok=True)
    options = ",".join(f"{name}={layer}" for name, layer in layers.items())
    return mounted(directory / "merged", "-t", "overlay", "-o", options, "overlay")


def ext4(directory, size=32 << 20, *options):
    need_program("mkfs.ext4")
    image = directory.with_suffix(".img")
    with open(image, "wb") as file:
        file.truncate(size)
    subprocess.run(["mkfs.ext4", "-q", "-m0", *options, image], check=True, capture_output=True)
    return mounted(directory, "-o", "loop", image)


def is_frozen(point):
    if subprocess.run(["fsfreeze", "--freeze", point], capture_output=True).returncode:
        return True
    subprocess.run(["fsfreeze", "--unfreeze", point], check=True)
    return False


def xfs(directory):
    need_program("mkfs.xfs")
    image = directory.with_suffix(".img")
    with open(image, "wb") as file:
        file.truncate(320 << 20)  # It takes no less.
    subprocess.run(["mkfs.xfs", "-q", "-m", "reflink=1", image], check=True, capture_output=True)
    return mounted(directory, "-o", "loop", image)


@contextmanager
def loop_device(image):
    need_root()
    need_program("losetup")
    done = subprocess.run(["losetup", "--find", "--show", image], capture_output=True, text=True)
    need(done.returncode == 0, f"a loop device: {done.stderr.strip()}")
    try:
        yield done.stdout.strip()
    finally:
        subprocess.run(["losetup", "--detach", done.stdout.strip()], check=True)
