"""`vhs edit`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace

from vhs.cli.config import add_config_options, config_arguments
from vhs.cli.options import Parser, open_repository, pairs, path_or_stream
from vhs.cli.output import Console
from vhs.cli.save import add_publishing_options, publishing_arguments, report_saved
from vhs.errors import UsageError


def configure_edit(parser: Parser) -> None:
    parser.add_argument("ref", nargs="?", metavar="REF", help="default: --name's snapshot, or an empty tree")
    parser.add_repeated("--put", "PATH=FILE", "give PATH the bytes of FILE; - is standard input")
    parser.add_repeated("--mkdir", "PATH", "make a directory, and those above it")
    parser.add_repeated("--remove", "PATH", "remove a path, and all under it")
    parser.add_repeated("--graft", "PATH=REF[:PATH]", "replace PATH with a snapshot, or with a part of one")
    add_publishing_options(parser)
    add_config_options(parser)
    parser.examples(
        "vhs edit --name agent-1 --put notes/task.md=task.md",
        "date | vhs edit base --name agent-2 --put etc/started=-",
        "vhs edit --name agent-1 --remove build --graft vendor/lib=attempt-7:lib --env MODE=test",
    )


def run_edit(arguments: Namespace, console: Console) -> None:
    files = pairs(arguments.put, "--put", "PATH=FILE", _split_put)
    if [*files.values(), arguments.config].count("-") > 1:
        raise UsageError("standard input can be put at only one path, or else be the config")
    put = {path: path_or_stream(file, sys.stdin, "a file") for path, file in files.items()}
    with open_repository(arguments, create=True) as repository:
        saved = repository.edit(
            arguments.ref,
            put=put,
            mkdir=arguments.mkdir,
            remove=arguments.remove,
            graft=pairs(arguments.graft, "--graft", "PATH=REF[:PATH]"),
            progress=console.progress(),
            **publishing_arguments(arguments),
            **config_arguments(arguments),
        )
    report_saved(console, saved)


def _split_put(text: str) -> tuple[str, str, str]:
    """Split at the first `=` after which there is a file, since PATH may hold one too."""
    splits = [(text[:at], "=", text[at + 1 :]) for at, letter in enumerate(text) if letter == "="]
    found = (each for each in splits if each[2] == "-" or os.path.lexists(os.path.expanduser(each[2])))
    return next(found, text.partition("="))
