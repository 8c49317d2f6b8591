"""The sweeps. As a program, with the shim preloaded, this runs one and prints its counts of faults."""

import errno
import os
import signal
import stat
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from itertools import cycle, product
from pathlib import Path
from threading import current_thread, main_thread

import vhs
from tests.faults.hooks import CHANGES, THOROUGH, Nth, hooked, sweep
from tests.faults.leftovers import soon
from tests.faults.meddling import MEDDLERS, meddled
from tests.faults.power_loss import Disk, unsynced_versions
from tests.faults.scenes import SCENES, PullImage, contents, put_back
from tests.support.children import KILLED, in_child
from vhs.gc import stalled_writers
from vhs.store.local import files
from vhs.store.local import store as local

CAUSES = (os.strerror(errno.EIO), os.strerror(errno.ENOSPC), "the store is down")
CAUSES += ("disk has no room for a quota's", "since its disk is full", "disk was full or failed")


def open_descriptors():
    return len(os.listdir("/proc/self/fd"))


def attempt(run):
    """Run a call, and say whether it succeeded. Any failure must be fit to show to a user."""
    try:
        run()
    except vhs.VhsError as error:
        assert len(str(error).splitlines()) == 1 and "Errno" not in str(error), error
        assert any(cause in str(error) for cause in CAUSES), error
        return False
    return True


def _is_on_a_pipe(name, descriptor):
    # A pipe, such as that to a child process, has no disk to fail.
    return name in ("read", "write") and stat.S_ISFIFO(os.fstat(descriptor).st_mode)


def failing_files(scene, stride, code, lasting, counts=lambda name: True):
    def case(number):
        scene.reset()
        before, fault = open_descriptors(), Nth(number, lambda: code, lasting, counts)
        with hooked(lambda name, first: None if _is_on_a_pipe(name, first) else fault(name)):
            succeeded = attempt(scene.run)
        assert succeeded or fault.hit
        if isinstance(scene, PullImage):  # A download that is given up ends by itself.
            soon(lambda: open_descriptors() <= before)
        assert open_descriptors() <= before, f"a failed {fault.hit} leaks a descriptor"
        scene.check(succeeded)
        return fault.hit

    return sweep(case, stride)


class FailingStore:
    """A store that passes for a remote one. Each request can fail before it acts, or at its reply."""

    remote = True

    def __init__(self, store, fails):
        self._store, self._fails = store, fails

    def __getattr__(self, name):
        method = getattr(self._store, name)
        if not callable(method) or name == "close":
            return method

        def request(*arguments, **keywords):
            self._step(name)
            result = method(*arguments, **keywords)
            if name not in ("read", "read_range", "list"):
                self._step(name)
            return result

        return request

    def _step(self, name):
        if self._fails(name):
            raise vhs.StoreUnavailableError(f"cannot {name}: the store is down")


def failing_store(scene, stride, lasting):
    def case(number):
        scene.reset()
        fault = Nth(number, lambda: True, lasting)
        succeeded = attempt(lambda: scene.run(lambda store: FailingStore(store, fault)))
        assert succeeded or fault.hit
        scene.check(succeeded)
        return fault.hit

    return sweep(case, stride)


def kills(scene, stride):
    def run(number):
        with hooked(Nth(number, lambda: -signal.SIGKILL, counts=lambda name: name.startswith(CHANGES))):
            scene.run()

    def case(number):
        scene.reset()
        was_killed = in_child(lambda: run(number)) == KILLED
        scene.check(not was_killed)
        return was_killed

    return sweep(case, stride)


def interrupts(scene, stride):
    def run(number):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        fault = Nth(number, lambda: -signal.SIGINT, counts=lambda _: current_thread() is main_thread())
        try:
            with hooked(fault):
                scene.run()
        except KeyboardInterrupt:
            return True
        assert not fault.hit, f"Ctrl-C before a {fault.hit} was swallowed"
        return False

    def case(number):
        scene.reset()
        was_interrupted = in_child(lambda: run(number))
        scene.check_not_half_published()
        scene.check(not was_interrupted)
        return was_interrupted

    return sweep(case, stride)


def power_losses(scene, stride):
    scene.reset()
    disk, cache_before = Disk(scene.location), contents(scene.cache)
    with hooked(disk.observe):
        scene.run()
    cases = [(image, False) for image in disk.images][:: 1 if THOROUGH else stride]
    cases += [(image, True) for image in disk.possible_images()]
    disk.close()
    caches = list(unsynced_versions(cache_before, contents(scene.cache)))
    pairs = list(product(cases, caches) if THOROUGH else zip(cases, cycle(caches)))
    for (image, acknowledged), cache in pairs:
        put_back(scene.location, dict(image))
        put_back(scene.cache, cache)
        scene.check(acknowledged)
    return len(pairs)


def synced_last(scene, _):
    """A target needs no model of a disk: one `syncfs` after the last change makes all of it durable."""
    scene.reset()
    names = []
    with hooked(lambda name, _: names.append(name)):
        scene.run()
    changes = [name for name in names if name.startswith((*CHANGES, "syncfs"))]
    assert changes[-1] == "syncfs", changes[-5:]
    return len(changes)


def without_fsync(module, name):
    """The power-loss sweep, on a store in which one function has lost its syncs."""

    def run(scene, stride):
        function, fsync = getattr(module, name), os.fsync

        def careful(descriptor):
            if sys._getframe(1).f_code is not function.__code__:
                fsync(descriptor)

        os.fsync = careful
        return power_losses(scene, stride)

    return run


SWEEPS = {
    "file-fails-once": lambda *given: failing_files(*given, errno.EIO, lasting=False),
    "files-keep-failing": lambda *given: failing_files(*given, errno.ENOSPC, lasting=True),
    "statx-fails": lambda *given: failing_files(*given, errno.EIO, False, lambda name: name == "statx"),
    "store-fails-once": lambda *given: failing_store(*given, lasting=False),
    "store-keeps-failing": lambda *given: failing_store(*given, lasting=True),
    "kill": kills,
    "ctrl-c": interrupts,
    **{name: partial(meddled, meddler=name) for name in MEDDLERS},
    "power-loss": power_losses,
    "synced-last": synced_last,
    "files-not-synced": without_fsync(files, "stage"),
    "folders-not-synced": without_fsync(local, "sync_folder"),
}

if __name__ == "__main__":
    kind, stride, folder, *names = sys.argv[1:]
    stalled_writers.STALL_SECONDS = 0  # No writer here is alive, so gc need not wait for a heartbeat.
    for name in names:
        Path(folder, name).mkdir()
        with ExitStack() as stack:
            quick = stack.enter_context(
                tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else folder)
            )
            scene = SCENES[name](Path(folder, name), Path(quick), stack)
            print(name, SWEEPS[kind](scene, int(stride)), flush=True)
