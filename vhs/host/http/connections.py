"""Clients' connections, each of which aiohttp reads and writes."""

from __future__ import annotations

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable

from aiohttp import web

from vhs.errors import UsageError
from vhs.host.http import limits
from vhs.host.http.exchange import Exchange
from vhs.host.http.failures import BusyError, explained, failure_reply
from vhs.host.http.peers import Peer

_LINGER_SECONDS = 2.0  # For a client that was refused to finish sending, so that it gets to read why.

# aiohttp's messages quote what it could not parse, which may be a header with a secret.
_silent = logging.getLogger("aiohttp.server")
_silent.disabled = True


class Connections:
    """The open connections, on the event loop's thread. `on_closed` is called once for each."""

    def __init__(self, answer: Callable[[Exchange], Awaitable[None]], on_closed: Callable[[], None]) -> None:
        self._answer, self._on_closed = answer, on_closed
        self._server = web.Server(self._handle, handler_cancellation=True)
        self._open: dict[_Connection, asyncio.Task[None]] = {}
        self._busy = 0
        self.keep_alive = True

    def count(self, only_busy: bool) -> int:
        return self._busy if only_busy else len(self._open)

    def serve(self, client: socket.socket) -> None:
        connection = _Connection(self._server, Peer.of(client))
        self._open[connection] = asyncio.create_task(self._serve(connection, client))

    async def _serve(self, connection: _Connection, client: socket.socket) -> None:
        try:
            await asyncio.get_running_loop().connect_accepted_socket(lambda: connection, client)
            await connection.lost.wait()
        finally:
            del self._open[connection]
            self._on_closed()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        assert isinstance(request.protocol, _Connection)
        exchange = Exchange(request, request.protocol.peer, lambda: self.keep_alive)
        self._busy += 1
        try:
            if len(self._open) > limits.MOST_CONNECTIONS:
                error = BusyError(
                    f"the host service has {limits.MOST_CONNECTIONS:,} connections open already"
                )
                (reply := failure_reply(error)).force_close()
                return reply
            await self._answer(exchange)
        finally:
            self._busy -= 1
        assert exchange.reply is not None
        return exchange.reply


class _Connection(web.RequestHandler):
    def __init__(self, server: web.Server, peer: Peer) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            keepalive_timeout=limits.IDLE_SECONDS,
            lingering_time=_LINGER_SECONDS,
            max_line_size=limits.MAX_LINE,
            max_field_size=limits.MAX_LINE,
            auto_decompress=False,
            tcp_keepalive=False,
            logger=_silent,
            access_log=_silent,
        )
        self.peer = peer
        self.lost = asyncio.Event()
        self._stall: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        assert isinstance(transport, asyncio.WriteTransport)
        transport.set_write_buffer_limits(0)  # So that a write waits until the kernel has all of it.

    def pause_writing(self) -> None:
        super().pause_writing()
        if self.transport:
            self._stall = asyncio.get_running_loop().call_later(limits.STALL_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        self._end_stall()
        super().resume_writing()

    def _end_stall(self) -> None:
        if self._stall:
            self._stall.cancel()

    def connection_lost(self, exc: BaseException | None) -> None:
        self._end_stall()
        super().connection_lost(exc)
        self.lost.set()

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """Reply to what could not be parsed, or to a fault, in JSON and without quoting the request."""
        if request.writer.output_size:
            raise ConnectionError("part of a reply has been sent")
        malformed = UsageError(
            f"the request is not HTTP/1.1, or has a line of over {limits.MAX_LINE:,} bytes"
        )
        reply = failure_reply(explained(exc) if status != 400 and isinstance(exc, Exception) else malformed)
        reply.force_close()
        return reply
