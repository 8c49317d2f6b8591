"""`--mapped-by` and `--on-source-read`, on plain files."""

import mmap
import os
import re
import subprocess
from pathlib import Path

import pytest

import vhs
from tests.support.archives import write_sparse
from tests.support.children import in_child
from tests.support.file_systems import ext4, overlay
from tests.support.mappers import PAGE, Monitor
from tests.support.needs import need, need_program, need_root
from tests.support.saves import assert_restores
from tests.support.trees import noise, write_tree

SIZE = 100 * PAGE + 123


@pytest.fixture
def memory(source):
    return write_tree(source, {"memory": noise(SIZE)}) / "memory"


def as_seen(repo, memory, monitor, **options):
    return repo.pack(parts={"memory": memory}, mapped_by={"memory": monitor.pid}, **options)


def test_a_part_is_saved_as_its_process_sees_it(repo, memory):
    with Monitor(memory) as monitor:
        monitor.run("memory[:]")
        for offset, data in (
            (0, b"first"),
            (5 * PAGE - 2, b"across"),
            (9 * PAGE, bytes(PAGE)),
            (SIZE - 4, b"last"),
        ):
            monitor.write(offset, data)
        monitor.run(f"memory.madvise(mmap.MADV_RANDOM, {5 * PAGE}, {20 * PAGE})")  # Which makes three of it.
        saved = as_seen(repo, memory, monitor)
    assert repo.cat(saved, "memory") == monitor.sees != memory.read_bytes()
    assert repo.ls(saved)[0].mtime_ns == memory.stat().st_mtime_ns


def test_a_mapping_of_a_part_of_the_file_counts_from_its_offset(repo, memory):
    with Monitor(memory) as monitor:
        monitor.write(PAGE, b"low")
        monitor.run(f"high = mmap.mmap(file.fileno(), {PAGE}, mmap.MAP_PRIVATE, offset={50 * PAGE})")
        monitor.run("high[:4] = b'high'")
        monitor.sees[50 * PAGE : 50 * PAGE + 4] = b"high"
        assert repo.cat(as_seen(repo, memory, monitor), "memory") == monitor.sees
        monitor.write(50 * PAGE, b"both")
        with pytest.raises(vhs.SourceError, match="two private mappings of the same bytes"):
            as_seen(repo, memory, monitor)


def test_a_shared_mapping_shows_the_file(repo, memory):
    with Monitor(memory, mmap.MAP_SHARED) as monitor:
        monitor.write(PAGE, b"shared")
        assert repo.cat(as_seen(repo, memory, monitor), "memory") == monitor.sees


def test_a_file_on_an_overlay_is_found_among_the_mappings(repo, tmp_path):
    with overlay(tmp_path / "layers") as top, Monitor(write_tree(top, {"m": noise(SIZE)}) / "m") as monitor:
        monitor.write(7, b"private")
        assert repo.cat(as_seen(repo, top / "m", monitor), "memory") == monitor.sees


def test_pages_that_are_swapped_out_count(repo, memory, tmp_path):
    need_root()
    need_program("mkswap", "swapon")
    with ext4(tmp_path / "disk") as disk:
        swap = write_tree(disk, {"swap": b"x" * (8 << 20)}) / "swap"
        swap.chmod(0o600)
        subprocess.run(["mkswap", swap], check=True, capture_output=True)
        need(subprocess.run(["swapon", swap], check=False).returncode == 0, "a kernel that can swap")
        try:
            with Monitor(memory) as monitor:
                monitor.write(PAGE, noise(40 * PAGE, 1))
                monitor.swap_out()
                assert int(re.search(r"VmSwap:\s*(\d+)", Path(f"/proc/{monitor.pid}/status").read_text())[1])
                assert repo.cat(as_seen(repo, memory, monitor), "memory") == monitor.sees
        finally:
            subprocess.run(["swapoff", swap], check=True)


