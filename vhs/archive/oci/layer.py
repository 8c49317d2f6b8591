"""The reader of one layer, which computes its digests, and the paths that upper layers hide."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from vhs.archive.compression import NAMES, decoder_of
from vhs.archive.limits import Limits
from vhs.archive.member import WHITEOUT, Member
from vhs.archive.oci.changeset import OPAQUE
from vhs.archive.streams import Reader
from vhs.archive.tar.reader import TarReader
from vhs.save.intake import Intake

_MAX_DEPTH = 64  # Looking further would let very deep paths take quadratic time.

Wanted = Callable[[bytes], bool]


class Layer(NamedTuple):
    members: list[Member]
    digest: str  # Of the blob.
    diff_id: str  # Of the tar in it.
    compression: str | None


class _Digest:
    def __init__(self, algorithm: str) -> None:
        self._state = hashlib.new(algorithm)

    def watch(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self._state.update(block)
            yield block

    def __str__(self) -> str:
        return f"{self._state.name}:{self._state.hexdigest()}"


def read_layer(
    blocks: Iterable[bytes], algorithms: tuple[str, str], wanted: Wanted, intake: Intake, limits: Limits
) -> Layer:
    """Read a layer, storing the data of `wanted` paths. `algorithms` are the digest's and the diff ID's."""
    digest, diff_id = map(_Digest, algorithms)
    blob = Reader(digest.watch(blocks))
    decode = decoder_of(blob)
    if decode or algorithms[0] != algorithms[1]:
        plain = diff_id.watch(decode(blob) if decode else blob.rest())
    else:
        plain, diff_id = blob.rest(), digest
    tar = TarReader(Reader(limits.metered(plain)), limits, is_layer=True)
    members = []
    for member in tar:
        if member.has_data and wanted(member.path):
            member.extents = tar.store_data(intake, limits)
        members.append(member)
    return Layer(members, str(digest), str(diff_id), NAMES[decode] if decode else None)


class HiddenPaths:
    """The paths that upper layers hide. It goes by spelling, so links can prove it wrong."""

    def __init__(self) -> None:
        self._files: set[bytes] = set()
        self._folders: set[bytes] = set()  # All that is under these.

    def add(self, members: Iterable[Member]) -> None:
        for member in members:
            folder, slash, name = member.path.rpartition(b"/")
            if name == OPAQUE:
                self._folders.add(folder)
                continue
            path = folder + slash + name.removeprefix(WHITEOUT)
            self._files.add(path)
            if path != member.path or not member.is_directory:
                self._folders.add(path)

    def is_visible(self, path: bytes) -> bool:
        if path in self._files:
            return False
        folder = b""
        for name in path.split(b"/", _MAX_DEPTH):
            if folder in self._folders:
                return False
            folder = folder + b"/" + name if folder else name
        return True
