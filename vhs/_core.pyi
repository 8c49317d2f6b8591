"""The C core. Calls that take real time release the GIL; the headers in cext/ say what may overlap."""

from collections.abc import Callable
from mmap import mmap
from typing import Any, Literal, TypeVar, final

_Ref = TypeVar("_Ref", bound=tuple[Any, ...])
_Buffer = bytes | memoryview
_Frame = tuple[bytes, int, int, int]
_Entry = tuple[bytes, int, int, int, int, int, int, bytes, bytes, int, int, int]
_Extent = tuple[int, int, int, int, bytes, _Frame, int]

FAILURE_MALFORMED: int
FAILURE_REFUSED: int
ENTRY_ALIGNED: int
ENTRY_PARTIAL: int
ENTRY_DELETE: int
ENTRY_SAME_DATA: int
NODE_EXCLUDED: int
NODE_MOUNT: int
NODE_OWN: int
NODE_SOCKET: int
NODE_DISTURBED: int
NODE_WHITEOUT: int
NODE_RENAMED: int
LAYER_TOUCHED: int
LAYER_REPLACED: int
LAYER_UNCOVERED: int
LAYER_MOVED: int
TRUST_NEVER: int
TRUST_LEASE: int
TRUST_FLUSH: int
MAX_FRAME: int
MAX_KEY: int
MAX_CHUNK: int
MAX_IGNORE_BYTES: int
IGNORE_FILE_OVERHEAD: int

class Failure(Exception):
    """The core's error: an errno or FAILURE_ code, the verb that failed or the reason, a relative path."""

    args: tuple[int, str, bytes]

@final
class Batch:
    """One thread's working memory."""

@final
class Table:
    """Manifest entries in key order. The tuples have the fields of `vhs.format.records`."""

    def __len__(self) -> int: ...
    def extent_count(self) -> int: ...
    def key(self, index: int, /) -> bytes: ...
    def entry(self, index: int, /) -> _Entry: ...
    def extents(self, index: int, start: int = ..., stop: int = ..., /) -> list[_Extent]:
        """List an entry's extents, or those that overlap a range."""
    def lower_bound(self, key: bytes, /) -> int: ...
    def files_ending_with(self, keys: list[bytes], /) -> list[int]:
        """The entries that have extents, and whose paths end with the names in any of `keys`."""
    def append(self, entry: _Entry, extents: list[Any], /) -> None: ...
    def rename_last(self, key: bytes, /) -> None: ...
    def extend(self, other: Table, start: int, stop: int, /) -> None: ...
    def edited(self, edits: Table, start: int, stop: int, /) -> Table:
        """Return a new table: this one with a range of `edits` applied."""
    def has_edit_flags(self) -> bool: ...
    def shift_ids(self, ranges: list[tuple[int, int, int]], /) -> None: ...
    def add_page(self, content: bytes, placement: bytes, first_key: bytes, first_offset: int, /) -> None: ...
    def encode_page(
        self, position: tuple[int, int], /
    ) -> tuple[bytes, bytes, bytes, bytes, int, int, int, tuple[int, int]]:
        """Encode the page at `position`.

        Return its content, placement, usage, first key, first offset, entries, file bytes and end.
        """

