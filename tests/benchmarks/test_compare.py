"""The comparison must see every difference that a tool's fidelity covers."""

import os
from collections.abc import Callable
from pathlib import Path

import pytest

from benchmarks.compare import Fidelity, differences, fingerprint, require_equal, require_equal_by_folder
from benchmarks.errors import BenchmarkError
from benchmarks.programs import copy_exactly

MTIME_NS = 1_700_000_000_000_000_500
MIB = 1 << 20


def reset_times(tree: Path) -> None:
    for path in (tree, *tree.rglob("*")):
        os.utime(path, ns=(MTIME_NS, MTIME_NS), follow_symlinks=False)


@pytest.fixture
def source(tmp_path: Path) -> Path:
    tree = tmp_path / "source"
    (tree / "folder/empty").mkdir(parents=True)
    (tree / "folder/file").write_bytes(b"content")
    (tree / "folder/file").chmod(0o644)
    (tree / "hard-link").hardlink_to(tree / "folder/file")
    (tree / "symlink").symlink_to("folder/file")
    reset_times(tree)
    return tree


def retarget_symlink(tree: Path) -> None:
    (tree / "symlink").unlink()
    (tree / "symlink").symlink_to("hard-link")


def split_hard_link(tree: Path) -> None:
    (tree / "hard-link").unlink()
    copy_exactly(tree / "folder/file", tree / "hard-link")


def fidelities_that_notice(source: Path, copy: Path) -> set[Fidelity]:
    return {
        fidelity for fidelity in Fidelity if differences(fingerprint(source), fingerprint(copy), fidelity)
    }


ALL, NOT_CONTENT, ONLY_EXACT = set(Fidelity), {Fidelity.ORDINARY, Fidelity.EXACT}, {Fidelity.EXACT}
CHANGES = {
    "nothing": (lambda tree: None, set()),
    "one byte": (lambda tree: (tree / "folder/file").write_bytes(b"cOntent"), ALL),
    "trailing zeros": (lambda tree: os.truncate(tree / "folder/file", 100), ALL),
    "missing file": (lambda tree: (tree / "hard-link").unlink(), ALL),
    "extra file": (lambda tree: (tree / "folder/empty/new").touch(), ALL),
    "link target": (retarget_symlink, ALL),
    "missing directory": (lambda tree: (tree / "folder/empty").rmdir(), NOT_CONTENT),
    "mode": (lambda tree: (tree / "folder/file").chmod(0o600), NOT_CONTENT),
    "top mode": (lambda tree: tree.chmod(0o711), ONLY_EXACT),
    "hard link": (split_hard_link, ONLY_EXACT),
}


@pytest.mark.parametrize(("change", "noticed_by"), CHANGES.values(), ids=CHANGES)
def test_tree_change(source: Path, change: Callable[[Path], object], noticed_by: set[Fidelity]) -> None:
    copy = copy_exactly(source, source.with_name("copy"))
    change(copy)
    reset_times(copy)
    assert fidelities_that_notice(source, copy) == noticed_by


@pytest.mark.parametrize(("shift_ns", "noticed_by"), [(1, ONLY_EXACT), (10**9, NOT_CONTENT)])
def test_time_change(source: Path, shift_ns: int, noticed_by: set[Fidelity]) -> None:
    copy = copy_exactly(source, source.with_name("copy"))
    os.utime(copy / "folder/file", ns=(MTIME_NS, MTIME_NS + shift_ns))
    assert fidelities_that_notice(source, copy) == noticed_by


def write_image(path: Path, writes: dict[int, bytes], size: int = 8 * MIB) -> Path:
    with path.open("wb") as image:
        image.truncate(size)
        for offset, data in writes.items():
            image.seek(offset)
            image.write(data)
    return path


@pytest.mark.parametrize(
    ("writes", "size"),
    [
        pytest.param({MIB: b"dAta"}, 8 * MIB, id="changed byte"),
        pytest.param({}, 8 * MIB, id="data became a hole"),
        pytest.param({MIB: b"data", 8 * MIB - 1: b"x"}, 8 * MIB, id="a hole became data"),
        pytest.param({2 * MIB: b"data"}, 8 * MIB, id="moved data"),
        pytest.param({MIB: b"data"}, 7 * MIB, id="shorter last hole"),
    ],
)
def test_image_change(tmp_path: Path, writes: dict[int, bytes], size: int) -> None:
    expected = fingerprint(write_image(tmp_path / "source", {MIB: b"data"}))
    with pytest.raises(BenchmarkError, match="differs in content"):
        require_equal(expected, write_image(tmp_path / "copy", writes, size), Fidelity.ORDINARY)


def test_written_zeros_equal_a_hole(tmp_path: Path) -> None:
    expected = fingerprint(write_image(tmp_path / "source", {MIB + 9000: b"data"}))
    filled = write_image(tmp_path / "copy", {0: bytes(8 * MIB), MIB + 9000: b"data"})
    require_equal(expected, filled, Fidelity.ORDINARY)


def test_absent_result(source: Path) -> None:
    with pytest.raises(BenchmarkError, match="nothing was restored"):
        require_equal(fingerprint(source), source.with_name("absent"), Fidelity.CONTENT)


@pytest.mark.parametrize("changed", ["folder/empty/new", "new"])
def test_comparing_by_folder_sees_every_level(source: Path, changed: str) -> None:
    copy = copy_exactly(source, source.with_name("copy"))
    require_equal_by_folder(source, copy, Fidelity.EXACT)
    (copy / changed).touch()
    reset_times(copy)
    with pytest.raises(BenchmarkError, match="new: not in the source"):
        require_equal_by_folder(source, copy, Fidelity.EXACT)
