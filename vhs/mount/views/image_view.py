"""A snapshot of images as a file system in which those files, and nothing else, can be changed."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Mapping
from functools import partial

from vhs.cache.stats import IdRanges
from vhs.catalog.refs import Located
from vhs.context import Repo
from vhs.format.records import Record, shifted
from vhs.mount import system
from vhs.mount.blocks.held_blocks import REPORT, HeldBlocks
from vhs.mount.blocks.written_blocks import WRITTEN, ReadSaved
from vhs.mount.fuse import protocol
from vhs.mount.fuse.connection import Handler, Reply
from vhs.mount.fuse.protocol import BODY
from vhs.mount.views.nodes import Node
from vhs.mount.views.prefetch import Reads
from vhs.mount.views.snapshot_view import SCATTERED, SnapshotView, pack_attributes

_CHANGES_OF_NAMES = (
    *(protocol.CREATE, protocol.MKNOD, protocol.MKDIR, protocol.SYMLINK, protocol.LINK),
    *(protocol.UNLINK, protocol.RMDIR, protocol.RENAME, protocol.RENAME2),
)
_SEEK_STEP = 64 << 20


class ImageView(SnapshotView):
    """A view with writable images. Every change passes through the kernel, so its cache stays right."""

    def __init__(
        self,
        repo: Repo,
        located: Located,
        reads: Reads,
        images: Mapping[int, HeldBlocks],
        idmap: IdRanges,
    ) -> None:
        super().__init__(repo, located, reads, idmap=idmap)
        self._images = images

    def _operations(self) -> dict[int, Handler]:
        return {
            **super()._operations(),
            **dict.fromkeys(_CHANGES_OF_NAMES, lambda number, request: errno.EPERM),
            protocol.WRITE: self._write,
            protocol.SETATTR: self._set_attributes,
            protocol.FALLOCATE: self._allocate,
            protocol.FSYNC: self._sync,
        }

    def attributes(self, node: Node) -> bytes:
        if (image := self._images.get(node.number)) is None:
            return super().attributes(node)
        record = image.describe(node.record)
        inode, allocated = self.nodes.inode_and_allocation(node)
        written = os.fstat(image.data)  # Its ctime moves with each write, even if the mtime is then set back.
        allocated = min(allocated + written.st_blocks * 512, record.size + 511)
        return pack_attributes(inode, shifted(record, self.idmap), allocated, written.st_ctime_ns)

    def xattr(self, number: int, name: bytes) -> bytes | None:
        if number in self._images and name == REPORT.encode():
            return self._images[number].report()
        return super().xattr(number, name)

    def finish(self) -> None:
        for number, image in self._images.items():
            if image.has_unsaved():  # Or a save has what is held.
                image.store_held(self._saved(number))

    def size_of(self, number: int) -> int:
        return self._images[number].size() if number in self._images else super().size_of(number)

    def free_bytes(self) -> int:
        status = os.fstatvfs(next(iter(self._images.values())).data)
        return status.f_bavail * status.f_frsize

    def find_data(self, number: int, offset: int, stop: int, wanted: bool) -> int:
        """Find data or a hole. A written block is data even if zeros, and so is all from a held one on."""
        if number not in self._images:
            return super().find_data(number, offset, stop, wanted)
        held = self._images[number].first_held()
        if held is not None and held <= offset:
            return offset if wanted else stop
        found = self._find_stored_data(number, offset, stop, wanted)
        return found if held is None or found < held else held if wanted else stop

    def _find_stored_data(self, number: int, offset: int, stop: int, wanted: bool) -> int:
        image = self._images[number]
        if wanted:
            saved = super().find_data(number, offset, stop, True)
            written = image.ranges(WRITTEN, offset, saved) if saved > offset else ()
            return next((start for start, _ in written), saved)
        while (offset := super().find_data(number, offset, stop, False)) < stop:
            start, end = next(image.ranges(WRITTEN, offset, min(stop, offset + _SEEK_STEP)), (stop, stop))
            if start > offset:
                break
            offset = end
        return offset

    def _saved(self, number: int) -> ReadSaved:
        return partial(self.read_saved, number)

    def _open(self, number: int, request: memoryview) -> Reply:
        (flags,) = protocol.SIZE.unpack_from(request, BODY)
        is_refused = flags & os.O_ACCMODE != os.O_RDONLY and number not in self._images
        return errno.EROFS if is_refused else super()._open(number, request)

    def _read(self, number: int, request: memoryview) -> Reply:
        if not (image := self._images.get(number)):
            return super()._read(number, request)
        offset, size = protocol.IO_IN.unpack_from(request, BODY)
        is_scattered = size <= SCATTERED and image.is_untouched(offset, size)
        if is_scattered and (page := self.read_scattered(number, offset, size)) is not None:
            return page
        buffer = memoryview(bytearray(size))
        return buffer[: image.read_into(buffer, offset, self._saved(number))]

    def _write(self, number: int, request: memoryview) -> Reply:
        offset, size = protocol.IO_IN.unpack_from(request, BODY)
        start = BODY + protocol.IO_IN.size
        image, data = self._images[number], request[start : start + size]
        if protocol.WRITE_FLAGS.unpack_from(request, BODY)[0] & protocol.FROM_CACHE:
            image.write_back(data, offset, self._saved(number))
            return protocol.SIZE.pack(size)
        done = 0
        try:
            done = image.write(data, offset, self._saved(number))
        finally:
            if done < size:  # Some kernels would go on showing the bytes that were not written.
                self.drop_cached(number, offset + done, size - done)
        return protocol.SIZE.pack(done)

    def _sync(self, number: int, request: memoryview) -> Reply:
        if image := self._images.get(number):
            image.store_held(self._saved(number))
            image.sync()
        return b""

    def _allocate(self, number: int, request: memoryview) -> Reply:
        offset, length, mode = protocol.FALLOCATE_IN.unpack_from(request, BODY)
        image = self._images[number]
        if mode & ~(system.KEEP_SIZE | system.PUNCH_HOLE | system.ZERO_RANGE):
            return errno.EOPNOTSUPP
        if mode & (system.PUNCH_HOLE | system.ZERO_RANGE):
            image.zero(offset, length, self._saved(number))
        if not mode & system.KEEP_SIZE and offset + length > image.size():
            image.resize(offset + length, self._saved(number))
        return b""

    def _set_attributes(self, number: int, request: memoryview) -> Reply:
        given, size, mtime, mtime_ns, mode, uid, gid = protocol.SETATTR_IN.unpack_from(request, BODY)
        if (image := self._images.get(number)) is None:
            return errno.EPERM if number == protocol.ROOT else errno.EROFS
        unshift = [(shown, saved, count) for saved, shown, count in self.idmap]
        _, _, uid, gid, *_ = shifted(Record(b"", stat.S_IFREG, uid, gid), unshift)

        def change(old: Record) -> Record:
            return old._replace(
                mode=stat.S_IFREG | stat.S_IMODE(mode) if given & protocol.SET_MODE else old.mode,
                uid=uid if given & protocol.SET_UID else old.uid,
                gid=gid if given & protocol.SET_GID else old.gid,
                mtime=mtime if given & protocol.SET_MTIME else old.mtime,
                mtime_ns=mtime_ns if given & protocol.SET_MTIME else old.mtime_ns,
            )

        if given & protocol.SET_SIZE:
            image.resize(size, self._saved(number))
        if given & (protocol.SET_MODE | protocol.SET_UID | protocol.SET_GID | protocol.SET_MTIME):
            image.set_attributes(change)
        return self._get_attributes(number, request)
