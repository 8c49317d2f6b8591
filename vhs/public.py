"""All that `vhs` exports."""

from vhs.api.edit import Editor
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
from vhs.results.history import Conflict, Merged, MergePlan, Purged, Rewritten
from vhs.results.host import Check, HostStatus
from vhs.results.mounts import Mount, MountStatus, Pin
from vhs.results.names import DeletedName, Difference, Forgotten, Fork, Lease, Name, Relative, Share, Usage
from vhs.results.upkeep import Collected, Copied, CopiedSnapshot
from vhs.runtime.job import Progress

__all__ = [
    "AccessDeniedError",
    "CacheInfo",
    "CancelledError",
    "Change",
    "Check",
    "Cleared",
    "Collected",
    "Conflict",
    "ConflictError",
    "Copied",
    "CopiedSnapshot",
    "Damage",
    "DamagedError",
    "DeletedName",
    "Difference",
    "Editor",
    "EncryptionKeyError",
    "Entry",
    "Exported",
    "Forgotten",
    "Fork",
    "HostStatus",
    "Lease",
    "MergePlan",
    "Merged",
    "Missing",
    "Mount",
    "MountStatus",
    "Name",
    "NoSpaceError",
    "NotFoundError",
    "Page",
    "Pin",
    "Progress",
    "Purged",
    "Relative",
    "Repository",
    "Restored",
    "Rewritten",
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
