"""The server of the kernel's requests on a FUSE descriptor."""

from __future__ import annotations

import errno
import os
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from vhs.errors import UnsupportedError, VhsError
from vhs.mount.fuse import protocol
from vhs.mount.fuse.protocol import IN_HEADER, OUT_HEADER
from vhs.runtime.threads import start_thread

# An int is an errno. A function gives the reply once other requests have been served, so it gets a thread.
Reply = bytes | bytearray | memoryview | int | Callable[[], "Reply"]
# Given a node and the whole request, which is only valid during the call.
Handler = Callable[[int, memoryview], Reply]

_MAX_TRANSFER = 1 << 20
_BUFFER_SIZE = _MAX_TRANSFER + 4096
_BACKGROUND_REQUESTS = 32
_LOCKED_PAGE_SECONDS = 0.02
_FEATURES = (
    protocol.ASYNC_READ
    | protocol.ASYNC_DIO
    | protocol.BIG_WRITES
    | protocol.CACHE_SYMLINKS
    | protocol.DO_READDIRPLUS
    | protocol.MAX_PAGES
    | protocol.PARALLEL_DIROPS
)


class Connection:
    """The threads that read one mount's requests, pass them to handlers and send the replies.

    An operation with no handler gets ENOSYS, and the kernel never asks again. That is how OPEN and OPENDIR go
    unanswered, which also makes it keep file data and listings cached.
    """

    def __init__(
        self, device: int, handlers: Mapping[int, Handler], report: Callable[[Exception], None]
    ) -> None:
        self._device = device
        self._handlers = handlers
        self._report = report
        self._counting = threading.Lock()
        self._may_start = 0
        self._idle: list[None] = []  # An item for each thread that awaits a request; changed without a lock.
        self.ended = threading.Event()

    def start(self, threads: int, more_features: int) -> None:
        """Agree on features, then serve on up to `threads` threads until the file system is unmounted."""
        request = os.read(self._device, _BUFFER_SIZE)
        _, unique, _ = IN_HEADER.unpack_from(request)
        major, minor, read_ahead, offered = protocol.INIT_IN.unpack_from(request, protocol.BODY)
        if (major, minor) < (protocol.MAJOR, protocol.OLDEST_MINOR):
            raise UnsupportedError("mounts need Linux 5.1 or later; use `vhs restore` here")
        features = offered & (_FEATURES | more_features)
        pages = _MAX_TRANSFER // os.sysconf("SC_PAGE_SIZE")
        limits = (_BACKGROUND_REQUESTS, _BACKGROUND_REQUESTS, _MAX_TRANSFER, 1, pages)
        self._send(
            unique, protocol.INIT_OUT.pack(protocol.MAJOR, protocol.MINOR, read_ahead, features, *limits)
        )
        self._may_start = threads
        self._add_thread()

    def drop_cached(self, node: int, offset: int, length: int) -> None:
        """Have the kernel forget some of a file's pages. A handler may call this before it replies.

        The request may keep its last page locked until the reply, so this does not wait long. Such a page is
        not one that the kernel would show.
        """
        body = protocol.INVALIDATE_INODE_OUT.pack(node, offset, length)
        notice = OUT_HEADER.pack(OUT_HEADER.size + len(body), protocol.INVALIDATE_INODE, 0) + body

        def notify() -> None:
            with suppress(OSError):  # It has none cached.
                os.write(self._device, notice)

        start_thread(notify, "vhs-fuse-notice").join(_LOCKED_PAGE_SECONDS)

    def _add_thread(self) -> None:
        with self._counting, suppress(VhsError):  # With no thread to be had, the others carry on.
            if self._may_start:
                start_thread(self._serve, "vhs-fuse")
                self._may_start -= 1

    def _serve(self) -> None:
        buffers = [bytearray(_BUFFER_SIZE)]
        request = memoryview(buffers[0])
        while True:
            self._idle.append(None)
            try:
                os.readv(self._device, buffers)
            except FileNotFoundError:
                continue  # The request was withdrawn.
            except OSError:
                self.ended.set()
                return
            finally:
                self._idle.pop()
            operation, unique, node = IN_HEADER.unpack_from(request)
            if operation in (protocol.FORGET, protocol.BATCH_FORGET):
                continue  # Nothing is kept for a node, and these take no reply.
            if self._may_start and not self._idle:
                self._add_thread()
            if handler := self._handlers.get(operation):
                self._answer(unique, handler, node, request)
            else:
                self._send(unique, errno.ENOSYS)

    def _answer(self, unique: int, handler: Callable[..., Reply], *arguments: object) -> None:
        try:
            if callable(reply := handler(*arguments)):
                start_thread(partial(self._answer, unique, reply), "vhs-fuse-reply")
                return
        except Exception as error:  # Whatever went wrong, the caller must not be left waiting.
            self._report(error)
            code = error.errno if isinstance(error, OSError) else None
            reply = code if code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and code else errno.EIO
        self._send(unique, reply)

    def _send(self, unique: int, reply: bytes | bytearray | memoryview | int) -> None:
        with suppress(OSError):  # The caller was killed, or the file system has been unmounted.
            if isinstance(reply, int):
                os.write(self._device, OUT_HEADER.pack(OUT_HEADER.size, -reply, unique))
            else:
                os.writev(self._device, [OUT_HEADER.pack(OUT_HEADER.size + len(reply), 0, unique), reply])
