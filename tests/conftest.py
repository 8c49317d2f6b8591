import os

import pytest

import vhs
from tests.support.commands import CommandLine
from tests.support.mounts import Mounts, mounts_under
from vhs.mount.system import remove_tree

pytest_plugins = ["testbed.fixtures", "tests.support.keys", "tests.support.registries"]

# With "fuse", every test of mounts runs as it would on a host with no EROFS.
ONLY_BACKEND = os.environ.get("VHS_TEST_BACKEND")


@pytest.fixture(autouse=True)
def _home(request, tmp_path_factory):
    """A folder for a test's cache and state. If its body passes, that and its `tmp_path` are emptied.

    Otherwise a run would leave some 15 GB. pytest's own policy would delete inside a mount that is left, and
    give a later test the same path, which this process's caches may still know.
    """
    home, failed_before = tmp_path_factory.mktemp("home"), request.session.testsfailed
    yield home
    for folder in filter(None, [home, request.node.funcargs.get("tmp_path")]):
        has_mounts = os.path.ismount(folder) or mounts_under(folder)
        if request.session.testsfailed == failed_before and not has_mounts:
            remove_tree(str(folder))
            folder.mkdir(exist_ok=True)


@pytest.fixture(autouse=True)
def _own_folders(_home, monkeypatch):
    """No test sees the user's repository, cache, state or key, or another test's, or leaves a service."""
    monkeypatch.setenv("VHS_CACHE_DIR", str(_home / "cache"))
    monkeypatch.setenv("VHS_STATE_DIR", str(_home / "state"))
    monkeypatch.setenv("DOCKER_CONFIG", str(_home / "docker"))
    monkeypatch.setenv("XDG_DATA_HOME", str(_home / "data"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for variable in ("VHS_REPO", "VHS_KEY_FILE", "VHS_CACHE_SIZE", "VHS_MOUNT_BACKEND", "VHS_MOUNT_XINO"):
        monkeypatch.delenv(variable, raising=False)
    if ONLY_BACKEND:
        monkeypatch.setenv("VHS_MOUNT_BACKEND", ONLY_BACKEND)
    yield
    for state in {str(_home / "state"), os.environ.get("VHS_STATE_DIR", "")}:
        if state.startswith(f"{_home.parent}/") and os.path.exists(f"{state}/host.sock"):
            monkeypatch.setenv("VHS_STATE_DIR", state)
            Mounts(None, _home).reboot()


@pytest.fixture(params=[ONLY_BACKEND] if ONLY_BACKEND else ["erofs", "fuse"])
def backend(request, monkeypatch):
    """Runs a test once on each backend of trees."""
    monkeypatch.setenv("VHS_MOUNT_BACKEND", request.param)
    return request.param


@pytest.fixture
def chosen_backend(monkeypatch):
    """Leaves the choice to vhs, for the tests of that choice and of what only EROFS has."""
    monkeypatch.delenv("VHS_MOUNT_BACKEND", raising=False)


@pytest.fixture
def repo(tmp_path):
    with vhs.Repository.open(tmp_path / "repo", create=True) as repository:
        yield repository


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.fixture
def cli(tmp_path):
    """Runs `vhs` as a process, on the same repository as the `repo` fixture."""
    return CommandLine(tmp_path / "repo")
