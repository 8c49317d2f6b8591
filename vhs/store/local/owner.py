"""The owner of a repository that root writes in, who must be given root's files to be able to change them."""

import errno
import os
import stat
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from vhs.runtime.messages import printable, warn


class Owner(NamedTuple):
    root: str
    user: int
    group: int
    rights: int  # Those that a folder must grant, whatever root's umask is.

    def give(self, file: int) -> None:
        """Hand over a file or a folder that this process has just made."""
        status = os.fstat(file)
        rights = self.rights if stat.S_ISDIR(status.st_mode) else self.rights & 0o666
        try:
            if rights & ~status.st_mode:
                os.fchmod(file, stat.S_IMODE(status.st_mode) | rights)
            if (status.st_uid, status.st_gid) != (self.user, self.group):
                os.fchown(file, self.user, self.group)
        except OSError as error:
            # In a container or on NFS, root may be no more than one of the users who share the folder.
            if error.errno not in (errno.EPERM, errno.EINVAL, errno.EOPNOTSUPP):
                raise
            _warn_once(self)


def other_owner(root: str) -> Owner | None:
    """The user or group whose repository this is, if this process is root's and the repository is not."""
    if os.geteuid() != 0:
        return None
    try:
        status = os.stat(root)
        is_shared = bool(status.st_mode & stat.S_IWGRP)
        if status.st_uid == 0 and not (is_shared and status.st_gid):
            status = os.lstat(f"{root}/config")  # A user may have made it in a folder that is open to all.
            if status.st_uid == 0:
                return None
            is_shared = bool(status.st_mode & stat.S_IWGRP)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Owner(root, status.st_uid, status.st_gid, 0o770 if is_shared else 0o700)


def advice_on_owner(root: str, key: str) -> str:
    """The end of a message, if something of root's keeps a user from a key in their own repository."""
    user, path = os.geteuid(), root
    with suppress(OSError):
        if user and os.stat(root).st_uid == user:
            for name in key.split("/"):
                if os.lstat(path := f"{path}/{name}").st_uid == 0:
                    return (
                        f"; {printable(path)} is root's, so have root run `chown -R {user}` on the repository"
                    )
    return ""


@lru_cache(16)
def _warn_once(owner: Owner) -> None:
    warn(
        f"cannot give new files in {printable(owner.root)} to its owner, who may be unable to use it "
        f"until root runs `chown -R {owner.user}:{owner.group}` on it"
    )
