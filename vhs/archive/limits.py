"""The limits on the work and memory that an untrusted archive may ask for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from vhs.archive.source import Source
from vhs.archive.streams import BadArchiveError
from vhs.runtime.job import Job

MAX_ENTRIES = 2_000_000
MAX_PATH = 64 << 10
FREE_EXPANSION = 1 << 30
MAX_RATIO = 200

_METADATA_AN_ENTRY = 256


class LimitError(BadArchiveError):
    """An archive has passed a limit, and is read no further."""


class Limits:
    """An import's limits, and its use of them. `max_size` replaces the limit set by the archive's size."""

    def __init__(self, job: Job, source: Source, max_entries: int | None, max_size: int | None) -> None:
        self._job = job
        self._source = source
        self._max_entries = max_entries or MAX_ENTRIES
        self._max_metadata = max(self._max_entries, MAX_ENTRIES) * _METADATA_AN_ENTRY
        self._max_size = max_size
        self._entries = self._metadata = self._unpacked = 0

    def afresh(self) -> Limits:
        """Copy the limits with nothing used, for what lies inside an archive that is itself counted."""
        return Limits(self._job, self._source, self._max_entries, self._max_size)

    def count_entry(self) -> None:
        self._entries += 1
        self.expect_entries(self._entries)
        if not self._entries % 1024:
            self._job.check()

    def expect_entries(self, count: int) -> None:
        if count > self._max_entries:
            raise LimitError(
                f"it has over {self._max_entries:,} entries; if you trust it, raise --max-entries"
            )

    def count_metadata(self, size: int) -> None:
        self._metadata += size
        if self._metadata > self._max_metadata:
            raise LimitError(
                f"its paths and attributes take over {self._max_metadata:,} bytes; "
                "if you trust it, raise --max-entries"
            )

    def count_unpacked(self, size: int) -> None:
        self._check_size(self._unpacked + size)
        self._unpacked += size

    def metered(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self._job.check()
            self.count_unpacked(len(block))
            yield block

    def expect(self, size: int) -> None:
        """Refuse a file by its header, unless the limit may yet grow with what a pipe delivers."""
        if self._max_size is not None or self._source.size is not None:
            self._check_size(size)

    def _check_size(self, size: int) -> None:
        limit = self._max_size
        if limit is None:
            limit = FREE_EXPANSION + MAX_RATIO * (self._source.size or self._source.bytes_read)
        if size > limit:
            raise LimitError(f"it unpacks to over {limit:,} bytes; if you trust it, raise --max-size")
