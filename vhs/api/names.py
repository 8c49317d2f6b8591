"""`fork`, `name`, `forget` and `tree`."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from vhs.api.base import Ref, RepositoryBase, ref_text
from vhs.api.leases import Token, token_of
from vhs.api.save import config_change
from vhs.arguments.checks import one_or_many
from vhs.arguments.durations import Duration
from vhs.catalog.syntax import check_id_prefix, check_name
from vhs.errors import UsageError
from vhs.results import Page, Snapshot
from vhs.results.names import DeletedName, Forgotten, Fork, Name, Relative

if TYPE_CHECKING:
    from vhs.catalog.names.settings import KeepLast


def _flattened(arguments: Iterable[object], what: str) -> list[Any]:
    """Join arguments that are each one item or many, and refuse to find none."""
    if items := [item for argument in arguments for item in one_or_many(argument)]:
        return items
    raise UsageError(f"give at least one {what}")


def _names(arguments: Iterable[object]) -> list[str]:
    return list(dict.fromkeys(map(check_name, _flattened(arguments, "name"))))


def _id_prefix(snapshot: Ref) -> str:
    return check_id_prefix(snapshot.id if isinstance(snapshot, Snapshot) else snapshot)


class NameMethods(RepositoryBase):
    def fork(
        self,
        ref: Ref,
        *names: str | Iterable[str],
        tags: Mapping[str, str] | None = None,
        keep_last: KeepLast | None = None,
        expires: Duration | None = None,
        env: Mapping[str, str] | None = None,
        unset_env: str | Iterable[str] | None = None,
        config: Mapping[str, Any] | None = None,
        exist_ok: bool = False,
        cancel: threading.Event | None = None,
    ) -> Page[Fork]:
        """Make new names at a snapshot, in parallel and with no data copied.

        They inherit the source's tags and retention, which the arguments override. With `exist_ok`, a
        name that exists is left as it is. If some fail, the error's `done` has those that were made.
        With `env`, `unset_env` or `config`, each is at a child of its own that has the changed config.
        """
        from vhs.catalog.names.forks import fork
        from vhs.catalog.names.settings import Settings

        source, wanted, settings = ref_text(ref), _names(names), Settings.check(tags, keep_last, expires)
        change = config_change(config, env, unset_env)
        with self._call(cancel=cancel) as call:
            return fork(call, source, wanted, settings, exist_ok, change)

    def name_list(
        self,
        *,
        prefix: str = "",
        tags: Mapping[str, str] | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> Page[Name]:
        """A page of the names that start with `prefix` and have all of `tags`."""
        from vhs.catalog.names.names import list_names

        with self._call() as call:
            return list_names(call, prefix, tags, limit, cursor)

    def name_set(
        self,
        name: str,
        ref: Ref | None = None,
        *,
        tags: Mapping[str, str] | None = None,
        untag: str | Iterable[str] | None = None,
        keep_last: KeepLast | None = None,
        expires: Duration | None = None,
        if_current: Ref | None = None,
        lease: Token | None = None,
        adopt: bool = False,
    ) -> Name:
        """Move a name to `ref`, making it if need be, or only change its tags and retention.

        What is not given stays as it is; `keep_last="all"` and `expires="never"` take retention away.
        Any call restarts the name's expiry.

        A snapshot goes with the name that it was saved under, once no other is at it. With `adopt`, the
        state joins this name's history instead, as a new snapshot that shares all of `ref`'s data.
        """
        from vhs.catalog.names.names import set_name
        from vhs.catalog.names.settings import Settings

        check_name(name)
        if adopt and ref is None:
            raise UsageError(f"--adopt needs a REF; give {name} itself to adopt the state that it is at")
        source = None if ref is None else ref_text(ref)
        settings = Settings.check(tags, keep_last, expires, one_or_many(untag))
        expected = None if if_current is None else _id_prefix(if_current)
        token = None if lease is None else token_of(lease)
        with self._call() as call:
            return set_name(call, name, source, settings, expected, token, adopt)

    def name_delete(self, *names: str | Iterable[str], lease: Token | None = None) -> Page[DeletedName]:
        """Delete names, and forget the snapshots that were saved under them. Their forks stay whole.

        If some fail, the error's `done` has those that were deleted.
        """
        from vhs.catalog.names.names import delete_names

        wanted, token = _names(names), None if lease is None else token_of(lease)
        with self._call() as call:
            return delete_names(call, wanted, token)

    def forget(self, *ids: Ref | Iterable[Ref]) -> Page[Forgotten]:
        """Give snapshots up, so that gc frees what only they need. The result says who still holds each."""
        from vhs.catalog.forget import forget

        prefixes = [_id_prefix(snapshot) for snapshot in _flattened(ids, "snapshot ID")]
        with self._call() as call:
            return forget(call, prefixes)

    def tree(self, ref: Ref | None = None, *, cancel: threading.Event | None = None) -> Page[Relative]:
        """A snapshot's ancestors, siblings and descendants, or all snapshots. Parents come first."""
        from vhs.history.family_tree import family_tree

        subject = None if ref is None else ref_text(ref)
        with self._call(cancel=cancel) as call:
            return family_tree(call, subject)
