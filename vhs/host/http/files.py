"""One file's bytes on their way to a client, or from one, in memory that does not grow with the file."""

from __future__ import annotations

import asyncio
import io
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, BinaryIO, cast

from aiohttp import web

from vhs.errors import UsageError
from vhs.host.http.calls import Calls
from vhs.host.http.exchange import Exchange
from vhs.host.http.failures import RequestError
from vhs.host.http.fields import Field
from vhs.host.http.operations import Operation

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

Opener = Callable[[], tuple[str, BinaryIO]]  # Gives a snapshot's ID, and the file in it.

BYTES = "application/octet-stream"

_FIRST_BLOCK = 1 << 20  # A file that is no larger is no transfer, and takes a thread only for a moment.
_BLOCK = 4 << 20
_OTHER_EDITS = ("mkdir", "remove", "unset_env")


def download_fields(operations: Mapping[str, Operation]) -> dict[str, Field]:
    return _query_fields(operations["cat"])


def upload_fields(operations: Mapping[str, Operation]) -> dict[str, Field]:
    path = Field(download_fields(operations)["path"].schema, is_required=True)
    fields = _query_fields(operations["edit"])
    return {"path": path} | {name: fields[name] for name in fields if name not in _OTHER_EDITS}


def _query_fields(operation: Operation) -> dict[str, Field]:
    """Give those of an operation's fields that can be text, as all in a query are."""
    return {
        name: Field(choice, field.is_required)
        for name, field in operation.fields.items()
        for choice in field.schema.get("anyOf", [field.schema])
        if choice["type"] == "string"
    }


class Download:
    """The reply with a file, or a range of it. Between its blocks it holds no thread."""

    def __init__(self, exchange: Exchange, calls: Calls) -> None:
        self._exchange, self._calls = exchange, calls
        self._reply = web.StreamResponse(headers={"Content-Type": BYTES, "Accept-Ranges": "bytes"})
        self._left = 0

    async def send(self, open_file: Opener) -> None:
        exchange, calls = self._exchange, self._calls
        # With its first block, so that most failures come in time for a status.
        file, length, block = await calls.run(partial(self._open, open_file), calls.short)
        if not self._left:
            await exchange.begin(self._reply, length)
            await exchange.write(block)
        else:
            with calls.transfers.place():
                await exchange.begin(self._reply, length)
                await self._send_rest(file, block)
        await exchange.end()

    async def _send_rest(self, file: BinaryIO, block: bytes) -> None:
        while self._left:
            ahead = self._calls.start(partial(self._read, file, _BLOCK))
            try:
                await self._exchange.write(block)
                block = await ahead.outcome
            except BaseException:
                self._calls.abandon(ahead)
                raise
        await self._exchange.write(block)

    def _open(self, open_file: Opener) -> tuple[BinaryIO, int, bytes]:
        self._reply.etag, file = open_file()
        size = file.seek(0, os.SEEK_END)
        start, stop = self._range(size)
        file.seek(start)
        self._left = 0 if self._exchange.request.method == "HEAD" else stop - start
        return file, stop - start, self._read(file, _FIRST_BLOCK)

    def _range(self, size: int) -> tuple[int, int]:
        request, tag = self._exchange.request, self._reply.headers["ETag"]
        if "Range" not in request.headers or request.headers.get("If-Range", tag) != tag:
            return 0, size
        try:
            start, stop, _ = request.http_range.indices(size)
        except ValueError:  # HTTP has a server ignore a range that it does not understand.
            return 0, size
        if start >= stop or request.headers["Range"] == "bytes=-0":  # Which aiohttp takes for "0-".
            message = f"the range lies past the end of the file, which has {size:,} bytes"
            raise RequestError(416, message, {"Content-Range": f"bytes */{size}"})
        self._reply.set_status(206)
        self._reply.headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        return start, stop

    def _read(self, file: BinaryIO, most: int) -> bytes:
        block = file.read(min(most, self._left))
        self._left -= len(block)
        return block


class _Upload(io.RawIOBase):
    """A body as a file, for a call's thread."""

    def __init__(self, exchange: Exchange, first: bytes) -> None:
        self._exchange, self._first, self._loop = exchange, io.BytesIO(first), asyncio.get_running_loop()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        if count := self._first.readinto(buffer):
            return count
        view = memoryview(buffer)
        block = asyncio.run_coroutine_threadsafe(self._exchange.read(len(view)), self._loop).result()
        view[: len(block)] = block
        return len(block)


async def body_as_file(exchange: Exchange) -> BinaryIO:
    """Give a body for a call to read. A small one has come whole, and is seekable."""
    if "Content-Range" in exchange.request.headers:
        raise UsageError("a PUT takes a whole file, so it must not have a Content-Range")
    first = await exchange.read(_FIRST_BLOCK + 1)
    return io.BytesIO(first) if len(first) <= _FIRST_BLOCK else cast(BinaryIO, _Upload(exchange, first))
