"""Mounting in tests, such that a stuck daemon cannot hang them and nothing outlives them."""

import itertools
import os
import select
import signal
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from tests.support.needs import need
from tests.support.trees import assert_same_tree

TIME_LIMIT_SECONDS = 120


def mounts_under(folder):
    """Their mount points and types, newest first."""
    lines = [line.split(b" ") for line in Path("/proc/self/mountinfo").read_bytes().splitlines()]
    found = [(os.fsdecode(f[4].decode("unicode_escape").encode("latin-1")), f[-3].decode()) for f in lines]
    return [(point, kind) for point, kind in reversed(found) if point.startswith(f"{folder}/")]


class Mounts:
    def __init__(self, repo, folder):
        need(hasattr(os, "pidfd_open"), "a Python that was built with pidfd_open")
        self._repo = repo
        self._folder = folder
        self._numbers = itertools.count()
        self._daemons = {}  # A pidfd for each, so that no other process can get the signal.
        self._watchdog = threading.Timer(TIME_LIMIT_SECONDS, self._kill_daemons)

    def __enter__(self):
        self._watchdog.start()
        return self

    def __exit__(self, *error):
        self._watchdog.cancel()
        for point, _ in mounts_under(self._folder):
            subprocess.run(["umount", "--lazy", "--no-canonicalize", point], check=False)
        self._kill_daemons()
        for daemon in self._daemons.values():
            os.close(daemon)

    def __call__(self, ref, directory=None, repo=None, **options):
        """Return the directory. `last` has what the call returned."""
        directory = directory or self.new_path()
        self.last = (repo or self._repo).mount(ref, directory, **options)
        self.watch(self.last.pid)
        return directory

    def new_path(self):
        return self._folder / f"place {next(self._numbers)}"

    def watch(self, pid):
        if pid not in self._daemons:
            self._daemons[pid] = os.pidfd_open(pid)

    def has_ended(self, pid, seconds=20):
        return bool(select.select([self._daemons[pid]], [], [], seconds)[0])

    def kill(self, pid):
        signal.pidfd_send_signal(self._daemons[pid], signal.SIGKILL)
        assert self.has_ended(pid)

    def restored(self, ref):
        target = self.new_path()
        self._repo.restore(ref, target)
        return target

    def save_and_compare(self, directory, **options):
        saved = self._repo.pack(directory, **options)
        assert_same_tree(directory, self.restored(saved))
        return saved

    def _kill_daemons(self):
        for daemon in self._daemons.values():
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(daemon, signal.SIGKILL)
