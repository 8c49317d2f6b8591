"""A content-addressed snapshot engine for sandboxes. Start at `Repository`."""

from vhs.asynchronous import run
from vhs.errors import (
    AccessDeniedError,
    CancelledError,
    ConflictError,
    DamagedError,
    EncryptionKeyError,
    NoSpaceError,
    NotFoundError,
    SourceChangedError,
    SourceError,
    StoreUnavailableError,
    TargetError,
    UnsupportedError,
    UsageError,
    VhsError,
)
from vhs.repository import Repository
from vhs.results import (
    CacheInfo,
    Change,
    Cleared,
    Damage,
    Entry,
    Missing,
    Page,
    Restored,
    SavedSnapshot,
    Snapshot,
    Verification,
    Warmed,
)
from vhs.results.archives import Exported
from vhs.results.mounts import Mount, Pin
from vhs.results.names import DeletedName, Difference, Forgotten, Fork, Lease, Name, Relative, Share, Usage
from vhs.results.upkeep import Collected, Copied, CopiedSnapshot
from vhs.runtime.job import Progress

__version__ = "1.0.0"

__all__ = [
    "AccessDeniedError",
    "CacheInfo",
    "CancelledError",
    "Change",
    "Cleared",
    "Collected",
    "ConflictError",
    "Copied",
    "CopiedSnapshot",
    "Damage",
    "DamagedError",
    "DeletedName",
    "Difference",
    "EncryptionKeyError",
    "Entry",
    "Exported",
    "Forgotten",
    "Fork",
    "Lease",
    "Missing",
    "Mount",
    "Name",
    "NoSpaceError",
    "NotFoundError",
    "Page",
    "Pin",
    "Progress",
    "Relative",
    "Repository",
    "Restored",
    "SavedSnapshot",
    "Share",
    "Snapshot",
    "SourceChangedError",
    "SourceError",
    "StoreUnavailableError",
    "TargetError",
    "UnsupportedError",
    "Usage",
    "UsageError",
    "Verification",
    "VhsError",
    "Warmed",
    "run",
]
