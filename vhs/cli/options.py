"""The parser, and the options that several commands share."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, NoReturn, TextIO

from vhs.arguments.host_paths import host_path
from vhs.cache.folder import CacheFolder
from vhs.context import Host
from vhs.errors import DamagedError, UsageError
from vhs.repository import Repository
from vhs.runtime.messages import printable

_HELP_WIDTH = 100


def _formatter(prog: str) -> argparse.HelpFormatter:
    # Left to find the width itself, argparse would import `shutil` on every run.
    return argparse.RawDescriptionHelpFormatter(prog, max_help_position=28, width=_HELP_WIDTH)


class Parser(argparse.ArgumentParser):
    """A parser that raises `UsageError`. Abbreviations are off, as a later option could change one."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=_formatter, allow_abbrev=False, **settings)
        self._actions_parser: argparse._SubParsersAction[Parser] | None = None

    def error(self, message: str) -> NoReturn:
        message = message.replace("\0", "")  # See `_parse_intermixed`.
        raise UsageError(f"{message}; see `{self.prog} --help`")

    def examples(self, *lines: str) -> None:
        self.epilog = "examples:\n" + "\n".join(f"  {line}" for line in lines)

    def add_repeated(self, flag: str, metavar: str, meaning: str) -> None:
        self.add_argument(flag, action="append", default=[], metavar=metavar, help=f"{meaning} (repeatable)")

    def add_switch(self, flag: str, meaning: str) -> None:
        self.add_argument(flag, action="store_true", help=meaning)

    def add_action(self, name: str, summary: str, run: object) -> Parser:
        """Add a subcommand, such as the `info` of `vhs cache info`."""
        if self._actions_parser is None:
            self._actions_parser = self.add_subparsers(required=True, metavar="ACTION", prog=self.prog)
        parser = self._actions_parser.add_parser(name, help=summary, description=summary)
        parser.set_defaults(run=run)
        add_common_options(parser)
        return parser

    def parse_command(self, words: Sequence[str], before: Sequence[str]) -> argparse.Namespace:
        if self._actions_parser is None:
            return self._parse_intermixed([*before, *words])
        # Intermixed parsing lets an option stand between two positionals, but cannot find a subcommand.
        at = first_positional(words)
        if at < len(words) and (action := self._actions_parser.choices.get(words[at])):
            return action.parse_command(words[at + 1 :], [*before, *words[:at]])
        return self.parse_args([*before, *words])  # For the help, or the error.

    def _parse_intermixed(self, words: list[str]) -> argparse.Namespace:
        if "--" not in words:
            return self.parse_intermixed_args(words)
        # Python 3.11 may lose the `--`, so what follows it is masked with a NUL, which no argument holds.
        end = words.index("--")
        arguments = self.parse_intermixed_args([*words[:end], *(f"\0{word}" for word in words[end + 1 :])])
        for name, value in vars(arguments).items():
            if isinstance(value, str):
                setattr(arguments, name, value.removeprefix("\0"))
            elif isinstance(value, list):
                value[:] = (word.removeprefix("\0") for word in value)
        return arguments


def add_common_options(parser: Parser) -> None:
    group = parser.add_argument_group("common options")
    group.add_argument(
        "--repo", help="a path or s3://bucket/prefix (default: $VHS_REPO, else ~/.local/share/vhs)"
    )
    group.add_argument("--json", action="store_true", help="print the result as JSON")
    group.add_argument("-q", "--quiet", action="store_true", help="print only results, warnings and errors")
    group.add_argument("--threads", type=int, metavar="N", help="how many threads work (default: one a core)")


def first_positional(words: Sequence[str]) -> int:
    """Return the index after the common options, which may come before a command or a subcommand."""
    at = 0
    while at < len(words) and words[at].startswith("-"):
        at += 2 if words[at] in ("--repo", "--threads") else 1
    return at


def add_idmap_option(parser: Parser) -> None:
    parser.add_repeated(
        "--idmap", "FROM:TO:COUNT", "COUNT IDs from FROM in the snapshot are those from TO here"
    )


def open_repository(arguments: argparse.Namespace, create: bool = False) -> Repository:
    return Repository._unopened(arguments.repo, create, Host(CacheFolder.configured(), arguments.threads))


@contextmanager
def open_ref(arguments: argparse.Namespace) -> Iterator[tuple[Repository, str]]:
    """Open the repository, and yield it with the REF. For a `.vhs` file, yield the bundle and its ID."""
    ref = host_path(arguments.ref) if arguments.ref.endswith(".vhs") else arguments.ref
    if not (ref.endswith(".vhs") and (os.path.isfile(ref) or ref.startswith((".", "/", "~")))):
        with open_repository(arguments) as repository:
            yield repository, ref
        return
    from vhs.store.bundle import open_bundle

    store = open_bundle(ref)
    if store is None:
        raise DamagedError(
            f"{printable(ref)} is not a bundle, or its start is damaged; fetch or export it again"
        )
    store.close()
    with Repository.open(ref, threads=arguments.threads) as bundle:
        yield bundle, store.snapshot_id


def path_or_stream(path: str, stream: TextIO | None, what: str) -> str | BinaryIO:
    if path != "-":
        return path
    if stream is None or stream.isatty():
        raise UsageError(f"{what} cannot go through a terminal; name a file, or use a pipe")
    return stream.buffer


def pairs(
    given: Sequence[str],
    flag: str,
    shape: str = "KEY=VALUE",
    split: Callable[[str], tuple[str, str, str]] = lambda text: text.partition("="),
) -> dict[str, str]:
    result: dict[str, str] = {}
    for text in given:
        key, equals, value = split(text)
        if not equals:
            raise UsageError(f"{flag} takes {shape}, not {text!r}")
        if result.setdefault(key, value) != value:
            raise UsageError(f"{flag} gives {key!r} two different values")
    return result
