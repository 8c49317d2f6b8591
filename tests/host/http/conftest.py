from contextlib import ExitStack

import pytest

import vhs
from tests.support.gateways import run_service
from tests.support.mounts import Mounts
from tests.support.services import install
from tests.support.trees import write_tree


@pytest.fixture
def serve(cli, repo, tmp_path, monkeypatch):
    """Starts a service on `repo`. `changes` maps files of the package to code to add to them."""
    monkeypatch.setenv("VHS_STATE_DIR", str(tmp_path / "state"))
    with ExitStack() as stack:

        def start(*words, changes=None, **settings):
            settings |= install(tmp_path / "changed", vhs.__version__, changes) if changes else {}
            api = run_service(stack, cli, *words, **settings)
            stack.enter_context(Mounts(repo, tmp_path)).watch(api.keeper.pid)
            return api

        yield start


@pytest.fixture
def api(serve):
    return serve()


@pytest.fixture
def base(repo, source):
    return repo.pack(write_tree(source, {"file": "one", "folder/inner": "two"}), name="base")
