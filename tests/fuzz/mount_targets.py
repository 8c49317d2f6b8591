"""What a mount's server and the kernel report. Both are trusted, so what they can say must be read back."""

import os
import re
from contextlib import closing, suppress
from unittest import mock

from tests.fuzz.bench import join, memory_holding, split
from vhs.errors import StoreUnavailableError
from vhs.format.records import Record
from vhs.mount.blocks.held_blocks import HeldBlocks, ranges_in
from vhs.mount.blocks.written_blocks import BLOCK, WrittenBlocks
from vhs.runtime.mount_table import parse_line
from vhs.save.sources.mappings import parse_maps

_RUNS = 4  # That a report may list here, so that short inputs pass the limit.


def held_report(bench):
    """The input as a report, and then as the numbers of the blocks that a server fails to store."""
    stem = os.fspath(bench.folder / "image")
    WrittenBlocks.create(stem, Record(b"\0disk", 0o100600))

    def read_saved(buffer, offset):
        raise StoreUnavailableError("the store is down")

    def run(data):
        with suppress(ValueError):  # No server says that.
            assert len(ranges_in(data)) == len(data.split()[1:]) / 2
        offsets = {block * BLOCK for block in data[:16]}
        with memory_holding(b"") as memory, closing(HeldBlocks(stem, memory)) as image:
            for offset in offsets:
                with suppress(StoreUnavailableError):
                    image.write_back(memoryview(b"x"), offset, read_saved)
            with mock.patch("vhs.mount.blocks.held_blocks._MAX_REPORTED_RUNS", _RUNS):
                ranges = ranges_in(image.report())
        covered = {offset for start, stop in ranges for offset in range(start, stop, BLOCK)}
        assert len(ranges) <= _RUNS
        assert covered == offsets or (covered > offsets and len(ranges) == _RUNS)

    return [b"0123456789abcdef 0 2 1f 20", b"\0\1\7", bytes(range(0, 20, 2))], run


def _escaped(field, special=b""):
    """Escape a field as the kernel does."""
    return re.sub(rb"[ \t\n\\%b]" % special, lambda found: b"\\%03o" % ord(found[0]), field)


def mount_table_line(bench):
    """The input is a mount's paths and source, which whoever mounts may choose, and its optional fields."""

    def run(data):
        root, point, source, upper, tags = split(data, 5)
        options = b"rw,upperdir=%b,index=on" % _escaped(upper, b",") if upper else b"rw"
        before = [b"36", b"35", b"0:52", _escaped(root), _escaped(point), b"rw,nosuid", *tags.split()]
        mount = parse_line(b" ".join([*before, b"-", b"overlay", _escaped(source, b"#"), options]))
        assert mount[:5] == (b"36", b"0:52", root, point, source)
        assert mount.upper == (upper or None) and b"rw" in mount.options

    odd = b"/a b\t\n\\040\\N{x}\xff,=#"
    return [
        join(b"/", b"/srv/box", b"vhs:0123", b"", b""),
        join(odd, odd, b"", odd, b"shared:1 master:2"),
    ], run


def process_maps(bench):
    """The input is all of /proc/PID/maps, and then the path in one line of it, which that process chooses."""

    def run(data):
        assert all(0 <= region.address < 1 << 64 for region in parse_maps(data))
        path = data.replace(b"\n", b"\\012")  # As the kernel shows it.
        line = b"7f0000001000-7f0000003000 rw-p 00004000 00:2a 77     /%b\n" % path
        assert parse_maps(line * 2) == [(0x7F0000001000, 0x2000, True, 0x4000, b"00:2a 77")] * 2

    return [b"00400000-00452000 r-xs 00000000 08:02 173521 /a b (deleted)\n", b"x\r1-2 rw-p 0 00:2a 77"], run


TARGETS = [held_report, mount_table_line, process_maps]
