"""The route of a method: `POST /v1/<method>`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from vhs.arguments.json_objects import parse_object, shown
from vhs.catalog.refs import located_in, own_root_of
from vhs.catalog.roots import key_of_name, read_root
from vhs.catalog.syntax import check_name
from vhs.context import Repo
from vhs.errors import TargetError, UsageError, VhsError
from vhs.host.http.calls import Calls, Lane
from vhs.host.http.credentials import Credentials
from vhs.host.http.events import Events, wants_events
from vhs.host.http.exchange import Exchange
from vhs.host.http.fields import Given, check_fields, naming_fields, parse_query
from vhs.host.http.operations import Operation
from vhs.host.http.peers import Peer
from vhs.host.http.repositories import Repositories
from vhs.repository import Repository
from vhs.results.mounts import Mount
from vhs.results.printed import json_line, with_config
from vhs.runtime.messages import printable, warn
from vhs.snapshot.entries import snapshot_of

# How to give back what a call took for a client that never learnt of it, and so never would.
_UNDO: dict[str, Callable[[Repository, Any], object]] = {
    "lease_acquire": lambda repository, lease: repository.lease_release(lease.name, lease),
    "mount": lambda repository, mount: repository.unmount(mount.directory),
}


async def fields_in_body(exchange: Exchange, operation: Operation) -> Given:
    if (text := exchange.request.rel_url.raw_query_string) and (query := parse_query(text)):
        raise UsageError(f"give the field {shown(next(iter(query)))} in the JSON body, not in the query")
    return check_fields(operation.fields, parse_object(await exchange.read_json_body(), "the body"))


def shown_at_once(repo: Repo, name: str) -> bytes | None:
    """Show a name on the event loop's thread, since to wake another takes longer than to read two roots.

    An ID, whose search may be long, and whatever has an error or a warning to give, are left to a call.
    """
    try:
        if not (located := located_in(read_root(repo, key_of_name(repo, check_name(name))))):
            return None
        return json_line(with_config(snapshot_of(repo, located, own_root_of(repo, located)))).encode()
    except VhsError:
        return None


class MethodCall:
    """One call for one client. `more` has arguments that are no fields of its request."""

    def __init__(
        self,
        repositories: Repositories,
        credentials: Credentials,
        operation: Operation,
        given: Given,
        more: Given | None = None,
    ) -> None:
        self._repositories, self._credentials = repositories, credentials
        self._operation, self._given, self._more = operation, given, more or {}
        self._result: Any = None

    async def answer(self, exchange: Exchange, calls: Calls, lane: Lane | None) -> None:
        events = Events(is_streamed=wants_events(exchange))
        call = calls.start(lambda: self._run(exchange.peer, events), lane)
        try:
            await events.send(exchange, call)
        except BaseException:
            calls.abandon(call, self._undo if self._operation.name in _UNDO else None)
            raise

    def _run(self, peer: Peer, events: Events) -> bytes:
        operation = self._operation
        operation.check_paths(self._given, peer)
        callbacks = {name: each for name, each in events.listen().items() if name in operation.parameters}
        given: Given = self._given | self._more | callbacks
        if operation.name == "init":
            self._result = self._repositories.init(
                given.get("repo"), self._credentials, given.get("encrypt", False), given.get("key_file")
            )
        else:
            using = self._repositories.using(given.get("repo"), self._credentials, operation.creates)
            with naming_fields(self._given), using as repository:
                self._result = operation.call(repository, given)
                if operation.name == "mount":
                    _check_shown(repository, self._result, peer)
        return json_line(operation.printed(given, self._result)).encode()

    def _undo(self, _: bytes) -> None:
        try:
            with self._repositories.using(self._given.get("repo"), self._credentials) as repository:
                _UNDO[self._operation.name](repository, self._result)
        except VhsError as error:
            warn(f"the client of a {self._operation.name} has hung up, and it cannot be undone: {error}")


def _check_shown(repository: Repository, mount: Mount, peer: Peer) -> None:
    if not peer.sees(mount.directory):
        with suppress(VhsError):  # It has recovered writes, which stay.
            repository.unmount(mount.directory)
        raise TargetError(
            f"a mount on {printable(mount.directory)} does not show in this client's mount namespace; give "
            "the client a folder above it with shared or slave propagation"
        )