@final
class Walk:
    """A parallel walk of (name, descriptor, trust) origins, leaving out `own` (device, inode) folders."""

    def __new__(
        cls,
        origins: list[tuple[bytes, int, int]],
        cached_nodes: _Buffer,
        cached_names: _Buffer,
        metadata_known: bool,
        own: list[tuple[int, int]],
        excludes: bytes,
        guide: Target = ...,
        ignore_files: list[tuple[bytes, bytes]] = ...,
        keep: bytes = ...,
        unlock: bool = ...,
        written: dict[bytes, bytes] = ...,
        find_rules: Callable[[bytes, int, bool, bool], bytes | None] | None = ...,
        skip_ignore_files: bool = ...,
        is_layer: bool = ...,
        only: list[bytes] = ...,
        vouched: list[bytes] = ...,
    ) -> Walk:
        """Start it. `written` has the only ranges to read of some images. cext/scan/walk.h has the rest."""
    def step(self) -> bool:
        """Do some of the work, and say whether more is left."""
    def count(self) -> int: ...
    def has_cache(self) -> bool:
        """Whether the cached listing was usable."""
    def listing(self) -> tuple[memoryview, memoryview]: ...
    def ignore_files(self) -> list[tuple[bytes, bytes]]: ...
    def notes(self, flags: int = ..., /) -> list[tuple[bytes, int]]:
        """The paths that have any of some NODE_ flags, by default those to report, each with its own."""
    def layer_changes(self) -> list[tuple[bytes, int]]:
        """The changed keys in order, each with a LAYER_ kind. cext/scan/layer.h has this and the rest."""
    def read_marks_again(self, everything: bool, /) -> None: ...
    def summary(self) -> tuple[int, int, int]:
        """A layer's digest, its newest ctime and the time of its last write."""
    def dirty_files(self, since: int, most: int, /) -> list[bytes]:
        """The paths of the files that may be mapped and dirty."""

@final
class Hasher:
    """BLAKE3 of many chunks at once. Threads may share one."""

    def __new__(cls, key: bytes | None, most_lanes: int = ..., /) -> Hasher: ...
    def ids(self, data: bytes, starts_and_lengths: list[tuple[int, int]], /) -> bytes: ...
    def lanes(self) -> int: ...

@final
class Capture:
    """A reader of what a finished walk found changed, into the empty table `edits`."""

    def __new__(cls, walk: Walk, edits: Table, hasher: Hasher, gear: bytes, /) -> Capture: ...
    def spare(self, index: int, size: int, /) -> bool:
        """Flag a file of `size` as having known data, unless it changes after the walk. Say if it was."""
    def confine(self, index: int, ranges: bytes, /) -> bool:
        """Have only some ranges of a file read. Say whether it was to be read at all."""
    def fill(self, batch: Batch, /) -> bool:
        """Read some of it into `batch`. False means that this round has nothing left."""
    def claim(
        self, batch: Batch, segments: list[tuple[int, int]], live: bytes, banned: bytes, horizon: int, /
    ) -> list[tuple[int, memoryview]]:
        """Hash and deduplicate a filled batch. Return the frames to store, valid until its next use."""
    def place_frame(self, index: int, pack: bytes, offset: int, stored: int, /) -> None: ...
    def next_round(self) -> bool: ...
    def finish(self) -> int:
        """Complete the edits. Return the oldest stamp of the hints followed into packs that are not live."""
    def counts(self) -> tuple[int, int, int]:
        """Bytes read, bytes passed (holes too) and bytes expected."""

@final
class Intake:
    """A chunker of file data that is given to it. Its extents are numbered in order of arrival."""

    def __new__(cls, hasher: Hasher, gear: bytes, /) -> Intake: ...
    def begin(self, batch: Batch, /) -> int:
        """Empty a batch, and return how many bytes it takes."""
    def add(
        self, batch: Batch, piece: bytes, offset: int, last: bool, aligned: bool = ..., /
    ) -> tuple[int, int]:
        """Cut a piece of a file as `cut` does. Return the bytes consumed and the number of extents so far."""
    def claim(
        self, batch: Batch, segments: list[tuple[int, int]], live: bytes, banned: bytes, horizon: int, /
    ) -> list[tuple[int, memoryview]]: ...
    def place_frame(self, index: int, pack: bytes, offset: int, stored: int, /) -> None: ...
    def attach(self, edits: Table, start: int, stop: int, /) -> None:
        """Give extents to the last entry of `edits`, once every batch is claimed and every frame placed."""
    def finish(self) -> int:
        """Return the oldest stamp, as `Capture.finish` does."""

@final
class Gather:
    """The chunks of some leaves on their way to new frames, in the steps of cext/save/gather.h."""

    def add(self, leaf: Table, /) -> None: ...
    def frames(self) -> list[tuple[_Frame, int, bool]]:
        """List the frames, once. Each has the bytes that are used of it, and whether it is an image's."""
    def take(self, frame: int, plain: _Buffer, hasher: Hasher, /) -> tuple[bytes, list[_Extent]]:
        """Give the chunks that are used whole and are intact, and the extents of all others."""
    def place(self, frame: int, to: _Frame, start: int, left_at: bytes, /) -> None:
        """Say where those chunks now start, and where each of those extents' chunk does, as a `u32`."""
    def placement(self, leaf: int, /) -> tuple[bytes, bytes]:
        """Encode a leaf's placement and usage."""

