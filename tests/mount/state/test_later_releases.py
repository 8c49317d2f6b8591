"""What a later release left in a state folder is refused, and stays as it is."""

import json

import pytest

import vhs
from tests.support.trees import write_tree
from vhs.mount.state.record import FILE, read_record, with_checksum
from vhs.mount.state.version import VERSION

REFUSAL = f"has version {VERSION + 1}, and this vhs knows up to {VERSION}; use the newer vhs"
CALLS = {
    "mount": lambda repo, shown: repo.mount("work", shown, writable=True),
    "pack": lambda repo, shown: repo.pack(shown, name="work"),
    "unmount": lambda repo, shown: repo.unmount(shown),
    "unmount --save": lambda repo, shown: repo.unmount(shown, save=True),
    "unmount --discard": lambda repo, shown: repo.unmount(shown, discard=True),
    "mounts": lambda repo, shown: repo.mounts(),
}


@pytest.fixture
def stopped(mounts, repo, source):
    repo.pack(write_tree(source, {"file": "old"}), name="work")
    shown = write_tree(mounts("work", writable=True), {"file": "unsaved"})
    mounts.reboot()
    return shown


@pytest.fixture
def state(stopped, tmp_path):
    return next(tmp_path.glob("state*"))


def contents(folder):
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


def make_the_folder_later(state):
    (path := state / "version").write_text(f"{VERSION + 1}\n")
    return path, b"%d\n" % VERSION


def make_the_record_later(state):
    path = next(state.glob("mounts/*/upper")).with_name(FILE)
    earlier = path.read_bytes()
    fields = read_record(str(path.parent)).as_dict() | {"version": VERSION + 1, "kind": "new", "more": 1}
    path.write_bytes(with_checksum(json.dumps(fields).encode()) * 2)
    return path, earlier


@pytest.mark.parametrize("make_later", [make_the_folder_later, make_the_record_later])
def test_every_call_is_refused_and_the_writes_stay(mounts, repo, stopped, state, make_later):
    path, earlier = make_later(state)
    before = contents(state / "mounts"), path.read_bytes(), repo.pin_list(), repo.list()
    for call in CALLS.values():
        with pytest.raises(vhs.UnsupportedError, match=REFUSAL):
            call(repo, stopped)
    assert (contents(state / "mounts"), path.read_bytes(), repo.pin_list(), repo.list()) == before

    mounts.stop_service()
    path.write_bytes(earlier)
    assert (mounts("work", stopped, writable=True) / "file").read_text() == "unsaved"


def test_no_service_is_started_in_a_later_folder(mounts, repo, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("VHS_STATE_DIR", str(state := write_tree(tmp_path / "later", {"version": ""})))
    make_the_folder_later(state)
    before = contents(state)
    assert REFUSAL in cli("host", "run", status=1).stderr
    assert REFUSAL in cli("mount", "work", mounts.new_path(), status=1).stderr
    assert contents(state) == before


def test_a_damaged_version_file_is_written_again(mounts, stopped, state):
    (state / "version").write_bytes(b"\0" * 100)
    assert (mounts("work", stopped, writable=True) / "file").read_text() == "unsaved"
    assert (state / "version").read_text() == f"{VERSION}\n"
