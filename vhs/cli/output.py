"""The console: results on standard output; summaries, warnings and progress on standard error."""

from __future__ import annotations

import io
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from vhs.errors import ConflictError, VhsError
from vhs.results.printed import failure_fields, json_line
from vhs.runtime import messages
from vhs.runtime.job import Progress
from vhs.value import Value

if TYPE_CHECKING:
    import logging

_BAR_DELAY_SECONDS = 0.4  # Short work shows no bar.
_BAR_INTERVAL_SECONDS = 0.1
_BAR_WIDTH = 24


def size(count: float) -> str:
    """Format a count of bytes in powers of 1024, as sizes are given."""
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if count < 1023.95:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} EiB"


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def local_time(time_ns: int) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time_ns // 10**9))
    except (OverflowError, OSError, ValueError):
        return f"@{time_ns // 10**9}"


def columns(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> list[str]:
    """Align the cells of `rows` into lines: to the right in the columns that `right` numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join((cell.rjust if at in right else cell.ljust)(widths[at]) for at, cell in enumerate(row[:-1]))
        + (f"  {row[-1]}" if row[-1] else "")
        for row in rows
    ]


class Console:
    def __init__(self) -> None:
        self.as_json = False
        self._quiet = False
        self._started = time.monotonic()
        self._drawn = 0.0  # When the bar was last drawn, or 0 while it is not showing.
        self._handler: logging.Handler | None = None
        self._json_printed = threading.Lock()  # Taken for good by whichever thread prints the one object.
        self._line_is_open = False

    def configure(self, as_json: bool, quiet: bool) -> None:
        self.as_json, self._quiet = as_json, quiet
        messages.before_first_message = self._attach_to_logging
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
            if sys.stdout is sys.__stdout__ and isinstance(sys.stdout.buffer, io.FileIO):
                # As under PYTHONUNBUFFERED, where a short write would drop the rest without an error.
                sys.stdout = open(  # noqa: SIM115
                    sys.stdout.fileno(),
                    "w",
                    encoding=sys.stdout.encoding,
                    errors="backslashreplace",
                    closefd=False,
                )

    def close(self) -> None:
        self._erase_bar()
        messages.before_first_message = None
        if self._handler:
            import logging

            logging.getLogger("vhs").removeHandler(self._handler)

    def elapsed(self) -> str:
        return f"{time.monotonic() - self._started:.2f} s"

    def result(self, value: Value | dict[str, object], lines: Iterable[str] = ()) -> None:
        """Print `value` as JSON if that was asked for, and otherwise `lines`."""
        if not self.as_json:
            self.text(lines)
            return
        line = json_line(value)
        if self._json_printed.acquire(blocking=False):
            self._print([line])

    def text(self, lines: Iterable[str]) -> None:
        """Print lines for people, unless JSON was asked for."""
        if not self.as_json:
            self._print(f"{line}\n" for line in lines)

    def data(self, block: bytes) -> None:
        """Print bytes as they are, even if JSON was asked for."""
        self._line_is_open = not block.endswith(b"\n")
        sys.stdout.buffer.write(block)

    def failure(self, error: VhsError) -> None:
        """Print what standard output says of a failure: its JSON, or else the ID of a kept snapshot."""
        with suppress(OSError, AttributeError):  # Standard output may be full, or closed.
            if isinstance(error, ConflictError) and error.snapshot_id:
                self.text([error.snapshot_id])
            self._print([self.claim_failure(error)])

    def claim_failure(self, error: VhsError) -> str:
        """Return a failure's JSON for the caller to print, unless none is wanted or an object is out."""
        line = "\n" * self._line_is_open + json_line(failure_fields(error)) if self.as_json else ""
        return line if line and self._json_printed.acquire(blocking=False) else ""

    def summary(self, line: str) -> None:
        if not self._quiet:
            self._say(line)

    def error(self, line: str) -> None:
        escaped = (c if c.isprintable() else messages.printable(c) for c in " ".join(line.splitlines()))
        self._say(f"vhs: {''.join(escaped)}")

    def progress(self) -> Callable[[Progress], None] | None:
        return self._draw_bar if not self._quiet and sys.stderr.isatty() else None

    def _print(self, pieces: Iterable[str]) -> None:
        self._erase_bar()
        sys.stdout.writelines(pieces)
        sys.stdout.flush()

    def _say(self, line: str) -> None:
        with suppress(OSError):  # A log on a full disk must not fail the work.
            self._erase_bar()
            print(line, file=sys.stderr, flush=True)

    def _attach_to_logging(self) -> None:
        import logging

        say = self._say

        class Handler(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                say(f"vhs: {'warning: ' if record.levelno >= logging.WARNING else ''}{record.getMessage()}")

        self._handler = Handler(logging.WARNING if self._quiet else logging.INFO)
        logging.getLogger("vhs").addHandler(self._handler)
        logging.getLogger("vhs").setLevel(logging.INFO)

    def _draw_bar(self, progress: Progress) -> None:
        now = time.monotonic()
        if now - self._started < _BAR_DELAY_SECONDS or now - self._drawn < _BAR_INTERVAL_SECONDS:
            return
        self._drawn = now
        amount: Callable[[int], str] = size if progress.unit == "bytes" else "{:,}".format
        line = f"{progress.phase} {amount(progress.done)}"
        if progress.total:
            share = progress.done / progress.total
            bar = ("#" * int(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-")
            line = (
                f"{progress.phase} [{bar}] {share:4.0%}  {amount(progress.done)} of {amount(progress.total)}"
            )
        line += "" if progress.unit == "bytes" else f" {progress.unit}"
        width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        print(f"\r{line[: width - 1]}\x1b[K", end="", file=sys.stderr, flush=True)

    def _erase_bar(self) -> None:
        if self._drawn:
            self._drawn = 0.0
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
