"""The keys of a repository's objects."""

from __future__ import annotations

CONFIG = "config"
CONTROL = "gc"
PACKS = "packs/"
SNAPSHOTS = "snapshots/"
NAMES = "names/"
PINS = "pins/"
ROOT_PREFIXES = (SNAPSHOTS, NAMES, PINS)
MARKERS = "log/"
PREFETCH = "prefetch/"  # Followed by the key of the root that was mounted.
WRITERS = "writers/"
RECEIPTS = "receipts/"
REBUILDS = "rebuilds/"

PACK_ID_SIZE = 16
WRITER_ID_SIZE = 12
SNAPSHOT_ID_SIZE = 32

# Markers of the whole repository go in a folder for each 18 minutes, so that on a local disk the newest
# are found without listing the rest.
_MARKER_FOLDER_DIGITS = 6


def pack_id(writer: bytes, serial: int) -> bytes:
    return writer + serial.to_bytes(PACK_ID_SIZE - WRITER_ID_SIZE, "big")


def pack_key(pack: bytes) -> str:
    return PACKS + pack.hex()


def receipt_key(pack: bytes) -> str:
    return RECEIPTS + pack.hex()


def pack_of(key: str, prefix: str = PACKS) -> bytes | None:
    """The pack that a key under `prefix` is named for, or None if vhs did not make that key."""
    digits = key.removeprefix(prefix)
    return bytes.fromhex(digits) if len(digits) == 2 * PACK_ID_SIZE and is_hex(digits) else None


def snapshot_key(snapshot_id: str) -> str:
    return SNAPSHOTS + snapshot_id


def name_key(spelling: str) -> str:
    """The key of a name's root. `spelling`, here and below, is what `Protection.spell` gives for a name."""
    return NAMES + spelling


def marker_prefix(spelling: str | None) -> str:
    return f"{MARKERS}all/" if spelling is None else f"{MARKERS}name/{spelling}/"


def marker_position(time_ns: int, snapshot_id: str) -> str:
    """The part of a marker's key that sorts it, newest first."""
    return f"{(1 << 64) - 1 - time_ns:016x}-{snapshot_id}"


def marker_key(spelling: str | None, position: str) -> str:
    if spelling is None:
        position = f"{position[:_MARKER_FOLDER_DIGITS]}/{position[_MARKER_FOLDER_DIGITS:]}"
    return marker_prefix(spelling) + position


def image_marker_prefix(spelling: str) -> str:
    return f"{MARKERS}image/{spelling}/"


def position_of_marker(spelling: str | None, key: str) -> str:
    return key.removeprefix(marker_prefix(spelling)).replace("/", "")


def is_hex(text: str) -> bool:
    return bool(text) and not text.strip("0123456789abcdef")


def is_marker_position(text: str) -> bool:
    time, _, snapshot_id = text.partition("-")
    return len(time) == 16 and len(snapshot_id) == 2 * SNAPSHOT_ID_SIZE and is_hex(time + snapshot_id)
