"""The originals of what a writable tree has copied up, which keep the names of a hard link together."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from vhs import _core
from vhs.errors import DamagedError
from vhs.format.paths import names_of
from vhs.manifest.cursor import Cursor, Row
from vhs.mount import system
from vhs.mount.erofs.image import Names
from vhs.mount.erofs.layers import Layers
from vhs.mount.overlay import upper
from vhs.mount.overlay.lower import lower_of
from vhs.mount.state.folder import MountState
from vhs.mount.views.nodes import LINKED, number_of, shown_number
from vhs.snapshot.reader import Reader

if TYPE_CHECKING:
    from vhs.mount.save import MountSave
    from vhs.save.sources.merged_view import FindOriginal

# Overlayfs's header ends with the layer's UUID. Then FUSE and EROFS both have a number, as two 32-bit halves.
_IMAGE_IN_HANDLE, _NODE_IN_HANDLE = slice(5, 21), slice(21, 29)
# Before Linux 6.15, EROFS has a handle of another type, in which only the first half is the number.
_TYPE_IN_HANDLE, _SHORT_TYPE = 4, 1


def _keys_of(reader: Reader, numbers: Collection[int]) -> list[tuple[int, bytes]]:
    """List each key of some nodes, after the node's number. This reads the whole manifest."""
    table = reader.read(Cursor.load)
    others = [(number, table.key(number - 1)) for number in numbers if 0 < number <= len(table)]
    return [link for link in _links_in(table) if link[0] in numbers] + others


def _links_in(table: _core.Table) -> list[tuple[int, bytes]]:
    return [(number_of(table, place), table.key(place)) for place in _core.linked_entries(table)]


class Originals:
    """The entries that copies were made from, by file handle, which unlike a path no rename changes."""

    def __init__(self, lower: Cursor) -> None:
        self._lower = lower
        self._links: dict[int, bytes] | None = None

    def __call__(self, handle: bytes, likely: bytes | None) -> Row | None:
        """Find a handle's entry. For a hard link without the `likely` key, that reads every page."""
        if len(handle) < _NODE_IN_HANDLE.stop:
            return None
        if not (number := _node_in(handle)) & LINKED:
            entry = next(self._lower.starting_at(number - 1), None) if number else None
            return entry and self._lower.row(entry[0].key(entry[1]))
        found = None if likely is None else self._lower.row(likely)
        if found and number_of(*found.data) == number:
            return found
        if self._links is None:
            self._links = dict(link for table in self._lower.tables() for link in _links_in(table))
        return self._lower.row(self._links[number]) if number in self._links else None


class _Images:
    """The originals of a tree on EROFS images, whose handles have an image's ID and an inode's number."""

    def __init__(self, saving: MountSave) -> None:
        self._saving = saving
        self._names: dict[bytes, Names | None] = {}

    def keys_of(self, handle: bytes) -> list[bytes]:
        """Raise ESTALE if the handle's image is lost for good."""
        if len(handle) < _NODE_IN_HANDLE.stop:
            return []
        if (image := handle[_IMAGE_IN_HANDLE]) not in self._names:
            self._names[image] = self._read_names(image)
        return names.keys_of(_node_in(handle)) if (names := self._names[image]) else []

    def _read_names(self, image: bytes) -> Names | None:
        saving = self._saving
        repo, record, layers = saving.call.repo, saving.record, Layers(saving.state, lower_of(saving.record))
        with suppress(DamagedError):
            return layers.names(repo, record, image)
        saving.reader().read(partial(layers.make_again, repo, record))
        try:
            return layers.names(repo, record, image)
        except DamagedError:
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE)) from None

    def find(self, lower: Cursor, handle: bytes, likely: bytes | None) -> Row | None:
        keys = self.keys_of(handle)
        return lower.row(likely if likely is not None and likely in keys else keys[0]) if keys else None


def finder(saving: MountSave) -> Callable[[Cursor], FindOriginal]:
    """Give what finds the originals of a tree's copies, in the snapshot that was mounted."""
    return partial(partial, _Images(saving).find) if saving.record.base else Originals


