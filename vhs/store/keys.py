"""The limits on keys and reads. Every store applies them, so what works on one works on all."""

from __future__ import annotations

from vhs.errors import UsageError

MAX_KEY_DEPTH = 16
_MAX_COMPONENT_LENGTH = 255

# Above any object that vhs writes. A huge file in an object's place must not exhaust memory.
MAX_READ_BYTES = 64 << 20


def is_component(name: str) -> bool:
    """Whether `name` can stand between two slashes. Names that start with a dot are a store's own."""
    return 0 < len(name) <= _MAX_COMPONENT_LENGTH and name[0] != "." and name.isascii() and name.isprintable()


def is_key(key: str) -> bool:
    components = key.split("/")
    return len(components) <= MAX_KEY_DEPTH and all(map(is_component, components))


def check_key(key: str) -> None:
    if not is_key(key):
        raise UsageError(f"{key!r} is not a valid object key")


def check_length(length: int) -> None:
    """Refuse an empty range. HTTP has none: a server that is asked for one sends the whole object."""
    if length <= 0:
        raise UsageError(f"the length of a range must be positive, not {length}")
