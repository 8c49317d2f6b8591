"""Debian's `docker-registry` on loopback, a token server for it, and a front that spoils requests."""

from __future__ import annotations

import base64
import datetime
import ipaddress
import json
import os
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from testbed.servers import ServerError, free_ports

USER, PASSWORD, REFRESH_TOKEN = "tester", "marker-of-a-password", "marker-of-a-refresh-token"
BASIC = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()

_HTPASSWD = "tester:$2y$04$gzTSlXmFto0LP2xXPveuk.amAKM.5jVllndeyYhE24qET.gg1NR9S"
_HOST = "127.0.0.1"
_START_SECONDS = 30


@dataclass
class Asked:
    method: str
    path: str
    headers: Mapping[str, str]
    body: bytes


@dataclass
class Answer:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    stop_at: int | None = None  # Only so much of the body is sent.
    stalls: bool = False  # The connection then stays open, until the client closes it.


Respond = Callable[[Asked], Answer]


@contextmanager
def serving(respond: Respond) -> Iterator[str]:
    """Answer HTTP on loopback until the block ends. Give the host and port."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            answer = respond(Asked(self.command, self.path, dict(self.headers), body))
            with suppress(ConnectionError):
                self.send_response_only(answer.status)
                for name, value in ({"Content-Length": str(len(answer.body))} | answer.headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(answer.body[: answer.stop_at])
                if answer.stalls:
                    self.rfile.read(1)

        do_HEAD = do_POST = do_PUT = do_PATCH = do_GET

    with ThreadingHTTPServer((_HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"{_HOST}:{server.server_port}"
        finally:
            server.shutdown()


class Front:
    """A responder that passes requests to a registry, and notes them. `spoil` may give another answer."""

    def __init__(self, registry: str) -> None:
        self._registry = registry
        self.requests: list[Asked] = []
        self.spoil: Callable[[Asked, Answer], Answer | None] = lambda _, answer: answer

    def __call__(self, asked: Asked) -> Answer:
        self.requests.append(asked)
        connection = HTTPConnection(self._registry)
        try:
            connection.request(asked.method, asked.path, asked.body, dict(asked.headers))
            reply = connection.getresponse()
            headers = {name: value for name, value in reply.getheaders() if name != "Transfer-Encoding"}
            answer = Answer(reply.status, headers, reply.read())
        finally:
            connection.close()
        return self.spoil(asked, answer) or answer

    def bytes_sent(self) -> int:
        return sum(len(asked.body) for asked in self.requests)


class Authority:
    """A key and its own certificate, with which a registry speaks TLS or checks tokens."""

    def __init__(self, folder: Path) -> None:
        self._key = rsa.generate_private_key(65537, 2048)
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "testbed")])
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        self._certificate = (
            x509.CertificateBuilder(name, name, self._key.public_key(), 1, now - day, now + day)
            .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(_HOST))]), False)
            .sign(self._key, hashes.SHA256())
        )
        pem, self.certificate, self.key = serialization.Encoding.PEM, folder / "ca.pem", folder / "ca.key"
        self.certificate.write_bytes(self._certificate.public_bytes(pem))
        self.key.write_bytes(
            self._key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        self.issued: list[str] = []

    def __call__(self, asked: Asked) -> Answer:
        """Answer as a token server. USER may do anything, and anybody may pull from `public`."""
        fields = parse_qs(asked.body.decode() or urlsplit(asked.path).query)
        given = asked.headers.get("Authorization") or fields.get("refresh_token", [""])[0]
        if given and given not in (f"Basic {BASIC}", REFRESH_TOKEN):
            return Answer(401)
        scopes = [scope.split(":") for scope in " ".join(fields.get("scope", [])).split()]
        access = [
            {"type": kind, "name": name, "actions": actions.split(",") if given else ["pull"]}
            for kind, name, actions in scopes
            if given or name == "public"
        ]
        self.issued.append(token := self._signed({"access": access, "aud": fields["service"][0]}))
        return Answer(200, body=json.dumps({"access_token" if asked.body else "token": token}).encode())

    def _signed(self, claims: dict[str, Any]) -> str:
        def encoded(data: bytes) -> str:
            return base64.urlsafe_b64encode(data).decode().rstrip("=")

        chain = [base64.b64encode(self._certificate.public_bytes(serialization.Encoding.DER)).decode()]
        claims |= {"iss": "testbed", "nbf": 0, "exp": int(time.time()) + 3600, "jti": os.urandom(8).hex()}
        text = ".".join(
            encoded(json.dumps(part).encode()) for part in ({"alg": "RS256", "x5c": chain}, claims)
        )
        return f"{text}.{encoded(self._key.sign(text.encode(), padding.PKCS1v15(), hashes.SHA256()))}"


def with_tokens(authority: Authority, token_server: str) -> dict[str, Any]:
    settings = {"realm": f"http://{token_server}/token", "service": "testbed", "issuer": "testbed"}
    return {"auth": {"token": settings | {"rootcertbundle": str(authority.certificate)}}}


def with_password(folder: Path) -> dict[str, Any]:
    (folder / "htpasswd").write_text(_HTPASSWD)
    return {"auth": {"htpasswd": {"realm": "testbed", "path": str(folder / "htpasswd")}}}


@contextmanager
def start_registry(
    folder: Path, settings: Mapping[str, Any] = {}, tls: Authority | None = None
) -> Iterator[str]:
    """Run a registry that keeps its data in `folder`, until the block ends. Give its host and port."""
    (port,) = free_ports(1)
    secured = {"tls": {"certificate": str(tls.certificate), "key": str(tls.key)}} if tls else {}
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": f"{_HOST}:{port}", **secured},
        **settings,
    }
    (file := folder / f"{port}.yml").write_text(json.dumps(config))
    with (log := folder / f"{port}.log").open("wb") as output:
        command = ["docker-registry", "serve", str(file)]
        process = subprocess.Popen(command, env={"PATH": os.environ["PATH"]}, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not _listens(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise ServerError(f"docker-registry did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.01)
        yield f"{_HOST}:{port}"
    finally:
        process.kill()
        process.wait()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex((_HOST, port))
