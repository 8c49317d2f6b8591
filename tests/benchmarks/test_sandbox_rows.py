"""The rows for mounted siblings run at a tiny size, and what they measure with can tell good from bad."""

import mmap
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from benchmarks import demo
from benchmarks.compare import fingerprint
from benchmarks.errors import BenchmarkError
from benchmarks.host_memory import page_cache_of
from benchmarks.inputs.shelf import InputShelf
from benchmarks.inputs.siblings import Siblings
from benchmarks.read_watch import files_read_in
from benchmarks.rows import http, mount_changes
from benchmarks.rows.catalog import ALL_ROWS
from benchmarks.rows.row import run_row
from benchmarks.scratch import Scratch
from benchmarks.targets import Outcome
from benchmarks.tools.vhs_command import DEFAULT_VHS_PROGRAM
from benchmarks.trial import Session
from benchmarks.workloads import read_every_file, stat_every_entry
from testbed import guest
from tests.support.file_systems import tmpfs
from tests.support.mounts import mounts_under, need_mounts
from tests.support.needs import need, need_program, need_root
from tests.support.trees import assert_same_tree, noise, write_tree

# The tools that each row's targets name, and for the crowd a peer that has a process to find.
TOOLS = {
    "sandbox-first": ["vhs-library", "squashfuse", "overlay"],
    "sandbox-sibling": ["vhs-library", "overlay"],
    "sandbox-resume": ["vhs-library", "vhs-http", "squashfuse"],
    "sandbox-crowd": ["vhs-library", "squashfuse"],
    "sandbox-save": ["vhs", "vhs-library"],
    "sandbox-rollback": ["vhs", "vhs-library", "rsync"],
    "http-call": ["vhs-http", "vhs-library", "bare-http"],
    "http-soak": ["vhs-http"],
}


@pytest.fixture
def workspace(tmp_path):
    python = Path(sys.executable).resolve()
    packages = sysconfig.get_path("purelib", "venv", {"base": "venv"})
    files = {f"folder {number % 3}/file {number}": noise(1000 * number, number) for number in range(30)}
    files |= {"venv/pyvenv.cfg": f"home = {python.parent}\n", f"{packages}/pandas.py": ""}
    tree = write_tree(tmp_path / "workspace", files)
    (tree / "venv/bin").mkdir()
    (tree / "venv/bin/python").symlink_to(python)
    return tree


@pytest.mark.parametrize("row", [row for row in ALL_ROWS if row.name in TOOLS], ids=lambda row: row.name)
def test_a_row_proves_each_target_and_leaves_nothing(tmp_path, workspace, row, monkeypatch):
    need_mounts()
    need_program("mksquashfs", "squashfuse_ll", "rsync")
    monkeypatch.setattr(mount_changes, "SAVES_A_RUN", 1)
    monkeypatch.setattr(http, "CLIENTS", 2)
    before = fingerprint(workspace)
    (tmp_path / "scratch").mkdir()
    inputs = InputShelf(tmp_path / "inputs", workspace, shrink=10_000)
    session = Session(inputs, Scratch(tmp_path / "scratch"), DEFAULT_VHS_PROGRAM, runs=1)

    result = run_row(row, session, TOOLS[row.name])

    assert not result.failed and not result.missing
    assert Outcome.UNPROVEN not in {verdict.outcome for verdict in result.verdicts()}
    assert not mounts_under(tmp_path)
    assert_same_tree(before, workspace)


@pytest.mark.parametrize(
    "name", ["image-reads", "image-mapped-writes", "vm-10-forks", "vm-pause", "s3-vm-resume"]
)
def test_a_row_for_vms_proves_each_target(tmp_path, name, chosen_backend):
    need_mounts()
    need(guest.is_installed(), "QEMU and a kernel, from .ci/install-guest")
    (row,) = (row for row in ALL_ROWS if row.name == name)
    memory = noise(1 << 18).hex().encode() * 8
    write_tree(tmp_path, {"inputs/memory/base.img": memory, "inputs/.memory.built": "", "disk": memory})
    (tmp_path / "scratch").mkdir()
    inputs = InputShelf(tmp_path / "inputs", own_disk=tmp_path / "disk", shrink=10_000)
    session = Session(inputs, Scratch(tmp_path / "scratch"), DEFAULT_VHS_PROGRAM, runs=1)

    result = run_row(row, session, [tool.name for tool in row.tools])

    assert not result.failed and not result.missing
    assert Outcome.UNPROVEN not in {verdict.outcome for verdict in result.verdicts()}
    assert not mounts_under(tmp_path)


@pytest.mark.parametrize("work", [stat_every_entry, read_every_file])
def test_a_scan_refuses_another_sibling(tmp_path, workspace, work):
    (tmp_path / "edits").mkdir()
    siblings = Siblings(workspace, tmp_path / "edits")
    sibling = shutil.copytree(workspace, tmp_path / "sibling", symlinks=True)
    shutil.copytree(siblings.layer(1), sibling, dirs_exist_ok=True)
    work(siblings)(sibling, 1)
    with pytest.raises(BenchmarkError, match="differs from its source"):
        work(siblings)(sibling, 10)


def test_a_shared_page_counts_once_and_a_copy_twice(tmp_path):
    need_root()
    size = 10 * mmap.PAGESIZE
    write_tree(tmp_path, {"file": noise(size), "copy": noise(size)})
    os.link(tmp_path / "file", tmp_path / "link")
    assert page_cache_of([tmp_path / "file", tmp_path / "link"]) == size
    assert page_cache_of([tmp_path / "file", tmp_path / "copy"]) == 2 * size


def test_only_files_that_are_read_are_seen(tmp_path):
    need_mounts()
    with tmpfs(tmp_path / "disk", "1M") as disk:
        write_tree(disk, {"read": "abc", "statted": "abcd"})
        with files_read_in(disk) as sizes:
            (disk / "read").read_bytes()
            (disk / "statted").stat()
            (disk / "written").write_text("abcde")
    assert sizes == {str(disk / "read"): 3}


def test_the_demo_mounts_siblings(tmp_path, workspace, monkeypatch, capsys):
    need_mounts()
    monkeypatch.setattr(demo, "SIBLINGS", 3)
    (tmp_path / "demo").mkdir()
    demo.demonstrate(workspace, tmp_path / "demo")
    assert "Memory of each" in capsys.readouterr().out
    assert not mounts_under(tmp_path)
