"""The command line of `python -m benchmarks`."""

import argparse
import fnmatch
import os
from collections.abc import Sequence
from pathlib import Path

from benchmarks.rows.catalog import ALL_ROWS, ALL_TOOL_NAMES
from benchmarks.tools.vhs_command import DEFAULT_VHS_PROGRAM

EXAMPLES = """examples:
  python -m benchmarks
  python -m benchmarks --rows workspace-save --tools vhs,tar+zstd --runs 5
  python -m benchmarks --rows 'disk-*' --disk my.img --json results.json

The exit status is 1 if a tool failed or a result differed from its source."""


def parse_options(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    rows = "\n".join(f"  {row.name:<22}{row.title}{' [slow]' * row.slow}" for row in ALL_ROWS)
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure vhs beside its peers, check every result, and judge it against the targets.",
        epilog=f"rows:\n{rows}\n\ntools:\n  {', '.join(ALL_TOOL_NAMES)}\n\n{EXAMPLES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--rows", metavar="A,B", help="names or patterns; '*' is all (default: all but the [slow] ones)")
    add("--tools", default="*", metavar="A,B", help="names or patterns (default: all)")
    add(
        "--runs",
        type=int,
        default=3,
        metavar="N",
        help="runs of each tool (default: 3); some rows set their own",
    )
    add("--workspace", type=_resolved, metavar="DIRECTORY", help="your own tree; it is never modified")
    add("--disk", type=_resolved, metavar="IMAGE", help="your own raw image file; it is never modified")
    add("--work-dir", type=_resolved, default=_default_work_dir(), help="default: %(default)s")
    add("--vhs", type=_resolved, default=DEFAULT_VHS_PROGRAM, metavar="PATH", help="default: %(default)s")
    add("--debian-mirror", metavar="URL", help="for building the disk image (default: the one apt uses)")
    add("--json", type=Path, metavar="FILE", help="default: results.json in the work folder")
    add(
        "--shrink",
        type=int,
        default=1,
        metavar="N",
        help="try 1/N as many files, snapshots or mounts",
    )
    add("--build-inputs", action="store_true", help="only build the inputs, for slow rows too if in --rows")
    add("--check", action="store_true", help='also exit with status 1 unless every "must" is met')
    options = parser.parse_args(arguments)

    if options.rows is None:
        options.rows = [row for row in ALL_ROWS if not row.slow]
    else:
        row_names = _matching(parser, options.rows, [row.name for row in ALL_ROWS])
        options.rows = [row for row in ALL_ROWS if row.name in row_names]
    options.tools = _matching(parser, options.tools, ALL_TOOL_NAMES)
    options.json = options.json or options.work_dir / "results.json"
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    if not 1 <= options.shrink <= 10_000:
        parser.error("--shrink must be from 1 to 10000")
    if options.workspace and not options.workspace.is_dir():
        parser.error(f"--workspace: {options.workspace} is not a directory")
    if options.workspace and options.work_dir.is_relative_to(options.workspace):
        parser.error(f"the work folder lies inside {options.workspace}: choose another with --work-dir")
    if options.disk and not options.disk.is_file():
        parser.error(f"--disk: {options.disk} is not a regular file")
    return options


def _matching(parser: argparse.ArgumentParser, patterns: str, names: Sequence[str]) -> set[str]:
    chosen: set[str] = set()
    for pattern in patterns.split(","):
        if not (matches := fnmatch.filter(names, pattern)):
            parser.error(f"{pattern!r} matches none of {', '.join(names)}")
        chosen.update(matches)
    return chosen


def _resolved(text: str) -> Path:
    return Path(text).resolve()


def _default_work_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "vhs-benchmarks").resolve()
