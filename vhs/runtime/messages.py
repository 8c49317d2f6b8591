"""Log messages, and untrusted names in a form that is safe to show."""

from __future__ import annotations

import os
from collections.abc import Callable

# Importing `logging` takes several milliseconds and most calls say nothing, so it waits for the first
# message. The CLI sets this to attach its handler at that moment.
before_first_message: Callable[[], None] | None = None

_INFO, _WARNING = 20, 30


def _log(level: int, message: str) -> None:
    import logging

    global before_first_message
    hook, before_first_message = before_first_message, None
    if hook:
        hook()
    logger = logging.getLogger("vhs")
    if not logger.handlers:
        logger.addHandler(logging.NullHandler())  # Or Python would print warnings for us.
    logger.log(level, "%s", message)


def note(message: str) -> None:
    _log(_INFO, message)


def warn(message: str) -> None:
    _log(_WARNING, message)


def printable(name: str | bytes) -> str:
    """Escape a name as one line with no control characters. Different names never give the same result."""
    text = os.fsdecode(name)
    if text.isprintable() and "\\" not in text:
        return text
    return "".join(map(_escape, text))


def _escape(character: str) -> str:
    if character == "\\":
        return "\\\\"
    if character.isprintable():
        return character
    if character in "\n\t\r":
        return repr(character)[1:-1]
    try:
        raw = os.fsencode(character)
    except UnicodeEncodeError:
        return repr(character)[1:-1]
    return "".join(f"\\x{byte:02x}" for byte in raw)


def some_of(names: list[str] | tuple[str, ...], shown: int = 5) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(map(printable, names[:shown])) + more
