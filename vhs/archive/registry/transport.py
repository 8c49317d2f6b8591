"""Single HTTP requests and their redirects, and the cause of each failure.

No URL and no text from a server reaches a message, since either may hold a token.
"""

from __future__ import annotations

import socket
import ssl
import urllib.request
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from http.client import HTTPException, HTTPResponse
from typing import NamedTuple
from urllib.parse import urlencode, urljoin, urlsplit

import vhs
from vhs.errors import AccessDeniedError, SourceError, StoreUnavailableError, UsageError
from vhs.runtime.messages import printable

STALL_SECONDS = 15.0
_UPLOAD_SECONDS = 300.0  # A registry may copy a whole blob before it answers.
_MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")

Origin = tuple[str, str, int]


class BrokenExchangeError(StoreUnavailableError):
    """A request or its reply did not get through, and another attempt may."""


class Request(NamedTuple):
    method: str
    url: str
    headers: Mapping[str, str] = {}
    body: Callable[[], Iterable[bytes]] | None = None  # It may be asked for again.


def origin_of(url: str) -> Origin:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and url.isascii() and url.isprintable():
            return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        pass
    raise SourceError("the registry has named an address that is not an HTTP URL")


def resolved(base: str, location: str) -> str:
    try:
        return urljoin(base, location)
    except ValueError:
        return ""  # `origin_of` refuses it.


def with_query(url: str, fields: list[tuple[str, str]]) -> str:
    return f"{url}{'&' if '?' in url else '?'}{urlencode(fields)}"


@contextmanager
def explaining(url: str) -> Iterator[None]:
    """Turn a failure to exchange bytes with a URL's host into an error that names its cause."""
    _, name, port = origin_of(url)
    host = printable(f"{name}:{port}")
    try:
        yield
    except (OSError, HTTPException, UnicodeError) as error:
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise AccessDeniedError(
                f"the certificate of {host} is not trusted ({cause.verify_message}); "
                "name its authority's in SSL_CERT_FILE"
            ) from None
        if isinstance(cause, ssl.SSLError) and cause.reason in (
            "WRONG_VERSION_NUMBER",
            "RECORD_LAYER_FAILURE",
        ):
            raise UsageError(
                f"{host} does not speak HTTPS; to use it unencrypted, give --plain-http"
            ) from None
        if isinstance(cause, socket.gaierror | ConnectionRefusedError):
            raise StoreUnavailableError(f"cannot reach {host}: {cause.strerror}") from None
        if isinstance(cause, TimeoutError):
            raise BrokenExchangeError(f"{host} stalled, and sent nothing more in time") from None
        raise BrokenExchangeError(f"the connection to {host} was cut") from None


class Transport:
    """A sender of requests, each on a connection of its own. Threads may share one."""

    def __init__(self, plain_http: bool) -> None:
        self._plain_http = plain_http

    def send(self, request: Request, secret: tuple[Origin, str] | None) -> HTTPResponse:
        """Send a request, and follow its redirects. Only the origin in `secret` gets that `Authorization`."""
        for _ in range(_MAX_REDIRECTS):
            reply = self.send_once(request, secret)
            if reply.status not in _REDIRECTS or not (location := reply.getheader("Location")):
                return reply
            reply.close()
            request = request._replace(url=resolved(request.url, location))
        raise SourceError(f"the registry has redirected a request over {_MAX_REDIRECTS} times")

    def send_once(self, request: Request, secret: tuple[Origin, str] | None) -> HTTPResponse:
        scheme, host, _ = origin = origin_of(request.url)
        if scheme == "http" and not self._plain_http:
            raise UsageError(
                f"the registry leads to {printable(host)} over plain HTTP, which needs --plain-http"
            )
        headers = {"User-Agent": f"vhs/{vhs.__version__}", **request.headers}
        if secret and secret[0] == origin:
            headers["Authorization"] = secret[1]
        body = request.body() if request.body else None
        with explaining(request.url):
            sent = urllib.request.Request(request.url, body, headers, method=request.method)
            reply: HTTPResponse = self._opener(scheme, host).open(
                sent, timeout=_UPLOAD_SECONDS if body else STALL_SECONDS
            )
        return reply

    def _opener(self, scheme: str, host: str) -> urllib.request.OpenerDirector:
        opener = urllib.request.OpenerDirector()  # With no handler that follows a redirect.
        opener.add_handler(urllib.request.ProxyHandler({} if host in _LOOPBACK else None))
        opener.add_handler(urllib.request.HTTPHandler())
        if scheme == "https":
            opener.add_handler(urllib.request.HTTPSHandler(context=self._tls))
        return opener

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()


def read_all(reply: HTTPResponse, most: int) -> bytes:
    """Read a reply to its end, or to one byte more than `most`."""
    with reply, explaining(reply.url):
        data = reply.read(most + 1)
        if len(data) <= most and reply.length:
            raise ConnectionResetError
    return data
