"""The lower layers of trees: what becomes an image, what is kept of one, and the data layer's requests."""

import os
import struct

from tests.fuzz.bench import body_of, each_may_refuse, join, memory_holding, split
from vhs import _core
from vhs.catalog.refs import resolve
from vhs.context import Call
from vhs.format import wire
from vhs.format.records import Extent, Frame
from vhs.mount.data.users import User
from vhs.mount.erofs import bases
from vhs.mount.erofs.image import StoredImage
from vhs.mount.fuse import protocol
from vhs.snapshot.reader import Reader


def _reader(bench):
    return Reader(Call(bench.context), resolve(bench.context, "work"))


def erofs_writer(bench):
    """The input is a leaf's content and placement. What is written is the same each time."""
    hasher = bench.context.protection.hasher

    def run(data):
        table = _core.Table()
        try:
            table.add_page(*split(data, 2), b"", 0)
            written = _core.write_erofs(table, hasher, bytes(range(16)))
        except _core.Failure:
            return
        assert written == _core.write_erofs(table, hasher, bytes(range(16)))
        assert len(written[0]) % 4096 == 0 and len(written[3]) == 16 * len(table)
        assert _core.first_hidden(table) is None and _core.changed_entries(
            table, [(0, len(table))], table
        ) == ([], [])
        (objects := _core.Objects(hasher, 0)).learn(table, False)
        assert len(objects) <= len(table) + table.extent_count()

    return [join(*_reader(bench).cursor.load().encode_page((0, 0))[:2])], run


def stored_image(bench):
    """The input is the body of each part, behind a right checksum."""
    header, (_, *parts) = bases.make(bench.context, _reader(bench).cursor, [])

    def run(data):
        wrapped = [wire.wrap(part[:4], body) for part, body in zip(parts, split(data, 3), strict=True)]
        with memory_holding(struct.pack("<3Q", *map(len, wrapped)) + b"".join(wrapped)) as file:
            image = StoredImage(bench.context.protection, file, header.id)
            each_may_refuse(image.header, image.runs, lambda: every_key(image.names()))

    def every_key(names):
        return [names.keys_of(number) for number in names._numbers[:50]]

    header_body, names_body, bytes_body = map(body_of, parts)
    return [join(header_body, names_body, header.id + b"\1\2\3abc"), join(b"", b"", bytes_body[:64])], run


def data_layer_note(bench):
    reader, protection = _reader(bench), bench.context.protection
    note = User(located=reader.located, base="1-ab", changed=reader.cursor.load()).encode(protection)

    def run(data):
        user = User.decode(protection, wire.wrap(note[:4], data))
        _core.Objects(protection.hasher, 0).learn(user.changed, True)

    return [body_of(note)], run


def data_layer_request(bench):
    """The input is a request. A read gives the file's own bytes, or nothing."""
    reader, hasher = _reader(bench), bench.context.protection.hasher
    table, objects = reader.cursor.load(), _core.Objects(hasher, 7)
    objects.learn(table, False)
    frames = {Frame(*Extent(*extent).frame) for row in range(len(table)) for extent in table.extents(row)}
    for frame, plain in reader.frames.load(frames).items():
        objects.hold(frame, plain)
    names = [rest[:32] for rest in _core.write_erofs(table, hasher, bytes(16))[0].split(b"redirect/")[1:]]
    keys = {node: objects.find(node)[0] for node in map(objects.node, names)}
    files = {
        node: (bench.source / os.fsdecode(key.replace(b"\0", b"/").lstrip(b"/"))).read_bytes()
        for node, key in keys.items()
    }

    def request(operation, node, body=b""):
        return struct.pack("=IIQQ16x", 0, operation, 1, node) + body

    def run(data):
        if (reply := objects.answer(data)) is not None:
            operation, _, node = protocol.IN_HEADER.unpack_from(data)
            if operation == protocol.READ:
                offset, size = protocol.IO_IN.unpack_from(data, protocol.BODY)
                assert reply == files[node][offset : offset + size]

    reads = [request(protocol.READ, node, protocol.IO_IN.pack(1, 1 << 20)) for node in files]
    assert all(objects.answer(read) for read in reads)
    listing = request(protocol.READDIRPLUS, 1, protocol.IO_IN.pack(len(files) << 32, 4096))
    assert names[0] in objects.answer(listing)
    look_up = request(protocol.LOOKUP, 1, names[0] + b"\0")
    return [*reads, listing, look_up, request(protocol.GETATTR, min(files))], run


TARGETS = [erofs_writer, stored_image, data_layer_note, data_layer_request]
