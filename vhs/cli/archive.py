"""`vhs import` and `vhs export`."""

from __future__ import annotations

import sys
from argparse import Namespace

from vhs.catalog.syntax import short
from vhs.cli.options import Parser, open_repository, path_or_stream
from vhs.cli.output import Console, size
from vhs.cli.save import add_saving_options, report_saved, saving_arguments
from vhs.errors import UsageError
from vhs.format.frames import DEFAULT_LEVEL, MAX_LEVEL
from vhs.runtime.messages import printable

_PLAIN_HTTP = "talk to the registry without TLS"


def configure_import(parser: Parser) -> None:
    parser.usage = "vhs import FILE [OPTIONS]\n       vhs import docker://HOST/NAME[:TAG|@DIGEST] [OPTIONS]"
    parser.add_argument(
        "file",
        metavar="FILE",
        help="a tar (plain, gzip, zstd, xz or bzip2), an OCI layout, a `docker save` archive or a bundle; "
        "- is standard input",
    )
    add_saving_options(parser)
    parser.add_argument("--image", metavar="NAME", help="one of several images, by name or digest")
    parser.add_argument("--platform", metavar="OS/ARCH", help="one of several platforms, such as linux/arm64")
    parser.add_argument(
        "--format", choices=("tar", "image"), help="how to read it (default: as its bytes say)"
    )
    parser.add_switch("--plain-http", _PLAIN_HTTP)
    parser.add_argument("--key-file", metavar="FILE", help="a bundle's key, if it is not the repository's")
    parser.add_argument("--max-entries", type=int, metavar="N", help="refuse more entries (default: 2000000)")
    parser.add_argument(
        "--max-size", metavar="SIZE", help="refuse to unpack more (default: 1G and 200 times FILE's size)"
    )
    parser.examples(
        "vhs import rootfs.tar.zst --name debian",
        "vhs import docker://registry.example.com/team/python:3.12 --name python",
        "docker save python:3.12 | vhs import - --name python",
        "vhs import ./oci-layout --image 3.12 --platform linux/arm64 --name python",
        "vhs import agent-1.vhs --name agent-1",
    )


def run_import(arguments: Namespace, console: Console) -> None:
    if arguments.file == arguments.config == "-":
        raise UsageError("standard input cannot be both the archive and the config")
    with open_repository(arguments, create=True) as repository:
        saved = repository.import_(
            path_or_stream(arguments.file, sys.stdin, "an archive"),
            format=arguments.format,
            image=arguments.image,
            platform=arguments.platform,
            plain_http=arguments.plain_http,
            key_file=arguments.key_file,
            max_entries=arguments.max_entries,
            max_size=arguments.max_size,
            progress=console.progress(),
            **saving_arguments(arguments),
        )
    report_saved(console, saved)


def configure_export(parser: Parser) -> None:
    parser.usage = (
        "vhs export REF FILE [OPTIONS]\n"
        "       vhs export REF oci:DIRECTORY[:TAG] | oci-archive:FILE[:TAG] | docker://HOST/NAME[:TAG] "
        "[OPTIONS]"
    )
    parser.add_argument("ref", metavar="REF", help="a name, a snapshot ID or a unique prefix of one")
    parser.add_argument("file", metavar="FILE", help="ends in .tar, .tar.zst or .vhs; - is standard output")
    parser.add_argument(
        "--base",
        metavar="REF",
        help="make a thin bundle without what this snapshot has, or an image on its layers",
    )
    parser.add_switch("--plain-http", _PLAIN_HTTP)
    parser.add_argument("--format", choices=("tar", "tar.zst", "vhs"), help="default: as FILE ends, else tar")
    parser.add_argument(
        "--level",
        type=int,
        metavar="N",
        help=f"zstd level of a tar.zst, up to {MAX_LEVEL} (default: {DEFAULT_LEVEL})",
    )
    parser.examples(
        "vhs export agent-1 agent-1.tar.zst",
        "vhs export agent-1 - | tar -xp --acls --xattrs --xattrs-include='*' -C /srv/copy",
        "vhs export agent-1 agent-1.vhs && vhs restore agent-1.vhs /srv/copy",
        "vhs export agent-1 changes.vhs --base debian",
        "vhs export agent-1 docker://registry.example.com/team/agent:1 --base python",
    )


def run_export(arguments: Namespace, console: Console) -> None:
    if arguments.file == "-" and console.as_json:
        raise UsageError("--json and the archive cannot share standard output; name a file")
    with open_repository(arguments) as repository:
        done = repository.export(
            arguments.ref,
            path_or_stream(arguments.file, sys.stdout, "an archive"),
            base=arguments.base,
            format=arguments.format,
            level=arguments.level,
            plain_http=arguments.plain_http,
            progress=console.progress(),
        )
    console.result(done, filter(None, [done.digest]))
    notes = [done.format, *([f"{'on' if done.digest else 'needs'} {short(done.base)}"] if done.base else [])]
    if repository.encrypted:
        notes.append("encrypted" if done.encrypted else "not encrypted")
    console.summary(
        f"exported {short(done.id)} to {printable(done.target or 'standard output')} ({', '.join(notes)}): "
        f"{size(done.bytes_written)}, {console.elapsed()}"
    )
