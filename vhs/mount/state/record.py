"""A mount's record, in a file that can be rewritten on a full disk.

The file has two halves, each a checksum, the record as JSON, and padding. They are overwritten in turn, so a
write needs no new block or inode, and one half is whole wherever it stops.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import Literal, get_args

from xxhash import xxh3_64_hexdigest

from vhs.catalog.pins import MAX_NAMES
from vhs.mount import system
from vhs.mount.state.version import VERSION, too_new
from vhs.value import Value

# A tree is an overlay on a "lower", which it shares. Each of the others is a FUSE mount of its own.
Kind = Literal["read-only", "images", "tree", "read-only-tree", "lower"]

FILE = "record"
# The JSON alone. vhs 1.0 may go on saving a mount that it made, so this is kept up to date, and believed.
FILE_OF_VERSION_1 = "mount.json"
_FIELDS_OF_VERSION_1 = (
    "directory kind repository scope snapshot pin pid saved recovered images only_image clean"
)

_BLOCK = 4096
_ROOM_TO_GROW = 8192


class MountRecord(Value):
    directory: str
    kind: Kind
    repository: str
    scope: str
    snapshot: str
    version: int = 1  # Of the state folder's layout, as the vhs that last mounted it knew that.
    namespace: int = 0  # The mount namespace that it was made in.
    pin: str | None = None
    pid: int = 0
    unused: bool = False  # It has yet to be put on its directory, so nothing can have been written.
    saved: str | None = None  # The snapshot that it was last saved as.
    names: dict[str, str] | None = None  # Where it found or left each name, the latest last.
    recovered: bool = False  # Since the last save.
    images: list[int] | None = None  # The node numbers of those that can be written to.
    read_only: list[str] | None = None  # The names of the parts that were asked to be.
    shared: list[int] | None = None  # The nodes that are shown from the data layer.
    overridden: list[str] | None = None  # The parts that its last save does not have as the mount shows them.
    only_image: str | None = None  # Its path, if the snapshot is one file.
    clean: str | None = None  # The fingerprint of what was written, when it last had nothing to save.
    excluded: str | None = None  # Says which written files the last save left out.
    name: str | None = None  # The one that was mounted.
    lease: str | None = None  # The token, if it is that name's one writer.
    save_every_ns: int | None = None
    conflict: str | None = None  # The snapshot that was kept when its last save could not move the name.
    save_error: str | None = None  # Why the last periodic save failed.
    quota: int | None = None
    idmap: list[list[int]] | None = None
    suid: bool = False
    outage_wait_ns: int = 0
    lower_id: str | None = None  # Tells the mount of a lower layer from a later one in its place.
    base: str | None = None  # The name of the EROFS image that a tree lies on, unless it lies on a view.
    delta: str | None = None  # The ID of the image between that and the upper layer.
    has_links: bool = True  # Unless its lower layers are known to have no hard link.
    wants_base: bool = False  # It lies on a view only because it had no base yet.

    @property
    def writable(self) -> bool:
        return self.kind not in ("read-only", "read-only-tree", "lower")

    @property
    def on_data_layer(self) -> bool:
        return bool(self.base or self.shared)

    @property
    def id_ranges(self) -> list[tuple[int, int, int]]:
        return [(saved, shown, count) for saved, shown, count in self.idmap or ()]

    @property
    def flags_to_recover(self) -> str:
        """The flags of `vhs mount` that bring back a stopped mount's writes, and its work as a drive."""
        saves = f" --save-every {self.save_every_ns // 10**6}ms" if self.save_every_ns else ""
        return "--writable" + " --exclusive" * bool(self.lease) + saves

    def own_snapshots(self) -> set[str]:
        """Give the IDs of the mounted snapshot and of the saves that the record remembers."""
        return {self.snapshot, self.saved or self.snapshot, *(self.names or {}).values()}

    def with_name(self, name: str | None, snapshot_id: str) -> MountRecord:
        if name is None:
            return self
        others = [item for item in (self.names or {}).items() if item[0] != name]
        names = dict([*others, (name, snapshot_id)][-MAX_NAMES:])
        mounted = {key: value for key, value in others if key == self.name}  # Which is never forgotten.
        return self.replace(names=names if self.name in names else mounted | names)

    def checked(self) -> MountRecord:
        optional: tuple[object, ...] = (self.pin, self.saved, self.only_image, self.clean, self.excluded)
        optional += (
            self.name,
            self.lease,
            self.conflict,
            self.save_error,
            self.lower_id,
            self.base,
            self.delta,
        )
        texts = (
            self.directory,
            self.repository,
            self.scope,
            self.snapshot,
            *(self.read_only or ()),
            *(self.overridden or ()),
        )
        numbers = (
            self.version,
            self.namespace,
            self.pid,
            *(self.images or ()),
            *(self.shared or ()),
            self.outage_wait_ns,
            self.quota or 0,
            self.save_every_ns or 0,
            *(number for item in self.idmap or () for number in item),
        )
        if not (
            self.kind in get_args(Kind)
            and all(len(item) == 3 for item in self.idmap or ())
            and isinstance(self.names or {}, dict)
            and all(isinstance(text, str) for text in (*texts, *(self.names or {}).values()))
            and all(isinstance(text, str | None) for text in optional)
            and all(isinstance(number, int) for number in numbers)
        ):
            raise TypeError("a field has the wrong type")
        bytes.fromhex(
            (self.lease or "") + (self.delta or "") + (self.base or "").rpartition("-")[2]
        )  # Or raise.
        return self


