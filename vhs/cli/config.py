"""The options that change a snapshot's config."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from typing import Any

from vhs.arguments.host_paths import explaining_input, host_path
from vhs.cli.options import Parser, pairs, path_or_stream
from vhs.errors import UsageError
from vhs.format.snapshots import MAX_CONFIG
from vhs.runtime.messages import printable

_MAX_FILE = 4 * MAX_CONFIG  # Room for indentation, and for UTF-16.


def add_config_options(parser: Parser) -> None:
    parser.add_repeated("--env", "K=V", "set a variable in the snapshot's config")
    parser.add_repeated("--unset-env", "K", "take a variable out of it")
    parser.add_argument(
        "--config", metavar="FILE", help="change it by a JSON merge patch; - is standard input"
    )


def config_arguments(arguments: Namespace) -> dict[str, Any]:
    if not all("=" in text for text in arguments.env):  # The usual error would quote what may be a secret.
        raise UsageError("--env takes KEY=VALUE, and one has no '='")
    if (arguments.config or "").lstrip().startswith("{") and not os.path.exists(arguments.config):
        raise UsageError("--config takes a file, and not JSON itself; pipe that into --config -")
    patch = None if arguments.config is None else _read_patch(arguments.config)
    return {"env": pairs(arguments.env, "--env"), "unset_env": arguments.unset_env, "config": patch}


def _read_patch(given: str) -> dict[str, Any]:
    from vhs.arguments.json_objects import parse_object

    source = path_or_stream(given, sys.stdin, "a config")
    name = printable(given) if isinstance(source, str) else "standard input"
    with (
        explaining_input("read the config", given),
        open(host_path(source), "rb") if isinstance(source, str) else source as file,
    ):
        data = file.read(_MAX_FILE + 1)
    if not data:
        raise UsageError(f"{name} is empty; a config that changes nothing is {{}}")
    if len(data) > _MAX_FILE:
        raise UsageError(f"{name} is too large: a config may take up to {MAX_CONFIG:,} bytes")
    return parse_object(data, name)
