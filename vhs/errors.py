"""One error type for each cause that a caller handles differently.

A message is one line that names the thing, the cause and, where there is one, the way out.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vhs.results import Restored, Verification
    from vhs.results.history import Conflict


class VhsError(Exception):
    """The base of every error that vhs raises. `exit_status` is what the CLI exits with.

    From a call on several names, `done` has those for which it did take effect.
    """

    exit_status = 1
    done: tuple[str, ...] = ()


class UsageError(VhsError, ValueError):
    """An argument is malformed, or arguments contradict each other. Nothing was written."""

    exit_status = 2
    _values: tuple[object, ...] = ()


def wrong_value(value: object, message: str) -> UsageError:
    """Make the error for one argument or item of one, by which the HTTP API can name the field."""
    error = UsageError(message)
    error._values = (value,)
    return error


class NotFoundError(VhsError):
    """A repository, snapshot, name, source or path does not exist."""

    exit_status = 3


class ConflictError(VhsError):
    """A name is taken, leased or not where it was expected. `snapshot_id` is the snapshot kept, if any.

    From a merge or a rebase whose sides disagree, `conflicts` says where.
    """

    exit_status = 4
    conflicts: tuple[Conflict, ...] = ()

    def __init__(self, message: str, snapshot_id: str | None = None) -> None:
        super().__init__(message)
        self.snapshot_id = snapshot_id


class StoreUnavailableError(VhsError):
    """The store could not be reached, or kept failing. Trying again later may work."""

    exit_status = 5


class AccessDeniedError(VhsError):
    """The store refused the credentials, or they lack a right that the call needs."""


class EncryptionKeyError(VhsError):
    """The key is missing, unreadable or wrong, or one is set and the repository is plain."""


class NoSpaceError(VhsError):
    """The repository's or the target's file system is full, or over its quota."""


class UnsupportedError(VhsError):
    """The repository needs a newer vhs, or the store lacks something that safety depends on."""


class DamagedError(VhsError):
    """Stored data is missing or fails its check.

    From `verify`, `verification` has all that it found. From a salvage, `restored` has what is missing.
    """

    verification: Verification | None = None
    restored: Restored | None = None


class SourceError(VhsError):
    """Part of the source cannot be read or cannot be represented."""


class SourceChangedError(SourceError):
    """The source changed during a strict save."""


class TargetError(VhsError):
    """The target of a restore is in the way or cannot be written."""


class CancelledError(VhsError):
    """The call was cancelled, and its work has stopped."""

    exit_status = 130
