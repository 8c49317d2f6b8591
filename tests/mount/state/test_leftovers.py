"""What a mount or an unmount leaves in the state folder, at the steps that a sampled sweep may miss."""

import errno
import os
from pathlib import Path

import pytest

import vhs
from tests.support.mounts import mounts_under
from tests.support.trees import write_tree
from vhs.mount.state import folder


def test_a_mount_is_found_though_an_unmount_removed_its_new_folder(mounts, repo, source, monkeypatch):
    repo.pack(write_tree(source, {"file": "old"}), name="work")
    shown, try_lock, raced = mounts.new_path(), folder._try_lock, []

    def unmount_first(file, kind):
        if not raced and Path(f"/proc/self/fd/{file}").resolve().parent.name == "mounts":
            raced.append(file)
            with pytest.raises(vhs.NotFoundError):
                repo.unmount(shown)
        return try_lock(file, kind)

    mounts("work", writable=True)  # With none, the index would be dropped too.
    monkeypatch.setattr(folder, "_try_lock", unmount_first)
    mounts("work", shown, writable=True)
    assert raced
    (shown / "file").write_text("new")
    repo.unmount(shown, save=True)
    assert (mounts.restored("work") / "file").read_text() == "new"


def test_an_unmount_that_cannot_leave_its_base_can_be_repeated(mounts, repo, source, monkeypatch):
    monkeypatch.setenv("VHS_MOUNT_BACKEND", "erofs")
    shown, rmdir = mounts(repo.pack(write_tree(source, {"file": "text"})), writable=True), os.rmdir

    def fail(path, **_):
        monkeypatch.setattr(os, "rmdir", rmdir)
        raise OSError(errno.EIO, os.strerror(errno.EIO), path)

    monkeypatch.setattr(os, "rmdir", fail)
    with pytest.raises(vhs.VhsError, match=os.strerror(errno.EIO)):
        repo.unmount(shown)
    repo.unmount(shown)
    assert not list(mounts_under(Path(os.environ["VHS_STATE_DIR"])))
