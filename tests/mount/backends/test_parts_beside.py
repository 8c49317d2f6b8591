"""The save of a mount of images together with a process's private pages, and other parts."""

import os
import signal

import pytest

import vhs
from tests.support.archives import write_sparse
from tests.support.mappers import PAGE, Monitor
from tests.support.mounts import comes_true, open_files
from tests.support.saves import assert_restores
from tests.support.trees import noise, write_tree

SIZE = 500 * PAGE


@pytest.fixture
def vm(repo, source):
    write_tree(source, {"disk": noise(SIZE, 1), "memory": noise(SIZE, 2), "state": "first"})
    return repo.pack(parts={path.name: path for path in source.iterdir()}, name="vm")


def write_at(path, offset, data):
    with path.open("r+b", buffering=0) as file:
        os.pwrite(file.fileno(), data, offset)


def files_of(repo, ref):
    return {entry.path: repo.cat(ref, entry.path) for entry in repo.ls(ref)}


def shown_in(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_a_second_save_of_a_process_stores_only_what_is_new(mounts, repo, vm, source, backend):
    shown = mounts("vm", writable=True, read_only="memory")
    with Monitor(shown / "memory") as monitor:

        def save(text):
            (source / "state").write_text(text)
            saved = repo.pack(
                shown, mapped_by={"memory": monitor.pid}, parts={"state": source / "state"}, name="vm"
            )
            assert files_of(repo, "vm") == shown_in(shown) | {"memory": monitor.sees, "state": text.encode()}
            return saved

        monitor.write(PAGE, noise(200 * PAGE, 3))
        write_at(shown / "disk", 10, b"first")
        assert save("second").bytes_read == 201 * PAGE + len("second")
        monitor.write(0, b"next to the others")
        monitor.write(77 * PAGE, b"among them")
        monitor.run(f"memory.madvise(mmap.MADV_DONTNEED, {9 * PAGE}, {PAGE})")  # As a balloon does.
        monitor.sees[9 * PAGE : 10 * PAGE] = noise(SIZE, 2)[9 * PAGE : 10 * PAGE]
        assert save("third").bytes_stored < 8 * PAGE
    repo.unmount(shown)


@pytest.mark.parametrize("writable", [True, False])
def test_a_mapped_part_need_not_be_read_only(mounts, repo, vm, writable):
    shown = mounts("vm", writable=writable)
    if writable:
        write_at(shown / "memory", 3 * PAGE, b"saved before")
        repo.pack(shown)
        write_at(shown / "memory", 5 * PAGE, b"in the file")
    with Monitor(shown / "memory") as monitor:
        monitor.write(5 * PAGE + 3, b"private")
        saved = repo.pack(shown, mapped_by={"memory": monitor.pid})
        as_part = repo.pack(parts={"ram": shown / "memory"}, mapped_by={"ram": monitor.pid})
    assert repo.cat(saved, "memory") == repo.cat(as_part, "ram") == monitor.sees
    assert max(saved.bytes_read, as_part.bytes_read) <= 2 * PAGE
    assert (
        not repo.diff(vm, shown)
        if not writable
        else [each.path for each in repo.diff(saved, shown)] == ["memory"]
    )
    assert_restores(repo, repo.pack(shown), shown)


def test_parts_replace_and_join_the_mounts_own_for_one_save(mounts, repo, vm, tmp_path):
    shown = mounts("vm", writable=True)
    write_at(shown / "disk", 0, b"written")
    write_sparse(tmp_path / "diff", SIZE, [(PAGE, PAGE)])
    write_tree(tmp_path, {"logs/out": "logged", "new state": "second"})
    parts = {"disk": shown / "disk", "state": tmp_path / "new state", "logs": tmp_path / "logs"}
    for _ in range(2):  # The second time, the stat cache knows the logs.
        saved = repo.pack(shown, parts=parts, sparse_diffs={"memory": tmp_path / "diff"}, name="vm")
        assert saved.bytes_read < 3 * PAGE
        restored, memory = mounts.restored(saved), bytearray(noise(SIZE, 2))
        memory[PAGE : 2 * PAGE] = noise(PAGE, PAGE)
        assert (restored / "memory").read_bytes() == memory
        assert (restored / "disk").read_bytes() == (shown / "disk").read_bytes()
        assert ((restored / "state").read_text(), (restored / "logs/out").read_text()) == ("second", "logged")
    mounts.save_and_compare(shown, name="vm")


def test_writes_to_a_part_that_was_replaced_stay_unsaved(mounts, repo, vm, source):
    shown = mounts("vm", writable=True)
    write_at(shown / "disk", 0, b"only here")
    repo.pack(shown, parts={"disk": source / "disk"}, name="vm")
    with pytest.raises(vhs.ConflictError, match="unsaved writes"):
        repo.unmount(shown)
    mounts.reboot()
    with pytest.raises(
        vhs.ConflictError, match=f"vhs mount {vm.id[:12]}"
    ):  # The name's snapshot is not what it showed.
        mounts("vm", shown, writable=True)
    assert repo.cat(mounts.save_and_compare(mounts(vm, shown, writable=True)), "disk").startswith(
        b"only here"
    )


@pytest.mark.parametrize("last_save", ["kept", "forgotten", "forgotten and written over"])
def test_the_snapshot_is_of_the_moment_of_the_pause(mounts, repo, vm, source, last_save):
    shown = mounts("vm", writable=True, read_only="memory")
    write_at(shown / "disk", 0, b"in the last save")
    earlier = repo.pack(shown)
    if last_save != "kept":
        repo.forget(earlier)
    write_at(shown / "disk", 9 * PAGE, b"before the pause")
    with Monitor(shown / "memory") as monitor:
        monitor.write(0, b"before")
        paused = shown_in(shown) | {"memory": bytes(monitor.sees)}

        def go_on():
            monitor.write(0, b"after!")
            write_at(shown / "disk", 0 if "over" in last_save else 9 * PAGE, b"after")

        def save(resume):
            return files_of(repo, repo.pack(shown, mapped_by={"memory": monitor.pid}, on_source_read=resume))

        if "over" in last_save:
            with pytest.raises(vhs.SourceChangedError, match="save again"):
                save(go_on)
        else:
            assert save(go_on) == paused
        with pytest.raises(vhs.ConflictError, match="unsaved writes"):
            repo.unmount(shown)
        assert save(lambda: None) == shown_in(shown) | {"memory": monitor.sees}


def test_what_cannot_have_parts_says_what_to_do(mounts, repo, vm, source, tmp_path):
    parts = {"state": source / "state"}
    for writable in (True, False):
        with pytest.raises(vhs.UsageError, match=r"is a mount of a tree.*--part NAME="):
            repo.pack(mounts(repo.pack(source), writable=writable), parts=parts)
    with pytest.raises(vhs.UsageError, match="only a mount of images can have both"):
        repo.pack(source, parts=parts)
    shown = mounts(vm, writable=True)
    with pytest.raises(vhs.SourceError, match="does not keep holes"):
        repo.pack(shown, sparse_diffs={"disk": shown / "disk"})
    with (
        vhs.Repository.open(tmp_path / "other", create=True) as other,
        pytest.raises(vhs.UsageError, match="vhs copy"),
    ):
        other.pack(shown, parts=parts)
    with (
        Monitor(mounts(vm, writable=True) / "memory") as sibling,
        pytest.raises(vhs.SourceError, match="does not map"),
    ):
        repo.pack(shown, mapped_by={"memory": sibling.pid})


def test_a_command_that_is_ended_while_it_waits_releases_the_guest(mounts, cli, repo, vm, tmp_path):
    shown, released = mounts(vm, writable=True), tmp_path / "released"

    def end_another():
        with cli.start("pack", shown, "--on-source-read", f"touch '{released}'") as waiting:
            assert comes_true(lambda: any("/mounts/" in path for path in open_files(waiting.pid).values()))
            waiting.terminate()
        assert waiting.returncode == -signal.SIGTERM

    repo.pack(shown, on_source_read=end_another)
    assert released.exists()
