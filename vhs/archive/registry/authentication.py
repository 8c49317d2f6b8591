"""The answer to a registry's challenge: basic credentials, or a bearer token from a server that it names."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from urllib.parse import urlencode

from vhs.archive.registry.credentials import Login, config_path, find_login
from vhs.archive.registry.transport import Request, Transport, origin_of, read_all, with_query
from vhs.arguments.images import Reference
from vhs.errors import AccessDeniedError, SourceError
from vhs.runtime.messages import printable

_PARAMETER = re.compile(r'(\w+)=(?:"([^"]*)"|([^\s,]*))')
_CHALLENGE = re.compile(r'(\w++)((?:[\s,]*+\w++=(?:"[^"]*+"|[^\s,]*+))*+)')  # A scheme, and its parameters.
_MAX_CHALLENGE = 8 << 10
_MAX_REPLY = 1 << 20


class Authenticator:
    """One call's `Authorization` for one registry. Threads may share it."""

    def __init__(
        self, reference: Reference, scopes: list[str], transport: Transport, check: Callable[[int, str], None]
    ) -> None:
        """`check` raises for a status that is not about credentials, given the `Retry-After`."""
        self._host, self._scopes, self._transport, self._check = reference.host, scopes, transport, check
        self._name = reference.name
        self._lock = threading.Lock()
        self.header = ""

    @cached_property
    def _login(self) -> Login | None:
        return find_login(self._host, self._name)

    def renew(self, refused: str, challenges: list[str]) -> None:
        """Replace the header that was `refused`, unless another thread has."""
        text = ", ".join(challenges)[:_MAX_CHALLENGE]
        by_scheme = {found[1].lower(): found[2] for found in _CHALLENGE.finditer(text)}
        with self._lock:
            if self.header != refused:
                return
            if "bearer" in by_scheme:
                found = _PARAMETER.findall(by_scheme["bearer"])
                self.header = f"Bearer {self._token({key.lower(): a or b for key, a, b in found})}"
            elif "basic" in by_scheme and self._login:
                self.header = self._login.basic

    def refusal(self, status: int, what: str) -> AccessDeniedError:
        if self._login:
            cause = f"refuses the credentials from {printable(config_path())} for {what}"
        else:
            cause = f"asks for credentials for {what}, and none were found"
        return AccessDeniedError(
            f"{self._host} {cause} ({status}); check the name, and run `docker login {self._host}`"
        )

    def _token(self, challenge: dict[str, str]) -> str:
        realm, login = challenge.get("realm", ""), self._login
        service = [("service", challenge["service"])] if "service" in challenge else []
        scopes = list(dict.fromkeys([*self._scopes, *challenge.get("scope", "").split()]))
        if login and login.refresh_token:
            grant = {"grant_type": "refresh_token", "refresh_token": login.refresh_token, "client_id": "vhs"}
            form = urlencode(
                [*grant.items(), *service, ("scope", " ".join(scopes))], errors="replace"
            ).encode()
            headers = {"Content-Type": "application/x-www-form-urlencoded", "Content-Length": str(len(form))}
            # A redirect would take the body with it.
            reply = self._transport.send_once(Request("POST", realm, headers, lambda: [form]), None)
        else:
            request = Request("GET", with_query(realm, [*service, *(("scope", scope) for scope in scopes)]))
            reply = self._transport.send(request, (origin_of(realm), login.basic) if login else None)
        data = read_all(reply, _MAX_REPLY)
        if reply.status in (400, 401, 403):
            raise self.refusal(reply.status, "a token")
        self._check(reply.status, reply.getheader("Retry-After", ""))
        with suppress(ValueError, RecursionError, AttributeError, TypeError):
            answer = json.loads(data)
            if re.fullmatch(r"[!-~]+", token := answer.get("token") or answer.get("access_token")):
                return str(token)
        raise SourceError(f"the token server of {self._host} answered {reply.status}, with no token")
