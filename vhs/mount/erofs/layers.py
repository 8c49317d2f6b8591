"""One mount's images: a base that it shares, and a delta of its own if the snapshot is not the base's.

An upper layer holds file handles of the images under it, so they are kept beside it, whatever the cache does.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from vhs import _core
from vhs.cache.stats import IdRanges
from vhs.catalog.refs import Located
from vhs.context import Repo
from vhs.errors import DamagedError
from vhs.manifest.cursor import Cursor
from vhs.mount import system
from vhs.mount.data.users import write_note
from vhs.mount.erofs import bases, image, kernel
from vhs.mount.erofs.delta import Base, delta_from
from vhs.mount.erofs.image import Header, Names, StoredImage
from vhs.mount.state.folder import SCRATCH_POINT, MountState
from vhs.mount.state.record import MountRecord

_BASE, _DELTA = "base" + bases.SUFFIX, "delta" + bases.SUFFIX


def _idmap_of(record: MountRecord) -> IdRanges:
    return [(saved, shown, count) for saved, shown, count in record.idmap or ()]


def _on_base(record: MountRecord, base: Header) -> MountRecord:
    return record.replace(base=bases.name_of(base), delta=None, has_links=base.has_links)


class Layers:
    """The images of one mount, whose folder is locked. `shared` is the state of its data layer."""

    def __init__(self, state: MountState, shared: MountState) -> None:
        self._state, self._shared = state, shared
        self.scratch_point = f"{state.folder}/{SCRATCH_POINT}"
        self.note = f"{state.folder}/note"
        self._changed = _core.Table()  # The entries of a delta that has just been made.

    def make(self, repo: Repo, record: MountRecord, cursor: Cursor, may_be_slow: bool) -> MountRecord | None:
        """Put images in the mount's folder, and name them in its record. None means that it would be slow."""
        idmap, tried = _idmap_of(record), set()
        for folder in (self._shared.folder, None):
            header = bases.nearest(repo, folder or bases.cache_folder(repo), cursor, idmap)
            if header and header.id not in tried:
                tried.add(header.id)
                take_base = partial(self._take_base, repo, bases.name_of(header))
                if made := self._make_on(repo, record, cursor, header, take_base):
                    return made
        if bases.is_huge(cursor) and not may_be_slow:
            return None
        return self._make_base(repo, record, cursor)

    def _make_base(self, repo: Repo, record: MountRecord, cursor: Cursor) -> MountRecord:
        header, pieces = bases.make(repo, cursor, _idmap_of(record))
        self._keep(_BASE, pieces)
        return _on_base(record, header)

    def _make_on(
        self, repo: Repo, record: MountRecord, cursor: Cursor, base: Header, take_base: Callable[[], bool]
    ) -> MountRecord | None:
        record = _on_base(record, base)
        if base.top.content_id == cursor.top.content_id:
            return record if take_base() else None
        try:
            delta = delta_from(Base(Cursor(cursor.pages, base.top), not bases.is_huge(cursor)), cursor)
        except DamagedError:  # gc may have taken the base's pages.
            return None
        if not (delta and take_base()):
            return None
        identity = image.image_id(repo.protection, cursor.top, idmap := _idmap_of(record), base.id)
        delta.layer.shift_ids(idmap)
        header = Header(
            id=identity, top=cursor.top, run_marks=b"", has_links=bool(_core.linked_entries(delta.layer))
        )
        self._keep(_DELTA, image.encode(repo.protection, header, delta.layer))
        self._changed = delta.changed
        return record.replace(delta=identity.hex(), has_links=base.has_links or header.has_links)

    def write_note(self, repo: Repo, record: MountRecord, located: Located) -> None:
        """Write what the data layer is to know of the tree. It is written anew whenever that is mounted."""
        write_note(self.note, repo, record, located, self._changed)

    def _take_base(self, repo: Repo, name: str, is_needed: bool = False) -> bool:
        try:
            os.link(self._shared_file(name), f"{self._state.folder}/{_BASE}")
            if not system.is_mount_point(self._base_point(name)):  # Or else the kernel has a checked copy.
                with self._opened(repo, _BASE, bases.id_in(name)) as base:
                    base.check()
            return True
        except DamagedError:
            with suppress(FileNotFoundError):
                os.unlink(self._shared_file(name))
        except OSError:
            pass
        if stored := bases.from_cache(repo, name, is_needed):
            self._keep(_BASE, [stored])
        return bool(stored)

    def _keep(self, name: str, pieces: Iterable[bytes | memoryview]) -> None:
        """Write a file durably. The record that names it is written later, and syncs the folder."""
        with suppress(FileNotFoundError):
            os.unlink(path := f"{self._state.folder}/{name}")
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.writelines(pieces)
            file.flush()
            os.fdatasync(file)

    @contextmanager
    def _opened(self, repo: Repo, file_name: str, identity: bytes) -> Iterator[StoredImage]:
        try:
            file = os.open(f"{self._state.folder}/{file_name}", os.O_RDONLY)
        except FileNotFoundError:
            raise DamagedError(f"the image {identity.hex()} is missing") from None
        try:
            yield StoredImage(repo.protection, file, identity)
        finally:
            os.close(file)

    @contextmanager
    def _both(self, repo: Repo, record: MountRecord) -> Iterator[dict[bytes, StoredImage]]:
        """Give each image by its ID."""
        files = {
            bases.id_in(name): file for name, file in ((record.base, _BASE), (record.delta, _DELTA)) if name
        }
        with ExitStack() as stack:
            yield {each: stack.enter_context(self._opened(repo, file, each)) for each, file in files.items()}

    def are_whole(self, repo: Repo, record: MountRecord) -> bool:
        with suppress(DamagedError), self._both(repo, record) as images:
            for each in images.values():
                each.check()
            return True
        return False

    def names(self, repo: Repo, record: MountRecord, identity: bytes) -> Names | None:
        """Give the paths in an image, if it is one of the mount's."""
        with self._both(repo, record) as images:
            return images[identity].names() if identity in images else None

    def make_again(self, repo: Repo, record: MountRecord, cursor: Cursor) -> MountRecord:
        """Replace damaged images, by the very same ones if their base can still be had."""
        assert record.base
        header = None
        with suppress(DamagedError):
            with self._opened(repo, _BASE, bases.id_in(record.base)) as base:
                header = base.header()
                base.check()
            return self._make_on(repo, record, cursor, header, lambda: True) or self._make_base(
                repo, record, cursor
            )
        # They may be one file.
        for path in (self._shared_file(record.base), f"{self._state.folder}/{_BASE}"):
            with suppress(FileNotFoundError):
                os.unlink(path)
        with suppress(DamagedError):
            if not self._take_base(repo, record.base, is_needed=True) and header:
                self._make_base(repo, record, Cursor(cursor.pages, header.top))
            with self._opened(repo, _BASE, bases.id_in(record.base)) as base:
                header = base.header()
            if made := self._make_on(repo, record, cursor, header, lambda: True):
                return made
        return self._make_base(repo, record, cursor)

    def _shared_file(self, base: str) -> str:
        return f"{self._shared.folder}/{base}{bases.SUFFIX}"

    def _users(self, base: str) -> str:
        return f"{self._shared.folder}/{base}.users"

    def _base_point(self, base: str) -> str:
        return f"{self._shared.directory}-{base}"

    def _mount(self, repo: Repo, file_name: str, name: str, point: str) -> None:
        with self._opened(repo, file_name, bases.id_in(name)) as stored:
            runs = stored.runs()
            if file_name == _DELTA:  # No other tree reads it, and the kernel is given a copy.
                stored.drop_from_page_cache()
        with suppress(FileExistsError):
            os.mkdir(point, 0o700)
        kernel.mount_image(runs, point, None if repo.protection.encrypted else self._state.folder)

    def join_base(self, repo: Repo, record: MountRecord) -> None:
        """Count the mount among its base's users, and mount that if need be. Lock the data layer for this."""
        base = record.base
        assert base
        with suppress(FileExistsError):
            os.mkdir(self._users(base), 0o700)
        os.close(os.open(f"{self._users(base)}/{self._state.name}", os.O_WRONLY | os.O_CREAT, 0o600))
        if not system.is_mount_point(self._base_point(base)):
            self._mount(repo, _BASE, base, self._base_point(base))
        with suppress(OSError):  # It only offers it to siblings.
            os.link(f"{self._state.folder}/{_BASE}", self._shared_file(base))

    def leave_base(self, record: MountRecord) -> None:
        """Unmount the base, unless another mount uses it. Lock the data layer for this."""
        base = record.base
        assert base
        with suppress(FileNotFoundError):
            os.unlink(f"{self._users(base)}/{self._state.name}")
        try:
            os.rmdir(self._users(base))
        except OSError as error:
            if error.errno == errno.ENOTEMPTY:
                return
            if error.errno != errno.ENOENT:
                raise
        system.take_off(self._base_point(base))
        with suppress(FileNotFoundError):
            os.unlink(self._shared_file(base))

    @contextmanager
    def mounted(self, repo: Repo, record: MountRecord) -> Iterator[list[str]]:
        """Give the directories to lay an overlay on, the top one first. The base has been joined."""
        assert record.base
        if not record.delta:
            yield [self._base_point(record.base)]
            return
        system.take_off(self.scratch_point)  # A call may have been killed here.
        self._mount(repo, _DELTA, record.delta, self.scratch_point)
        try:
            yield [self.scratch_point, self._base_point(record.base)]
        finally:
            system.unmount(self.scratch_point, even_if_busy=True)  # So that the mount table stays short.
