"""The environment variables that say how a bucket is reached, and opening a store with another process's."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self

from vhs.store import Store, open_store

_PREFIXES = ("AWS_", "BOTO_", "SSL_CERT_")
_VARIABLES = ("HOME", "PATH", "REQUESTS_CA_BUNDLE")  # A profile's files, and its credential_process.

# The whole environment that this thread sees in place of the process's. A store keeps the one that it was
# opened in, and enters it again whenever its library may read a variable.
borrowed: ContextVar[dict[str, str] | None] = ContextVar("vhs_environment", default=None)


def is_store_setting(variable: str) -> bool:
    return variable.startswith(_PREFIXES) or variable in _VARIABLES or variable.lower().endswith("_proxy")


def with_settings(environment: Mapping[str, str], settings: Mapping[str, str]) -> dict[str, str]:
    """Give an environment that has these settings for stores, and no others."""
    return {name: value for name, value in environment.items() if not is_store_setting(name)} | dict(settings)


def open_store_as(location: str, settings: Mapping[str, str]) -> Store:
    """Open a store with these settings in place of this process's own. No other thread sees them."""
    with seeing(environment_to_borrow(settings)):
        return open_store(location)


def environment_to_borrow(settings: Mapping[str, str]) -> dict[str, str]:
    """Give this process's environment with other settings for stores, for `seeing`."""
    if not isinstance(os.environ, _Environment):
        # botocore reads many of them from nowhere else. To change the real ones would take a lock, which
        # one caller's slow provider of credentials would keep from all others.
        vars(os)["environ"] = _Environment(os.environ)
    return with_settings(os.environ, settings)


@contextmanager
def seeing(environment: dict[str, str] | None) -> Iterator[None]:
    before = borrowed.set(environment)
    try:
        yield
    finally:
        borrowed.reset(before)


class _Environment(MutableMapping[str, str]):
    """A stand-in for `os.environ`, which shows a thread what it has borrowed."""

    def __init__(self, own: MutableMapping[str, str]) -> None:
        self._own = own

    def _seen(self) -> MutableMapping[str, str]:
        return self._own if (other := borrowed.get()) is None else other

    def __getitem__(self, name: str) -> str:
        return self._seen()[name]

    def __setitem__(self, name: str, value: str) -> None:
        self._seen()[name] = value

    def __delitem__(self, name: str) -> None:
        del self._seen()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._seen())

    def __len__(self) -> int:
        return len(self._seen())

    def __repr__(self) -> str:
        return repr(self._seen())

    def __or__(self, other: Mapping[str, str]) -> dict[str, str]:
        return {**self, **other}

    def __ror__(self, other: Mapping[str, str]) -> dict[str, str]:
        return {**other, **self}

    def __ior__(self, other: Mapping[str, str]) -> Self:
        self.update(other)
        return self

    def copy(self) -> dict[str, str]:
        return dict(self)
