"""Checks of the arguments that several calls take."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from vhs.errors import wrong_value

IdMap = Iterable[str | tuple[int, int, int]]

_NO_ID = (1 << 32) - 1
_SIZE_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


def one_or_many(given: object) -> list[Any]:
    """Make a list of an argument. A lone string is one item, not its characters."""
    if given is None:
        return []
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        return [given]
    return list(given)


def whole_number(value: int, what: str, least: int, most: int | None = None) -> int:
    if type(value) is not int or value < least or (most is not None and value > most):
        bounds = f"{least} or more" if most is None else f"from {least} to {most}"
        raise wrong_value(value, f"{what} must be a whole number, {bounds}, not {value!r}")
    return value


def parse_size(size: int | str, what: str) -> int:
    """Parse a number of bytes, or one with K, M, G or T, which are powers of 1024."""
    if not isinstance(size, str):
        return whole_number(size, what, 0)
    text = size.strip().lower().removesuffix("b").removesuffix("i")
    number, unit = (text[:-1], text[-1]) if text[-1:].isalpha() else (text, "")
    number = number.strip()
    if unit not in _SIZE_UNITS or not (number.isascii() and number.replace(".", "", 1).isdigit()):
        raise wrong_value(size, f"{what} must be a size such as 500M or 20G, not {size!r}")
    return int(float(number) * _SIZE_UNITS[unit])


def parse_idmap(idmap: str | IdMap | None) -> list[tuple[int, int, int]]:
    """Parse ID ranges, each into (the snapshot's first ID, the host's first ID, count)."""
    ranges = []
    for item in [idmap] if isinstance(idmap, str) else idmap or ():
        try:
            start, to, count = map(int, item.split(":") if isinstance(item, str) else item)
        except (TypeError, ValueError):
            raise wrong_value(
                item, f"{item!r} is not an ID range; write FROM:TO:COUNT, such as 0:100000:65536"
            ) from None
        if min(start, to, count - 1) < 0 or max(start, to) + count > _NO_ID:
            raise wrong_value(
                item, f"the ID range {item!r} is empty, or leaves the IDs from 0 to {_NO_ID - 1}"
            )
        ranges.append((start, to, count))
    for side in (0, 1):
        for a, b in pairwise(sorted(ranges, key=lambda item: item[side])):
            if a[side] + a[2] > b[side]:
                raise wrong_value(
                    idmap, f"the ID ranges {':'.join(map(str, a))} and {':'.join(map(str, b))} overlap"
                )
    return ranges
