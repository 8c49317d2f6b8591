"""What the fixtures record of a tree. It uses nothing of vhs, and must go on giving the same answers."""

import errno
import hashlib
import os
import stat
from pathlib import Path

FIXTURES = Path(__file__).parent / "fixtures"
PRIVILEGED = "privileged"  # Only root can restore what is in this folder.

_BLOCK = 4096


def digest_of(folder):
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        digest.update(path.name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def describe(top):
    """Each entry of a directory, or one file, by its relative path."""
    top = Path(top)
    first_names = {}
    described = {}
    for path in [top, *sorted(top.rglob("*"), key=os.fsencode)]:
        name, status = str(path.relative_to(top)), path.lstat()
        described[name] = {
            "mode": stat.filemode(status.st_mode),
            "owner": [status.st_uid, status.st_gid],
            "mtime_ns": status.st_mtime_ns,
            "content": _content(path, status),
            "xattrs": {
                key: os.getxattr(path, key, follow_symlinks=False).hex()
                for key in os.listxattr(path, follow_symlinks=False)
                if key != "security.selinux"  # The host's own.
            },
            "same_inode_as": first_names.setdefault(status.st_ino, name),
        }
    return described


def within_reach(described):
    """The part that this user can restore."""
    if os.geteuid() == 0:
        return described
    return {
        name: entry | {"owner": None} for name, entry in described.items() if not name.startswith(PRIVILEGED)
    }


def _content(path, status):
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(path)
    if not stat.S_ISREG(status.st_mode):
        return [os.major(status.st_rdev), os.minor(status.st_rdev)]
    digest = hashlib.sha256()
    for offset, block in _blocks_with_data(path):
        digest.update(offset.to_bytes(8) + block)
    return [status.st_size, digest.hexdigest()]


def _blocks_with_data(path):
    """Holes are passed over, and so are blocks of zeros, which makes the two alike."""
    with open(path, "rb", buffering=0) as file:
        offset = 0
        while True:
            try:
                offset = file.seek(offset, os.SEEK_DATA) // _BLOCK * _BLOCK
            except OSError as error:
                if error.errno == errno.ENXIO:
                    return
                raise
            block = os.pread(file.fileno(), _BLOCK, offset)
            if block != bytes(len(block)):
                yield offset, block
            offset += _BLOCK
