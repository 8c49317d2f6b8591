"""`vhs copy` and `gc`."""

from __future__ import annotations

from argparse import Namespace
from contextlib import ExitStack

from vhs.catalog.key_file import KeyChoice
from vhs.cli.options import Parser, open_repository
from vhs.cli.output import Console, counted, size
from vhs.repository import Repository
from vhs.runtime.messages import printable


def configure_copy(parser: Parser) -> None:
    parser.add_argument("refs", nargs="+", metavar="REF", help="a snapshot, or a name, which is copied too")
    parser.add_argument("--to", required=True, metavar="REPO", help="the destination; created if missing")
    key = parser.add_mutually_exclusive_group()
    key.add_argument("--to-key-file", metavar="FILE", help="the destination's key (default: the source's)")
    key.add_argument("--to-plain", action="store_true", help="the destination is not encrypted")
    parser.examples(
        "vhs copy agent-1 --to s3://bucket/sandboxes",
        "vhs copy base 3f9c2a --repo s3://bucket/sandboxes --to /var/lib/snapshots",
        "vhs copy agent-1 --to s3://bucket/sealed --to-key-file new.key",
    )


def run_copy(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as source, ExitStack() as opened:
        destination = arguments.to  # The source's key is not read twice, since it may come from a pipe.
        if arguments.to_plain or arguments.to_key_file is not None:
            key: KeyChoice = False if arguments.to_plain else None
            destination = opened.enter_context(
                Repository._unopened(arguments.to, True, source._host, key, arguments.to_key_file)
            )
        copied = source.copy(*arguments.refs, to=destination, progress=console.progress())
    console.result(copied, [item.id for item in copied])
    console.summary(
        f"copied {counted(len(copied), 'snapshot')} to {printable(copied.repository)}: "
        f"{size(copied.bytes_stored)} sent in {console.elapsed()}"
    )


def configure_gc(parser: Parser) -> None:
    parser.add_switch("--dry-run", "say what would go, and change nothing")
    parser.add_argument(
        "--grace", default="1h", metavar="DURATION", help="leave younger data alone (default: 1h)"
    )
    parser.add_switch("--thorough", "leave no byte that only forgotten snapshots held; allows no grace")
    parser.examples("vhs gc", "vhs gc --dry-run --grace 0s", "vhs forget 3f9c2a && vhs gc --thorough")


def run_gc(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        done = repository.gc(
            dry_run=arguments.dry_run,
            grace=arguments.grace,
            thorough=arguments.thorough,
            progress=console.progress(),
        )
    expire, free = ("would expire", "would free") if done.dry_run else ("expired", "freed")
    lines = [f"{expire} name {name}" for name in done.expired_names]
    console.result(done, [*lines, *(f"{expire} snapshot {expired}" for expired in done.expired_snapshots)])
    summary = f"{free} {size(max(0, done.bytes_freed))} from {counted(done.packs_deleted, 'pack')}"
    if done.packs_compacted:
        summary += f" ({done.packs_compacted:,} compacted into {size(done.bytes_written)})"
    if done.writers_cleared:
        summary += f", with what {counted(done.writers_cleared, 'stalled writer')} left"
    if done.bytes_in_grace:
        summary += f"; {size(done.bytes_in_grace)} more is unused, but younger than --grace {arguments.grace}"
    console.summary(summary)
