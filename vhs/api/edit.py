"""`edit`."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import BinaryIO

from vhs.api.base import Ref, RepositoryBase
from vhs.api.leases import Token
from vhs.api.save import save_options
from vhs.arguments.durations import Duration
from vhs.errors import UsageError
from vhs.format.frames import DEFAULT_LEVEL
from vhs.format.paths import AnyPath
from vhs.results import SavedSnapshot
from vhs.runtime.job import OnProgress


class EditMethods(RepositoryBase):
    def edit(
        self,
        ref: Ref | None = None,
        *,
        put: Mapping[str, AnyPath | BinaryIO] | None = None,
        name: str | None = None,
        tags: Mapping[str, str] | None = None,
        expires: Duration | None = None,
        if_current: Ref | None = None,
        lease: Token | None = None,
        level: int = DEFAULT_LEVEL,
        progress: OnProgress = None,
        cancel: threading.Event | None = None,
    ) -> SavedSnapshot:
        """Save a child of a snapshot with some files added or replaced, with no restore and no mount.

        Without `ref`, it starts from the snapshot that `name` is at, or else from an empty tree. `put` maps
        paths in the snapshot to the files that have their bytes. The name moves as it does in `pack`.
        """
        from vhs.history.edit import open_puts
        from vhs.save.save import save

        options = save_options(name, ref, None, tags, expires, if_current, lease, level)
        if not put:
            raise UsageError("give at least one file to --put")
        with open_puts(put) as puts, self._call(progress, cancel) as call:
            return save(call, options, puts)
