"""The route of a method: `POST /v1/<method>`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from vhs.arguments.json_objects import parse_object, shown
from vhs.errors import TargetError, UsageError, VhsError
from vhs.host.http.calls import Calls, Lane
from vhs.host.http.credentials import Credentials
from vhs.host.http.events import NDJSON, Events
from vhs.host.http.exchange import Exchange
from vhs.host.http.fields import Given, check_fields, naming_fields, parse_query
from vhs.host.http.operations import Operation
from vhs.host.http.peers import Peer
from vhs.host.http.repositories import Repositories
from vhs.repository import Repository
from vhs.results.mounts import Mount
from vhs.results.printed import json_line
from vhs.runtime.messages import printable, warn

# How to give back what a call took for a client that never learnt of it, and so never would.
_UNDO: dict[str, Callable[[Repository, Any], object]] = {
    "lease_acquire": lambda repository, lease: repository.lease_release(lease.name, lease),
    "mount": lambda repository, mount: repository.unmount(mount.directory),
}


async def fields_in_body(exchange: Exchange, operation: Operation) -> Given:
    if query := parse_query(exchange.request.rel_url.raw_query_string):
        raise UsageError(f"give the field {shown(next(iter(query)))} in the JSON body, not in the query")
    return check_fields(operation.fields, parse_object(await exchange.read_json_body(), "the body"))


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
        events = Events(is_streamed=NDJSON in exchange.request.headers.get("Accept", "").lower())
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
