"""Check a restored tree or image against its source, using nothing of vhs."""

import errno
import multiprocessing
import os
import stat
from collections.abc import Iterable
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_128

from benchmarks.errors import BenchmarkError
from benchmarks.files import BLOCK_BYTES, data_blocks, entries_under
from benchmarks.programs import CORES

TOP = "."
_ZEROS = bytes(BLOCK_BYTES)


class Fidelity(Enum):
    """How much a tool promises to bring back."""

    # The bytes of files and the targets of links, outside `.git`.
    CONTENT = auto()
    # Also directories, modes and whole-second times; of an image only the bytes.
    ORDINARY = auto()
    # Also nanoseconds, owners, extended attributes, hard links and the top entry's own metadata.
    EXACT = auto()


class Entry(NamedTuple):
    kind: int
    content: str
    mode: int
    mtime_ns: int
    owner: tuple[int, int] | None
    xattrs: dict[str, bytes]
    first_hard_link: str


Fingerprint = dict[str, Entry]


def fingerprint(path: Path) -> Fingerprint:
    """Describe a tree, or one file, by relative path."""
    paths = {TOP: str(path)}
    if stat.S_ISDIR(path.lstat().st_mode):
        paths |= {entry.path.removeprefix(f"{path}/"): entry.path for entry in entries_under(path)}
    return _describe(paths)


def fingerprint_of_some(tree: Path, names: Iterable[str]) -> Fingerprint:
    """Describe just these entries. Hard links to any others go unnoticed."""
    return _describe({name: os.path.join(tree, name) for name in names})


def _describe(paths: dict[str, str]) -> Fingerprint:
    first_names: dict[tuple[int, int], str] = {}
    described = {}
    for name, full_path in paths.items():
        status = os.lstat(full_path)
        described[name] = Entry(
            kind=stat.S_IFMT(status.st_mode),
            content=_content(full_path, status),
            mode=stat.S_IMODE(status.st_mode),
            mtime_ns=status.st_mtime_ns,
            # Only root can give a restored file to its owner.
            owner=(status.st_uid, status.st_gid) if os.geteuid() == 0 else None,
            xattrs=_xattrs(full_path),
            first_hard_link=first_names.setdefault((status.st_dev, status.st_ino), name),
        )
    return described


def differences(expected: Fingerprint, actual: Fingerprint, fidelity: Fidelity) -> list[str]:
    # Entries that are equal in every aspect need no closer look.
    same = {name for name, entry in expected.items() if actual.get(name) == entry}
    expected, actual = ({name: side[name] for name in side.keys() - same} for side in (expected, actual))
    wanted, found = _promised(expected, fidelity), _promised(actual, fidelity)
    lines = [f"{name}: missing" for name in wanted.keys() - found.keys()]
    lines += [f"{name}: not in the source" for name in found.keys() - wanted.keys()]
    for name in wanted.keys() & found.keys():
        if aspects := [aspect for aspect, value in wanted[name].items() if found[name][aspect] != value]:
            lines.append(f"{name}: differs in {', '.join(aspects)}")
    return sorted(lines)


def require_equal(expected: Fingerprint, restored: Path, fidelity: Fidelity) -> None:
    if not os.path.lexists(restored):
        raise BenchmarkError(f"nothing was restored to {restored}")
    _refuse(differences(expected, fingerprint(restored), fidelity))


def require_equal_by_folder(source: Path, restored: Path, fidelity: Fidelity) -> None:
    """For a tree too large to describe at once: compare each folder of its top alone, on every core.

    That the same files are hard links is checked only within each.
    """
    tops = [fingerprint_of_some(tree, [TOP, *sorted(os.listdir(tree))]) for tree in (source, restored)]
    _refuse(differences(tops[0], tops[1], fidelity))
    folders = [(source / name, restored / name, fidelity) for name in tops[0] if name != TOP]
    with multiprocessing.get_context("spawn").Pool(CORES) as pool:
        pool.starmap(_require_equal_trees, folders, chunksize=1)


def _require_equal_trees(source: Path, restored: Path, fidelity: Fidelity) -> None:
    require_equal(fingerprint(source), restored, fidelity)


def _refuse(lines: list[str]) -> None:
    if lines:
        examples = "\n".join(lines[:5])
        raise BenchmarkError(f"the result differs from its source in {len(lines)} entries:\n{examples}")


def _promised(entries: Fingerprint, fidelity: Fidelity) -> dict[str, dict[str, object]]:
    promised: dict[str, dict[str, object]] = {}
    for name, entry in entries.items():
        content: dict[str, object] = {"kind": entry.kind, "content": entry.content}
        if fidelity is Fidelity.EXACT:
            promised[name] = entry._asdict()
        elif fidelity is Fidelity.ORDINARY and name != TOP:
            promised[name] = content | {"mode": entry.mode, "mtime": entry.mtime_ns // 10**9}
        elif name == TOP or (entry.kind != stat.S_IFDIR and ".git" not in name.split("/")):
            promised[name] = content
    return promised


def _content(path: str, status: os.stat_result) -> str:
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(path)
    if not stat.S_ISREG(status.st_mode):
        return str(status.st_rdev)
    # Blocks of zeros are left out so that a hole and written zeros compare equal, and holes cost nothing.
    digest = xxh3_128(status.st_size.to_bytes(8))
    for offset, block in data_blocks(path):
        if not _ZEROS.startswith(block):
            digest.update(offset.to_bytes(8))
            digest.update(block)
    return digest.hexdigest()


def _xattrs(path: str) -> dict[str, bytes]:
    try:
        names = os.listxattr(path, follow_symlinks=False)
    except OSError as error:
        if error.errno == errno.ENOTSUP:
            return {}
        raise
    return {name: os.getxattr(path, name, follow_symlinks=False) for name in names}
