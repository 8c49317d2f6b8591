"""The server of the kernel's requests on a FUSE descriptor."""

from __future__ import annotations

import errno
import fcntl
import mmap
import os
import select
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial

from vhs.errors import VhsError
from vhs.mount.fuse import protocol
from vhs.mount.fuse.handshake import BUFFER_SIZE, LONGEST_REQUEST
from vhs.mount.fuse.protocol import IN_HEADER, OUT_HEADER
from vhs.runtime.threads import start_thread

# An int is an errno. A function gives the reply once other requests have been served, so it gets a thread.
Reply = bytes | bytearray | memoryview | int | Callable[[], "Reply"]
# Given a node and the whole request, which is only valid during the call.
Handler = Callable[[int, memoryview], Reply]
# Waits on a descriptor until the buffer has a request for the handlers. It may answer others meanwhile.
Receiver = Callable[[int, mmap.mmap], None]

_LOCKED_PAGE_SECONDS = 0.02
_LONGEST_WITHOUT_DATA = 8192  # Of requests: a header and a name.
_RETRY_SECONDS = 0.05
_ENDED = (errno.ENODEV, errno.ECONNABORTED, errno.EPERM, errno.EBADF)
_MOST_IDLE = 4  # A thread that would be one more ends instead.

_leaving = threading.Event()
_busy: list[None] = []  # An item for each request that is being answered, on any connection.


def await_quiet(seconds: float) -> None:
    """Stop taking requests, for a process that is about to end, and wait a while for those that it has."""
    _leaving.set()
    deadline = time.monotonic() + seconds
    while _busy and time.monotonic() < deadline:
        time.sleep(0.001)


def _read_request(device: int, buffer: mmap.mmap) -> None:
    os.readv(device, [buffer])


class Connection:
    """The threads that read one mount's requests, pass them to handlers and send the replies.

    An operation with no handler gets ENOSYS, and the kernel never asks again. That is how OPEN and OPENDIR go
    unanswered, which also makes it keep file data and listings cached.
    """

    def __init__(
        self, device: int, report: Callable[[Exception], None], receive: Receiver = _read_request
    ) -> None:
        self._device = device
        self._receive = receive
        self._handlers: Mapping[int, Handler] = {}
        self._report = report
        self._counting = threading.Lock()
        self._may_start = self._running = 0
        self._idle: list[None] = []  # An item for each thread that awaits a request; changed without a lock.
        self._clone: int | None = None
        self._asked_at = time.monotonic()
        self.ended = threading.Event()  # Set once no thread uses the descriptor any more.

    def start(self, handlers: Mapping[int, Handler], threads: int) -> None:
        """Serve on up to `threads` threads until the file system is unmounted. The descriptor is borrowed.

        It may come from a process that was killed, whose unanswered requests are then answered here.
        """
        try:
            os.write(self._device, OUT_HEADER.pack(OUT_HEADER.size, protocol.RESEND, 0))
        except OSError:
            self._use_clone()
        self._handlers = handlers
        self._may_start = threads - 1
        self._running = 1
        try:
            self._start_thread()
        except BaseException:
            self._retire()
            raise

    def _start_thread(self) -> None:
        # The kernel fails a request for good if it meets a page fault in a process that is being killed. So
        # each page that a request may fill is there beforehand, and no fork makes it one to be copied.
        buffer = mmap.mmap(-1, BUFFER_SIZE, mmap.MAP_PRIVATE)
        buffer.madvise(mmap.MADV_DONTFORK)
        used = LONGEST_REQUEST if protocol.WRITE in self._handlers else _LONGEST_WITHOUT_DATA
        for page in range(0, used, mmap.PAGESIZE):
            buffer[page] = 0
        start_thread(partial(self._serve, buffer), "vhs-fuse")

    def _use_clone(self) -> None:
        """Serve through a descriptor of this process's own, on a kernel that cannot resend.

        The requests that a kill leaves unanswered then fail, where they would otherwise wait for ever.
        """
        with suppress(OSError), ExitStack() as on_failure:
            on_failure.callback(os.close, clone := os.open("/dev/fuse", os.O_RDWR | os.O_NONBLOCK))
            fcntl.ioctl(clone, protocol.CLONE_DEVICE, self._device.to_bytes(4, sys.byteorder))
            on_failure.pop_all()
            self._device = self._clone = clone

    def has_ended(self) -> bool:
        """Say whether the file system has been unmounted, even if every thread is busy."""
        return self._poll(select.POLLERR)

    def await_lull(self, seconds: float, deadline: float) -> bool:
        """Wait until no request has come for `seconds`, or the deadline. Say whether it is still mounted."""
        while (left := min(self._asked_at + seconds, deadline) - time.monotonic()) > 0:
            if self.ended.wait(left):
                return False
        return True

    def _poll(self, wanted: int, milliseconds: int | None = 0) -> bool:
        (device := select.poll()).register(self._device, wanted)
        return any(events & wanted for _, events in device.poll(milliseconds))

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
        with self._counting, suppress(VhsError, OSError):  # With no thread to be had, the others carry on.
            if self._may_start:
                self._start_thread()
                self._may_start -= 1
                self._running += 1

    def _serve(self, buffer: mmap.mmap) -> None:
        # A thread leaves only while others await requests, so the last one stays until the mount ends.
        try:
            while not _leaving.is_set() and len(self._idle) < _MOST_IDLE:
                try:
                    self._take(buffer)
                except (FileNotFoundError, BlockingIOError):
                    continue  # The request was withdrawn, or another thread has it.
                except OSError as error:
                    if error.errno in _ENDED:
                        return
                    time.sleep(_RETRY_SECONDS)  # To give up over a shortage would end the mount.
                    continue
                try:
                    if self._may_start and not self._idle:
                        self._add_thread()
                    self._dispatch(memoryview(buffer))
                finally:
                    _busy.pop()
        finally:
            self._retire()

    def _take(self, buffer: mmap.mmap) -> None:
        """Wait for a request, and count it as busy."""
        self._idle.append(None)
        try:
            if self._clone is None:
                self._receive(self._device, buffer)
                _busy.append(None)
                return
            # It would not be sent again, so it is counted first, and left to the next server if need be.
            self._poll(select.POLLIN, None)
            with ExitStack() as on_failure:
                _busy.append(None)
                on_failure.callback(_busy.pop)
                if _leaving.is_set():
                    raise BlockingIOError
                self._receive(self._device, buffer)
                on_failure.pop_all()
        finally:
            self._idle.pop()

    def _retire(self) -> None:
        with self._counting:
            self._may_start += 1
            self._running -= 1
            if self._running or _leaving.is_set():
                return
        if self._clone is not None:
            os.close(self._clone)
        self._device = -1  # A late reply must not go to whichever file gets that number next.
        # They refer to this, and the collector of cycles seldom runs.
        self._handlers, self._report, self._receive = {}, lambda _: None, _read_request
        self.ended.set()

    def _dispatch(self, request: memoryview) -> None:
        self._asked_at = time.monotonic()
        operation, unique, node = IN_HEADER.unpack_from(request)
        if handler := self._handlers.get(operation):
            self._answer(unique, handler, node, request)
        elif operation not in (protocol.FORGET, protocol.BATCH_FORGET):  # Those take no reply.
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
