"""The part of the kernel's FUSE protocol that a mount speaks, as <linux/fuse.h> defines it."""

from struct import Struct

MAJOR, MINOR = 7, 31
OLDEST_MINOR = 29  # Linux 5.1, the first that can do without OPENDIR.
ROOT = 1

LOOKUP, FORGET, GETATTR, SETATTR, READLINK = 1, 2, 3, 4, 5
SYMLINK, MKNOD, MKDIR, UNLINK, RMDIR, RENAME, LINK = 6, 8, 9, 10, 11, 12, 13
READ, WRITE, STATFS, FSYNC, GETXATTR, LISTXATTR = 15, 16, 17, 20, 22, 23
OPEN, INIT = 14, 26
ACCESS, CREATE, BATCH_FORGET, FALLOCATE, READDIRPLUS, RENAME2, LSEEK = 34, 35, 42, 43, 44, 45, 46

# Features, agreed in INIT.
ASYNC_READ = 1 << 0
EXPORT_SUPPORT = 1 << 4
BIG_WRITES = 1 << 5
DO_READDIRPLUS = 1 << 13
ASYNC_DIO = 1 << 15
PARALLEL_DIROPS = 1 << 18
POSIX_ACL = 1 << 20
MAX_PAGES = 1 << 22
CACHE_SYMLINKS = 1 << 23
MORE_FEATURES = 1 << 30  # Those from bit 32 on are in a field of their own.
PASSTHROUGH = 1 << 37

# What a SETATTR sets.
SET_MODE, SET_UID, SET_GID, SET_SIZE, SET_MTIME = 1, 2, 4, 8, 32

IN_HEADER = Struct("=4xIQQ16x")  # Operation, request, node.
BODY = IN_HEADER.size
CALLER = Struct("=24xI")  # The user ID in that header.
OUT_HEADER = Struct("=IiQ")  # Length, error, request.

INVALIDATE_INODE = 2  # A notice has this in place of an error, and no request.
INVALIDATE_INODE_OUT = Struct("=Qqq")  # Node, offset, length.
RESEND = 7  # A notice, from Linux 6.9: queue again each request that was read and not answered.
CLONE_DEVICE = 0x8004E500  # An ioctl: make a new descriptor another way into an open one's connection.

INIT_IN = Struct("=IIII")  # Major, minor, read-ahead, features.
INIT_MORE_IN = Struct("=16xI")
# Those; background limit and threshold; write size, time grain, pages; more features, and stacking depth.
INIT_OUT = Struct("=IIIIHHIIH2xII24x")
OPEN_BACKING = 0x4010E501  # An ioctl: register a file to pass through to, and give its ID.
BACKING = Struct("=i12x")  # A descriptor.
OPEN_OUT = Struct("=8xIi")  # Flags, and the ID of a backing file.
KEEP_CACHE, PASS_THROUGH = 1 << 1, 1 << 7
# Inode, size, blocks, three times, their nanoseconds, mode, links, user, group, device, block size.
ATTR = Struct("=QQQqqqIIIIIIIII4x")
ENTRY_OUT = Struct("=Q8xQQ8x")  # Node, and seconds of validity for the name and for the ATTR that follows.
ATTR_OUT = Struct("=Q8x")
DIRENT = Struct("=QQII")  # Inode, the next entry's offset, name length, type.
IO_IN = Struct("=8xQI20x")  # Offset and size, of a READ, a READDIRPLUS or a WRITE.
WRITE_FLAGS = Struct("=20xI")
FROM_CACHE = 1  # The write is of pages that were changed through a mapping.
SIZE = Struct("=I4x")  # Also the mask of an ACCESS, and the flags of an OPEN.
LSEEK_IN = Struct("=8xQI4x")
LSEEK_OUT = Struct("=Q")
FALLOCATE_IN = Struct("=8xQQI4x")
SETATTR_IN = Struct("=I12xQ16xq12xI4xI4xII4x")  # What is set, size, mtime, its nanoseconds, mode, IDs.
STATFS_OUT = Struct("=QQQQQIII28x")  # Blocks (all, free, available), files (all, free), three sizes.

_LONGEST_NAME_FIELD = 1025


def name_at(request: memoryview, offset: int) -> bytes:
    return bytes(request[offset : offset + _LONGEST_NAME_FIELD]).partition(b"\0")[0]