@contextmanager
def originals_cached(state: MountState, lower: str, reader: Reader) -> Iterator[None]:
    """Have the kernel cache the originals that tie hard links together. Mount the overlay within this.

    A new server knows a hard link only once it has been looked up. And overlayfs deletes a copy that has no
    name yet if it cannot open the original, whatever the cause, so those are held open.
    """
    copies = _by_node(upper.copied_links(state))
    for path, status in upper.statuses(state.upper):
        linked = status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode)
        if linked and (origin := upper.overlay_xattr(path, "origin")):
            copies[_node_in(origin)] = path
    with ExitStack() as stack:
        for number, key in dict(_keys_of(reader, copies) if copies else ()).items():
            with (
                system.short_path(b"/".join([os.fsencode(lower), *names_of(key)])) as original,
                system.short_path(copies[number]) as copy,
            ):
                os.lstat(original)
                if os.lstat(copy).st_nlink == 1:
                    stack.callback(os.close, os.open(original, os.O_PATH | os.O_NOFOLLOW))
        yield


def copy_up_links(saving: MountSave) -> None:
    """Bring every name of a changed hard link into the upper layer, so that it alone says what has changed.

    Overlayfs shows a change under all of a file's names, but only adds those that were themselves used.
    """
    state = saving.state
    if not (copies := upper.partly_copied_links(state)):
        return
    if saving.record.base:
        images, handles = _Images(saving), list(map(_handle_of, copies))
        if not all(map(images.keys_of, handles)):
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
        links = [(_node_in(handle), key) for handle in handles for key in images.keys_of(handle)]
    else:
        links = [(shown_number(node), key) for node, key in _keys_of(saving.reader(), _by_node(copies))]
    merged = os.fsencode(state.directory)
    device = os.stat(merged).st_dev
    shown_at = _where_lower_folders_show(os.fsencode(state.upper))
    for number, key in links:
        names = names_of(key)
        for depth in range(len(names)):
            if (folder := shown_at.get(tuple(names[:depth]))) is not None:
                path = b"/".join([merged, *folder, *names[depth:]])
                with suppress(FileNotFoundError, NotADirectoryError), system.short_path(path) as short:
                    # Without xino, only directories have the overlay's own device.
                    is_inside = os.lstat(os.path.dirname(short)).st_dev == device
                    if is_inside and os.lstat(short).st_ino % (2 * LINKED) == number:
                        system.touch_access_time(short)


def _by_node(copies: Iterable[bytes]) -> dict[int, bytes]:
    return {_node_in(_handle_of(copy)): copy for copy in copies}


def _handle_of(copy: bytes) -> bytes:
    return bytes.fromhex(os.path.basename(copy).decode())


def _node_in(handle: bytes) -> int:
    high, low = memoryview(handle[_NODE_IN_HANDLE]).cast("I")
    return high if handle[_TYPE_IN_HANDLE] == _SHORT_TYPE else high << 32 | low


def _where_lower_folders_show(top: bytes) -> dict[tuple[bytes, ...], tuple[bytes, ...]]:
    """Map the lower path of the top directory, and of each renamed one, to its path in the mount."""
    shown_at: dict[tuple[bytes, ...], tuple[bytes, ...]] = {(): ()}
    ahead: list[tuple[tuple[bytes, ...], tuple[bytes, ...]]] = [((), ())]
    while ahead:
        shown, lower = ahead.pop()
        with (
            suppress(FileNotFoundError, NotADirectoryError),
            system.short_path(b"/".join([top, *shown])) as short,
            os.scandir(short) as entries,
        ):
            for entry in (entry for entry in entries if entry.is_dir(follow_symlinks=False)):
                redirect = upper.overlay_xattr(entry.path, "redirect")
                if redirect and redirect.startswith(b"/"):
                    origin = tuple(redirect.split(b"/")[1:])
                else:
                    origin = (*lower, redirect or entry.name)
                if redirect:
                    shown_at[origin] = (*shown, entry.name)
                ahead.append(((*shown, entry.name), origin))
    return shown_at
