"""The table of routes, and the course of any request."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import cached_property, partial
from typing import BinaryIO
from weakref import WeakValueDictionary

from aiohttp import web

from vhs.arguments.json_objects import shown
from vhs.errors import NotFoundError, UsageError
from vhs.host.http import openapi
from vhs.host.http.calls import Calls
from vhs.host.http.credentials import Credentials
from vhs.host.http.events import wants_events
from vhs.host.http.exchange import Exchange, GoneError
from vhs.host.http.failures import RequestError, explained, failure_reply, status_of
from vhs.host.http.fields import Given, check_fields, naming_fields, parse_query
from vhs.host.http.files import Download, body_as_file, download_fields, upload_fields
from vhs.host.http.methods import MethodCall, fields_in_body, shown_at_once
from vhs.host.http.metrics import TEXT, Metrics
from vhs.host.http.operations import Operation, operations_of
from vhs.host.http.repositories import Repositories
from vhs.mount.service.orders import Defaults
from vhs.results.mounts import MountStatus
from vhs.runtime.messages import warn

Handler = Callable[[Exchange], Awaitable[None]]

_HUNG_UP = 499  # As nginx counts it.
# Calls that wait for a lease must not keep out those that its holder makes.
_FREEING = ("lease_renew", "lease_release", "lease_break", "unmount")


class Routes:
    """All that one gateway answers, on the event loop's thread."""

    def __init__(self, defaults: Defaults) -> None:
        self.calls = Calls()
        self._repositories, self._own = Repositories(defaults), Credentials.of_service(defaults)
        self._operations = operations = operations_of()
        self._downloads, self._uploads = download_fields(operations), upload_fields(operations)
        self._putting: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        self._metrics = Metrics(self.calls, self._list_mounts)
        # By path and method: the operation's name in the metrics, and its handler.
        self._table: dict[str, dict[str, tuple[str, Handler]]] = {
            "/v1/file": {"GET": ("get_file", self._get_file), "PUT": ("put_file", self._put_file)},
            "/v1/openapi.json": {"GET": ("openapi", self._get_document)},
            "/metrics": {"GET": ("metrics", self._get_metrics)},
            "/healthz": {"GET": ("healthz", lambda exchange: exchange.send_json(b'{"ok": true}\n'))},
        }
        for name, operation in operations.items():
            handlers: dict[str, tuple[str, Handler]] = {"POST": (name, partial(self._post, operation))}
            # `import_` has its underscore only for Python's sake.
            self._table[f"/v1/{name}"] = self._table[f"/v1/{name.removesuffix('_')}"] = handlers

    async def answer(self, exchange: Exchange) -> None:
        started, name, status = time.perf_counter(), "unknown", _HUNG_UP
        try:
            try:
                name, handler = self._find(exchange.request)
                await handler(exchange)
                status = exchange.reply.status if exchange.reply is not None else status
            except GoneError:
                raise
            except Exception as error:
                status = status_of(failure := explained(error))
                if exchange.reply is None:
                    await exchange.send(failure_reply(failure))
                elif not exchange.has_ended:
                    warn(f"a reply to {name} was broken off: {failure}")
                    exchange.cut_off()
        except GoneError:
            raise asyncio.CancelledError from None
        finally:
            self._metrics.observe(name, status, time.perf_counter() - started)

    def _find(self, request: web.BaseRequest) -> tuple[str, Handler]:
        if not (handlers := self._table.get(request.path)):
            raise NotFoundError(f"there is no route {shown(request.path)}; /v1/openapi.json lists them")
        if found := handlers.get("GET" if request.method == "HEAD" else request.method):
            return found
        allowed = ", ".join([*handlers, *["HEAD"] * ("GET" in handlers)])
        raise RequestError(405, f"{request.path} takes only {allowed}", {"Allow": allowed})

    async def _post(self, operation: Operation, exchange: Exchange) -> None:
        credentials = self._own.with_headers(exchange.request.headers)
        given = await fields_in_body(exchange, operation)
        if operation.name == "cat":
            await self._download(exchange, credentials, given)
        elif operation.name == "show" and (line := self._shown_at_once(exchange, credentials, given)):
            await exchange.send_json(line)
        else:
            call = MethodCall(self._repositories, credentials, operation, given)
            await call.answer(
                exchange, self.calls, self.calls.freeing if operation.name in _FREEING else self.calls.short
            )

    def _shown_at_once(self, exchange: Exchange, credentials: Credentials, given: Given) -> bytes | None:
        if exchange.peer.root or wants_events(exchange):
            return None
        self.calls.short.check()
        repo = self._repositories.on_disk(given.get("repo"), credentials)
        return shown_at_once(repo, given["ref"]) if repo else None

    async def _get_file(self, exchange: Exchange) -> None:
        given = check_fields(self._downloads, parse_query(exchange.request.rel_url.raw_query_string))
        await self._download(exchange, self._own.with_headers(exchange.request.headers), given)

    async def _download(self, exchange: Exchange, credentials: Credentials, given: Given) -> None:
        def open_file() -> tuple[str, BinaryIO]:
            self._operations["cat"].check_paths(given, exchange.peer)
            with naming_fields(given), self._repositories.using(given.get("repo"), credentials) as repository:
                snapshot = repository.show(given["ref"])
                return snapshot.id, snapshot.open(given.get("path"))

        await Download(exchange, self.calls).send(open_file)

    async def _put_file(self, exchange: Exchange) -> None:
        credentials = self._own.with_headers(exchange.request.headers)
        given = check_fields(self._uploads, parse_query(exchange.request.rel_url.raw_query_string))
        if not given.keys() & {"name", "ref"}:
            raise UsageError("the field 'name' is missing; without it, give 'ref'")
        body, edit = await body_as_file(exchange), self._operations["edit"]
        call = MethodCall(self._repositories, credentials, edit, given, {"put": {given["path"]: body}})
        # Files that are sent to a name together would otherwise conflict with each other.
        name = (given.get("repo"), given["name"]) if "ref" not in given else object()
        async with self._putting.setdefault(name, asyncio.Lock()):
            await call.answer(
                exchange, self.calls, self.calls.short if body.seekable() else self.calls.transfers
            )

    @cached_property
    def _document(self) -> bytes:
        return json.dumps(openapi.document(self._operations)).encode()

    async def _get_document(self, exchange: Exchange) -> None:
        await exchange.send_json(self._document)

    async def _get_metrics(self, exchange: Exchange) -> None:
        await exchange.send(web.Response(body=await self._metrics.scrape(), headers={"Content-Type": TEXT}))

    def _list_mounts(self) -> Iterable[MountStatus]:
        with self._repositories.using(None, self._own) as repository:
            return repository.mounts()