@pytest.mark.parametrize("trouble", ["gone", "unreaped", "another file", "no such part", "no number"])
def test_a_wrong_process_saves_nothing_and_releases_the_guest(repo, memory, source, trouble):
    other = write_tree(source, {"other": memory.read_bytes()}) / "other"
    calls = []

    def refused(error, cause, path=memory, **mapped_by):
        with pytest.raises(error, match=cause):
            repo.pack(parts={"memory": path}, mapped_by=mapped_by, on_source_read=lambda: calls.append(1))

    with Monitor(memory) as monitor:
        if trouble == "another file":
            refused(vhs.SourceError, "does not map this file", other, memory=monitor.pid)
        elif trouble == "no such part":
            refused(
                vhs.UsageError, "'ram', which is no part of this save; its parts are memory", ram=monitor.pid
            )
        elif trouble == "no number":
            refused(vhs.UsageError, "a process ID must be a whole number", memory=-1)
        elif trouble == "unreaped":
            monitor.end_unreaped()
            refused(vhs.NotFoundError, "no such process, or it has ended", memory=monitor.pid)
    if trouble == "gone":
        refused(vhs.NotFoundError, "no such process, or it has ended", memory=monitor.pid)
    assert calls == [1] and not repo.list()


def test_a_process_that_may_not_be_read_is_named_as_that(repo, memory):
    need_root()

    def as_nobody():
        os.chdir(memory.parent)
        os.seteuid(65534)
        from vhs.save.sources.mappings import Mapper, copy_private_pages

        with pytest.raises(
            vhs.SourceError, match="its memory cannot be read: Permission denied; save as root"
        ):
            copy_private_pages(Mapper(monitor.pid, b"memory"), SIZE, -1)

    memory.parent.chmod(0o755)
    with Monitor(memory) as monitor:
        as_seen(repo, memory, monitor)
        in_child(as_nobody)


def test_the_source_may_change_once_it_has_been_read(repo, memory, source, tmp_path, monkeypatch):
    """Diffs and small files are copied first, with their metadata, and stored after the callback."""
    state = write_tree(source, {"state": "paused"}) / "state"
    state.chmod(0o640)
    os.setxattr(state, "user.kind", b"devices")
    repo.pack(parts={"memory": memory}, name="vm")
    write_sparse(diff := tmp_path / "diff", SIZE, [(PAGE, 2 * PAGE)])
    options = {"parts": {"state": state}, "sparse_diffs": {"memory": diff}, "parent": "vm"}
    repo.restore(repo.pack(**options), tmp_path / "expected")
    events = []

    def resume():
        events.append("resumed")
        state.write_text("running again")
        state.chmod(0o600)
        diff.write_bytes(b"")

    monkeypatch.setattr(
        "vhs.save.save.Attempt.fixed_parent", lambda self: events.append("saving") or self.parent
    )
    saved = repo.pack(**options, on_source_read=resume)
    assert events == ["resumed", "saving"] and not saved.changed_during_read
    assert_restores(repo, saved, tmp_path / "expected")


def test_the_command_runs_once_whether_or_not_the_save_works(cli, repo, memory, tmp_path):
    log = tmp_path / "log"
    resume = ("--on-source-read", f"echo resumed | tee -a '{log}'")
    with Monitor(memory) as monitor:
        monitor.write(0, b"private")
        part = ("pack", "--part", f"memory={memory}", "--mapped-by")
        done = cli(*part, f"memory={monitor.pid}\n", *resume)
        assert repo.cat(done.stdout.strip(), "memory") == monitor.sees and "resumed" in done.stderr
        assert "one process" in cli(*part, "memory=1 2", *resume, status=2).stderr
        failed = cli(*part, f"memory={monitor.pid}", "--on-source-read", "exit 7", status=1)
        assert "ended with status 7" in failed.stderr and repo.show(failed.stdout.strip())
    cli(*part, f"memory={monitor.pid}", *resume, status=3)
    cli("pack", tmp_path / "missing", *resume, status=3)
    assert log.read_text() == "resumed\n" * 4
