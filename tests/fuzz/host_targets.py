"""What the host service and its callers read: messages, orders, held pages and the folder's version."""

import json
import os
from contextlib import suppress
from unittest import mock

from tests.fuzz.bench import memory_holding
from vhs.errors import UnsupportedError
from vhs.mount.blocks.held_pages import HeldPages
from vhs.mount.blocks.written_blocks import BLOCK
from vhs.mount.service import wire
from vhs.mount.service.orders import Access, Drive, Orders, View
from vhs.mount.state.version import VERSION, check_version


def service_message(bench):
    """Garbage must be a `ValueError`, since anything else would end the keeper, and every mount with it."""

    def run(data):
        try:
            message = wire.parse(data)
        except ValueError:
            return
        assert isinstance(message, dict)

    seeds = [{"do": "hold", "key": "view-0", "is_mount": True}, {"do": "restart", "command": ["a", "b"]}]
    return [*(json.dumps(seed).encode() for seed in seeds), b"[" * 5000, b'{"a":%b}' % (b"9" * 5000)], run


def service_orders(bench):
    """The server refuses orders that it cannot read. Those that it can must reach a saver as they are."""
    access = Access.to(bench.context, b"k" * 32)
    view = View(
        directory="/box",
        folder="/state",
        namespace=1,
        holder="pins/0",
        identity="00",
        placement="00",
        resumed_from=["names/0"],
        may_write_to_store=True,
        under_overlay=False,
        images=[2],
        idmap=[[0, 1000, 9]],
        outage_wait_ns=0,
    )
    drive = Drive(directory="/box", folder="/state", namespace=1, name="work", token="ab", save_every_ns=None)

    def stored(orders):
        with open(orders.to_file(), "rb") as file:
            return os.pread(file.fileno(), 1 << 20, 0)

    def read(data):
        with memory_holding(data) as file:
            return Orders.from_file(file)

    def run(data):
        try:
            orders = read(data)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            assert data not in seeds
            return
        with suppress(RecursionError):
            assert stored(read(once := stored(orders))) == once

    seeds = [stored(Orders.now(access, ["/"], ["device"], task)) for task in (view, drive, None)]
    seeds.append(seeds[1].replace(b'"token"', b'"of_a_later_release": 1, "token"'))
    return seeds, run


def held_pages(bench):
    """The input is a list of changes. After each, the next server must find what this one holds."""

    def run(data):
        expected = {}
        with memory_holding(b"") as file:
            pages = HeldPages(file)
            for low, shift, size in zip(data[:36:3], data[1::3], data[2::3], strict=False):
                block = max(0, (low << shift % 28) - shift // 128)  # On both sides of each page of lengths.
                if size:
                    page = (data * BLOCK)[: min(BLOCK, size * 17)] if size > 1 else None
                    pages[block] = expected[block] = page
                    pages.note_failure()
                elif block in expected:
                    del pages[block], expected[block]
                assert dict(pages) == dict(found := HeldPages(file)) == expected
                assert found.last_failure == pages.last_failure
                assert all(found.is_intact(block) == bool(page) for block, page in expected.items())

    return [b"\0\0\xff\1\x0b\1\1\x97\2\0\0\0", b"\xff\x1b\x80\xff\x1b\2\xff\x1b\0"], run


def state_version(bench):
    """A version is refused, and left as it is, or else it is ours from then on."""
    (folder := bench.folder / "state").mkdir()

    def run(data):
        (path := folder / "version").write_bytes(data)
        with mock.patch.dict(os.environ, VHS_STATE_DIR=str(folder)):
            try:
                check_version(upgrade=True)
            except UnsupportedError:
                assert path.read_bytes() == data and int(data[:32]) > VERSION
                return
            assert int(path.read_bytes()[:32]) == VERSION
            check_version()

    return [b"%d\n" % VERSION, b"1\n", b"%d\n" % (VERSION + 1), b"-12\n", b"x 9999"], run


TARGETS = [service_message, service_orders, held_pages, state_version]
