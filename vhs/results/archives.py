"""What `export` returns."""

from __future__ import annotations

from typing import Literal

from vhs.value import Value

FileFormat = Literal["tar", "tar.zst", "vhs"]
ExportFormat = Literal[FileFormat, "oci", "oci-archive", "docker"]


class Exported(Value):
    id: str
    target: str | None  # None for an open file.
    format: ExportFormat
    base: str | None  # The snapshot that a thin bundle needs, or whose layers an image has.
    encrypted: bool
    bytes_written: int
    digest: str | None = None  # Of an image's manifest.
