"""The index of the mounts' folders, which a power failure or an earlier release may leave incomplete."""

import os
import shutil
from pathlib import Path

import pytest

from vhs.mount.state.folder import MountState
from vhs.mount.state.places import folder_stem, folders_at, mounts_folder, new_folder


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("VHS_STATE_DIR", str(tmp_path / "state"))
    os.makedirs(mounts_folder())
    return tmp_path / "state"


def made(directory):
    os.mkdir(folder := new_folder(directory))
    return folder


def test_each_directory_has_its_own_folders():
    folders = {f"/absent/{number}": [made(f"/absent/{number}")] for number in range(100)}
    folders["/absent/0"].append(made("/absent/0"))
    for directory, wanted in folders.items():
        assert sorted(folders_at(directory)) == sorted(wanted)
    assert folders_at("/absent/other") == []


@pytest.mark.parametrize("lost", ["entries", "everything"])
def test_what_a_power_failure_took_is_found_all_the_same(state, monkeypatch, lost):
    folder = made("/absent/a")
    for entry in state.glob(".mount-index/*/*"):
        entry.unlink()
    if lost == "everything":
        shutil.rmtree(state / ".mount-index")
    monkeypatch.setattr("vhs.mount.state.index.boot_id", lambda: b"next\n")
    assert folders_at("/absent/a") == [folder]

    made("/absent/b")
    assert (state / ".mount-index/complete-next").exists()
    assert folders_at("/absent/a") == [folder]


def test_a_folder_that_vhs_1_0_makes_meanwhile_is_found():
    made("/absent/a")
    os.mkdir(folder := folder_stem("/absent/b"))
    assert folders_at("/absent/b") == [folder]


def test_an_entry_without_a_folder_is_passed_over_and_goes_with_the_last_mount(state):
    folder = made("/absent/a")
    new_folder("/absent/b")
    assert folders_at("/absent/b") == []

    MountState("/absent/a", folder).remove()
    assert list(state.rglob("*")) == [Path(mounts_folder())]


def test_a_host_that_hides_its_boot_id_does_without_the_index(monkeypatch):
    def hidden():
        raise FileNotFoundError

    monkeypatch.setattr("vhs.mount.state.index.boot_id", hidden)
    folder = made("/absent/a")
    assert folders_at("/absent/a") == [folder]
