"""The sweeps of mounts. As a program, with the shim preloaded, this runs one and prints its counts."""

import errno
import os
import select
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from threading import current_thread, main_thread

import vhs
from tests.faults.hooks import CHANGES, Nth, hooked, sweep
from tests.faults.mount_scenes import MOUNT_SCENES, Mount, Recover, files_in
from tests.faults.sweeps import attempt, failing_files, failing_store, kills
from tests.support.children import in_child
from tests.support.file_systems import fill_blocks, fill_inodes, tmpfs
from vhs.mount.service.launch import start_in_background

_PAGE = 4096
_MOST_ROOM = 200


def full_disks(scene, stride, of_inodes):
    """Leave the kernel, the service and the command 0, 1, 2... blocks or inodes, until that is enough."""

    def case(number):
        scene.reset()
        (others := scene.state.with_name("others")).mkdir(exist_ok=True)
        if of_inodes:
            fill_inodes(others)
            for path in list(others.iterdir())[: number - 1]:
                path.unlink()
        else:
            os.truncate(
                others / "filler", fill_blocks(others / "filler").stat().st_size - (number - 1) * _PAGE
            )
        succeeded = attempt(scene.run)
        assert succeeded or scene.needs_room, "it needs room on the state folder's disk"
        assert not (succeeded and [said for said in scene.warnings.buffer if said.levelname == "WARNING"])
        for path in others.iterdir():
            path.unlink()
        scene.check(succeeded)
        assert number < _MOST_ROOM
        return not succeeded or number == 1

    scene.reboot()
    with tmpfs(scene.state.parent, "8m", "nr_inodes=150"):
        try:
            return sweep(case, stride)
        finally:
            scene.reboot()


def killed_services(scene, stride):
    def case(number):
        scene.reset()
        fault = Nth(number, scene.mounts.stop_service, counts=_can_ask_the_service)
        succeeded = False
        with hooked(fault), suppress(vhs.VhsError):
            scene.run()
            succeeded = True
        scene.check(succeeded and not isinstance(scene, Mount | Recover))  # Their mount may have stopped.
        return fault.hit

    return sweep(case, stride)


def killed_servers(scene, stride):
    """The keeper starts another, so the command must not even fail."""

    def kill():
        with suppress(vhs.NotFoundError):
            if pid := scene.repo.host_status().pid:
                scene.mounts.kill(pid)

    def case(number):
        scene.reset()
        with hooked(fault := Nth(number, kill, counts=_can_ask_the_service)):
            scene.run()
        scene.check(True)
        return fault.hit

    return sweep(case, stride)


def _is_main_thread(_):
    return current_thread() is main_thread()


def _can_ask_the_service(name):
    """While the command starts a service, it holds that one's socket itself, so nobody would answer."""
    callers = (frame.f_code for frame, _ in traceback.walk_stack(None))
    return _is_main_thread(name) and start_in_background.__code__ not in callers


def _save(scene, repo):
    if os.path.ismount(scene.shown):  # Once it is gone, the empty directory is what a caller asks for.
        assert scene.saved(repo.pack(scene.shown, name="work").id) == scene.expected


def _write(scene, repo):
    """Return the files as the sandbox has left them."""
    if os.path.ismount(scene.shown):
        with suppress(OSError):
            scene.kind.late_write(scene.shown)
            return files_in(scene.shown)


RIVALS = {
    "save": _save,
    "unmount": lambda scene, repo: repo.unmount(scene.shown) and None,
    "mount": lambda scene, repo: repo.mount(scene.base, scene.shown, **scene.options) and None,
    "write": _write,
}


def races(scene, stride, rival):
    """Hold the command at a step until another process's has ended or waits for a lock."""

    def run_rival(go, paused):
        tries = 0

        def note_waiting(name, _):
            nonlocal tries
            tries = tries + 1 if name == "flock" else 0
            if tries == 4:
                os.write(paused, b"waiting")

        try:
            if os.read(go, 1) == b"1":
                with hooked(note_waiting), suppress(vhs.VhsError), scene.open() as repo:
                    return rival(scene, repo)
        finally:
            os.write(paused, b"ended")

    def case(number):
        scene.reset()
        (go, start), (resume, paused) = os.pipe(), os.pipe()

        def let_rival_run():
            os.write(start, b"1")
            select.select([resume], [], [], 2)  # It may wait in some other way.

        turn = Nth(
            number, let_rival_run, counts=lambda name: _is_main_thread(name) and name.startswith(CHANGES)
        )
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(in_child, lambda: os.write(paused, b"!") and run_rival(go, paused))
            os.read(resume, 1)  # It has been forked, with none of the command's locks.
            try:
                with hooked(turn), suppress(vhs.VhsError):
                    scene.run()
            finally:
                os.write(start, b"0")
        for pipe in (go, start, resume, paused):
            os.close(pipe)
        scene.expected = running.result() or scene.expected
        scene.check(False)
        return turn.hit

    return sweep(case, stride)


SWEEPS = {
    "file-fails-once": lambda *given: failing_files(*given, errno.EIO, lasting=False),
    "files-keep-failing": lambda *given: failing_files(*given, errno.ENOSPC, lasting=True),
    "kill": kills,
    "service-killed": killed_services,
    "server-killed": killed_servers,
    "store-fails-once": lambda *given: failing_store(*given, lasting=False),
    "store-keeps-failing": lambda *given: failing_store(*given, lasting=True),
    "no-blocks": lambda *given: full_disks(*given, of_inodes=False),
    "no-inodes": lambda *given: full_disks(*given, of_inodes=True),
    **{f"beside-{name}": lambda *given, rival=rival: races(*given, rival) for name, rival in RIVALS.items()},
}

if __name__ == "__main__":
    kind, stride, folder, *names = sys.argv[1:]
    for name in names:
        scene_type, mounted = MOUNT_SCENES[name]
        (top := Path(folder, name)).mkdir()
        with (
            tempfile.TemporaryDirectory(
                dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else folder
            ) as quick,
            closing(scene_type(top, Path(quick), mounted())) as scene,
        ):
            scene.reset()
            scene.run()  # Whatever is imported late is imported now.
            scene.check(True)
            print(name, SWEEPS[kind](scene, int(stride)), flush=True)
