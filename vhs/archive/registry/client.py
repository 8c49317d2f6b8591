"""One repository in a registry: its manifests and its blobs."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from http.client import HTTPResponse
from itertools import count
from typing import TypeVar
from urllib.parse import urlencode

from vhs.archive.oci.documents import INDEX, MANIFEST
from vhs.archive.oci.layouts import MAX_DOCUMENT
from vhs.archive.registry.authentication import Authenticator
from vhs.archive.registry.transport import (
    BrokenExchangeError,
    Request,
    Transport,
    explaining,
    origin_of,
    read_all,
    resolved,
    with_query,
)
from vhs.archive.streams import BLOCK_SIZE, BadArchiveError
from vhs.arguments.images import DOCKER_HUB, Reference
from vhs.errors import AccessDeniedError, NotFoundError, SourceError, StoreUnavailableError, TargetError
from vhs.runtime.cancellation import abandonable
from vhs.runtime.job import Job

Result = TypeVar("Result")

ATTEMPTS = 4
FIRST_WAIT_SECONDS = 0.25
_FRUITLESS_DOWNLOADS = 2
_LONGEST_WAIT_SECONDS = 10
_DOCKER = "application/vnd.docker.distribution.manifest"
_ACCEPTED = ", ".join([INDEX, MANIFEST, f"{_DOCKER}.list.v2+json", f"{_DOCKER}.v2+json"])


class _BusyError(StoreUnavailableError):
    """The registry asks for patience, perhaps of some `seconds`."""

    seconds = 0


class Registry:
    """A client for one call. Threads may share it. `mounts_from` is another repository on its host."""

    def __init__(
        self,
        job: Job,
        reference: Reference,
        plain_http: bool,
        *,
        pushes: bool = False,
        mounts_from: str | None = None,
    ) -> None:
        self._job, self.reference, self._mounts_from = job, reference, mounts_from
        host, name = reference[:2]
        scheme = "http" if plain_http else "https"
        self.address = f"{scheme}://{host}/{name}"
        self._url = f"{scheme}://{f'registry-1.{host}' if host == DOCKER_HUB else host}/v2/{name}"
        self._transport = Transport(plain_http)
        scopes = [f"repository:{name}:pull{',push' * pushes}"]
        scopes += [f"repository:{mounts_from}:pull"] if mounts_from else []
        self._authenticator = Authenticator(reference, scopes, self._transport, self._check_not_busy)

    def manifest(self, version: str) -> tuple[bytes, str | None]:
        """Fetch a manifest or an index by its tag or digest. Give also the digest that it claims."""
        reply, data = self._exchange(
            Request("GET", f"{self._url}/manifests/{version}", {"Accept": _ACCEPTED})
        )
        if reply.status == 404:
            kind = "digest" if ":" in version else "tag"
            what = "no repository" if b"NAME_UNKNOWN" in data else f"no {kind} {version} in"
            raise NotFoundError(f"{self.reference.host} has {what} {self.reference.name}")
        if reply.status != 200:
            raise SourceError(self._unexpected(reply, data, "a request for a manifest"))
        if len(data) > MAX_DOCUMENT:
            raise BadArchiveError(f"its manifest is over {MAX_DOCUMENT >> 20} MiB")
        return data, reply.getheader("Docker-Content-Digest")

    def blob(self, digest: str, size: int) -> Iterator[bytes]:
        """Yield a blob's bytes, unchecked. A download that breaks off is resumed while that gains any."""
        done = fruitless = 0
        while done < size:
            start = done
            try:
                for block in self._rest_of(digest, start, size):
                    done += len(block)
                    yield block
            except BrokenExchangeError as error:
                fruitless = 0 if done > start else fruitless + 1
                if fruitless == _FRUITLESS_DOWNLOADS:
                    raise StoreUnavailableError(
                        f"the download of {digest} stopped at {done:,} of {size:,} bytes: {error}; try again"
                    ) from None

    def _rest_of(self, digest: str, start: int, size: int) -> Iterator[bytes]:
        request = Request("GET", f"{self._url}/blobs/{digest}", {"Range": f"bytes={start}-"} if start else {})
        with self._patiently(partial(self._open, request), _BusyError) as reply:
            if reply.status == 404:
                raise NotFoundError(f"{self.reference.host} lacks {digest}, a part of the image")
            if reply.status not in (200, 206):
                raise SourceError(self._unexpected(reply, b"", f"a request for {digest}"))
            # A server that knows no ranges starts again.
            resumed = re.match(r"bytes (\d{1,19})-", reply.getheader("Content-Range", ""))
            at = int(resumed[1]) if resumed and reply.status == 206 else 0
            if at > start or (reply.status == 200 and reply.length not in (None, size)):
                raise BadArchiveError(f"what the registry sends for {digest} is not its {size:,} bytes")
            while at < size:
                with explaining(reply.url):
                    if not (block := reply.read1(min(BLOCK_SIZE, size - at))):
                        raise ConnectionResetError
                yield block[max(0, start - at) :]
                at += len(block)

    def has(self, digest: str) -> bool:
        return self._exchange(Request("HEAD", f"{self._url}/blobs/{digest}"))[0].status == 200

    def mount(self, digest: str) -> bool:
        """Have the registry take a blob from `mounts_from`. Say if it did."""
        query = urlencode({"mount": digest, "from": self._mounts_from})
        with suppress(AccessDeniedError):
            return bool(self._mounts_from) and self._exchange(self._new_upload(f"?{query}"))[0].status == 201
        return False

    def put_blob(self, digest: str, size: int, blocks: Callable[[], Iterable[bytes]]) -> None:
        def upload() -> None:
            reply, data = self._exchange_once(self._new_upload(""))
            if reply.status == 202 and (location := reply.getheader("Location")):
                url = with_query(resolved(reply.url, location), [("digest", digest)])
                headers = {"Content-Type": "application/octet-stream", "Content-Length": str(size)}
                reply, data = self._exchange_once(Request("PUT", url, headers, blocks))
            if reply.status != 201:
                raise TargetError(self._unexpected(reply, data, f"the upload of {digest}"))

        try:
            self._patiently(upload, _BusyError, BrokenExchangeError)
        except BrokenExchangeError as error:  # A refusal that comes before the body's end is not read.
            raise StoreUnavailableError(
                f"cannot upload {digest}: {error}; the registry may be down, "
                f"or refuse {size:,} bytes in one request"
            ) from None

    def put_manifest(self, manifest: bytes) -> None:
        headers = {"Content-Type": MANIFEST, "Content-Length": str(len(manifest))}
        url = f"{self._url}/manifests/{self.reference.tag}"
        reply, data = self._exchange(Request("PUT", url, headers, lambda: [manifest]))
        if reply.status != 201:
            raise TargetError(self._unexpected(reply, data, "the manifest"))

    def _new_upload(self, query: str) -> Request:
        return Request("POST", f"{self._url}/blobs/uploads/{query}", {"Content-Length": "0"})

    def _exchange(self, request: Request) -> tuple[HTTPResponse, bytes]:
        return self._patiently(partial(self._exchange_once, request), _BusyError, BrokenExchangeError)

    def _exchange_once(self, request: Request) -> tuple[HTTPResponse, bytes]:
        return abandonable(lambda: (reply := self._open(request), read_all(reply, MAX_DOCUMENT)))

    def _open(self, request: Request) -> HTTPResponse:
        """Send a request, and once more with new credentials if the registry itself asks for them."""
        origin = origin_of(self._url)
        for may_renew in (True, False):
            header = self._authenticator.header
            reply = self._transport.send(request, (origin, header) if header else None)
            if reply.status not in (401, 403, 429) and reply.status < 500:
                return reply
            reply.close()
            self._check_not_busy(reply.status, reply.getheader("Retry-After", ""))
            if origin_of(reply.url) != origin:
                raise AccessDeniedError(
                    f"{self.reference.host} leads to a host that refuses ({reply.status})"
                )
            if may_renew and reply.status == 401:
                self._authenticator.renew(header, reply.headers.get_all("WWW-Authenticate", []))
        raise self._authenticator.refusal(reply.status, self.reference.name)

    def _check_not_busy(self, status: int, retry_after: str) -> None:
        if status == 429 or status >= 500:
            seconds = int(retry_after) if re.fullmatch(r"[0-9]{1,9}", retry_after) else 0
            cause = "limits the rate of requests" if status == 429 else "keeps failing"
            when = f"in {seconds:,} s" if seconds else "later"
            error = _BusyError(f"{self.reference.host} {cause} ({status}); try again {when}")
            error.seconds = seconds
            raise error

    def _patiently(self, attempt: Callable[[], Result], *passing: type[StoreUnavailableError]) -> Result:
        for tried in count(1):
            self._job.check()
            try:
                return attempt()
            except passing as error:
                seconds = getattr(error, "seconds", 0) or FIRST_WAIT_SECONDS * 2 ** (tried - 1)
                if tried == ATTEMPTS or seconds > _LONGEST_WAIT_SECONDS:
                    raise
            abandonable(partial(time.sleep, seconds))
        raise AssertionError

    def _unexpected(self, reply: HTTPResponse, data: bytes, what: str) -> str:
        if reply.status == 400 and b"HTTPS" in data:
            return f"{self.reference.host} speaks only HTTPS; leave out --plain-http"
        code = re.search(rb'"code"\s*:\s*"([A-Z_]{1,40})"', data)
        return (
            f"{self.reference.host} answered {reply.status}{f' {code[1].decode()}' if code else ''} to {what}"
        )
