"""JSON objects as users give them, parsed strictly. No error quotes a value."""

from __future__ import annotations

import json
from typing import Any, NoReturn

from vhs.errors import UsageError
from vhs.runtime.messages import printable

_SHOWN = 100


def shown(name: str) -> str:
    """Quote a name that a user gave."""
    return f"'{printable(name[:_SHOWN].encode(errors='backslashreplace'))}'"


def each_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise UsageError(f"{shown(name)} is given twice")
        found[name] = value
    return found


def _refuse_constant(word: str) -> NoReturn:
    raise UsageError(f"{word} is not JSON")


_DECODER = json.JSONDecoder(object_pairs_hook=each_once, parse_constant=_refuse_constant)


def parse_object(data: bytes, what: str) -> dict[str, Any]:
    """Parse a JSON object. No data at all stands for an empty one."""
    if not data:
        return {}
    try:
        found = _DECODER.decode(data.decode(json.detect_encoding(data), "surrogatepass"))
    except UsageError:
        raise
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{what} is not JSON: {error.msg} (line {error.lineno}, column {error.colno})"
        ) from None
    except UnicodeDecodeError:
        raise UsageError(f"{what} is not UTF-8") from None
    except (ValueError, RecursionError):
        raise UsageError(f"{what} has too long a number, or is nested too deeply") from None
    if not isinstance(found, dict):
        raise UsageError(f"{what} must be a JSON object")
    return found
