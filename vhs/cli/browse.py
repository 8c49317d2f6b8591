"""`vhs list`, `show`, `ls` and `cat`."""

from __future__ import annotations

import stat
from argparse import Namespace
from collections.abc import Mapping

from vhs.catalog.syntax import short
from vhs.cli.options import Parser, open_ref, open_repository, pairs
from vhs.cli.output import Console, columns, local_time, size
from vhs.results import ENTRY_TYPES, Entry
from vhs.results.printed import with_config
from vhs.runtime.messages import printable, some_of

_CAT_BLOCK = 16 << 20
_TYPE_BITS = {name: bits for bits, name in ENTRY_TYPES.items()}


def tags_text(tags: Mapping[str, str]) -> str:
    return printable(" ".join(f"{key}={value}" for key, value in sorted(tags.items())))


def add_paging_options(parser: Parser) -> None:
    parser.add_argument("--limit", type=int, default=100, metavar="N", help="show at most N (default: 100)")
    parser.add_argument("--cursor", metavar="C", help="go on from where an earlier page ended")


def say_if_more(console: Console, cursor: str | None) -> None:
    if cursor and not console.as_json:
        console.summary(f"there are more: add --cursor {cursor}")


def configure_list(parser: Parser) -> None:
    parser.add_argument("--name", help="only those saved under this name")
    parser.add_repeated("--tag", "K=V", "only those with this tag")
    add_paging_options(parser)
    parser.examples("vhs list --name agent-1 --limit 5", "vhs list --tag turn=7 --json")


def run_list(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        tags = pairs(arguments.tag, "--tag")
        page = repository.list(name=arguments.name, tags=tags, limit=arguments.limit, cursor=arguments.cursor)
    rows = [
        (
            short(item.id),
            local_time(item.created_ns),
            printable(item.name or "-"),
            size(item.size),
            tags_text(item.tags),
        )
        for item in page
    ]
    console.result(page, columns(rows, right=[3]))
    say_if_more(console, page.cursor)


def configure_show(parser: Parser) -> None:
    parser.add_argument("ref", metavar="REF")
    parser.examples("vhs show agent-1", "vhs show 3f9a1c --json")


def run_show(arguments: Namespace, console: Console) -> None:
    with open_ref(arguments) as (repository, ref):
        snapshot = repository.show(ref)
    rows = [
        ("id", snapshot.id),
        ("parent", snapshot.parent or ""),
        ("merges", snapshot.second_parent or ""),
        ("name", printable(snapshot.name or "")),
        ("created", local_time(snapshot.created_ns)),
        ("expires", "" if snapshot.expires_ns is None else local_time(snapshot.expires_ns)),
        ("file", printable(snapshot.file_name or "")),
        ("entries", f"{snapshot.entries:,}"),
        ("size", size(snapshot.size)),
        ("tags", tags_text(snapshot.tags)),
        ("excludes", " ".join(map(printable, snapshot.excludes))),
        ("config", f"{some_of(list(config))} (see --json)" if (config := snapshot.config) else ""),
    ]
    console.result(with_config(snapshot), columns([row for row in rows if row[1]]))


def configure_ls(parser: Parser) -> None:
    parser.add_argument("ref", metavar="REF")
    parser.add_argument(
        "path", nargs="?", default="", metavar="PATH", help="within the snapshot (default: its top)"
    )
    parser.add_argument("-R", "--recursive", action="store_true", help="list everything below PATH")
    parser.examples("vhs ls agent-1 src", "vhs ls agent-1 --recursive --json")


def run_ls(arguments: Namespace, console: Console) -> None:
    with open_ref(arguments) as (repository, ref):
        page = repository.ls(ref, arguments.path, recursive=arguments.recursive)
    console.result(page, () if console.as_json else columns([_entry_row(entry) for entry in page], right=[2]))


def _entry_row(entry: Entry) -> tuple[str, ...]:
    return (
        stat.filemode(_TYPE_BITS[entry.type] | entry.mode),
        f"{entry.uid}:{entry.gid}",
        "{},{}".format(*entry.device) if entry.device else str(entry.size),
        local_time(entry.mtime_ns),
        printable(entry.path) + (f" -> {printable(entry.target)}" if entry.target else ""),
    )


def configure_cat(parser: Parser) -> None:
    parser.add_argument("ref", metavar="REF")
    parser.add_argument("path", nargs="?", metavar="PATH", help="not needed for a snapshot of one file")
    parser.examples("vhs cat agent-1 logs/test.txt", "vhs cat vm-1 disk | sha256sum")


def run_cat(arguments: Namespace, console: Console) -> None:
    with open_ref(arguments) as (repository, ref), repository.show(ref).open(arguments.path) as file:
        while block := file.read(_CAT_BLOCK):
            console.data(block)
