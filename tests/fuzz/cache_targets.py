"""What vhs keeps on the host. A cache that lies behind its checksum may mislead, but must not crash."""

import json
import os
import struct
from contextlib import suppress
from functools import partial
from pathlib import Path

from tests.fuzz.bench import a_third_may_refuse, body_of, each_may_refuse, join, split
from vhs import _core
from vhs.cache.images import ImageCache
from vhs.cache.index import HostIndex
from vhs.cache.stats import StatCache
from vhs.format import wire
from vhs.format.receipts import Receipt
from vhs.format.records import Frame, Record
from vhs.mount.blocks.written_blocks import UNSAVED, WrittenBlocks
from vhs.mount.overlay.lower import lower_of
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import FILE, FILE_OF_VERSION_1, MountRecord, remove_record, with_checksum

_HINT = 80  # As cext/chunk/segment.h lays one out, with its checksum last.
_WORD = (1 << 64) - 1


def _cached(bench, part):
    return sorted(name for _, _, name in bench.cache.files() if part in name)


def stat_cache(bench):
    names = _cached(bench, "/stats/")
    assert names, "this file system gets no stat cache; set TMPDIR to a folder on a disk"

    def with_cache(data, call):
        bench.cache.write(names[0], [data])
        call()

    def run(data):
        bench.reset()
        repo, source = bench.repo, bench.source
        a_third_may_refuse(
            data,
            partial(with_cache, data, partial(repo.restore, "work", source, overwrite=True, dry_run=True)),
            partial(with_cache, data, partial(repo.diff, "work", source)),
            partial(with_cache, data, partial(repo.pack, source, name="work")),
        )

    return [bytes(bench.cache.read(names[0]))], run


def stat_listing(bench):
    """The core's part of the stat cache alone, which is a hundred times quicker to try."""
    origins = [(b"", os.open(bench.source, os.O_RDONLY), _core.TRUST_LEASE)]
    protection = bench.context.protection

    def walked(nodes, names):
        walk = _core.Walk(origins, nodes, names, True, [], b"")
        while walk.step():
            pass
        return walk

    def run(data):
        with suppress(_core.Failure):
            walk = walked(*split(data, 2))
            _core.Capture(walk, _core.Table(), protection.hasher, protection.gear)
            walk.notes(), walk.listing()

    cached = StatCache(bench.cache, bench.context.scope, protection, origins, []).load()
    assert walked(cached.nodes, cached.names).has_cache()
    return [join(cached.nodes, cached.names)], run


def _mix(value):
    for shift in (32, 29):
        value = (value ^ value >> shift) * 0x9E3779B97F4A7C15 & _WORD
    return value ^ value >> 32


def _signed(hint):
    """Give a hint the checksum of cext/chunk/segment.c, unless the slot is empty."""
    if len(hint) < _HINT or not any(hint[-8:]):
        return hint
    value = _mix(_HINT - 8 + 1)
    for word in (*struct.unpack("<9Q", hint[:-8]), 0):
        value = _mix(value ^ word)
    return hint[:-8] + struct.pack("<Q", value | 1)


def _all_signed(slots):
    return b"".join(_signed(slots[at : at + _HINT]) for at in range(0, len(slots), _HINT))


def index_segment(bench):
    """The core's part of the host index alone: merging a segment, and looking a chunk up in it."""
    whole = Path(bench.cache.path, _cached(bench, "/index/")[0]).read_bytes()[:-16]
    given, other, merged = (os.memfd_create("segment") for _ in range(3))
    os.write(other, whole)
    protection, batch, live = bench.context.protection, _core.Batch(), b"".join(bench.snapshot.packs())

    def run(data):
        count, slots = split(data, 2)
        os.ftruncate(given, 0), os.ftruncate(merged, 0)
        os.pwrite(given, _all_signed(slots), 0)
        with suppress(_core.Failure):
            _core.merge_segments(merged, given, other, b"d" * 16)
        intake = _core.Intake(protection.hasher, protection.gear)
        intake.begin(batch)
        intake.add(batch, b"22", 0, True)
        with suppress(_core.Failure):
            return intake.claim(batch, [(given, int.from_bytes(count[:8], "little"))], live, b"", 0)

    with HostIndex(bench.cache, bench.context.scope) as index:
        seed = join(struct.pack("<Q", index.segments()[0][1]), whole)
    assert run(seed) == []  # The chunk was found.
    return [seed], run


