"""`vhs completion`, and the answers to the shell that runs its script."""

from __future__ import annotations

import os
from argparse import Action, Namespace
from collections.abc import Callable, Mapping
from typing import Any

import argcomplete
from argcomplete.completers import BaseCompleter, FilesCompleter
from argcomplete.shell_integration import shellcode

from vhs.cli.options import Parser, add_common_options, open_repository
from vhs.cli.output import Console
from vhs.errors import VhsError

_MOST_NAMES = 500
_OF_NAMES = ("REF", "NAME", "OURS", "THEIRS", "NEW_BASE", "OLD_BASE", "REF_OR_DIRECTORY")  # Metavars.
_OF_PATHS = ("SOURCE", "TARGET", "DIRECTORY", "FILE", "MOUNTPOINT", "REPO", "REF_OR_DIRECTORY")
_NOT_NAMES = ("image", "read_only")  # Options whose NAME is not a repository's.


def configure_completion(parser: Parser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh"), metavar="SHELL", help="bash or zsh")
    parser.examples(
        "vhs completion bash | sudo tee /etc/bash_completion.d/vhs", "source <(vhs completion zsh)"
    )


def run_completion(arguments: Namespace, console: Console) -> None:
    script = shellcode(["vhs"], use_defaults=False, shell=arguments.shell)
    console.result({"shell": arguments.shell, "script": script}, [script])


def complete(summaries: Mapping[str, str], configure: Callable[[Parser, str], None]) -> None:
    """Print what may follow on the shell's command line, and exit."""
    parser = Parser(prog="vhs")
    add_common_options(parser)
    commands, typed = parser.add_subparsers(), os.environ.get("COMP_LINE", "").split()
    for name, summary in summaries.items():
        command = commands.add_parser(name, help=summary)
        if name in typed:  # Each takes a while to load.
            configure(command, name)
            if (
                "--repo" in (before := typed[: typed.index(name)])[:-1]
            ):  # The command's default would hide it.
                command.set_defaults(repo=before[before.index("--repo") + 1])
    argcomplete.autocomplete(parser, always_complete_options=False, default_completer=_Values())


class _Values(BaseCompleter):
    def __call__(self, *, prefix: str, action: Action, parsed_args: Namespace, **_: Any) -> list[str]:
        return _values(prefix, action, parsed_args)


def _values(prefix: str, action: Action, parsed_args: Namespace) -> list[str]:
    kind = action.metavar or action.dest.upper()
    is_path = kind in _OF_PATHS
    paths: list[str] = FilesCompleter()(prefix) if is_path else []
    return paths + (
        _names(prefix, parsed_args) if kind in _OF_NAMES and action.dest not in _NOT_NAMES else []
    )


def _names(prefix: str, arguments: Namespace) -> list[str]:
    try:
        with open_repository(arguments) as repository:
            return [item.name for item in repository.name_list(prefix=prefix, limit=_MOST_NAMES)]
    except VhsError:
        return []
