"""The options that every kind of save has."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from vhs.arguments.checks import whole_number
from vhs.arguments.durations import Duration, parse_lifetime
from vhs.catalog.publication import Publication
from vhs.catalog.refs import check_ref
from vhs.catalog.syntax import check_id_prefix, check_name, check_tags
from vhs.errors import UsageError
from vhs.format.frames import DEFAULT_LEVEL, MAX_LEVEL
from vhs.format.snapshots import SnapshotRecord
from vhs.value import Value

if TYPE_CHECKING:
    from vhs.format.snapshot_config import ConfigChange


class SaveOptions(Value):
    publication: Publication
    parent: str | None
    bases: tuple[str, ...]
    level: int
    on_source_read: Callable[[], object] | None
    config_change: ConfigChange | None = None
    pin: str | None = None  # The key of a root that the producer will ask for, as `Attempt.pinned`.
    before_commit: Callable[[SnapshotRecord], None] | None = None

    @staticmethod
    def check(
        *,
        name: str | None = None,
        parent: str | None = None,
        bases: Iterable[str] = (),
        tags: Mapping[str, str] | None = None,
        if_current: str | None = None,
        level: int = DEFAULT_LEVEL,
        on_source_read: Callable[[], object] | None = None,
        expires: Duration | None = None,
        token: bytes | None = None,
        config_change: ConfigChange | None = None,
    ) -> SaveOptions:
        if token is not None and name is None:
            raise UsageError("--lease is the right to move a name, so it needs --name")
        if if_current is not None and name is None:
            raise UsageError("--if-current says where a name must be, so it needs --name")
        return SaveOptions(
            publication=Publication(
                name=None if name is None else check_name(name),
                tags=check_tags(tags),
                if_current=None if if_current is None else check_id_prefix(if_current),
                lifetime_ns=parse_lifetime(expires),
                token=token,
            ),
            parent=None if parent is None else check_ref(parent),
            bases=tuple(map(check_ref, bases)),
            level=whole_number(level, "the level", 0, MAX_LEVEL),
            on_source_read=on_source_read,
            config_change=config_change,
        )