def host_index(bench):
    segment, state = _cached(bench, "/index/")
    path, name = Path(bench.cache.path, segment), bytes.fromhex(segment[-32:])
    hints = path.read_bytes()[: -len(name)]

    def run(data):
        listed, slots = split(data, 2)
        bench.reset()
        bench.cache.clear()
        bench.cache.write(state, [listed.replace(b"S" * 16, name)])
        path.write_bytes(_all_signed(slots) + name)
        saved = bench.repo.pack(bench.source, rehash=True)
        bench.repo.ls(saved, recursive=True)  # Whatever the hints said, the manifest must be well formed.

    assert _all_signed(hints) == hints
    return [join(bytes(bench.cache.read(state)).replace(name, b"S" * 16), hints)], run


def image_cache(bench):
    """Its files are checked as any target's are, so only their names are parsed."""
    images = ImageCache(bench.cache, "scope")
    folder = Path(bench.cache.path, "scope/images")
    folder.mkdir(parents=True)

    def run(data):
        path = folder / os.fsdecode(data[:200].translate(None, b"\0/").lstrip(b".") or b"0")
        path.touch()
        likeness, _ = images.closest(b"abcdefgh")
        path.unlink()
        assert 0 <= likeness <= 1

    return [b"abcdwxyz".hex().encode()], run


def receipt(bench):
    def run(data):
        decoded = Receipt.decode(bytes(16), wire.wrap(b"VHSK", data), "it")
        assert Receipt.decode(bytes(16), decoded.encode(), "it") == decoded

    return [body_of(Receipt(stamp=1, frames={Frame(bytes(16), 0, 5, 9): [(1, 8, bytes(32))]}).encode())], run


def mount_state(bench):
    state = MountState("/mounted", str(bench.folder / "mount"))
    record = MountRecord(
        directory="/mounted", kind="images", repository="r", scope="s", snapshot="0", images=[2]
    )
    os.mkdir(state.folder)
    image = Record(b"\0disk", 0o100600, size=20_000)
    WrittenBlocks.create(state.image(2), image)
    block_map = Path(f"{state.image(2)}.map")

    def read_record():
        found = state.read()
        os.path.join(found.directory, found.repository, found.scope, found.snapshot, found.pin or "")
        [state.image(number + found.pid) for number in found.images or ()]
        os.path.join(lower_of(found).folder, found.name or "", found.conflict or "", found.lower_id or "")
        sum([found.outage_wait_ns, found.save_every_ns or 0, found.quota or 0])
        [saved + shown + count for saved, shown, count in found.idmap or ()]
        bytes.fromhex(found.lease or "")
        state.write(found := found.with_name("name", min(found.own_snapshots())))
        assert state.read().names == found.names

    def read_blocks():
        blocks = WrittenBlocks(state.image(2))
        try:
            blocks.describe(image)
            blocks.read_into(memoryview(bytearray(image.size)), 0, lambda part, _: len(part))
            blocks.begin_save()
            list(blocks.ranges(UNSAVED))
        finally:
            blocks.close()

    def run(data):
        text, head, states = split(data, 3)
        remove_record(state.folder)
        stored = [(FILE_OF_VERSION_1, text), (FILE, with_checksum(text) * 2), (FILE, text)][len(data) % 3]
        Path(state.folder, stored[0]).write_bytes(stored[1])
        block_map.write_bytes(head.ljust(4096, b"\0") + states if states else head)
        each_may_refuse(read_record, read_blocks)

    drive = record.replace(version=3, name="work", names={"work": "0"}, lease="ab" * 16, conflict="1")
    drive = drive.replace(save_every_ns=10**9, quota=1 << 20, idmap=[[0, 1000, 9]], suid=True, lower_id="2")
    texts = [json.dumps(each.as_dict()).encode() for each in (record, drive)]
    return [join(text, block_map.read_bytes(), b"\0\1\2\3") for text in texts], run


TARGETS = [stat_cache, stat_listing, host_index, index_segment, image_cache, receipt, mount_state]
