"""`vhs init` and `verify`."""

from __future__ import annotations

from argparse import Namespace

from vhs.catalog.syntax import short
from vhs.cli.options import Parser, open_repository
from vhs.cli.output import Console, counted, size
from vhs.errors import DamagedError
from vhs.repository import Repository
from vhs.results import Damage
from vhs.runtime.messages import printable


def configure_init(parser: Parser) -> None:
    parser.add_switch("--encrypt", "encrypt with the key in $VHS_KEY_FILE, which is written if it is missing")
    parser.examples(
        "vhs init --repo /var/lib/snapshots",
        "VHS_KEY_FILE=~/.config/vhs/key vhs init --encrypt --repo s3://bucket/sandboxes",
    )


def run_init(arguments: Namespace, console: Console) -> None:
    with Repository.init(arguments.repo, encrypt=arguments.encrypt) as repository:
        console.result(
            {
                "repository": repository.location,
                "created": repository.created,
                "encrypted": repository.encrypted,
            }
        )
        if not repository.created:
            console.summary(f"there is already a repository at {printable(repository.location)}")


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
