"""The records of pax extended headers. What is malformed raises `ValueError`."""

from __future__ import annotations

from binascii import a2b_base64
from collections.abc import Iterator, Mapping
from urllib.parse import unquote_to_bytes

from vhs.archive.tar import acl

Records = Mapping[bytes, bytes]

_XATTR = b"SCHILY.xattr."
_ENCODED_XATTR = b"LIBARCHIVE.xattr."
_SELINUX = b"RHT.security.selinux"
_ACL_KEYS = {acl.ACCESS: b"SCHILY.acl.access", acl.DEFAULT: b"SCHILY.acl.default"}
_MOST_DIGITS = 20
_SECOND = 10**9


def decimal(digits: bytes) -> int:
    if not digits.isdigit() or len(digits) > _MOST_DIGITS:
        raise ValueError("a number in its header is malformed")
    return int(digits)


def decode_records(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = 0
    while at < len(data) and data[at]:
        space = data.find(b" ", at, at + _MOST_DIGITS)
        end = at + decimal(data[at : max(at, space)])
        key, equals, value = data[space + 1 : end].partition(b"=")
        if end > len(data) or not equals or not value.endswith(b"\n"):
            raise ValueError("its pax header is malformed")
        yield key, value[:-1]
        at = end


def encode_records(records: Records) -> bytes:
    lines = []
    for key, value in records.items():
        rest = len(key) + len(value) + len(" =\n")
        length = rest + len(str(rest + len(str(rest))))  # It counts its own digits.
        lines.append(b"%d %b=%b\n" % (length, key, value))
    return b"".join(lines)


def decode_time(value: bytes) -> int:
    """Parse decimal seconds into nanoseconds."""
    whole, _, fraction = value.removeprefix(b"-").partition(b".")
    size = decimal(whole) * _SECOND + decimal(fraction[:9].ljust(9, b"0"))
    return -size if value.startswith(b"-") else size


def encode_time(time_ns: int) -> bytes:
    return b"%b%d.%09d" % (b"-" if time_ns < 0 else b"", *divmod(abs(time_ns), _SECOND))


def xattrs_in(records: Records) -> dict[bytes, bytes]:
    xattrs = {}
    for key, value in records.items():
        if key.startswith(_ENCODED_XATTR):
            xattrs[unquote_to_bytes(key[len(_ENCODED_XATTR) :])] = a2b_base64(value + b"==")
        # libarchive writes each attribute both ways, and escapes more of the name than GNU tar does.
        elif key.startswith(_XATTR) and _ENCODED_XATTR + (name := key[len(_XATTR) :]) not in records:
            xattrs.setdefault(name.replace(b"%3D", b"=").replace(b"%25", b"%"), value)
    if label := records.get(_SELINUX):
        xattrs.setdefault(b"security.selinux", label + b"\0")
    for name, key in _ACL_KEYS.items():
        # Where both are there, the xattr is the better one: it has IDs, and the text may have only names.
        if name not in xattrs and records.get(key, b"").strip():
            xattrs[name] = acl.from_text(records[key])
    return xattrs


def records_of(xattrs: Mapping[bytes, bytes], raw: bool = False) -> dict[bytes, bytes]:
    """Spell xattrs for GNU tar or, if `raw`, for Go's, which knows neither ACLs as text nor escapes."""
    records = {}
    for name, value in xattrs.items():
        if raw and b"=" not in name:
            records[_XATTR + name] = value
        elif name in _ACL_KEYS and (text := acl.to_text(value)):
            records[_ACL_KEYS[name]] = text
        else:
            records[_XATTR + name.replace(b"%", b"%25").replace(b"=", b"%3D")] = value
    return records
