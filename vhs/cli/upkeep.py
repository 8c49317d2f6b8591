"""`vhs init`, `verify`, `copy` and `gc`."""

from __future__ import annotations

from argparse import Namespace
from contextlib import ExitStack

from vhs.catalog.key_file import KeyChoice
from vhs.catalog.syntax import short
from vhs.cli.options import Parser, open_repository
from vhs.cli.output import Console, counted, size
from vhs.errors import DamagedError
from vhs.repository import Repository
from vhs.results import Damage
from vhs.results.printed import Initialised
from vhs.runtime.messages import printable


def configure_init(parser: Parser) -> None:
    parser.add_switch("--encrypt", "encrypt with the key in $VHS_KEY_FILE, which is written if it is missing")
    parser.examples(
        "vhs init --repo /var/lib/snapshots",
        "VHS_KEY_FILE=~/.config/vhs/key vhs init --encrypt --repo s3://bucket/sandboxes",
    )


def run_init(arguments: Namespace, console: Console) -> None:
    with Repository.init(arguments.repo, encrypt=arguments.encrypt) as repository:
        location, created = repository.location, repository.created
        console.result(Initialised(repository=location, created=created, encrypted=repository.encrypted))
        if not created:
            console.summary(f"there is already a repository at {printable(location)}")


def configure_verify(parser: Parser) -> None:
    parser.add_argument("ref", nargs="?", metavar="REF", help="one snapshot (default: all)")
    parser.add_switch("--read-data", "also read every stored byte and check it against its ID")
    parser.examples("vhs verify", "vhs verify agent-1 --read-data")


def run_verify(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        try:
            found = repository.verify(
                arguments.ref, read_data=arguments.read_data, progress=console.progress()
            )
        except DamagedError as error:
            if error.verification:
                lines = [line for damage in error.verification.damage for line in _damage_lines(damage)]
                console.text(lines)
            raise
    console.result(found)
    data = f", {size(found.bytes_read)} read" if arguments.read_data else ""
    console.summary(
        f"no damage in {counted(found.snapshots, 'snapshot')} and {counted(found.packs, 'pack')}{data}"
    )


def _damage_lines(damage: Damage) -> list[str]:
    heading = f"{short(damage.snapshot)}: {damage.problem}" if damage.snapshot else damage.problem
    return [heading, *(f"  {printable(path)}" for path in damage.paths)]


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
                Repository._unopened(arguments.to, True, source._host.apart(), key, arguments.to_key_file)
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
