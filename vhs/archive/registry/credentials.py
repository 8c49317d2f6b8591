"""A registry's credentials, from Docker's `config.json` and its helpers. No error quotes one."""

from __future__ import annotations

import base64
import json
import os
import re
import subprocess
from typing import Any

from vhs.archive.oci.config import part_of
from vhs.arguments.host_paths import explaining_input, host_path
from vhs.arguments.images import DOCKER_HUB
from vhs.errors import AccessDeniedError, NotFoundError
from vhs.runtime.messages import printable, warn
from vhs.value import Value

_HUB_LOGIN = f"https://index.{DOCKER_HUB}/v1/"  # What `docker login` files Docker Hub under.
_HELPER_SECONDS = 60
_MAX_CONFIG = 4 << 20


class Login(Value):
    """A user and a password as `Authorization` has them, or a token for an OAuth server."""

    basic: str = ""
    refresh_token: str = ""

    def __repr__(self) -> str:
        return "Login(...)"


def config_path() -> str:
    return os.path.join(host_path(os.environ.get("DOCKER_CONFIG") or "~/.docker"), "config.json")


def find_login(host: str, name: str) -> Login | None:
    path = config_path()
    try:
        with explaining_input("read", path), open(path, "rb") as file:
            data = file.read(_MAX_CONFIG)
    except NotFoundError:
        return None
    return login_in(data, host, name, printable(path))


def login_in(data: bytes, host: str, name: str, what: str) -> Login | None:
    config = _parsed((data.strip() and data) or b"{}", what)
    helper = _entry_for(part_of(config, "credHelpers"), host, name) or config.get("credsStore")
    if helper and (login := _ask_helper(str(helper), _HUB_LOGIN if host == DOCKER_HUB else host)):
        return login
    entry = _entry_for(part_of(config, "auths"), host, name)
    if not isinstance(entry, dict):
        return None
    if token := entry.get("identitytoken"):
        return Login(refresh_token=str(token))
    if encoded := entry.get("auth"):
        try:  # `base64` ends its output with a newline, and `echo` its input.
            return _basic(base64.b64decode(str(encoded)).rstrip(b"\r\n"))
        except ValueError:
            raise AccessDeniedError(f"`auth` for {host} in {what} is not base64; log in again") from None
    return _password(entry.get("username"), entry.get("password"))


def _parsed(data: bytes, what: str) -> dict[str, Any]:
    try:
        if isinstance(parsed := json.loads(data), dict):
            return parsed
    except (ValueError, RecursionError):
        pass
    raise AccessDeniedError(f"{what} is not a JSON object, so its credentials cannot be read")


def _entry_for(entries: dict[str, Any], host: str, name: str) -> Any:
    """Find the entry whose key is the longest start of an image's name, or else a URL of its host."""
    parts = [host, *name.split("/")]
    starts = ("/".join(parts[:count]) for count in range(len(parts), 0, -1))
    spellings = (host, f"index.{host}") if host == DOCKER_HUB else (host,)
    urls = (key for key in entries if key.lower().partition("://")[2].partition("/")[0] in spellings)
    return next((entries[key] for key in (*starts, *spellings, *urls) if key in entries), None)


def _ask_helper(name: str, server: str) -> Login | None:
    program = f"docker-credential-{name}"
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise AccessDeniedError(f"{printable(program[:100])} is not the name of a credential helper")
    try:
        done = subprocess.run(
            [program, "get"], input=server.encode(), capture_output=True, timeout=_HELPER_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = error.strerror if isinstance(error, OSError) else "it did not answer"
        warn(f"cannot run {program}, so it gives no credentials: {cause}")
        return None
    if done.returncode:
        if b"not found" not in done.stdout:  # That is how a helper says that it has none.
            warn(f"{program} ended with status {done.returncode}, so it gives no credentials")
        return None
    answer = _parsed(done.stdout, f"the answer of {program}")
    user, secret = answer.get("Username"), answer.get("Secret")
    return Login(refresh_token=str(secret)) if user == "<token>" else _password(user, secret)


def _password(user: object, password: object) -> Login | None:
    return _basic(f"{user or ''}:{password}".encode(errors="replace")) if password else None


def _basic(pair: bytes) -> Login:
    return Login(basic=f"Basic {base64.b64encode(pair).decode()}")
