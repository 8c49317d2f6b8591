import subprocess

import pytest

from tests.support.mounts import Mounts, need_mounts


@pytest.fixture
def mounts(tmp_path, repo, monkeypatch):
    """Mounts on `repo`. Whatever a test leaves is taken down, however it ends."""
    need_mounts()
    monkeypatch.setenv("VHS_STATE_DIR", str(tmp_path / "state, with: oddities"))
    with Mounts(repo, tmp_path) as mounts:
        yield mounts


@pytest.fixture
def ext4_image(tmp_path):
    image = tmp_path / "disk.img"
    subprocess.run(
        ["mkfs.ext4", "-q", "-E", "lazy_itable_init=0", image, "64M"], check=True, capture_output=True
    )
    return image
