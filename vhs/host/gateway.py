"""The gateway: the process that answers HTTP, by making library calls.

It is apart from the server, so that no call delays a mount's read or waits for its own process to answer one.
"""

from __future__ import annotations

import asyncio
import ctypes
import gc
import importlib
import logging
import os
import pkgutil
import signal
import socket
import sys
from contextlib import suppress

import vhs
from vhs.host.http.connections import Connections
from vhs.host.http.events import Warnings
from vhs.host.http.routes import Routes
from vhs.host.keeper_link import join_keeper
from vhs.mount.service import wire
from vhs.mount.service.orders import Defaults
from vhs.runtime import counters

_SWITCH_SECONDS = 0.001  # So that busy calls soon give way to the event loop.
_TICK_SECONDS = 0.05
_STOP_SECONDS = 10.0  # For cancelled calls to end, after SIGTERM.
_TRIM_SECONDS = 5.0
# The last two bring heavy libraries, which only some services need.
_NOT_PRELOADED = ("vhs.__main__", "vhs.cli", "vhs.host", "vhs.format.encryption", "vhs.store.s3")


def main(folder: str) -> None:
    sys.setswitchinterval(_SWITCH_SECONDS)
    channel = join_keeper(folder)
    _, (counted, defaults) = wire.receive(channel)
    counters.share(counted)
    logging.getLogger("vhs").addHandler(Warnings())
    _preload("vhs")
    gateway = _Gateway(channel, Routes(Defaults.from_file(defaults)))
    gc.freeze()
    gc.set_threshold(10_000)
    asyncio.run(gateway.run())
    os._exit(0)


def _preload(package: str) -> None:
    """Import what calls would import later, when an upgrade may have changed or removed its files."""
    for module in pkgutil.iter_modules(getattr(importlib.import_module(package), "__path__", ())):
        if (name := f"{package}.{module.name}") not in _NOT_PRELOADED:
            _preload(name)


class _Gateway:
    """It ends once it has been replaced, or its keeper has gone, and its last call is done."""

    def __init__(self, keeper: socket.socket, routes: Routes) -> None:
        self._keeper, self._routes = keeper, routes
        self._retired = asyncio.Event()
        self._is_ending = False
        self._closed = 0  # The connections that the keeper has yet to be told of.

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        self._connections = Connections(self._routes.answer, self._note_closed)
        loop.add_signal_handler(signal.SIGTERM, self._cancel_calls)
        wire.send(self._keeper, {"do": "ready", "version": vhs.__version__})
        self._keeper.setblocking(False)
        loop.add_reader(self._keeper, self._hear_keeper)
        self._trim()
        await self._retired.wait()
        # To close an idle connection could lose a request that is on its way, so only the end does that.
        self._connections.keep_alive = False
        while self._routes.calls.running or self._connections.count(only_busy=self._is_ending):
            await asyncio.sleep(_TICK_SECONDS)

    def _trim(self) -> None:
        """Give back the memory of past calls, which glibc would keep in the arenas of their threads."""
        asyncio.get_running_loop().call_later(_TRIM_SECONDS, self._trim)
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            gc.collect()
            trim(0)

    def _hear_keeper(self) -> None:
        try:
            message, files = wire.receive(self._keeper)
        except BlockingIOError:
            return
        except wire.TooManyFilesError:
            self._note_closed()
            return
        except EOFError:
            asyncio.get_running_loop().remove_reader(self._keeper)
            self._end()
            return
        if message.get("do") == "serve":
            self._connections.serve(socket.socket(fileno=files[0]))
        elif message.get("do") == "exit":
            self._retired.set()

    def _end(self) -> None:
        self._is_ending = True
        self._retired.set()

    def _cancel_calls(self) -> None:
        with suppress(OSError):
            wire.send(self._keeper, {"do": "exit"})
        self._routes.calls.stop()
        asyncio.get_running_loop().call_later(_STOP_SECONDS, os._exit, 0)
        self._end()

    def _note_closed(self) -> None:
        self._closed += 1
        self._tell_of_closed()

    def _tell_of_closed(self) -> None:
        with suppress(ConnectionError):  # The keeper has gone.
            try:
                if self._closed:
                    wire.send(self._keeper, {"do": "closed", "connections": self._closed})
                self._closed = 0
            except BlockingIOError:
                asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tell_of_closed)
