"""The unsaved writes that an earlier release left in a state folder."""

import json
import os
import subprocess

import pytest
from blake3 import blake3
from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

import vhs
from tests.frozen.make_mount_fixture import FOLDER
from tests.support.mounts import Mounts, mounts_under, need_mounts
from vhs.mount.state.version import VERSION

DIGESTS = {
    "1.0.0": "f55d22b2f77417ac99f124ff34d9424b5b5f57547063821c422fe05ae2a66f45",
    "1.1.0": "6b3283b3e6669fde2ab28e84333a07b4ff2ed2567860e3cd3e93002c38393c4f",
}
WRITTEN_TREE = {
    "linked": "unsaved",
    "moved/alias": "unsaved",
    "moved/edited": "saved",
    "renamed": "old folder/renamed",
}
WRITTEN_DISK = b"saved".ljust(10_000, b"o") + b"unsaved".ljust(10_000, b"o")


def texts_in(tree):
    return {str(path.relative_to(tree)): path.read_text() for path in tree.rglob("*") if path.is_file()}


def unpack(release, top):
    need_mounts()
    archive = FOLDER / f"{release}.tar.xz"
    assert blake3(archive.read_bytes()).hexdigest() == DIGESTS[release]
    subprocess.run(["tar", "--xattrs", "--xattrs-include=*", "-xf", archive, "-C", top], check=True)
    for index in top.glob("state/mounts/*/work/index"):
        os.removexattr(index, "trusted.overlay.upper")  # The upper directory's handle, on another disk.


def as_1_0_names_it(state, directory):
    return state / "mounts" / xxh3_128_hexdigest(os.fsencode(directory))


@pytest.fixture
def upgraded(tmp_path, monkeypatch):
    """The host of the fixture, moved to `tmp_path`. Its records keep the scope of the old place."""
    unpack("1.0.0", tmp_path)
    monkeypatch.setenv("VHS_STATE_DIR", str(state := tmp_path / "state"))
    renamed = {}
    for path in sorted(state.glob("mounts/*/mount.json")):
        old_top = os.path.dirname(json.loads(path.read_text())["repository"])
        path.write_text(text := path.read_text().replace(old_top, str(tmp_path)))
        renamed[path.parent.name] = path.parent.rename(as_1_0_names_it(state, json.loads(text)["directory"]))
    for mark in list(state.glob("mounts/*/users/*")):
        mark.rename(mark.with_name(renamed[mark.name].name))
    with vhs.Repository.open(tmp_path / "repo") as repo, Mounts(repo, tmp_path) as mounts:
        yield repo, mounts


def test_stopped_mounts_are_recovered_saved_and_released(upgraded, tmp_path):
    repo, mounts = upgraded
    for name in ("tree", "image"):
        with pytest.raises(vhs.ConflictError, match="unsaved writes"):
            repo.unmount(tmp_path / name)
        mounts(name, tmp_path / name, writable=True)
        assert mounts.last.recovered
        assert repo.pack(tmp_path / name, name=name).bytes_read < 10_000
        repo.unmount(tmp_path / name)

    assert texts_in(mounts.restored("tree")) == WRITTEN_TREE
    assert repo.cat("image", "disk") == WRITTEN_DISK
    assert not (mounts_under(tmp_path) or repo.pin_list() or list(tmp_path.glob("state/*/*")))


def test_stopped_mounts_are_listed_and_join_the_service_when_recovered(upgraded, tmp_path):
    repo, mounts = upgraded

    def listed():
        return {os.path.basename(each.directory): (each.state, each.unsaved) for each in repo.mounts()}

    assert listed() == {"image": ("stopped", True), "tree": ("stopped", True)}
    for name in ("tree", "image"):
        mounts(name, tmp_path / name, writable=True)
    assert repo.host_restart().mounts == 2
    assert listed() == {"image": ("running", True), "tree": ("running", True)}
    assert (tmp_path / "state/version").read_text() == f"{VERSION}\n"

    for name in ("tree", "image"):
        repo.unmount(tmp_path / name, save=True)
    assert repo.cat("tree", "linked") == b"unsaved"
    assert repo.cat("image", "disk")[10_000:].startswith(b"unsaved")
    assert not (listed() or repo.pin_list())


