"""What a request opens its repository with: the service's credentials and key, or those in its headers."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from vhs.arguments.json_objects import parse_object, shown
from vhs.catalog.key_file import KeyChoice
from vhs.errors import UsageError
from vhs.format.protection import KEY_SIZE
from vhs.host.http.fields import check_text
from vhs.mount.service.orders import Defaults
from vhs.store.environment import is_store_setting

ENVIRONMENT, KEY = "Vhs-Environment", "Vhs-Key"

_NO_METADATA = "AWS_EC2_METADATA_DISABLED"
_KEPT = ("HOME", "PATH", _NO_METADATA)  # Of the service's, beneath those of a request.
# For a service that a mount started. That caller's credentials are not this one's, and nor are the host's.
_NOWHERE = dict.fromkeys(("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "BOTO_CONFIG"), os.devnull)


class Credentials(NamedTuple):
    """Secrets, which are compared and never shown."""

    environment: tuple[tuple[str, str], ...]
    key: KeyChoice
    key_file: str | None

    def __repr__(self) -> str:
        return "Credentials(...)"

    @staticmethod
    def of_service(defaults: Defaults) -> Credentials:
        environment = defaults.environment
        if environment is None:
            environment = _NOWHERE | {name: os.environ[name] for name in _KEPT if name in os.environ}
            environment[_NO_METADATA] = "true"
        key: KeyChoice = None if defaults.key_file else bytes.fromhex(defaults.key or "") or False
        return Credentials(tuple(environment.items()), key, defaults.key_file)

    def with_headers(self, headers: Mapping[str, str]) -> Credentials:
        found = self
        if (text := headers.get(ENVIRONMENT)) is not None:
            kept = {name: value for name, value in self.environment if name in _KEPT}
            found = found._replace(environment=tuple(sorted((kept | _parse_environment(text)).items())))
        if (text := headers.get(KEY)) is not None:
            found = found._replace(key=_parse_key(text), key_file=None)
        return found


def _parse_environment(text: str) -> dict[str, str]:
    what = f"the header {ENVIRONMENT}"
    variables = parse_object(text.encode(errors="surrogateescape"), what)
    for name, value in variables.items():
        if not is_store_setting(name) or "=" in name:
            word = shown(name.partition("=")[0])
            raise UsageError(f"{what} takes the AWS_*, proxy and certificate variables, and not {word}")
        if not isinstance(value, str):
            raise UsageError(f"{shown(name)} in {what} must be a string")
    check_text(variables, what)
    return variables


def _parse_key(text: str) -> KeyChoice:
    if text == "none":
        return False
    with suppress(ValueError):
        if len(key := bytes.fromhex(text)) == KEY_SIZE:
            return key
    raise UsageError(f"the header {KEY} must be the {2 * KEY_SIZE} hexadecimal digits of a key file, or none")