@final
class Target:
    """The stages of a restore, in the order of cext/restore/target.h. True means that more is left."""

    def __new__(
        cls, wanted: Table, partial_keys: list[bytes], single_file: bool, spares_holders: bool = False, /
    ) -> Target: ...
    def reconcile(self, walk: Walk, had: Table, /) -> None: ...
    def new_images(self, least_size: int, /) -> list[tuple[int, bytes, bytes]]:
        """The index, name and sketch of each image that is to be created in the top directory."""
    def set_donor(self, index: int, fd: int, /) -> bool: ...
    def present_bytes(self, index: int, /) -> tuple[int, int]:
        """How much of a new file's data its donor had, and how much there is."""
    def compare(self, batch: Batch, hasher: Hasher, /) -> bool: ...
    def settle(self) -> None: ...
    def changes(self) -> list[tuple[bytes, Literal["create", "update", "remove"]]]: ...
    def count_changes(self) -> tuple[int, int, int]:
        """Entries to create, update and remove."""
    def remove_extras(self) -> bool: ...
    def prepare(self, batch: Batch, /) -> bool: ...
    def plan(self) -> int:
        """Return the number of frames to write. They are numbered in order of pack and offset."""
    def frame(self, number: int, /) -> _Frame: ...
    def first_path(self, number: int, /) -> bytes: ...
    def unmatched_uses(self, number: int, batch: Batch, /) -> list[tuple[int, int, bytes, int, int]]:
        """Each `vhs.format.redaction.Use` of a chunk at fault, once `write_frame` has refused a frame."""
    def write_frame(self, number: int, plain: _Buffer, batch: Batch, hasher: Hasher = ..., /) -> None:
        """Check every chunk that is needed of the frame, and only then write them.

        With no hasher, the caller has checked its `unmatched_uses`.
        """
    def make_links(self) -> None: ...
    def close_directories(self, batch: Batch, /) -> bool: ...
    def finish(self) -> None: ...
    def counts(self) -> tuple[int, int, int]:
        """Bytes compared, bytes written and bytes to write."""
    def omitted(self) -> list[tuple[str, int]]: ...
    def listing(self) -> tuple[memoryview, memoryview]: ...

@final
class Objects:
    """The contents that a data layer serves, and the frames that it has at hand. Threads may share one."""

    def __new__(cls, hasher: Hasher, salt: int, /) -> Objects: ...
    def __len__(self) -> int:
        """Count the objects and extents that it keeps, replaced ones too."""
    def node(self, name: bytes, /) -> int | None:
        """Give the number that the kernel knows a name by, or None for one that no object can have."""
    def learn(self, table: Table, replace: bool, /) -> None: ...
    def find(self, node: int, /) -> tuple[bytes, int] | None:
        """Give the key of one path that has an object, and its size."""
    def extents(self, node: int, start: int, stop: int, most: int, /) -> list[_Extent] | None:
        """List the first extents that overlap a range of an object, or give None if that is not known."""
    def hold(self, frame: _Frame, plain: bytes | None, /) -> None:
        """Put a decoded frame at hand, or take it away."""
    def check(self, frame: _Frame, /) -> None:
        """Check most of a held frame's chunks now, and not as each is read."""
    def preload(self, frame: _Frame, directory: bytes, /) -> None:
        """Have the kernel read most of a held frame, through the mount that other threads serve."""
    def ahead(self, frame: _Frame, most: int, /) -> tuple[int, list[_Frame]]:
        """Count the frames at hand before one that was missed, and list as many after it, each only once."""
    def clear(self) -> None: ...
    def answer(self, request: _Buffer, /) -> bytes | int | None:
        """Give the body of the reply to a FUSE request, or its errno, or None if that is not at hand."""
    def serve(self, device: int, buffer: mmap, /) -> None:
        """Answer requests until one is not at hand, and leave that in `buffer`."""

