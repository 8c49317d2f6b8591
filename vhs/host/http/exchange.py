"""One request and its reply, in which no wait for the client is longer than `limits.STALL_SECONDS`."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from email.utils import formatdate
from functools import lru_cache

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from vhs.errors import UsageError
from vhs.host.http import limits
from vhs.host.http.failures import JSON, RequestError
from vhs.host.http.peers import Peer

_PIECE = 256 << 10


class GoneError(Exception):
    """The client has hung up, or was cut off."""


@lru_cache(1)
def _usual_head(second: int) -> bytes:
    """Give the head of a JSON reply, less the value of its length."""
    date = formatdate(second, usegmt=True)
    return f"HTTP/1.1 200 OK\r\nDate: {date}\r\nContent-Type: {JSON}\r\nContent-Length: %d\r\n\r\n".encode()


class _SentReply(web.StreamResponse):
    """What aiohttp is given for a reply that has been written without it."""

    @property
    def keep_alive(self) -> bool:
        return True

    async def prepare(self, request: web.BaseRequest) -> None:
        pass

    async def write_eof(self, data: bytes = b"") -> None:
        pass


class Exchange:
    """It is for the event loop's thread. When the client hangs up, the task that has it is cancelled."""

    def __init__(self, request: web.BaseRequest, peer: Peer, keep_alive: Callable[[], bool]) -> None:
        self.request, self.peer, self._keep_alive = request, peer, keep_alive
        self.reply: web.StreamResponse | None = None  # Once it has begun.
        self.has_ended = self._has_asked = False

    async def read(self, count: int) -> bytes:
        """Read `count` bytes of the body, or fewer at its end."""
        if not self._has_asked:
            await self._ask_for_body()
        body, blocks = self.request.content, []
        try:
            while count and not body.at_eof():
                if not (block := body.read_nowait(count)):
                    async with asyncio.timeout(limits.STALL_SECONDS):
                        block = await body.read(count)
                blocks.append(block)
                count -= len(block)
        except TimeoutError:
            raise RequestError(408, f"nothing of the body came for {limits.STALL_SECONDS:g} s") from None
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise UsageError("the body is cut short, or its chunks are malformed") from None
        return b"".join(blocks)

    async def _ask_for_body(self) -> None:
        self._has_asked, request = True, self.request
        if request.headers.get("Content-Encoding", "identity").lower() != "identity":
            raise UsageError("a body must not have a Content-Encoding")
        if request.headers.get("Expect", "").lower() == "100-continue" and request.version == HttpVersion11:
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0

    async def read_json_body(self) -> bytes:
        if (self.request.content_length or 0) <= limits.MAX_BODY:
            body = await self.read(limits.MAX_BODY + 1)
            if len(body) <= limits.MAX_BODY:
                return body
        raise RequestError(413, f"a body may have up to {limits.MAX_BODY:,} bytes; send files to /v1/file")

    async def send_json(self, body: bytes, headers: Sequence[tuple[str, str]] = ()) -> None:
        """Send a result. The usual reply is written directly, since building it would slow a small call."""
        request = self.request
        is_usual = request.version == HttpVersion11 and request.keep_alive and request.method != "HEAD"
        if is_usual and not headers and len(body) <= _PIECE and self._may_stay_open():
            await self._sent(request.writer.write_eof(_usual_head(int(time.time())) % len(body) + body))
            self.reply, self.has_ended = _SentReply(), True
        else:
            await self.send(web.Response(body=body, content_type=JSON, headers=headers))

    def _may_stay_open(self) -> bool:
        return self._keep_alive() and self.request.content.is_eof()

    async def send(self, reply: web.Response) -> None:
        """Send a whole reply."""
        body = reply.body
        if isinstance(body, bytes) and len(body) > _PIECE:
            await self.begin(web.StreamResponse(status=reply.status, headers=reply.headers), len(body))
            await self.write(body)
        else:
            await self.begin(reply)
        await self.end()

    async def begin(self, reply: web.StreamResponse, length: int | None = None) -> None:
        if length is not None:
            reply.content_length = length
        if not self._may_stay_open():
            reply.force_close()
        self.reply = reply
        await self._sent(reply.prepare(self.request))

    async def write(self, data: bytes) -> None:
        assert self.reply is not None
        for start in range(0, len(data) if self.request.method != "HEAD" else 0, _PIECE):
            await self._sent(self.reply.write(data[start : start + _PIECE]))

    async def end(self) -> None:
        assert self.reply is not None
        await self._sent(self.reply.write_eof())
        self.has_ended = True

    def cut_off(self) -> None:
        """End the connection, by which the client can tell that a reply is not whole."""
        if self.request.transport:
            self.request.transport.abort()

    async def _sent(self, writing: Awaitable[object]) -> None:
        try:
            await writing
        except ConnectionError:
            raise GoneError from None
        if not (transport := self.request.transport) or transport.is_closing():
            raise GoneError
