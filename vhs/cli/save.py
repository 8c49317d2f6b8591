"""`vhs pack`, and what the other commands that save share with it."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # See interrupts.py.
import os
import re
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from vhs.catalog.syntax import short
from vhs.cli.config import add_config_options, config_arguments
from vhs.cli.options import Parser, add_idmap_option, open_repository, pairs
from vhs.cli.output import Console, counted, size
from vhs.errors import UsageError
from vhs.format.frames import DEFAULT_LEVEL, MAX_LEVEL
from vhs.results import SavedSnapshot
from vhs.runtime.messages import printable


def add_saving_options(parser: Parser) -> None:
    parser.add_argument("--parent", metavar="REF", help="the snapshot that this one follows")
    parser.add_repeated("--base", "REF", "also reuse this snapshot's data")
    add_publishing_options(parser)
    add_config_options(parser)


def add_publishing_options(parser: Parser) -> None:
    parser.add_argument("--name", help="follow this name's snapshot, and move the name to the new one")
    parser.add_repeated("--tag", "K=V", "label the snapshot")
    parser.add_argument("--expires", metavar="DURATION", help="let gc forget it after this long, such as 30d")
    parser.add_argument("--if-current", metavar="ID", help="move the name only if it is at this snapshot")
    parser.add_argument("--lease", metavar="TOKEN", help="the token of your lease on the name")
    parser.add_argument(
        "--level",
        type=int,
        default=DEFAULT_LEVEL,
        metavar="N",
        help=f"zstd level, up to {MAX_LEVEL}; 0 stores uncompressed (default: {DEFAULT_LEVEL})",
    )


def saving_arguments(arguments: Namespace) -> dict[str, Any]:
    relatives = {"parent": arguments.parent, "base": arguments.base}
    return relatives | publishing_arguments(arguments) | config_arguments(arguments)


def publishing_arguments(arguments: Namespace) -> dict[str, Any]:
    same_word = ("name", "expires", "if_current", "lease", "level")
    return {word: getattr(arguments, word) for word in same_word} | {"tags": pairs(arguments.tag, "--tag")}


def configure_pack(parser: Parser) -> None:
    parser.usage = (
        "vhs pack SOURCE [OPTIONS]\n"
        "       vhs pack [--part NAME=PATH]... [--sparse-diff NAME=PATH]... [OPTIONS]\n"
        "       vhs pack MOUNT [--mapped-by NAME=PID]... [--part ...]... [--sparse-diff ...]... [OPTIONS]\n"
        "       vhs pack UPPER --overlay --parent REF [OPTIONS]"
    )
    parser.add_argument("source", nargs="?", metavar="SOURCE", help="a directory, a file or a block device")
    parser.add_repeated("--part", "NAME=PATH", "save several files or trees as one snapshot")
    parser.add_repeated(
        "--sparse-diff", "NAME=PATH", "a part to lay over the parent's file NAME; holes mean unchanged"
    )
    parser.add_repeated("--mapped-by", "NAME=PID", "save a part as a process sees it in its private mapping")
    parser.add_argument(
        "--on-source-read",
        metavar="COMMAND",
        help="run it in a shell once the source may change, or on failure",
    )
    parser.add_switch("--overlay", "SOURCE is an overlayfs upper directory, and --parent its lower layer")
    parser.add_argument("--freeze", metavar="MOUNTPOINT", help="freeze this file system while reading")
    add_saving_options(parser)
    parser.add_repeated("--exclude", "PATTERN", "leave paths out; gitignore syntax, as in .vhsignore")
    parser.add_switch(
        "--no-ignore-files", "save .vhsignore files like any other, so that they exclude nothing"
    )
    add_idmap_option(parser)
    parser.add_switch("--rehash", "read every file, even those that look unchanged")
    parser.add_switch("--strict", "fail if a file changes while it is being saved")
    parser.examples(
        "vhs pack ~/project --name agent-1 --exclude .env --tag turn=7",
        "vhs pack rootfs.ext4 --name vm-1 --base debian",
        "vhs pack --part disk=rootfs.ext4 --part memory=mem.bin --part state=vm.state --name vm-1",
        "vhs pack --part disk=rootfs.ext4 --sparse-diff memory=mem.diff --part state=vm.state --name vm-1",
        "vhs pack /srv/vm-1 --mapped-by memory=4242 --part state=vm.state --on-source-read ./resume",
        "vhs pack rootfs.ext4 --freeze /mnt/rootfs --name vm-1",
        "vhs pack /run/box/upper --overlay --parent debian --name box-1",
    )


def run_pack(arguments: Namespace, console: Console) -> int:
    command = _SourceRead(arguments.on_source_read)
    try:
        saved = _pack(arguments, console, command.run if arguments.on_source_read is not None else None)
    finally:
        command.run()
        if command.failure:
            console.error(command.failure)
    report_saved(console, saved)
    return 1 if command.failure else 0


class _SourceRead:
    """The command of --on-source-read, which runs once. Its failure does not stop the save."""

    def __init__(self, command: str | None) -> None:
        self._command = command
        self.failure: str | None = None
        for number in (_signal.SIGTERM, _signal.SIGHUP) if command is not None else ():
            if _signal.getsignal(number) == _signal.SIG_DFL:
                _signal.signal(number, self._run_and_end)

    def _run_and_end(self, number: int, _: object) -> None:
        self.run()
        _signal.signal(number, _signal.SIG_DFL)
        _signal.raise_signal(number)

    def run(self) -> None:
        command, self._command = self._command, None
        if command is None:
            return
        # Standard output is for the result. `subprocess` would take longer to load than a pause may last.
        to_errors = [(os.POSIX_SPAWN_DUP2, 2, 1)]
        try:
            shell = os.posix_spawn(
                "/bin/sh",
                ["sh", "-c", command],
                os.environ,
                file_actions=to_errors,
                setsigmask=[],
                setsigdef=[_signal.SIGPIPE],
            )
        except OSError as error:
            self.failure = f"cannot run the command of --on-source-read: {error.strerror}"
            return
        if status := os.waitstatus_to_exitcode(os.waitpid(shell, 0)[1]):
            self.failure = f"the command of --on-source-read ended with status {status}"


def _process_ids(given: list[str]) -> dict[str, int]:
    texts = pairs(given, "--mapped-by", "NAME=PID")
    for text in texts.values():
        if not re.fullmatch(r"\s*[0-9]{1,10}\s*", text):
            raise UsageError(f"--mapped-by takes NAME=PID with the ID of one process, not {text!r}")
    return {name: int(text) for name, text in texts.items()}


def _pack(arguments: Namespace, console: Console, on_source_read: Callable[[], None] | None) -> SavedSnapshot:
    with open_repository(arguments, create=True) as repository:
        return repository.pack(
            arguments.source,
            parts=pairs(arguments.part, "--part", "NAME=PATH"),
            sparse_diffs=pairs(arguments.sparse_diff, "--sparse-diff", "NAME=PATH"),
            mapped_by=_process_ids(arguments.mapped_by),
            on_source_read=on_source_read,
            overlay=arguments.overlay,
            freeze=arguments.freeze,
            exclude=arguments.exclude,
            ignore_files=not arguments.no_ignore_files,
            idmap=arguments.idmap,
            rehash=arguments.rehash,
            strict=arguments.strict,
            progress=console.progress(),
            **saving_arguments(arguments),
        )


def report_saved(console: Console, saved: SavedSnapshot) -> None:
    console.result(saved, [saved.id])
    named = f" as {saved.name}" if saved.name else ""
    console.summary(
        f"saved {short(saved.id)}{named} in {printable(saved.repository)}: "
        f"{counted(saved.entries, 'entry', 'entries')}, {size(saved.size)}; "
        f"read {size(saved.bytes_read)}, stored {size(saved.bytes_stored)}, {console.elapsed()}"
    )
