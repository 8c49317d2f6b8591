"""`import` and `export`."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO, Literal

from vhs.api.base import Ref, RepositoryBase, ref_text
from vhs.api.leases import Token
from vhs.api.save import config_change, save_options
from vhs.arguments.checks import parse_size, whole_number
from vhs.arguments.durations import Duration
from vhs.arguments.host_paths import host_path
from vhs.arguments.images import DEFAULT_TAG, ImageAddress, LayoutPath, Reference, image_address
from vhs.catalog.key_file import KeyPath, read_key
from vhs.catalog.refs import resolve
from vhs.context import Call
from vhs.errors import UsageError
from vhs.format.frames import DEFAULT_LEVEL, MAX_LEVEL
from vhs.format.paths import AnyPath
from vhs.results import SavedSnapshot
from vhs.results.archives import Exported, FileFormat
from vhs.runtime.job import OnProgress
from vhs.snapshot.reader import Reader


class ArchiveMethods(RepositoryBase):
    def import_(
        self,
        archive: AnyPath | BinaryIO | ImageAddress,
        *,
        name: str | None = None,
        parent: Ref | None = None,
        base: Ref | Iterable[Ref] | None = None,
        tags: Mapping[str, str] | None = None,
        expires: Duration | None = None,
        env: Mapping[str, str] | None = None,
        unset_env: str | Iterable[str] | None = None,
        config: Mapping[str, Any] | None = None,
        if_current: Ref | None = None,
        lease: Token | None = None,
        level: int = DEFAULT_LEVEL,
        format: Literal["tar", "image"] | None = None,
        image: str | None = None,
        platform: str | None = None,
        plain_http: bool = False,
        key_file: KeyPath | None = None,
        max_entries: int | None = None,
        max_size: int | str | None = None,
        progress: OnProgress = None,
        cancel: threading.Event | None = None,
    ) -> SavedSnapshot:
        """Save a tar archive, a container image or a `.vhs` bundle as a snapshot, without unpacking it.

        `archive` is a path, or a file that is open for binary reading. Its bytes say which kind it is.
        `docker://HOST/NAME[:TAG|@DIGEST]` is an image in a registry, for this host's platform by default.
        `image` and `platform` choose among several images. `key_file` opens a bundle that has another key
        than this repository. A bad archive raises `SourceError`, and a bad bundle `DamagedError`.
        """
        from vhs.archive.importer import Import
        from vhs.archive.source import open_source

        change = config_change(config, env, unset_env)
        options = save_options(name, parent, base, tags, expires, if_current, lease, level, change)
        if format not in (None, "tar", "image"):
            raise UsageError(f"the format of an import is 'tar' or 'image', not {format!r}")
        address = image_address(archive)
        if isinstance(address, LayoutPath) and os.path.lexists(str(archive)):
            address = None
        if address and (format == "tar" or (image and (isinstance(address, Reference) or address.tag))):
            raise UsageError("that address names one image, so it cannot go with --image or --format tar")
        if plain_http and not isinstance(address, Reference):
            raise UsageError("--plain-http is for an image at docker://")
        if isinstance(address, LayoutPath):
            archive, image, format = address.path, address.tag or image, "image"
        if image is not None or platform is not None:
            if format == "tar":
                raise UsageError(
                    "--image and --platform choose an image, so they cannot go with --format tar"
                )
            format = "image"
        most_entries = None if max_entries is None else whole_number(max_entries, "--max-entries", 1)
        most_bytes = None if max_size is None else parse_size(max_size, "--max-size")
        if isinstance(address, Reference):
            from vhs.archive.registry.pull import Pull

            with self._call(progress, cancel) as call:
                return Pull(call, address, plain_http, platform, most_entries, most_bytes).run(options)
        key = self._key if key_file is None else read_key(host_path(key_file))
        with open_source(archive) as source, self._call(progress, cancel) as call:
            importing = Import(
                source=source,
                format=format,
                image=image,
                platform=platform,
                max_entries=most_entries,
                max_size=most_bytes,
                default_image=DEFAULT_TAG if address else None,
            )
            return importing.run(call, options, key)

    def export(
        self,
        ref: Ref,
        target: AnyPath | BinaryIO | ImageAddress,
        *,
        base: Ref | None = None,
        format: FileFormat | None = None,
        level: int | None = None,
        plain_http: bool = False,
        progress: OnProgress = None,
        cancel: threading.Event | None = None,
    ) -> Exported:
        """Write a snapshot as a pax tar, plain or zstd, or as a `.vhs` bundle, less what `base` has.

        `target` is a path, whose ending picks the format, or a file that is open for binary writing. A
        path is replaced only once the export is whole. A tar is never encrypted; a bundle keeps the key.

        `oci:DIRECTORY[:TAG]`, `oci-archive:FILE[:TAG]` and `docker://HOST/NAME[:TAG]` get a container image,
        which has the layers of `base` and one more.
        """
        from vhs.archive.exporter import choose_format, export

        if address := image_address(target):
            if format or level is not None:
                raise UsageError("--format and --level are not for an image, whose layers are under gzip")
            if isinstance(address, Reference) and address.digest:
                raise UsageError("an export gets its digest from its bytes; give it a tag")
            from vhs.archive.image_export.export import export_image

            with self._call(progress, cancel) as call:
                return export_image(*_readers(call, ref, base), address, plain_http)
        if plain_http:
            raise UsageError("--plain-http is for an image")
        output = host_path(target) if isinstance(target, str | bytes | os.PathLike) else target
        path = output if isinstance(output, str) else None
        format = choose_format(format, path, thin=base is not None)
        if level is not None and format != "tar.zst":
            raise UsageError("--level is for the format tar.zst")
        level = whole_number(DEFAULT_LEVEL if level is None else level, "the level", 1, MAX_LEVEL)
        with self._call(progress, cancel) as call:
            reader, over = _readers(call, ref, base)
            return Exported(
                id=reader.snapshot.id,
                target=path,
                format=format,
                base=over.snapshot.id if over else None,
                encrypted=self.encrypted and format == "vhs",
                bytes_written=export(reader, over, output, format, level),
            )


def _readers(call: Call, ref: Ref, base: Ref | None) -> tuple[Reader, Reader | None]:
    reader = Reader(call, resolve(call.repo, ref_text(ref)))
    return reader, None if base is None else Reader(call, resolve(call.repo, ref_text(base)))
