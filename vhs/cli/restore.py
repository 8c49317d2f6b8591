"""`vhs restore`."""

from __future__ import annotations

from argparse import Namespace

from vhs.catalog.syntax import short
from vhs.cli.options import Parser, add_idmap_option, open_ref
from vhs.cli.output import Console, size
from vhs.errors import DamagedError
from vhs.results import Missing, Restored
from vhs.runtime.messages import printable


def configure_restore(parser: Parser) -> None:
    parser.usage = "vhs restore REF TARGET [OPTIONS]"
    parser.add_argument(
        "ref", metavar="REF", help="a name, a snapshot ID or a unique prefix of one; or a .vhs bundle"
    )
    parser.add_argument(
        "target", metavar="TARGET", help="missing or empty; a snapshot of one file becomes it"
    )
    parser.add_switch("--overwrite", "make TARGET equal to the snapshot, touching only what differs")
    parser.add_repeated("--keep", "PATTERN", "never remove these paths; gitignore syntax")
    parser.add_repeated("--path", "PATH", "restore only this path, at its place under TARGET")
    add_idmap_option(parser)
    parser.add_switch("--dry-run", "list what would change, and change nothing")
    parser.add_switch("--rehash", "compare every file in TARGET by reading it")
    parser.add_switch("--sync", "return only once everything is on disk")
    parser.add_switch("--salvage", "restore all that damage has spared, and list what is missing")
    parser.examples(
        "vhs restore agent-1 /srv/agent-1",
        "vhs restore 3f9a1c /srv/agent-1 --overwrite --keep '*.log'",
        "vhs restore agent-1 /tmp/look --path src --path README.md",
        "vhs restore agent-1 /srv/rescued --salvage",
    )


def _restore(arguments: Namespace, console: Console) -> Restored:
    with open_ref(arguments) as (repository, ref):
        return repository.restore(
            ref,
            arguments.target,
            overwrite=arguments.overwrite,
            keep=arguments.keep,
            path=arguments.path,
            idmap=arguments.idmap,
            dry_run=arguments.dry_run,
            rehash=arguments.rehash,
            sync=arguments.sync,
            salvage=arguments.salvage,
            progress=console.progress(),
        )


def _missing_line(missing: Missing) -> str:
    path = printable(missing.path)
    if missing.what == "entries":
        return f"missing  entries from {path} to {printable(missing.until or 'the end')}"
    if missing.what == "metadata":
        return f"missing  owner, mode and time of {path}"
    if missing.kept_as is None:
        return f"missing  {path}"
    lost = size(sum(stop - start for start, stop in missing.ranges))
    return f"missing  {lost} of {path}; the rest is in {printable(missing.kept_as)}"


def run_restore(arguments: Namespace, console: Console) -> None:
    try:
        done = _restore(arguments, console)
    except DamagedError as error:
        if error.restored:
            console.text(map(_missing_line, error.restored.missing))
        raise
    console.result(done, (f"{change.action}  {printable(change.path)}" for change in done.changes or ()))
    what = f"{short(done.id)} to {printable(done.target)}"
    counts = f"{done.created:,} created, {done.updated:,} updated, {done.removed:,} removed"
    if arguments.dry_run:
        console.summary(f"would restore {what}: {counts}")
    else:
        console.summary(f"restored {what}: {counts}; wrote {size(done.bytes_written)}, {console.elapsed()}")
