"""The environment variables that say how a bucket is reached, and opening a store with another process's."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial

from vhs.store import Store, open_store

_PREFIXES = ("AWS_", "BOTO_", "SSL_CERT_")
_VARIABLES = ("HOME", "PATH", "REQUESTS_CA_BUNDLE")  # A profile's files, and its credential_process.

# A store takes this when it is opened, and enters it whenever it has its library read the environment.
caller_settings: ContextVar[Callable[[], AbstractContextManager[None]]] = ContextVar(
    "vhs_settings", default=nullcontext
)
changing = threading.Lock()  # Held while this process's environment is another's.


def is_store_setting(variable: str) -> bool:
    return variable.startswith(_PREFIXES) or variable in _VARIABLES or variable.lower().endswith("_proxy")


def open_store_as(location: str, settings: Mapping[str, str]) -> Store:
    """Open a store with these settings in place of this process's own."""
    before = caller_settings.set(partial(_applied, settings))
    try:
        return open_store(location)
    finally:
        caller_settings.reset(before)


@contextmanager
def _applied(settings: Mapping[str, str]) -> Iterator[None]:
    # botocore reads many of them from nowhere else.
    with changing:
        own = {name: os.environ.pop(name) for name in list(os.environ) if is_store_setting(name)}
        try:
            os.environ.update(settings)
            yield
        finally:
            for name in settings:
                os.environ.pop(name, None)
            os.environ.update(own)
