import pytest

from tests.support.mounts import Mounts, need_mounts


@pytest.fixture
def mounts(tmp_path, repo, monkeypatch):
    """Mounts on `repo`. Whatever a test leaves is taken down, however it ends."""
    need_mounts()
    monkeypatch.setenv("VHS_STATE_DIR", str(tmp_path / "state, with: oddities"))
    with Mounts(repo, tmp_path) as mounts:
        yield mounts