def test_a_repository_that_only_has_the_same_location_is_not_the_mounts(upgraded, tmp_path):
    (tmp_path / "repo").rename(tmp_path / "moved")
    with vhs.Repository.open(tmp_path / "repo", create=True) as other:
        other.pack(tmp_path / "moved", name="tree")
        (record,) = (
            path for path in tmp_path.glob("state/mounts/*/mount.json") if '/tree"' in path.read_text()
        )
        with pytest.raises(vhs.ConflictError, match="unsaved writes"):
            other.mount(json.loads(record.read_text())["snapshot"], tmp_path / "tree", writable=True)


def test_vhs_1_0_may_go_on_saving_a_mount_that_it_made(upgraded, tmp_path):
    """A save lays the blocks written since the last on that one, so both must agree on which it was."""
    repo, mounts = upgraded
    shown = mounts("image", tmp_path / "image", writable=True)
    path = as_1_0_names_it(tmp_path / "state", shown) / "mount.json"
    saves, records = [], []
    for offset in (0, 8192):
        with (shown / "disk").open("r+b") as file:
            os.pwrite(file.fileno(), b"new", offset)
        saves.append(repo.pack(shown).id)
        records.append(path.with_name("record").read_bytes())
        assert json.loads(path.read_text())["saved"] == saves[-1]
    assert "version" not in json.loads(path.read_text())
    path.with_name("record").write_bytes(records[0])  # As if vhs 1.0 had made the second save.

    assert repo.cat(repo.pack(shown), "disk") == (shown / "disk").read_bytes()


def move_records_of_1_1(top):
    """Give each mount its directory under `top`, and its folder the name that goes with that."""
    renamed = {}
    for path in sorted(top.glob("state/mounts/*/record")):
        stored = path.read_bytes()
        record = json.loads(stored.partition(b"\n")[0].partition(b" ")[2])
        text = json.dumps(record).replace(os.path.dirname(record["repository"]), str(top)).encode()
        line = b"%b %b\n" % (xxh3_64_hexdigest(text).encode(), text)
        path.write_bytes(line.ljust(len(stored) // 2) * 2)
        stem = as_1_0_names_it(top / "state", json.loads(text)["directory"])
        renamed[path.parent.name] = path.parent.rename(f"{stem}{path.parent.name[len(stem.name) :]}")
    for mark in list(top.glob("state/mounts/*/*users/*")):
        mark.rename(mark.with_name(renamed[mark.name].name))


def test_each_kind_of_mount_that_1_1_left_is_recovered_saved_and_released(tmp_path, monkeypatch):
    unpack("1.1.0", tmp_path)
    move_records_of_1_1(tmp_path)
    monkeypatch.setenv("VHS_STATE_DIR", str(tmp_path / "state"))
    trees, images = ["drive", "quota", "sibling", "tree", "view"], ["guest", "image"]
    with vhs.Repository.open(tmp_path / "repo") as repo, Mounts(repo, tmp_path) as mounts:
        assert [(each.name, each.state, each.unsaved) for each in repo.mounts()] == [
            (name, "stopped", True) for name in sorted(trees + images)
        ]
        for name in trees + images:
            shown = mounts(name, tmp_path / name, writable=True, exclusive=name == "drive")
            assert mounts.last.recovered
            assert name in images or texts_in(shown) == WRITTEN_TREE
        for name in trees + images:
            repo.unmount(tmp_path / name, save=True)
        assert [texts_in(mounts.restored(name)) for name in trees] == [WRITTEN_TREE] * len(trees)
        assert [repo.cat(name, "disk") for name in images] == [WRITTEN_DISK] * len(images)
        assert repo.cat("guest", "memory") == b"m" * 20_000
        assert not (mounts_under(tmp_path) or repo.pin_list() or list(tmp_path.glob("state/*/*")))
