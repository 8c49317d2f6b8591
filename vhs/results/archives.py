"""What `export` returns."""

from __future__ import annotations

from typing import Literal

from vhs.value import Value

ExportFormat = Literal["tar", "tar.zst", "vhs"]


class Exported(Value):
    id: str
    target: str | None  # None for an open file.
    format: ExportFormat
    base: str | None  # The snapshot that a thin bundle needs.
    encrypted: bool
    bytes_written: int
