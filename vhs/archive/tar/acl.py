"""POSIX ACLs: the text that pax headers carry, and the bytes that Linux keeps in an xattr."""

from __future__ import annotations

import grp
import os
import pwd
import struct
from functools import lru_cache

from vhs.runtime.messages import printable

ACCESS, DEFAULT = b"system.posix_acl_access", b"system.posix_acl_default"

_VERSION = struct.pack("<I", 2)
_ENTRY = struct.Struct("<HHI")
_NO_ID = (1 << 32) - 1
_OWNER, _USER, _OWNING_GROUP, _GROUP, _MASK, _OTHER = 1, 2, 4, 8, 16, 32
_WORDS = {_OWNER: b"user", _USER: b"user", _OWNING_GROUP: b"group", _GROUP: b"group"}
_WORDS |= {_MASK: b"mask", _OTHER: b"other"}
_RIGHTS = ((b"r", 4), (b"w", 2), (b"x", 1))


def _entries(value: bytes) -> list[tuple[int, int, int]] | None:
    if value[:4] != _VERSION or len(value) % _ENTRY.size != 4:
        return None
    entries = list(_ENTRY.iter_unpack(value[4:]))
    return entries if all(tag in _WORDS for tag, _, _ in entries) else None


def to_text(value: bytes) -> bytes | None:
    """Format an ACL with numeric IDs, which mean the same on every host. None if `value` is not an ACL."""
    lines = []
    for tag, rights, who in _entries(value) or ():
        letters = b"".join(letter if rights & bit else b"-" for letter, bit in _RIGHTS)
        lines.append(b"%b:%b:%b\n" % (_WORDS[tag], b"%d" % who if tag in (_USER, _GROUP) else b"", letters))
    return b"".join(lines) or None


def from_text(text: bytes) -> bytes:
    """Parse GNU tar's lines, or star's and libarchive's list with IDs after names. Raises `ValueError`."""
    lines = b",".join(line.partition(b"#")[0] for line in text.split(b"\n")).split(b",")
    entries = sorted(_parse(line.strip()) for line in lines if line.strip())
    tags = [tag for tag, _, _ in entries]
    unnamed = [tag for tag in tags if tag not in (_USER, _GROUP)]
    if unnamed != [_OWNER, _OWNING_GROUP, _MASK, _OTHER] and tags != [_OWNER, _OWNING_GROUP, _OTHER]:
        raise ValueError("its ACL lacks or repeats an entry")
    return _VERSION + b"".join(_ENTRY.pack(tag, rights, who) for tag, who, rights in entries)


def _parse(line: bytes) -> tuple[int, int, int]:
    word, *fields = line.split(b":")
    if len(fields) == 1:  # A mask or the others may go without the empty name.
        fields.insert(0, b"")
    tags = [tag for tag, spelling in _WORDS.items() if word in (spelling, spelling[:1])]
    if not tags or not 2 <= len(fields) <= 3 or fields[1].strip(b"rwx-") or (fields[0] and len(tags) == 1):
        raise ValueError("its ACL is malformed")
    rights = sum(bit for letter, bit in _RIGHTS if letter in fields[1])
    if not fields[0]:
        return tags[0], _NO_ID, rights
    return tags[1], _id_of(fields[2] if fields[2:] else fields[0], tags[1]), rights


@lru_cache(maxsize=256)
def _id_of(who: bytes, tag: int) -> int:
    if who.isdigit() and int(who) < _NO_ID:
        return int(who)
    name = os.fsdecode(who)
    try:
        return pwd.getpwnam(name).pw_uid if tag == _USER else grp.getgrnam(name).gr_gid
    except KeyError:
        raise ValueError(
            f"its ACL names {printable(who[:64])}, whose ID this host does not know; "
            "make the archive with `tar --xattrs`, which keeps the IDs"
        ) from None


def apply_to_mode(xattrs: dict[bytes, bytes], mode: int) -> int:
    """Do as Linux does with an access ACL: return the mode that it implies, and drop it if that says all."""
    entries = _entries(xattrs.get(ACCESS, b""))
    rights = {tag: bits & 7 for tag, bits, _ in entries or ()}
    if not rights.keys() >= {_OWNER, _OWNING_GROUP, _OTHER}:
        return mode
    if len(rights) == 3:
        del xattrs[ACCESS]
    group = rights.get(_MASK, rights[_OWNING_GROUP])
    return mode & ~0o777 | rights[_OWNER] << 6 | group << 3 | rights[_OTHER]
