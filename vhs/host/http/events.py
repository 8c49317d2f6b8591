"""What a call reports before its result, as lines of JSON. Any client gets its warnings."""

from __future__ import annotations

import asyncio
import json
import logging
import time
from contextvars import ContextVar

from aiohttp import web

from vhs.errors import VhsError
from vhs.host.http.calls import Running
from vhs.host.http.exchange import Exchange
from vhs.host.http.failures import failure_line
from vhs.results.printed import json_line
from vhs.runtime.job import Progress

NDJSON = "application/x-ndjson"
WARNING = "Vhs-Warning"

_PROGRESS_SECONDS = 0.1
_MOST_PENDING = 1000
_MOST_HEADERS, _HEADER_CHARACTERS = 4, 500

_listener: ContextVar[Events | None] = ContextVar("vhs_events", default=None)


def wants_events(exchange: Exchange) -> bool:
    return NDJSON in exchange.request.headers.get("Accept", "").lower()


class Events:
    """The events of one call. Its thread never waits for the client: a slow one misses some progress."""

    def __init__(self, is_streamed: bool) -> None:
        self._is_streamed = is_streamed
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._pending: list[dict[str, object]] = []
        self._phase, self._reported_at = "", 0.0

    def listen(self) -> dict[str, object]:
        """Take the warnings of this thread's call, and give the callbacks for the other events."""
        _listener.set(self)
        return {"progress": self.progress, "on_source_read": self.source_read} if self._is_streamed else {}

    def progress(self, progress: Progress) -> None:
        now = time.monotonic()
        is_news = progress.phase != self._phase or progress.done == progress.total
        if is_news or now > self._reported_at + _PROGRESS_SECONDS:
            self._phase, self._reported_at = progress.phase, now
            self.add({"event": "progress", **progress.as_dict()})

    def source_read(self) -> None:
        self.add({"event": "source_read"})

    def add(self, event: dict[str, object]) -> None:
        self._loop.call_soon_threadsafe(self._queue, event)

    def _queue(self, event: dict[str, object]) -> None:
        if "phase" in event and self._pending and self._pending[-1].get("phase") == event["phase"]:
            self._pending[-1] = event
        elif len(self._pending) < _MOST_PENDING or event["event"] == "source_read":
            self._pending.append(event)
        self._changed.set()

    async def send(self, exchange: Exchange, call: Running[bytes]) -> None:
        """Send events until the call ends, and then its outcome. A failure is raised, even if it was sent."""
        if not self._is_streamed:
            await exchange.send_json(await call.outcome, self._warning_headers())
            return
        call.outcome.add_done_callback(lambda _: self._changed.set())
        while self._pending or not call.outcome.done():
            await self._changed.wait()
            self._changed.clear()
            lines, self._pending = "".join(map(json_line, self._pending)), []
            if lines:
                await _write(exchange, lines.encode())
        try:
            await _write(exchange, call.outcome.result())
        except VhsError as error:
            if exchange.reply is not None:
                await exchange.write(failure_line(error))
                await exchange.end()
            raise
        await exchange.end()

    def _warning_headers(self) -> list[tuple[str, str]]:
        messages = (str(event["message"]) for event in self._pending[:_MOST_HEADERS])
        return [(WARNING, json.dumps(message[:_HEADER_CHARACTERS])) for message in messages]


async def _write(exchange: Exchange, lines: bytes) -> None:
    if exchange.reply is None:
        await exchange.begin(web.StreamResponse(headers={"Content-Type": NDJSON}))
    await exchange.write(lines)


class Warnings(logging.Handler):
    """A handler that gives each warning to the call on whose thread it arose."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)

    def emit(self, record: logging.LogRecord) -> None:
        if events := _listener.get():
            events.add({"event": "warning", "message": record.getMessage()})
