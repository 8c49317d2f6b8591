import os

import pytest

import vhs
from tests.support.commands import CommandLine
from tests.support.mounts import Mounts

pytest_plugins = ["testbed.fixtures", "tests.support.keys", "tests.support.registries"]

# With "fuse", every test of mounts runs as it would on a host with no EROFS.
ONLY_BACKEND = os.environ.get("VHS_TEST_BACKEND")


@pytest.fixture(autouse=True)
def _own_folders(tmp_path_factory, monkeypatch):
    """No test sees the user's repository, cache, state or key, or another test's, or leaves a service."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("VHS_CACHE_DIR", str(home / "cache"))
    monkeypatch.setenv("VHS_STATE_DIR", str(home / "state"))
    monkeypatch.setenv("DOCKER_CONFIG", str(home / "docker"))
    monkeypatch.setenv("XDG_DATA_HOME", str(home / "data"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for variable in ("VHS_REPO", "VHS_KEY_FILE", "VHS_CACHE_SIZE", "VHS_MOUNT_BACKEND", "VHS_MOUNT_XINO"):
        monkeypatch.delenv(variable, raising=False)
    if ONLY_BACKEND:
        monkeypatch.setenv("VHS_MOUNT_BACKEND", ONLY_BACKEND)
    yield
    for state in {str(home / "state"), os.environ.get("VHS_STATE_DIR", "")}:
        if state.startswith(f"{home.parent}/") and os.path.exists(f"{state}/host.sock"):
            monkeypatch.setenv("VHS_STATE_DIR", state)
            Mounts(None, home).reboot()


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
