"""The removal of a mount's folder, whatever a sandbox has left in it."""

import os
import resource
import subprocess

import pytest

from tests.save.sources.test_odd_sources import descend
from tests.support.children import in_child
from tests.support.file_systems import ext4
from tests.support.needs import need_program
from tests.support.trees import write_tree
from vhs.mount import system

LONGEST_NAME = "x" * 255


@pytest.fixture
def top(tmp_path):
    """A folder on a disk of its own, which takes along whatever pytest could not delete."""
    with ext4(tmp_path / "disk", 64 << 20) as disk:
        yield write_tree(disk / "top", {"a/file": "", "z/file": ""})


def remove_with_256_descriptors(top):
    def run():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        system.remove_tree(str(top))

    in_child(run)


def test_3000_levels_of_the_longest_names_are_removed(top):
    os.close(descend(top, 3000, LONGEST_NAME, make=True))
    remove_with_256_descriptors(top)
    assert not top.exists()


def test_no_symlink_is_followed_at_any_depth(top):
    outside = write_tree(top.with_name("outside"), {"folder/file": "kept"})
    os.close(descend(top, 400, "d", make=True))
    for depth in range(401):
        for name in ("folder", "folder/file"):
            os.symlink(outside / name, top / ("d/" * depth) / f"to {os.path.basename(name)}")
    remove_with_256_descriptors(top)
    assert not top.exists() and (outside / "folder/file").read_text() == "kept"


@pytest.mark.parametrize("depth", [1, 101, 300])
def test_only_an_immutable_file_and_its_folders_stay(top, depth):
    need_program("chattr")
    for name in "de":
        os.close(descend(top, 600, name, make=True))
    folder = write_tree(top / ("d/" * depth), dict.fromkeys(["before", "immutable", "later"], ""))
    subprocess.run(["chattr", "+i", folder / "immutable"], check=True)
    remove_with_256_descriptors(top)
    (kept,) = (path for path in top.rglob("*") if path.is_file())
    assert kept.name == "immutable" and set(top.rglob("*")) <= {kept, *kept.parents}
