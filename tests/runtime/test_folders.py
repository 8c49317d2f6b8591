import errno
import os

import pytest

from vhs.runtime.folders import make_folders


def test_a_folder_may_exist_and_a_file_may_not(tmp_path):
    for _ in range(2):
        make_folders(f"{tmp_path}/a/b", 0o700)
    assert (tmp_path / "a/b").stat().st_mode == 0o40700
    (tmp_path / "file").touch()
    with pytest.raises(FileExistsError):
        make_folders(f"{tmp_path}/file")


def test_a_failing_disk_is_named_as_the_cause(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    with monkeypatch.context() as patch, pytest.raises(OSError, match="Input/output"):
        patch.setattr(os, "stat", fail)
        make_folders(str(tmp_path))
