"""A snapshot as a read-only file system. Nothing in it ever changes, so the kernel may cache every answer."""

from __future__ import annotations

import errno
import os
import stat
import sys
from collections.abc import Callable, Mapping
from functools import partial

from vhs.cache.stats import IdRanges
from vhs.catalog.refs import Located
from vhs.context import Repo
from vhs.errors import DamagedError
from vhs.format import paths
from vhs.format.records import Record, shifted
from vhs.format.xattrs import decode_xattrs
from vhs.mount.fuse import protocol
from vhs.mount.fuse.connection import Handler, Reply
from vhs.mount.fuse.protocol import BODY
from vhs.mount.views.handles import PathOpener
from vhs.mount.views.last_chunks import LastChunks
from vhs.mount.views.nodes import Node, Nodes
from vhs.mount.views.outages import OutageWait
from vhs.mount.views.prefetch import Reads
from vhs.mount.views.read_ahead import MountFetcher, ReadAhead
from vhs.runtime.messages import printable
from vhs.snapshot.files import FileReader
from vhs.snapshot.reader import Reader

SCATTERED = 16 << 10  # The kernel asks for more of a file that is being read in order.

_FOREVER = 1 << 30  # Seconds.
_KEPT_LEAVES = 1024
_BLOCK = 4096
_NO_ENTRY = protocol.ENTRY_OUT.pack(0, _FOREVER, 0) + bytes(protocol.ATTR.size)
_DOTS = 2
_INODE = slice(protocol.ENTRY_OUT.size, protocol.ENTRY_OUT.size + 8)  # In an entry.
_OVERLAY = b"trusted.overlay."
_ESCAPED = b"trusted.overlay.overlay."


def _folder_key(key: bytes) -> bytes:
    """Give what the keys of a directory's children start with."""
    return paths.children_range(paths.names_of(key))[0]


def _sized(request: memoryview, value: bytes) -> Reply:
    """Reply with a value, or with its size, which a caller asks for first."""
    (room,) = protocol.SIZE.unpack_from(request, BODY)
    return protocol.SIZE.pack(len(value)) if not room else value if len(value) <= room else errno.ERANGE


def pack_attributes(inode: int, record: Record, allocated: int, ctime_ns: int | None = None) -> bytes:
    _, mode, uid, gid, seconds, nanos, size, target, _, _, links, _ = record
    device = 0
    if stat.S_ISCHR(mode) or stat.S_ISBLK(mode):
        major, minor = divmod(size, 1 << 32)
        size, device = 0, (minor & 0xFF | major << 8 | minor >> 8 << 20) & 0xFFFFFFFF
    changed = (seconds, nanos) if ctime_ns is None else divmod(ctime_ns, 10**9)
    times = (seconds, seconds, changed[0], nanos, nanos, changed[1])
    # A directory's one link is the usual way to say that its subdirectories have not been counted.
    return protocol.ATTR.pack(
        inode, size or len(target), allocated // 512, *times, mode, links or 1, uid, gid, device, _BLOCK
    )


