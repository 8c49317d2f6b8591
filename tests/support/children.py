"""Running part of a test in a process of its own, which may be killed, limited or another user's."""

import importlib
import os
import pickle
import pkgutil
import shutil
import signal
import tempfile
import traceback
import warnings
from contextlib import contextmanager, suppress
from pathlib import Path

import vhs
from tests.support.needs import need_root

USER = 54321
KILLED = "killed"


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def in_child(function, user=None):
    """Return what `function` returns in a forked process, or KILLED. Fail if it raises."""
    if user is not None:
        _import_everything()
    reading, writing = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # The other threads are idle.
        child = os.fork()
    if not child:
        try:
            with open(writing, "wb") as pipe:
                pickle.dump(_outcome(function, user), pipe)
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        answer = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == -signal.SIGKILL:
        return KILLED
    assert status == 0 and answer, f"the child ended with status {status}"
    result, error = pickle.loads(answer)
    assert error is None, error
    return result


def _outcome(function, user):
    try:
        if user is not None:
            os.setgroups([])
            os.setgid(user)
            os.setuid(user)
        return function(), None
    except BaseException:
        return None, traceback.format_exc()


def _import_everything():
    """Another user may not be able to read the interpreter's files or the checkout."""
    for name in ("logging", "encodings.unicode_escape"):
        importlib.import_module(name)
    for module in pkgutil.walk_packages(vhs.__path__, "vhs."):
        if not module.name.startswith(("vhs.__main__", "vhs.store.s3", "vhs.mount")):
            with suppress(ImportError):
                importlib.import_module(module.name)


@contextmanager
def home_of_user():
    """A folder that USER owns and can reach, which pytest's own are not."""
    need_root()
    home = Path(tempfile.mkdtemp(prefix="vhs-test-"))
    os.chown(home, USER, USER)
    try:
        yield home
    finally:
        shutil.rmtree(home)


def as_user(home, function):
    """Call `function` as USER, with that user's repository."""

    def run():
        with vhs.Repository.open(home / "repo", create=True, cache_dir=home / "cache") as repo:
            return function(repo)

    return in_child(run, USER)
