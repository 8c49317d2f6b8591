"""A `.vhs` bundle as a store that can only be read."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NoReturn

from vhs.errors import AccessDeniedError, DamagedError, NotFoundError
from vhs.format import bundles
from vhs.format.bundles import BundleIndex, Place
from vhs.runtime.messages import printable
from vhs.store.keys import MAX_READ_BYTES
from vhs.store.protocol import ObjectInfo, Store, Versioned


class BundleStore(Store):
    """The objects of a bundle that begins at `start` in a borrowed file."""

    remote = False

    def __init__(self, location: str, file: int, objects: dict[str, Place], start: int = 0) -> None:
        self.location = location
        self.objects = objects
        self._file = file
        self._start = start

    def read(self, key: str) -> Versioned | None:
        data = self.read_range(key, 0, MAX_READ_BYTES)
        return None if data is None else Versioned(data, "")

    def read_range(self, key: str, start: int, length: int) -> bytes | None:
        place = self.objects.get(key)
        if place is None:
            return None
        start = max(0, place.size + start) if start < 0 else min(start, place.size)
        length = min(length, place.size - start, MAX_READ_BYTES)
        return _read(self._file, self._start + place.offset + start, length, self.location)

    def list(self, prefix: str, after: str = "") -> Iterator[ObjectInfo]:
        for key, place in sorted(self.objects.items()):
            if key.startswith(prefix) and key > after:
                yield ObjectInfo(key, place.size, 0.0)

    def _refuse(self) -> NoReturn:
        raise AccessDeniedError(
            f"{printable(self.location)} is a bundle, which cannot be changed; "
            "`vhs import` it into a repository"
        )

    def put(self, key: str, parts: Sequence[bytes]) -> None:
        self._refuse()

    def swap(self, key: str, data: bytes, expected: str | None) -> str | None:
        self._refuse()

    def remove(self, key: str, expected: str) -> bool | None:
        self._refuse()

    def delete(self, keys: Iterable[str]) -> None:
        self._refuse()

    def prepare(self) -> None:
        self._refuse()

    def sweep(self, older_than: float) -> int:
        self._refuse()


class BundleFile(BundleStore):
    """A full bundle, whose file it owns."""

    def __init__(self, location: str, file: int, index: BundleIndex) -> None:
        super().__init__(location, file, index.objects)
        self.snapshot_id = index.snapshot_id

    def close(self) -> None:
        file, self._file = self._file, -1
        if file >= 0:
            os.close(file)


def _read(file: int, offset: int, length: int, where: str) -> bytes:
    try:
        return os.pread(file, length, offset)
    except OSError as error:
        raise DamagedError(f"cannot read {printable(where)}: {error.strerror}") from error


def read_index(file: int, start: int, size: int, where: str) -> BundleIndex:
    what = printable(where)
    bundles.check_header(_read(file, start, len(bundles.HEADER), where), what)
    end = size - bundles.TRAILER_SIZE
    length = int.from_bytes(_read(file, start + end, bundles.TRAILER_SIZE, where), "little")
    try:
        if length > min(bundles.MAX_INDEX, end - len(bundles.HEADER)):
            raise DamagedError("its index is missing")
        return BundleIndex.decode(_read(file, start + end - length, length, where), end - length, "its index")
    except DamagedError as error:
        raise DamagedError(f"{what} is cut short or damaged: {error}; fetch or export it again") from None


def open_bundle(path: str) -> BundleFile | None:
    """Open a full bundle, and refuse a thin one. Return None if the file is no bundle."""
    path = os.path.abspath(path)
    try:
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except (FileNotFoundError, NotADirectoryError):
        raise NotFoundError(f"there is no file {printable(path)}") from None
    except OSError as error:
        raise AccessDeniedError(f"cannot read {printable(path)}: {error.strerror}") from error
    store = None
    try:
        if _read(file, 0, len(bundles.SIGNATURE), path) == bundles.SIGNATURE:
            index = read_index(file, 0, os.fstat(file).st_size, path)
            if index.base:
                raise NotFoundError(
                    f"{printable(path)} is a thin bundle, which needs its base, snapshot {index.base.id}; "
                    "`vhs import` it into a repository that has that"
                )
            store = BundleFile(path, file, index)
        return store
    finally:
        if store is None:
            os.close(file)
