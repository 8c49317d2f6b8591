"""Lengths of time, as users give them and as they are shown."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

from vhs.errors import wrong_value

if TYPE_CHECKING:
    from datetime import timedelta

Duration: TypeAlias = "str | float | timedelta"

SECOND = 10**9
NEVER = "never"

_UNITS = {
    "w": 7 * 86400 * SECOND,
    "d": 86400 * SECOND,
    "h": 3600 * SECOND,
    "m": 60 * SECOND,
    "s": SECOND,
    "ms": SECOND // 1000,
}
_LONGEST = 36500 * _UNITS["d"]


def parse_duration(duration: Duration, what: str) -> int:
    """Return nanoseconds, from text such as `90s` or `1h30m`, a number of seconds, or a `timedelta`."""
    nanoseconds: float | None = None
    if isinstance(duration, str):
        nanoseconds = _parse_text(duration)
    elif hasattr(duration, "total_seconds"):
        nanoseconds = duration.total_seconds() * SECOND
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        nanoseconds = duration * SECOND
    if nanoseconds is None or not 0 <= nanoseconds <= _LONGEST:
        raise wrong_value(
            duration,
            f"{what} must be a duration such as 90s, 5m, 1h30m or 30d, up to 100 years, not {duration!r}",
        )
    return round(nanoseconds)


def parse_lifetime(expires: Duration | None) -> int | None:
    """Parse what `--expires` was given. None stands for no expiry."""
    return None if expires is None or expires == NEVER else parse_duration(expires, "the expiry")


def _parse_text(text: str) -> float | None:
    if text == "0":  # Any other bare number would leave its unit to a guess.
        return 0
    parts: list[float] = []
    while text:
        after_number = text.lstrip("0123456789.")
        after_unit = after_number.lstrip("wdhms")
        number, unit = text.removesuffix(after_number), after_number.removesuffix(after_unit)
        if unit not in _UNITS or not number.replace(".", "", 1).isdigit():
            return None
        parts.append(float(number) * _UNITS[unit])
        text = after_unit
    return sum(parts) if parts else None


def duration_text(nanoseconds: int) -> str:
    """Format a duration in its two largest units, as `parse_duration` takes it."""
    parts: list[str] = []
    for unit in ("d", "h", "m", "s") if nanoseconds >= SECOND else ("ms",):
        count, nanoseconds = divmod(nanoseconds, _UNITS[unit])
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"
