"""The record of one saved state, which every root that keeps it alive holds a copy of."""

from __future__ import annotations

import os
import time

from vhs import _core
from vhs.format import limits, wire
from vhs.format.layout import SNAPSHOT_ID_SIZE
from vhs.format.pages import USAGE_SIZE, PageRef, decode_refs, encode_refs, pack_usage
from vhs.format.paths import is_valid_name
from vhs.format.protection import Protection
from vhs.value import Value

_DOMAIN = b"vhs snapshot"
NONCE_SIZE = 16
_SLACK_SIZE = 8
MAX_CONFIG = 1 << 20


def time_after(*earlier_ns: int) -> int:
    """Give the time of a new snapshot: now, but after its parents even if this host's clock is behind."""
    return min(max([time.time_ns(), *(each + 1 for each in earlier_ns)]), wire.MAX_NUMBER)


class Exclusions(Value):
    """The rules, in gitignore syntax, by which a save left paths out."""

    patterns: bytes = b""
    ignore_files: tuple[tuple[bytes, bytes], ...] = ()  # Each directory's path with its `.vhsignore`.

    def are_too_large(self) -> bool:
        size = sum(len(path) + len(text) + _core.IGNORE_FILE_OVERHEAD for path, text in self.ignore_files)
        return max(size, len(self.patterns)) > _core.MAX_IGNORE_BYTES


def encode_id(snapshot_id: str | None) -> bytes:
    return wire.string(bytes.fromhex(snapshot_id or ""))


def decode_id(reader: wire.Reader, what: str) -> str | None:
    if len(found := reader.string()) not in (0, SNAPSHOT_ID_SIZE):
        raise reader.malformed(f"its {what} is invalid")
    return found.hex() or None


class Annex(Value):
    """The fields that end an identity, if any is set. vhs 1.0 keeps them without reading them."""

    second_parent: str | None = None
    config: bytes = b""  # A JSON object, unchecked; or nothing for an empty one.
    image: str = ""  # The digest of a container image whose layers unpack to just this manifest.

    def encode(self) -> bytes:
        if not (self.second_parent or self.config or self.image):
            return b""
        return encode_id(self.second_parent) + wire.string(self.config) + wire.text(self.image)

    @staticmethod
    def decode(reader: wire.Reader) -> Annex:
        if reader.at_end():
            return _NO_ANNEX
        annex = Annex(
            second_parent=decode_id(reader, "second parent"), config=reader.string(), image=reader.text()
        )
        if len(annex.config) > MAX_CONFIG:
            raise reader.malformed("its config is too large")
        return annex


_NO_ANNEX = Annex()


class SnapshotRecord(Value):
    """A stored snapshot. `id` hashes `identity`, which holds all but `slack` and the manifest's placement."""

    id: str
    identity: bytes
    parent: str | None
    time_ns: int
    file_name: bytes  # The name of the one file that is the whole snapshot; empty for a tree.
    exclusions: Exclusions
    manifest: PageRef
    annex: Annex = _NO_ANNEX
    slack: int = 0  # An estimate of the bytes that it does not use in the frames that it needs.

    @staticmethod
    def create(
        protection: Protection,
        manifest: PageRef,
        parent: str | None,
        time_ns: int,
        file_name: bytes,
        exclusions: Exclusions,
        annex: Annex = _NO_ANNEX,
        nonce: bytes | None = None,
    ) -> SnapshotRecord:
        if exclusions.are_too_large():
            raise limits.too_large_to_save(f"over {_core.MAX_IGNORE_BYTES:,} bytes of exclusions")
        content, placement = encode_refs([manifest])
        files = sorted(exclusions.ignore_files)
        fields = (
            nonce or os.urandom(NONCE_SIZE),
            wire.number(time_ns),
            encode_id(parent),
            wire.string(file_name),
            wire.string(exclusions.patterns),
            wire.sequence(wire.string(directory) + wire.string(text) for directory, text in files),
            wire.string(content),
            annex.encode(),
        )
        return SnapshotRecord.decode(
            b"".join(fields), placement + bytes(_SLACK_SIZE), protection, "a new snapshot"
        )

    def packs(self) -> dict[bytes, int]:
        """Every pack that the snapshot needs, with about how many of its bytes."""
        return pack_usage([self.manifest])

    def placement(self) -> bytes:
        slack = min(self.slack, wire.MAX_NUMBER)
        return encode_refs([self.manifest])[1] + slack.to_bytes(_SLACK_SIZE, "little")

    @staticmethod
    def decode(identity: bytes, placement: bytes, protection: Protection, what: str) -> SnapshotRecord:
        reader = wire.Reader(identity, what)
        reader.fixed(NONCE_SIZE)
        time_ns, parent = reader.number(), decode_id(reader, "parent")
        file_name, patterns = reader.string(), reader.string()
        most_files = _core.MAX_IGNORE_BYTES // _core.IGNORE_FILE_OVERHEAD
        files = tuple((reader.string(), reader.string()) for _ in reader.count(most_files))
        exclusions = Exclusions(patterns=patterns, ignore_files=files)
        if exclusions.are_too_large():
            raise reader.malformed("its exclusions are too large")
        manifest, *others = decode_refs(reader.string(), placement[:-_SLACK_SIZE], what)
        if others or manifest[:2] != (b"", 0):
            raise reader.malformed("its manifest is invalid")
        if len(manifest.usage) > limits.MAX_PACKS * USAGE_SIZE:
            raise reader.malformed(f"it needs over {limits.MAX_PACKS:,} packs")
        if (file_name and not is_valid_name(file_name)) or list(files) != sorted(files):
            raise reader.malformed("its file name or its exclusions are invalid")
        return SnapshotRecord(
            id=protection.digest(_DOMAIN + identity).hex(),
            identity=identity,
            parent=parent,
            time_ns=time_ns,
            file_name=file_name,
            exclusions=exclusions,
            manifest=manifest,
            annex=Annex.decode(reader),
            slack=int.from_bytes(placement[-_SLACK_SIZE:], "little"),
        )
