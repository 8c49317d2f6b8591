"""`vhs copy` and `gc`."""

from __future__ import annotations

from argparse import Namespace

from vhs.cache.folder import CacheFolder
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
    key = False if arguments.to_plain else None
    with (
        open_repository(arguments) as source,
        Repository._unopened(
            arguments.to, True, arguments.threads, CacheFolder.configured(), key, arguments.to_key_file
        ) as destination,
    ):
        copied = source.copy(*arguments.refs, to=destination, progress=console.progress())
    console.result(copied, [item.id for item in copied.items])
    console.summary(
        f"copied {counted(len(copied.items), 'snapshot')} to {printable(copied.repository)}: "
        f"{size(copied.bytes_stored)} sent in {console.elapsed()}"
    )
