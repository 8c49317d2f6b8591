"""The export of a snapshot: the choice of format, and the writing of a tar."""

from __future__ import annotations

import os
import stat
from typing import BinaryIO

import zstandard

from vhs.archive.output import Output, explaining_output, open_output
from vhs.archive.tar.writer import TarWriter
from vhs.arguments.host_paths import unless_absent
from vhs.context.own_paths import OwnPaths
from vhs.errors import UsageError
from vhs.manifest.cursor import Cursor
from vhs.results.archives import FileFormat
from vhs.runtime.messages import printable
from vhs.snapshot.reader import Reader

_ENDINGS: dict[str, FileFormat] = {".tar": "tar", ".zst": "tar.zst", ".tzst": "tar.zst", ".vhs": "vhs"}
_OTHER_ENDINGS = (".gz", ".tgz", ".xz", ".txz", ".bz2", ".tbz2", ".zip")


def choose_format(given: FileFormat | None, path: str | None, thin: bool) -> FileFormat:
    ending = os.path.splitext(path or "")[1].lower()
    if given is None and ending in _OTHER_ENDINGS:
        raise UsageError(f"vhs does not write {ending}; export to .tar.zst, or to - and pipe that on")
    chosen = given or _ENDINGS.get(ending) or ("vhs" if thin else "tar")
    if chosen not in _ENDINGS.values():
        raise UsageError(f"the format of an export is 'tar', 'tar.zst' or 'vhs', not {chosen!r}")
    if thin and chosen != "vhs":
        raise UsageError("--base makes a thin bundle, so the file must end in .vhs")
    return chosen


def export(
    reader: Reader, base: Reader | None, target: str | BinaryIO, format: FileFormat, level: int
) -> int:
    """Write a snapshot as an archive, and return the bytes written."""
    reader.call.check()
    if isinstance(target, str):
        refuse_own_files(reader.call.repo.own, target)
    with open_output(target) as output:
        if format == "vhs":
            from vhs.archive.bundle.exporter import export_bundle

            export_bundle(reader, base, output)
        else:
            _export_tar(reader, output, level if format == "tar.zst" else None)
    return output.size


def refuse_own_files(own: OwnPaths, path: str) -> None:
    """Refuse to replace one of vhs's own files. An earlier export may be replaced wherever it is."""
    is_archive = os.path.splitext(path)[1].lower() in _ENDINGS
    with explaining_output(printable(path)):
        is_file = (status := unless_absent(os.stat, path)) and stat.S_ISREG(status.st_mode)
        if is_file and (own.is_key_file(path) or (not is_archive and own.covers(path))):
            raise UsageError(f"{printable(path)} is one of vhs's own files; export somewhere else")


def _export_tar(reader: Reader, output: Output, level: int | None) -> None:
    """Write a snapshot as a tar, compressed if a `level` is given."""
    call, compressor = reader.call, None
    if level is not None:
        settings = zstandard.ZstdCompressor(level=level, write_checksum=True, threads=call.host.cpu.size)
        compressor = settings.compressobj()
    sent = 0

    def write(_: Cursor) -> None:
        nonlocal sent
        writer = TarWriter(reader)
        call.phase("write", "entries", lambda: (writer.entries_done, reader.snapshot.manifest.entries))
        # If gc moves the data, this starts again with the same blocks, and passes over those that are out.
        for number, block in enumerate(writer.blocks()):
            call.check()
            if number == sent:
                output.write(compressor.compress(block) if compressor else block)
                sent += 1

    reader.read(write)
    if compressor:
        output.write(compressor.flush())