class SnapshotView:
    """The FUSE handlers that show a snapshot. They run on many threads at once.

    A lower layer has an `opener`. There the snapshot's own overlay xattrs are escaped, so that they are shown
    and not obeyed. `idmap` shifts the IDs that are shown.
    """

    def __init__(
        self,
        repo: Repo,
        located: Located,
        reads: Reads,
        opener: PathOpener | None = None,
        idmap: IdRanges | None = None,
    ) -> None:
        self._reads = reads
        self._opener = opener
        self.idmap = idmap or []
        self._outages = OutageWait(0, bool)
        self._backing: Mapping[int, int] | None = None
        self.frames = MountFetcher(repo)
        self._chunks = LastChunks(self.frames)
        self._read_ahead = ReadAhead(self.frames) if repo.store.remote else None
        self.drop_cached: Callable[[int, int, int], None]  # The connection's, set before it starts.
        self.nodes = Nodes(Reader(self.frames.call, located, self.frames, _KEPT_LEAVES))

    def handlers(self) -> dict[int, Handler]:
        return {
            operation: partial(self._outages.answer, partial(self._follow, handler))
            for operation, handler in self._operations().items()
        }

    def answer_opens(self, backing: Mapping[int, int]) -> None:
        """Be asked about each open, so as to pass some nodes through to the files that have these IDs."""
        self._backing = backing

    def wait_out_outages(self, outages: OutageWait) -> None:
        self._outages = outages
        self.frames.unmounted.has_ended = outages.has_ended

    def _follow(self, handler: Handler, number: int, request: memoryview) -> Reply:
        try:
            return handler(number, request)
        except DamagedError:  # What was wrong has been evicted, so even with no move this may work.
            return self.nodes.reader.read(lambda _: handler(number, request))

    def finish(self) -> None:
        """Do what is left to do once the file system is unmounted."""

    def _operations(self) -> dict[int, Handler]:
        return {
            protocol.LOOKUP: self._look_up,
            protocol.GETATTR: self._get_attributes,
            protocol.READLINK: lambda number, _: self.nodes.record(number).target,
            protocol.READ: self._read,
            protocol.READDIRPLUS: self._list,
            protocol.GETXATTR: self._get_xattr,
            protocol.LISTXATTR: self._list_xattrs,
            protocol.LSEEK: self._seek,
            protocol.STATFS: self._statfs,
            protocol.ACCESS: self._access,
            **({} if self._backing is None else {protocol.OPEN: self._open}),
        }

    def _open(self, number: int, request: memoryview) -> Reply:
        backing = (self._backing or {}).get(number, 0)
        return protocol.OPEN_OUT.pack(protocol.PASS_THROUGH if backing else protocol.KEEP_CACHE, backing)

    def attributes(self, node: Node) -> bytes:
        inode, allocated = self.nodes.inode_and_allocation(node)
        return pack_attributes(inode, shifted(node.record, self.idmap), allocated)

    def _entry(self, node: Node) -> bytes:
        return protocol.ENTRY_OUT.pack(node.number, _FOREVER, _FOREVER) + self.attributes(node)

    def _open_handle(self, number: int) -> Reply:
        """Open a hard link's file handle. Any other is not worth the cost: its copy needs no original."""
        if not ((opener := self._opener) and self.nodes.knows_link(number)):
            return _NO_ENTRY
        node = self.nodes.get(number)
        entry = self._entry(node)
        return lambda: entry if opener.look_up(node.record.key) else _NO_ENTRY

    def _entry_of_parent(self, key: bytes) -> bytes:
        parent = self.nodes.find(paths.parent_of(key))
        return self._entry(parent) if parent else _NO_ENTRY

    def _look_up(self, number: int, request: memoryview) -> Reply:
        name = protocol.name_at(request, BODY)
        if len(name) > paths.MAX_NAME:
            return errno.ENAMETOOLONG
        if name == b".":
            return self._open_handle(number)
        node = self.nodes.find(_folder_key(self.nodes.record(number).key) + name)
        return self._entry(node) if node else _NO_ENTRY

    def _get_attributes(self, number: int, request: memoryview) -> Reply:
        return protocol.ATTR_OUT.pack(_FOREVER) + self.attributes(self.nodes.get(number))

    def _list(self, number: int, request: memoryview) -> Reply:
        offset, room = protocol.IO_IN.unpack_from(request, BODY)
        key = self.nodes.record(number).key
        reply = bytearray()

        def add(entry: bytes, name: bytes, mode: int) -> bool:  # The kernel keeps no entry for the dots.
            nonlocal offset
            offset += 1
            inode = int.from_bytes(entry[_INODE], sys.byteorder)
            entry += protocol.DIRENT.pack(inode, offset, len(name), mode >> 12) + name + bytes(-len(name) % 8)
            if len(reply) + len(entry) > room:
                return False
            reply.extend(entry)
            return True

        if offset == 0:
            add(self._entry(self.nodes.get(number)), b".", stat.S_IFDIR)
        if offset == 1:
            add(self._entry_of_parent(key), b"..", stat.S_IFDIR)
        folder = _folder_key(key)
        for node in self.nodes.starting_at(self.nodes.reader.cursor.seek(folder)[0] + offset - _DOTS):
            child = node.record
            if not child.key.startswith(folder):
                break
            if not add(self._entry(node), child.key[len(folder) :], child.mode):
                break
        return reply

    def _read(self, number: int, request: memoryview) -> Reply:
        offset, size = protocol.IO_IN.unpack_from(request, BODY)
        if size <= SCATTERED and (page := self.read_scattered(number, offset, size)) is not None:
            return page
        buffer = memoryview(bytearray(size))
        return buffer[: self.read_saved(number, buffer, offset)]

    def read_scattered(self, number: int, offset: int, size: int) -> memoryview | None:
        """Read a little of one chunk of an image, the short way. None means to take the usual one."""
        file = self.nodes.file(number)
        if not (file.is_image and (extent := file.sole_extent(offset, offset + size))):
            return None
        self._note_read(number, file, offset, size)
        try:
            chunk = self._chunks.get(extent)
        except DamagedError:
            return None
        start = extent.skip + offset - extent.offset
        return chunk[start : start + size]

    def read_saved(self, number: int, buffer: memoryview, offset: int) -> int:
        file = self.nodes.file(number)
        self._note_read(number, file, offset, len(buffer))
        try:
            return file.read_into(buffer, offset)
        except DamagedError as error:
            path = paths.path_of(self.nodes.record(number).key)
            raise DamagedError(f"{printable(path)}: {error}") from error

    def _note_read(self, number: int, file: FileReader, offset: int, size: int) -> None:
        if self._read_ahead:
            self._reads.note(self.nodes.record(number).key, offset, size)
            self._read_ahead.note(number, file, offset, size)

    def _seek(self, number: int, request: memoryview) -> Reply:
        offset, whence = protocol.LSEEK_IN.unpack_from(request, BODY)
        size = self.size_of(number)
        found = size if offset >= size else self.find_data(number, offset, size, whence == os.SEEK_DATA)
        if offset >= size or (found >= size and whence == os.SEEK_DATA):
            return errno.ENXIO
        return protocol.LSEEK_OUT.pack(min(found, size))

    def size_of(self, number: int) -> int:
        return self.nodes.record(number).size

    def find_data(self, number: int, offset: int, stop: int, wanted: bool) -> int:
        """Find where data next starts or, if it is not `wanted`, a hole. `stop` or beyond means nowhere."""
        for extent in self.nodes.file(number).extents(offset, stop):
            if wanted:
                return max(offset, extent.offset)
            if extent.offset > offset:
                break
            offset = extent.offset + extent.length
        return stop if wanted else offset

    def _xattrs(self, number: int) -> dict[bytes, bytes]:
        xattrs = decode_xattrs(shifted(self.nodes.record(number), self.idmap).xattrs)
        if not self._opener:
            return xattrs
        return {
            _ESCAPED + name[len(_OVERLAY) :] if name.startswith(_OVERLAY) else name: value
            for name, value in xattrs.items()
        }

    def xattr(self, number: int, name: bytes) -> bytes | None:
        return self._xattrs(number).get(name)

    def _get_xattr(self, number: int, request: memoryview) -> Reply:
        value = self.xattr(number, protocol.name_at(request, BODY + protocol.SIZE.size))
        return errno.ENODATA if value is None else _sized(request, value)

    def _list_xattrs(self, number: int, request: memoryview) -> Reply:
        (caller,) = protocol.CALLER.unpack_from(request)
        names = (name for name in self._xattrs(number) if not (caller and name.startswith(b"trusted.")))
        return _sized(request, b"".join(name + b"\0" for name in names))

    def _access(self, number: int, request: memoryview) -> Reply:
        """Check access. Only a user's private mount is asked, where all may be read, whoever owns it."""
        (mask,) = protocol.SIZE.unpack_from(request, BODY)
        mode = self.nodes.record(number).mode
        return errno.EACCES if mask & os.X_OK and not (stat.S_ISDIR(mode) or mode & 0o111) else b""

    def free_bytes(self) -> int:
        return 0

    def _statfs(self, number: int, request: memoryview) -> Reply:
        top, free = self.nodes.reader.cursor.top, self.free_bytes() // _BLOCK
        blocks = (-(-top.file_bytes // _BLOCK) + free, free, free)
        return protocol.STATFS_OUT.pack(*blocks, top.entries, 0, _BLOCK, paths.MAX_NAME, _BLOCK)
