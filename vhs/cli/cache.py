"""`vhs cache`."""

from __future__ import annotations

from argparse import Namespace

from vhs.catalog.syntax import short
from vhs.cli.options import Parser, open_repository
from vhs.cli.output import Console, columns, size
from vhs.runtime.messages import printable


def configure_cache(parser: Parser) -> None:
    parser.add_action("info", "show where the cache is, and how full", _info)
    warm = parser.add_action("warm", "fetch a snapshot before it is needed", _warm)
    warm.add_argument("ref", metavar="REF")
    parser.add_action("clear", "empty the cache; only speed suffers", _clear)
    parser.examples("vhs cache info", "VHS_CACHE_SIZE=50G vhs cache warm base --repo s3://bucket/sandboxes")


def _info(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        info = repository.cache_info()
    rows = [
        ("location", printable(info.location)),
        ("size", f"{size(info.size)} of {size(info.limit)}"),
        ("frames", size(info.bytes_in_frames)),
        ("files", f"{info.files:,}"),
    ]
    console.result(info, columns(rows))


def _warm(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        warmed = repository.cache_warm(arguments.ref, progress=console.progress())
    console.result(warmed)
    fetched = f"{size(warmed.bytes_fetched)} of {size(warmed.size)}"
    console.summary(f"warmed {short(warmed.id)}: fetched {fetched}, {console.elapsed()}")


def _clear(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        cleared = repository.cache_clear()
    console.result(cleared)
    console.summary(f"freed {size(cleared.bytes_freed)}")