def read_record(folder: str) -> MountRecord | None:
    """Read a folder's record, if any. Damage raises `ValueError`, `TypeError` or `RecursionError`."""
    record = None
    if (stored := _read(f"{folder}/{FILE}")) is not None:
        middle = len(stored) // 2
        record = _parsed(_text_in(stored[:middle]) or _text_in(stored[middle:]))
    if (stored := _read(f"{folder}/{FILE_OF_VERSION_1}")) is None:
        return record
    shared = _parsed(stored)
    if record is None or record.pid != shared.pid:  # Then vhs 1.0 has recovered it.
        return shared
    return record.replace(**_known_to_version_1(shared))


def _parsed(text: bytes) -> MountRecord:
    fields = json.loads(text)
    if isinstance(fields, dict) and isinstance(version := fields.get("version"), int) and version > VERSION:
        raise too_new(version, "a mount in the state folder")
    return MountRecord(**fields).checked()


def _known_to_version_1(record: MountRecord) -> dict[str, object]:
    return {name: getattr(record, name) for name in _FIELDS_OF_VERSION_1.split()}


def write_record(folder: str, record: MountRecord, is_settled: bool = False) -> bool:
    """Write a record durably, since it is the way back to a pin and to unsaved writes.

    Return whether the file was made anew. Both halves are then on the disk, which the next write may be told
    by `is_settled`, to save a sync.
    """
    path, line = f"{folder}/{FILE}", with_checksum(json.dumps(record.as_dict()).encode())
    stored = _read(path) or b""
    if is_new := len(line) > (half := len(stored) // 2):
        _replace(path, line.ljust((len(line) + _ROOM_TO_GROW) // _BLOCK * _BLOCK) * 2, record.writable)
    elif is_settled:  # Readers take the first half, and the next write begins with the second.
        _write(path, 0, [(0, line.ljust(half)), (half, line.ljust(half))], await_last=False)
    else:
        in_turn = (half, 0) if _text_in(stored[:half]) else (0, half)  # The half that readers take goes last.
        _write(path, 0, [(offset, line.ljust(half)) for offset in in_turn])
    if system.status_of(path := f"{folder}/{FILE_OF_VERSION_1}"):
        _replace(path, json.dumps(_known_to_version_1(record)).encode(), record.writable)
    return is_new


def _replace(path: str, data: bytes, sync_folder: bool) -> None:
    _write(f"{path}.new", os.O_CREAT | os.O_TRUNC, [(0, data)])
    os.rename(f"{path}.new", path)
    if sync_folder:
        descriptor = os.open(os.path.dirname(path), os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_record(folder: str) -> None:
    for name in (FILE, FILE_OF_VERSION_1):  # The one that may be outdated must never be left alone.
        with suppress(FileNotFoundError):
            os.unlink(f"{folder}/{name}")


def with_checksum(text: bytes) -> bytes:
    return b"%b %b\n" % (xxh3_64_hexdigest(text).encode(), text)


def _text_in(half: bytes) -> bytes:
    """Give the JSON, or nothing if the half is torn."""
    text = half.partition(b"\n")[0].partition(b" ")[2]
    return text if half.startswith(with_checksum(text)) else b""


def _read(path: str) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except FileNotFoundError:
        return None


def _write(path: str, flags: int, pieces: list[tuple[int, bytes]], await_last: bool = True) -> None:
    file = os.open(path, os.O_WRONLY | flags, 0o600)
    try:
        for number, (offset, data) in enumerate(pieces, 1):
            system.write_all(file, data, offset)
            if await_last or number < len(pieces):
                os.fdatasync(file)
            else:
                os.posix_fadvise(file, offset, len(data), os.POSIX_FADV_DONTNEED)  # This starts the write.
    finally:
        os.close(file)
