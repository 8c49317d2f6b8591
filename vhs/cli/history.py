"""`vhs merge`, `rebase` and `purge`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from functools import partial

from vhs.catalog.syntax import short
from vhs.cli.options import Parser, open_repository
from vhs.cli.output import Console, counted
from vhs.cli.save import add_publishing_options, publishing_arguments, report_saved
from vhs.errors import ConflictError
from vhs.results.history import Merged, MergePlan
from vhs.runtime.messages import printable, some_of, warn


def _add_merging_options(parser: Parser) -> None:
    parser.add_argument("--prefer", choices=("ours", "theirs"), help="let this side win each conflict")
    parser.add_switch("--dry-run", "list the changes or the conflicts, and save nothing")
    add_publishing_options(parser)


def configure_merge(parser: Parser) -> None:
    parser.usage = "vhs merge OURS THEIRS [OPTIONS]"
    parser.add_argument("ours", metavar="OURS", help="the first parent")
    parser.add_argument("theirs", metavar="THEIRS", help="the second")
    parser.add_argument(
        "--ancestor", metavar="REF", help="what both have changed (default: their common one)"
    )
    _add_merging_options(parser)
    parser.examples("vhs merge project attempt-7 --name project", "vhs merge attempt-1 attempt-2 --dry-run")


def run_merge(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        merge = partial(repository.merge, arguments.ours, arguments.theirs, ancestor=arguments.ancestor)
        _run(merge, arguments, console)


def configure_rebase(parser: Parser) -> None:
    parser.usage = "vhs rebase REF --onto NEW_BASE [OPTIONS]"
    parser.add_argument("ref", metavar="REF", help="the snapshot whose changes are to move; it is 'ours'")
    parser.add_argument("--onto", required=True, metavar="NEW_BASE", help="where they are to move")
    parser.add_argument(
        "--from", dest="from_", metavar="OLD_BASE", help="what REF has changed (default: the common ancestor)"
    )
    _add_merging_options(parser)
    parser.examples("vhs rebase agent-1 --onto base --name agent-1")


def run_rebase(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        rebase = partial(repository.rebase, arguments.ref, onto=arguments.onto, from_=arguments.from_)
        _run(rebase, arguments, console)


def _run(merge: Callable[..., Merged | MergePlan], arguments: Namespace, console: Console) -> None:
    options = publishing_arguments(arguments)
    try:
        done = merge(
            prefer=arguments.prefer, dry_run=arguments.dry_run, progress=console.progress(), **options
        )
    except ConflictError as error:
        for conflict in () if console.as_json else error.conflicts:
            console.error(f"conflict: {printable(conflict.path)} ({conflict.kind})")
        raise
    if done.resolved:
        console.summary(f"{arguments.prefer} won at {some_of([each.path for each in done.resolved])}")
    if isinstance(done, Merged):
        report_saved(console, done)
    else:
        console.result(done, (f"{change.action:<6}  {printable(change.path)}" for change in done.changes))
        console.summary(f"would make {counted(len(done.changes), 'change')} to {short(done.ours)}")


def configure_purge(parser: Parser) -> None:
    parser.usage = "vhs purge PATH... [OPTIONS]"
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="from a snapshot's top; all under it goes too"
    )
    parser.add_repeated("--name", "NAME", "only in this name's history")
    parser.add_switch("--dry-run", "list the snapshots that have a path, and change nothing")
    parser.examples("vhs purge app/.env --dry-run", "vhs purge app/.env .aws && vhs gc --thorough")


def run_purge(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        done = repository.purge(
            arguments.paths, name=arguments.name, dry_run=arguments.dry_run, progress=console.progress()
        )
    lines = (
        "  ".join(
            filter(None, (short(item.old_id), item.id and f"-> {short(item.id)}", printable(item.name or "")))
        )
        for item in done
    )
    console.result(done, lines)
    for holders, names in (
        ("mounts; unmount them, and purge again", [f"{pin.directory} on {pin.host}" for pin in done.pins]),
        ("leased names; purge again once they are released", list(done.leases)),
        ("other names; purge them too", list(done.names)),
    ):
        if names:
            warn(f"the data is still held by {holders}: {some_of(names)}")
    count = counted(len(done), "snapshot")
    advice = "; `vhs gc --thorough` erases the bytes" if done else ""
    console.summary(f"would replace {count}" if done.dry_run else f"replaced {count}{advice}")
