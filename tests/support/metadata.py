"""Extended attributes that the kernel interprets, as bytes."""

import struct

ACCESS_ACL = "system.posix_acl_access"
DEFAULT_ACL = "system.posix_acl_default"
CAPABILITY = "security.capability"

NET_RAW = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)

_NOBODY = 0xFFFFFFFF


def acl(users=(), groups=(), owner=7):
    """An ACL that gives these users and groups every right."""
    entries = [
        (0x01, owner, _NOBODY),
        *((0x02, 7, user) for user in sorted(users)),
        (0x04, 5, _NOBODY),
        *((0x08, 7, group) for group in sorted(groups)),
        (0x10, 7, _NOBODY),
        (0x20, 0, _NOBODY),
    ]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
