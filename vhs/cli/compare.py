"""`vhs diff` and `du`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator

from vhs.cli.options import Parser, add_idmap_option, open_repository
from vhs.cli.output import Console, columns, size
from vhs.results import Page
from vhs.results.names import Difference, Share, Usage
from vhs.runtime.messages import printable

_DIFFERENT = 1
_GRAPH_WIDTH = 40


def configure_diff(parser: Parser) -> None:
    parser.usage = "vhs diff REF REF_OR_DIRECTORY [OPTIONS]"
    parser.add_argument("ref", metavar="REF", help="before")
    parser.add_argument("other", metavar="REF_OR_DIRECTORY", help="after: a snapshot, a directory or a file")
    parser.add_switch("--patch", "print a patch in git's format")
    parser.add_switch("--stat", "print how many lines changed in each file")
    parser.add_switch("--content-only", "ignore modes, owners, times, xattrs and link counts")
    parser.add_repeated("--path", "PATH", "compare only this path and all under it")
    parser.add_switch("--exit-code", "exit with 1 if anything differs")
    parser.add_switch("--no-ignore-files", "let the directory's .vhsignore files hide nothing")
    add_idmap_option(parser)
    parser.examples(
        "vhs diff base attempt-7 --content-only --path src",
        "vhs diff base attempt-7 --patch | git apply",
        "vhs diff agent-1 /srv/agent-1 --exit-code || vhs pack /srv/agent-1 --name agent-1",
    )


def run_diff(arguments: Namespace, console: Console) -> int:
    with open_repository(arguments) as repository:
        found = repository.diff(
            arguments.ref,
            arguments.other,
            content_only=arguments.content_only,
            patch=arguments.patch,
            stat=arguments.stat,
            path=arguments.path,
            ignore_files=not arguments.no_ignore_files,
            idmap=arguments.idmap,
            progress=console.progress(),
        )
    console.result(found, _stat(found) if arguments.stat else () if arguments.patch else map(_line, found))
    if arguments.patch and not console.as_json:
        console.text([""] if arguments.stat and found else [])
        for item in found:
            console.data((item.patch or "").encode(errors="surrogateescape"))
    changes = [item.change for item in found]
    counts = ", ".join(f"{changes.count(change):,} {change}" for change in ("added", "removed", "modified"))
    console.summary(counts if found else "no differences")
    return _DIFFERENT if found and arguments.exit_code else 0


def _line(item: Difference) -> str:
    entry = item.after or item.before
    slash = "/" if entry and entry.type == "directory" else ""
    aspects = f"  ({', '.join(item.aspects)})" if item.aspects else ""
    return f"{item.change:<8}  {printable(item.path)}{slash}{aspects}"


def _stat(found: Page[Difference]) -> Iterator[str]:
    if not found:
        return
    names = [printable(item.path) for item in found]
    counts = [(item.lines_added or 0, item.lines_removed or 0) for item in found]
    most, name_width = max(map(sum, counts)), max(map(len, names))
    width = max(len(str(most)), 3 * any(item.lines_added is None for item in found))
    for name, item, (added, removed) in zip(names, found, counts, strict=True):
        if item.lines_added is None:
            sizes = (
                entry.size if entry and entry.type != "directory" else 0
                for entry in (item.before, item.after)
            )
            count, drawn = "Bin", "{} -> {} bytes".format(*sizes)
        else:
            plus, minus = (-(-each * _GRAPH_WIDTH // max(most, _GRAPH_WIDTH)) for each in (added, removed))
            count, drawn = str(added + removed), "+" * plus + "-" * minus
        yield f" {name:<{name_width}} | {count:>{width}} {drawn}".rstrip()
    added, removed = map(sum, zip(*counts, strict=True))
    totals = [
        (len(found), "file", " changed"),
        *([(added, "insertion", "(+)")] if added or not removed else []),
        *([(removed, "deletion", "(-)")] if removed or not added else []),
    ]
    yield " " + ", ".join(f"{count} {noun}{'s' * (count != 1)}{rest}" for count, noun, rest in totals)


def configure_du(parser: Parser) -> None:
    parser.add_argument("--by", metavar="name|tag:KEY", help="a line for each name, or each value of a tag")
    parser.examples("vhs du", "vhs du --by name", "vhs du --by tag:tenant --json")


def run_du(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        usage = repository.du(by=arguments.by, progress=console.progress())
    rows = [
        ("SNAPSHOTS", "LOGICAL", "REFERENCED", "EXCLUSIVE", printable(arguments.by or "").upper()),
        *(_row(item, item.bytes_exclusive, "(none)" if item.key is None else item.key) for item in usage),
        _row(usage, usage.bytes_referenced, "(total)"),
    ]
    console.result(usage, columns(rows, right=range(4)))
    console.summary(f"the repository's packs take {size(usage.bytes_stored)}")


def _row(item: Share | Usage, exclusive: int, label: str) -> tuple[str, ...]:
    return (
        f"{item.snapshots:,}",
        size(item.bytes_logical),
        size(item.bytes_referenced),
        size(exclusive),
        printable(label),
    )
