"""The images of whole manifests in the host's cache, and the choice of one to lie under a snapshot."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress

from vhs import _core
from vhs.cache.stats import IdRanges
from vhs.context import Repo
from vhs.errors import DamagedError
from vhs.manifest.cursor import Cursor
from vhs.mount.erofs import image
from vhs.mount.erofs.image import Header, StoredImage

SUFFIX = ".erofs"

_COMPARED = 16  # Of the bases that are nearest in size.
_FEW_ENTRIES = 4096  # So many are quickly compared, even if they share no page.
# A first mount reads no more manifest than this, which takes about half a second.
_MOST_ENTRIES, _MOST_FILE_BYTES = 150_000, 16 << 30


def name_of(header: Header) -> str:
    return f"{header.top.entries}-{header.id.hex()}"


def id_in(name: str) -> bytes:
    return bytes.fromhex(name.rpartition("-")[2])


def is_huge(cursor: Cursor) -> bool:
    """Say whether reading a whole manifest would hold a mount up."""
    return cursor.top.entries > _MOST_ENTRIES or cursor.top.file_bytes > _MOST_FILE_BYTES


def _cached(repo: Repo, name: str = "") -> str:
    return f"{repo.scope}/erofs/{name and name + SUFFIX}"


def cache_folder(repo: Repo) -> str | None:
    return f"{repo.host.cache.path}/{_cached(repo)}" if repo.host.cache.ensure() else None


def make(repo: Repo, cursor: Cursor, idmap: IdRanges) -> tuple[Header, list[bytes]]:
    """Write a manifest's image, and leave a copy in the cache. Give the pieces of its stored form."""
    identity = image.image_id(repo.protection, cursor.top, idmap)
    (table := cursor.load()).shift_ids(idmap)
    header = Header(
        id=identity,
        top=cursor.top,
        run_marks=image.run_marks(cursor),
        has_links=bool(_core.linked_entries(table)),
    )
    if not (idmap or is_huge(cursor)):
        repo.host.manifests.add((repo.scope, cursor.top.content_id), (table, cursor.runs_by_id))
    pieces = image.encode(repo.protection, header, table)
    repo.host.cache.write(_cached(repo, name_of(header)), pieces)
    return header, pieces


def from_cache(repo: Repo, name: str, is_needed: bool) -> memoryview | None:
    """Give an image's stored form if the cache has it whole. A damaged one is not offered again.

    If no other image will do, it `is_needed`, and a failing disk is an error: this may be the last copy.
    """
    try:
        if (stored := repo.host.cache.load(_cached(repo, name))) is None:
            repo.host.cache.delete(_cached(repo, name))
        return stored
    except OSError as error:
        if is_needed and not isinstance(error, FileNotFoundError | NotADirectoryError | PermissionError):
            raise
        return None


def nearest(repo: Repo, folder: str | None, cursor: Cursor, idmap: IdRanges) -> Header | None:
    """Find the image in a folder that shares the most pages with a manifest, if that is enough."""
    top, names = cursor.top, []
    with suppress(OSError):
        names = [name.removesuffix(SUFFIX) for name in os.listdir(folder or "") if name.endswith(SUFFIX)]
    if (own := f"{top.entries}-{image.image_id(repo.protection, top, idmap).hex()}") in names:
        return next(_headers(repo, folder, [own], idmap), None)
    sizes = {name: int(size) for name in names if (size := name.partition("-")[0]).isdecimal()}
    near = sorted(sizes, key=lambda name: (abs(sizes[name] - top.entries), name))[:_COMPARED]
    headers = list(
        _headers(repo, folder, (name for name in near if sizes[name] <= 2 * top.entries + 64), idmap)
    )
    if not headers:
        return None
    marks = set(memoryview(image.run_marks(cursor)).cast("Q"))
    shared = [len(marks.intersection(memoryview(header.run_marks).cast("Q"))) for header in headers]
    is_near = 2 * max(shared) > len(marks) or top.entries <= _FEW_ENTRIES
    return headers[shared.index(max(shared))] if is_near else None


def _headers(repo: Repo, folder: str | None, names: Iterable[str], idmap: IdRanges) -> Iterator[Header]:
    """Yield those that are whole, and that were made with the same IDs by this release's writer."""
    for name in names:
        with suppress(OSError, DamagedError, ValueError), ExitStack() as stack:
            stack.callback(os.close, file := os.open(f"{folder}/{name}{SUFFIX}", os.O_RDONLY | os.O_NONBLOCK))
            header = StoredImage(repo.protection, file, id_in(name)).header()
            if header.id == image.image_id(repo.protection, header.top, idmap):
                yield header
