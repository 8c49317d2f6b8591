"""Errors as HTTP replies."""

from __future__ import annotations

import traceback

from aiohttp import web

from vhs.errors import (
    AccessDeniedError,
    CancelledError,
    EncryptionKeyError,
    NoSpaceError,
    UsageError,
    VhsError,
)
from vhs.results.printed import failure_fields, json_line
from vhs.runtime.messages import warn

JSON = "application/json"

STATUSES = {
    400: "A field is wrong, missing or unknown. Nothing was written.",
    403: "Access was denied, or the key is wrong.",
    404: "There is no such repository, snapshot, name, source or path.",
    408: "The body stopped coming.",
    409: "A name is taken, leased or elsewhere; a mount has unsaved writes; or a merge has conflicts.",
    413: "The body is too large.",
    422: "The call failed for another cause, which `error_type` gives.",
    500: "A fault in vhs.",
    503: "The store cannot be reached, or the service is busy or stopping. Try again after `Retry-After`.",
    507: "A disk or a quota is full.",
}

_BY_EXIT_STATUS = {2: 400, 3: 404, 4: 409, 5: 503}
_BY_TYPE = {AccessDeniedError: 403, EncryptionKeyError: 403, NoSpaceError: 507, CancelledError: 503}


class RequestError(UsageError):
    """A wrong request for which HTTP has a status of its own."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers or {}


class BusyError(VhsError):
    """The gateway has reached a limit, and began nothing."""

    exit_status = 5


class _FaultError(VhsError):
    pass


def explained(error: Exception) -> VhsError:
    """Give the error to tell a client. The text of an unforeseen one may hold anything, so it is dropped."""
    if isinstance(error, VhsError):
        return error
    if isinstance(error, MemoryError):
        return BusyError("the host service is out of memory")
    if isinstance(error, OSError) and error.strerror:
        return VhsError(f"a system call failed: {error.strerror}")
    kind = type(error).__name__
    warn(f"unexpected {kind} in an HTTP call:\n{''.join(traceback.format_tb(error.__traceback__))}")
    return _FaultError(f"unexpected {kind}; this is a fault in vhs, and host.log has its place")


def status_of(error: VhsError) -> int:
    if isinstance(error, RequestError):
        return error.status
    if isinstance(error, _FaultError):
        return 500
    by_type = next((status for kind, status in _BY_TYPE.items() if isinstance(error, kind)), 422)
    return _BY_EXIT_STATUS.get(error.exit_status, by_type)


def failure_line(error: VhsError) -> bytes:
    return json_line(failure_fields(error)).encode()


def failure_reply(error: VhsError) -> web.Response:
    status = status_of(error)
    headers = (
        error.headers if isinstance(error, RequestError) else {"Retry-After": "1"} if status == 503 else {}
    )
    return web.Response(status=status, body=failure_line(error), content_type=JSON, headers=headers)
