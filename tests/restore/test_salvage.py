"""The restore of what damage has spared."""

import json
import os
from pathlib import Path

import pytest

import vhs
from tests.support.saves import assert_restores, cold
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.catalog.refs import resolve
from vhs.format.layout import pack_key
from vhs.snapshot.reader import Reader

SUFFIX = ".vhs-damaged"


def flip(path, at):
    with open(path, "r+b") as file:
        file.seek(at)
        byte = file.read(1)[0]
        file.seek(at)
        file.write(bytes([byte ^ 1]))


def spoil(repo, some_bytes):
    """Flip a byte where some noise is stored. That does not compress, so it can be found."""
    for pack in Path(repo.location).glob("packs/[!.]*"):
        if (at := pack.read_bytes().find(some_bytes)) >= 0:
            return flip(pack, at)
    raise AssertionError("not stored")


def pages(repo, snapshot):
    """The root and the leaves of a snapshot."""
    with repo._call() as call:
        manifest = Reader(call, resolve(call.repo, snapshot.id)).cursor
        return manifest.top, manifest.leaves()


def flip_page(repo, page):
    """Flip a byte in a page of a snapshot that was saved at level 0."""
    pack = Path(repo.location) / pack_key(page.frame.pack)
    flip(pack, page.frame.offset + page.frame_offset + page.length // 2)


def salvage(repo, snapshot, target, **options):
    with cold(repo) as host, pytest.raises(vhs.DamagedError, match=snapshot.id[:12]) as caught:
        host.restore(snapshot, target, salvage=True, **options)
    return caught.value.restored.missing


def blanked(data, ranges):
    data = bytearray(data)
    for start, stop in ranges:
        data[start:stop] = bytes(stop - start)
    return data


def test_a_whole_snapshot_salvages_exactly(repo, source, tmp_path):
    write_tree(source, {"a/file": noise(300_000), "empty": ""})
    os.link(source / "a/file", source / "link")
    assert repo.restore(repo.pack(source), tmp_path / "target", salvage=True).missing == ()
    assert_same_tree(source, tmp_path / "target")


def test_damaged_files_never_keep_their_names(repo, source, tmp_path):
    large, small, long_name = noise(3 << 20), noise(500, 1), "n" * 255
    write_tree(source, {"large": large, "small": small, f"large{SUFFIX}": "taken", "good": noise(500, 2)})
    os.link(source / "large", source / long_name)
    (source / "large").chmod(0o4755)
    saved, target = repo.pack(source, name="work", level=0), tmp_path / "target"
    spoil(repo, large[2_000_000:][:32])
    spoil(repo, small[:32])
    missing = {item.path: item for item in salvage(repo, saved, target)}
    assert missing.keys() == {"large", "small", long_name}
    assert missing["small"] == vhs.Missing(path="small", what="data", ranges=((0, 500),))
    ((start, stop),) = missing["large"].ranges
    assert start <= 2_000_000 < stop < start + 300_000
    kept = [missing[name].kept_as for name in ("large", long_name)]
    assert set(os.listdir(target)) == {"good", f"large{SUFFIX}", *kept} and len(os.listdir(target)) == 4
    for name in kept:
        assert (target / name).read_bytes() == blanked(large, [(start, stop)])
        assert (target / name).stat().st_mode & 0o7777 == 0o600
    assert (target / "good").read_bytes() == noise(500, 2)
    assert salvage(repo, saved, tmp_path / "part", path="small") == (missing["small"],)
    assert repo.restore(saved, tmp_path / "good", path="good", salvage=True).missing == ()


def test_the_stat_cache_believes_nothing_of_a_salvage(repo, source, tmp_path):
    write_tree(source, {"hit": noise(1 << 20), "good": "good"})
    saved, target = repo.pack(source, name="work", level=0), tmp_path / "target"
    spoil(repo, noise(1 << 20)[:32])
    with vhs.Repository.open(repo.location) as host:
        with pytest.raises(vhs.DamagedError):
            host.restore(saved, target, salvage=True)
        assert_restores(host, host.pack(target, name="work"), target)


def test_every_lost_page_loses_only_what_it_held(repo, source, tmp_path):
    files = {f"d{n % 30}/sub/{n}": f"{n}" for n in range(1500)}
    saved = repo.pack(write_tree(source, files), level=0)
    root, leaves = pages(repo, saved)
    assert len(leaves) > 2
    for number in (0, len(leaves) // 2, len(leaves) - 1):
        flip_page(repo, leaves[number])
        missing = salvage(repo, saved, target := tmp_path / str(number))
        flip_page(repo, leaves[number])
        found = {str(path.relative_to(target)): path for path in target.rglob("*")}
        assert all(path.read_text() == files[name] for name, path in found.items() if path.is_file())
        stand_ins = [item.path for item in missing if item.what == "metadata"]
        assert 1 + len(found) - len(stand_ins) == 1 + 60 + 1500 - leaves[number].entries
        assert ("." in stand_ins) == (number == 0)
        (gap,) = [item for item in missing if item.what == "entries"]
        assert (gap.until is None) == (number == len(leaves) - 1)
    flip_page(repo, root)
    assert vhs.Missing(path=".", what="entries") in salvage(repo, saved, tmp_path / "nothing")


@pytest.mark.parametrize("which", [0, 1, -1])
def test_an_image_outlives_any_of_its_pages(repo, tmp_path, which):
    with open(tmp_path / "disk", "wb") as file:
        for block in range(2500):
            os.pwrite(file.fileno(), noise(16, block), block << 16)
    saved = repo.pack(tmp_path / "disk", level=0)
    leaves = pages(repo, saved)[1]
    page = leaves[which]
    assert len(leaves) > 2
    flip_page(repo, page)
    (missing,) = salvage(repo, saved, tmp_path / "target")
    assert not (tmp_path / "target").exists() and missing.kept_as == f"target{SUFFIX}"
    ((start, stop),) = missing.ranges
    assert start == page.first_offset and stop - start < saved.size
    with open(tmp_path / missing.kept_as, "rb") as file:
        for block in range(2500):
            expected = bytes(16) if start <= block << 16 < stop else noise(16, block)
            assert os.pread(file.fileno(), 16, block << 16) == expected


def test_the_command_lists_what_is_missing_and_fails(repo, source, tmp_path, cli):
    repo.pack(write_tree(source, {"old": noise(500)}), name="work")
    repo.pack(write_tree(source, {"new": "new"}), name="work")
    spoil(repo, noise(500)[:32])
    assert "--salvage" in cli("restore", "work", tmp_path / "failed", status=1).stderr
    done = cli("restore", "work", tmp_path / "target", "--salvage", status=1)
    assert done.stdout == "missing  old\n" and done.stderr.count("\n") == 1
    assert os.listdir(tmp_path / "target") == ["new"]
    rehearsed = cli("restore", "work", tmp_path / "dry", "--salvage", "--dry-run", "--json", status=1)
    assert json.loads(rehearsed.stdout)["missing"][0]["path"] == "old" and not (tmp_path / "dry").exists()
    cli("restore", "work", source, "--salvage", "--overwrite", status=2)
    assert "not empty" in cli("restore", "work", source, "--salvage", status=1).stderr