def write_erofs(table: Table, hasher: Hasher, image_id: bytes, /) -> tuple[bytes, int, int, bytes, bytes]:
    """Write an image. Return the fields of `struct erofs`, in cext/mount/erofs.h."""

def object_names(table: Table, hasher: Hasher, /) -> bytes:
    """Join the names that the entries' contents have in a data layer."""

def first_hidden(table: Table, /) -> int | None:
    """Find an entry that overlayfs would take for a whiteout."""

def changed_entries(old: Table, ranges: list[tuple[int, int]], new: Table, /) -> tuple[list[int], list[int]]:
    """List the entries in some sorted ranges of `old` that `new` lacks, and those of `new` that differ."""

def cut(
    gear: bytes, piece: bytes, offset: int, aligned: bool, last: bool, /
) -> tuple[list[tuple[int, int]], int]:
    """Cut a piece of a file. Return each chunk's (offset, length), and the bytes consumed."""

def link_group(first_key: bytes, count: int, /) -> int:
    """The number that a save gives the group of `count` hard links whose least key is `first_key`."""

def git_base85(data: bytes, /) -> bytes:
    """Spell bytes as the lines of a binary patch."""

def is_ignored(patterns: bytes, path: bytes, is_directory: bool, /) -> bool: ...
def starts_page(key: bytes, /) -> bool: ...
def judge_entries(
    table: Table, start: int, stop: int, patterns: bytes, base_length: int, /
) -> list[tuple[int, bool]]:
    """The entries that match, and whether each is ignored. Paths count from `base_length` bytes in."""

def linked_entries(table: Table, /) -> list[int]: ...
def data_ranges(fd: int, /) -> bytes:
    """The parts of a file that are not holes, as cext/save/patch.h lays ranges out."""

def private_pages(pagemap: int, address: int, start: int, stop: int, /) -> bytes:
    """Give a range for each page that a mapping of [start, stop) of a file has a copy of."""

def decode_refs(
    content: bytes, placement: bytes, ref: type[_Ref], frame: type[tuple[Any, ...]], /
) -> list[_Ref]:
    """Parse an untrusted list of at least one page, into the fields of `PageRef` and of `Frame`."""

def copy_ranges(source: int, shift: int, target: int, ranges: bytes, /) -> None:
    """Copy ranges to `target` from `shift` bytes further on in `source`."""

def is_preallocated(fd: int, size: int, /) -> bool: ...
def take_extents(
    table: Table, under: tuple[Table, int], over: tuple[Table, int] = ..., ranges: bytes = ..., /
) -> None:
    """Give the last entry of `table` the extents of `under`, but within `ranges` those of `over`."""

def write_segment(fd: int, table: Table, start: int, stop: int, stamp: int, /) -> int: ...
def merge_segments(fd: int, a: int, b: int, dead_packs: bytes, /) -> int: ...
def swap_spill_folder(folder: bytes, /) -> bytes: ...
def configure_spill(folder: bytes, threshold: int, /) -> None: ...
def file_system_type(fd: int, /) -> int: ...
def unique_mount_id(fd: int, /) -> int:
    """The ID that no other mount has until the next boot, or 0 before Linux 6.8."""

def unique_mount_id_at(path: bytes, /) -> int:
    """That of the mount that a real path lies on. It is 0 too if a file system would have to be asked."""

def stat_mount(unique_id: int, /) -> tuple[int, int, int, int, bytes, bytes, bytes, bytes] | None:
    """Its short ID, major, minor, flags, root, point, source and options; or None, as before Linux 6.13."""

def list_mounts(unique_id: int, /) -> list[int] | None:
    """The IDs of the mounts at any depth on a mount, or None if the kernel cannot say."""

def real_path(path: bytes, /) -> str | None:
    """The C library's `realpath`, or None if that fails."""

def sync_file_system(fd: int, /) -> None: ...
def add_atomically(table: mmap, index: int, amount: int, /) -> int:
    """Add to one of the 64-bit numbers in memory that processes share, and return the sum."""
