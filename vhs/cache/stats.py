"""The stat cache: what a directory looked like when it last equalled a manifest.

It only ever says what content a path has. Where that content is stored comes from a live root.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence
from contextlib import suppress

from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from vhs import _core
from vhs.cache.folder import CacheFolder
from vhs.errors import DamagedError
from vhs.format.protection import Protection
from vhs.format.snapshots import SnapshotRecord
from vhs.runtime.mount_table import mount_id_of, mount_of, read_whole
from vhs.value import Value

_HEADER = struct.Struct("<32s32sQQ")  # Its size keeps the nodes after it aligned.

# File systems whose ctime is this kernel's, and moves with every change. Any other is read in full:
# tmpfs, for one, never notices a write through a mapping.
_EXT, _XFS, _BTRFS, _F2FS, _BCACHEFS = 0xEF53, 0x58465342, 0x9123683E, 0xF2F52010, 0xCA451A4E
_DEPENDABLE = {_EXT, _XFS, _BTRFS, _F2FS, _BCACHEFS}
_OVERLAY = 0x794C7630

Origin = tuple[bytes, int, int]  # A name, a descriptor and one of `_core.TRUST_*`.
IdRanges = list[tuple[int, int, int]]


def trust_of(directory: int) -> int:
    """Say how far an unchanged stat can be trusted under this directory."""
    with suppress(OSError):
        kind = _core.file_system_type(directory)
        if kind in _DEPENDABLE:
            return _core.TRUST_LEASE
        if kind == _OVERLAY and _overlay_flushes(directory):
            return _core.TRUST_FLUSH
    return _core.TRUST_NEVER


def _mount_identity(directory: int) -> object:
    """Tell a mount from a later one in its place, which may have its device, inode numbers and times."""
    return _core.unique_mount_id(directory) or mount_of(directory) or mount_id_of(directory)


def _overlay_flushes(directory: int) -> bool:
    mount = mount_of(directory)
    if not mount or b"volatile" in mount.options or mount.options.get(b"fsync") == b"volatile":
        return False
    try:
        upper = os.open(mount.upper or b"", os.O_PATH)
    except OSError:
        return True  # Read-only, or inside a container, whose runtime keeps its layers on disk.
    try:
        return _core.file_system_type(upper) in _DEPENDABLE
    finally:
        os.close(upper)


class CachedTree(Value):
    """A directory as the stat cache last saw it. The default is empty."""

    snapshot_id: str = ""
    content_id: bytes = b""  # Of that snapshot's manifest.
    same_ids: bool = False  # Whether user and group IDs were mapped as they are now.
    nodes: bytes | memoryview = b""
    names: bytes | memoryview = b""


class StatCache:
    """The entry for one source or target, as of this boot and this mount. It holds names, so it is sealed.

    `owner` tells apart directories that may have had the same inode in turn, and mean different things.
    """

    def __init__(
        self,
        folder: CacheFolder,
        scope: str,
        protection: Protection,
        origins: Sequence[Origin],
        idmap: IdRanges,
        owner: str = "",
    ) -> None:
        self._folder = folder
        self._protection = protection
        self._idmap = xxh3_64_intdigest(repr(sorted(idmap)).encode())
        self._name = None
        if any(trust for _, _, trust in origins):
            try:
                identity = [read_whole(b"/proc/sys/kernel/random/boot_id"), owner.encode()]
                for name, directory, trust in origins:
                    status = os.fstat(directory)
                    place = (_mount_identity(directory), status.st_dev, status.st_ino) if trust else ()
                    identity.append(repr((name, place)).encode())
            except (OSError, IndexError):
                return
            self._name = f"{scope}/stats/{xxh3_128_hexdigest(b''.join(identity))}"

    def load(self) -> CachedTree:
        data = self._read()
        if data is None or len(data) < _HEADER.size:
            return CachedTree()
        snapshot_id, content_id, idmap, size = _HEADER.unpack_from(data)
        return CachedTree(
            snapshot_id=snapshot_id.hex(),
            content_id=content_id,
            same_ids=idmap == self._idmap,
            nodes=data[_HEADER.size : _HEADER.size + size],
            names=data[_HEADER.size + size :],
        )

    def _read(self) -> memoryview | None:
        if not self._name or (stored := self._folder.read(self._name)) is None:
            return None
        try:
            return memoryview(self._protection.unseal(stored, self._name))
        except DamagedError:
            return None

    def store(self, snapshot: SnapshotRecord, listing: tuple[memoryview, memoryview]) -> None:
        if self._name:
            nodes, names = listing
            header = _HEADER.pack(
                bytes.fromhex(snapshot.id), snapshot.manifest.content_id, self._idmap, len(nodes)
            )
            parts: list[bytes | memoryview] = [header, nodes, names]
            if self._protection.encrypted:  # Only then is the copy worth making.
                parts = [self._protection.seal(b"".join(parts), self._name)]
            self._folder.write(self._name, parts)
