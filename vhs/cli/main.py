"""The table of commands, and `main`, which runs one and turns its outcome into an exit status."""

from __future__ import annotations

import argparse
import errno
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from itertools import takewhile
from typing import NoReturn

import vhs
from vhs.cli.interrupts import enforce_interrupts, unblock_interrupts
from vhs.cli.options import Parser, add_common_options, first_positional
from vhs.cli.output import Console
from vhs.errors import CancelledError, UsageError, VhsError

# Each command's module and summary. Only the chosen one is imported. It has `configure_<command>(parser)`,
# and `run_<command>(arguments, console)`, which may return an exit status.
_GROUPS = {
    "run a sandbox": {
        "fork": ("names", "make new names at a snapshot, with no data copied"),
        "mount": ("mounts", "use a snapshot at once, fetching only what is read"),
        "pack": ("save", "save a directory, a file or a block device as a snapshot"),
        "restore": ("restore", "bring a snapshot back, or roll a directory or image back in place"),
        "unmount": ("mounts", "take a mount away, unless it has unsaved writes"),
        "mounts": ("mounts", "list this host's mounts, stopped ones too"),
    },
    "look inside": {
        "list": ("browse", "list snapshots, newest first"),
        "show": ("browse", "describe a snapshot"),
        "ls": ("browse", "list a directory in a snapshot"),
        "cat": ("browse", "print a file in a snapshot"),
        "diff": ("compare", "list what differs between two snapshots, or a snapshot and a directory"),
        "tree": ("tree", "draw which snapshot came from which"),
    },
    "change and combine": {
        "edit": ("edit", "put, remove and graft paths in a snapshot, with no restore and no mount"),
        "merge": ("history", "combine the changes of two snapshots"),
        "rebase": ("history", "move a snapshot's changes to another base"),
    },
    "move between places": {
        "import": ("archive", "save a tar, a container image or a .vhs bundle as a snapshot"),
        "export": ("archive", "write a snapshot as a tar, a container image or a .vhs bundle"),
        "copy": ("upkeep", "copy snapshots and names to another repository"),
    },
    "keep track": {
        "name": ("names", "list, move and delete names, and set their retention"),
        "lease": ("leases", "give a name one writer at a time"),
        "pin": ("mounts", "list and delete the pins that keep mounted snapshots alive"),
        "du": ("compare", "add up the space that snapshots take, by name or tag"),
    },
    "clean up": {
        "forget": ("names", "give snapshots up, so that gc can free their space"),
        "purge": ("history", "take paths out of all history"),
        "gc": ("upkeep", "apply retention, and free the space that nothing needs"),
        "verify": ("upkeep", "check that snapshots can be restored"),
    },
    "set up": {
        "init": ("upkeep", "make an empty repository"),
        "host": ("host", "run, inspect, upgrade or stop the service that serves mounts"),
        "cache": ("cache", "inspect, fill or empty this host's cache"),
        "completion": (
            "completion",
            "print the script that completes commands, options and names in a shell",
        ),
    },
}
COMMANDS = {name: entry for group in _GROUPS.values() for name, entry in group.items()}

_EXAMPLES = """\
examples:
  vhs pack ~/project --name base                save a directory
  vhs fork base try-1                           make a sandbox's name, with no data copied
  vhs mount try-1 /srv/try-1 --writable         work in it, as root
  vhs unmount /srv/try-1 --save                 save what was written
  vhs merge base try-1 --name base              bring that back

A REF is a name, a snapshot ID or a unique prefix of one. `vhs COMMAND --help` has more examples.

exit status:
  0 done, 1 failed, 2 wrong usage, 3 not found, 4 conflict, 5 store unavailable, 130 interrupted"""

_BROKEN_PIPE = 141


def _overview() -> Parser:
    commands = "\n\n".join(
        "\n".join([f"{aim}:", *(f"  {name:<12}{summary}" for name, (_, summary) in group.items())])
        for aim, group in _GROUPS.items()
    )
    parser = Parser(
        prog="vhs",
        usage="vhs COMMAND [ARGUMENTS]",
        description=f"Save, fork, mount and merge the state of sandboxes.\n\n{commands}",
        epilog=_EXAMPLES,
    )
    parser.add_argument("--version", action="version", version=f"vhs {vhs.__version__}")
    add_common_options(parser)
    return parser


def _parse(words: Sequence[str]) -> argparse.Namespace:
    at = first_positional(words)
    if at >= len(words) or words[at] == "help":
        if words[at + 1 :]:
            return _parse([*words[at + 1 :], "--help"])
        overview = _overview()
        overview.parse_args(["--help"] if words[at:] else words)
        overview.print_help(sys.stderr)
        raise UsageError("name a command")
    command = words[at]
    if command not in COMMANDS:
        raise UsageError(f"{command!r} is not a command; see `vhs --help`")
    parser = Parser(prog=f"vhs {command}")
    configure(parser, command)
    return parser.parse_command(words[at + 1 :], before=words[:at])


def configure(parser: Parser, command: str) -> None:
    """Give a parser one command's arguments."""
    module_name, summary = COMMANDS[command]
    module = import_module(f"vhs.cli.{module_name}")
    parser.description = f"{summary[0].upper()}{summary[1:]}."
    parser.set_defaults(run=getattr(module, f"run_{command}", None))
    getattr(module, f"configure_{command}")(parser)
    add_common_options(parser)


def main(words: Sequence[str] | None = None, console: Console | None = None) -> int:
    words = sys.argv[1:] if words is None else words
    console = console or Console()
    console.as_json = "--json" in takewhile(lambda word: word != "--", words)  # In case parsing fails.
    try:
        unblock_interrupts()
        arguments = _parse(words)
        console.configure(as_json=arguments.json, quiet=arguments.quiet)
        status: int | None = arguments.run(arguments, console)
        sys.stdout.flush()
        return status or 0
    except SystemExit as stop:  # From --help or --version.
        return int(stop.code or 0)
    except KeyboardInterrupt:
        return _report(console, CancelledError("interrupted"))
    except VhsError as error:
        return _report(console, error)
    except MemoryError:
        return _report(console, VhsError("out of memory; try fewer --threads"))
    except OSError as error:
        if error.errno != errno.EPIPE:
            return _report(console, VhsError(str(error)))
        closed = VhsError("the output was closed by its reader")  # It need not be standard output.
        closed.exit_status = _BROKEN_PIPE
        console.failure(closed)
        return _BROKEN_PIPE
    except Exception as error:
        console.failure(VhsError(f"unexpected {type(error).__name__}: {error}; this is a fault in vhs"))
        raise  # For the traceback, with status 1.
    finally:
        console.close()


def _report(console: Console, error: VhsError) -> int:
    console.failure(error)
    console.error(str(error))
    return error.exit_status


def run() -> NoReturn:
    """Run the command that this process was started for, and exit."""
    if sys.stderr is None:  # It is closed, and `print` would take standard output in its place.
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    if "_ARGCOMPLETE" in os.environ:  # A shell asks, by the script of `vhs completion`.
        from vhs.cli.completion import complete

        complete({name: summary for name, (_, summary) in COMMANDS.items()}, configure)
    console = Console()
    enforce_interrupts(console.claim_failure)
    status = main(console=console)
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError):
            stream.flush()
    os._exit(status)  # Everything is closed and durable; tearing the interpreter down takes milliseconds.
