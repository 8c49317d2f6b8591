"""The repository's own structures. Each input gets the checksums and IDs that it needs to be believed."""

import struct
from contextlib import suppress
from functools import partial
from itertools import islice

from tests.fuzz.bench import a_third_may_refuse, body_of, each_may_refuse, join, split
from tests.support.tables import random_rows, rows_of, table_of
from vhs import _core
from vhs.catalog.publish import new_writer_id
from vhs.catalog.refs import resolve
from vhs.context import Call
from vhs.errors import DamagedError
from vhs.format import frames, layout, packs, pages, redaction, wire
from vhs.format.config import Config
from vhs.format.control import Control
from vhs.format.records import Record
from vhs.format.roots import Grant, Intent, Root, Stub
from vhs.format.snapshots import Annex, SnapshotRecord
from vhs.format.xattrs import decode_xattrs
from vhs.manifest.cursor import Cursor, check_tree
from vhs.manifest.pages import PageReader, malformed
from vhs.manifest.writer import ManifestWriter, draft_leaves
from vhs.mount.views.nodes import Nodes
from vhs.mount.views.prefetch import ReadHistory, prefetch
from vhs.mount.views.read_ahead import MountFetcher
from vhs.mount.views.snapshot_view import pack_attributes
from vhs.packs.fetcher import Fetcher
from vhs.packs.writer import PackWriter
from vhs.runtime.job import Tasks
from vhs.snapshot.entries import entry_of
from vhs.snapshot.reader import Reader


def _decoded(leaves):
    table = _core.Table()
    try:
        for content, placement, first_key, first_offset in leaves:
            table.add_page(content, placement, first_key, first_offset)
    except _core.Failure as failure:
        raise malformed(failure) from None
    return table


def _leaves_in(data):
    parts = iter(split(data))
    for content, placement, first_key, offset in zip(parts, parts, parts, parts, strict=False):
        yield content, placement, first_key, int.from_bytes(offset[:8], "little")


def _input_of(table):
    rows = ((*leaf[:2], leaf.first_key, struct.pack("<Q", leaf.first_offset)) for leaf in draft_leaves(table))
    return join(*(part for row in rows for part in row))


def _manifest(bench):
    return Cursor(PageReader(Fetcher(Call(bench.context))), bench.snapshot.manifest)


def leaves(bench):
    """What the decoder accepts, the encoder must write back."""

    def run(data):
        table = _decoded(_leaves_in(data))
        rows = rows_of(table)
        if not any(record.flags & _core.ENTRY_PARTIAL for record, _ in rows):
            again = _decoded((*leaf[:2], leaf.first_key, leaf.first_offset) for leaf in draft_leaves(table))
            assert rows_of(again) == rows
        for record, _ in rows:
            entry_of(record)
        check_tree(table, False)

    continued = table_of(random_rows(0))
    extents = [(at, 1, 0, 1, bytes(32), (bytes(16), 0, 9, 9), 0) for at in range(3)]
    continued.append(Record(b"\0f", 0o100644, size=3), extents)
    tables = [continued, _manifest(bench).load(), *(table_of(random_rows(5, seed, 4)) for seed in range(8))]
    return [_input_of(table) for table in tables], run


def _publish(bench, write):
    """Make `write(manifest writer)` the top page of the name `work`."""
    bench.reset()
    context, call = bench.context, Call(bench.context)
    with Tasks(call) as uploads:
        writer = PackWriter(context, uploads, new_writer_id(), 0)
        top = write(ManifestWriter(call, writer))
        writer.flush()
    _hold(bench, SnapshotRecord.create(context.protection, top, None, 1, b"", bench.snapshot.exclusions))


def _hold(bench, snapshot):
    for key in (layout.snapshot_key(snapshot.id), layout.name_key("work")):
        bench.store.put(key, [Root(snapshot=snapshot, name="work").encode()])


def _read_files(repo):
    for entry in repo.ls("work", recursive=True)[:20]:
        if entry.type == "file":
            with repo.show("work").open(entry.path) as file:
                file.read(1000)
                file.seek(max(0, entry.size - 1000))
                file.read(1000)


def _read_as_mounted(bench):
    nodes = Nodes(Reader(Call(bench.context), resolve(bench.context, "work")))
    for node in islice(nodes.starting_at(0), 20):
        inode, allocated = nodes.inode_and_allocation(node)
        pack_attributes(inode, node.record, allocated)
        decode_xattrs(nodes.get(node.number).record.xattrs)
        nodes.find(node.record.key)


def _use_manifest(bench):
    repo = bench.repo
    with bench.target() as target:
        each_may_refuse(
            partial(_read_files, repo),
            partial(_read_as_mounted, bench),
            partial(repo.restore, "work", target),
            partial(repo.restore, bench.saved, target, overwrite=True),
            partial(repo.diff, bench.saved, "work"),
            partial(bench.exported, "work", format="tar"),
            partial(repo.verify, "work", read_data=True),
            partial(repo.pack, bench.source, name="work", rehash=True),
            repo.du,
        )


def manifest(bench):
    """Leaves that decode, through all that reads a snapshot."""

    def run(data):
        table = _decoded(_leaves_in(data))
        if len(table) and not any(record.flags & _core.ENTRY_PARTIAL for record, _ in rows_of(table)):
            _publish(bench, lambda writer: writer.write(table))
            _use_manifest(bench)

    return [_input_of(_manifest(bench).load())], run


def interior(bench):
    def run(data):
        level, content, placement = split(data, 3)
        children = pages.decode_refs(content, placement, "the page")
        assert pages.encode_refs(children) == (content, placement)
        draft = pages.draft_interior(level[0] if level else 1, children)
        if draft.entries < 1 << 64:
            _publish(bench, lambda writer: writer.place([draft])[0])
            _use_manifest(bench)

    return [join(b"\1", *pages.encode_refs(_manifest(bench).leaves()))], run


def frame(bench):
    def run(data):
        length, stored = split(data, 2)
        length = int.from_bytes(length[:3], "little")
        assert len(frames.decompress(stored, length, "the frame", length // 2)) >= length // 2
        assert len(frames.decompress(stored, length, "the frame")) == length

    return [join(b"\0\1", frames.compress(b"ab" * 128, 1))], run


def redacted_chunk(bench):
    """The input is the count and the ranges. Whatever they say, nothing past the chunk may be handed out."""
    protection, chunk = bench.context.protection, b"chunk" * 20
    chunk_id = protection.digest(chunk)

    def run(data):
        body = bytes(len(chunk)) + data
        stored = body + protection.digest(b"vhs redacted chunk" + chunk_id + body)
        kept = redaction.readable_ranges(protection, stored, 0, len(chunk), chunk_id)
        assert all(stop <= len(chunk) for _, stop in kept) and not redaction.covers(kept, 0, len(chunk))
        return kept

    seed = redaction.redact(protection, chunk_id, chunk, ((1, 5), (9, 50)))[len(chunk) : -32]
    assert run(seed)
    return [seed], run


def prefetch_list(bench):
    history, key = ReadHistory(bench.context, ["names/work"]), layout.PREFETCH + "names/work"
    history.store_soon([(b"\0sparse", 4)])

    def run(data):
        bench.store.put(key, [wire.wrap(b"VHSH", data)])
        fetcher = MountFetcher(bench.context)
        prefetch(history.load(), Reader(fetcher.call, resolve(bench.context, "work"), fetcher), fetcher)

    return [body_of(bench.store.read(key).data)], run


def pack_index(bench):
    (pack,) = bench.snapshot.packs()
    whole = bench.store.read(layout.pack_key(pack)).data
    start = len(whole) - packs.footer_length(whole)

    def run(data):
        with suppress(DamagedError):
            packs.decode_index(pack, data, bench.context.protection)
        index = wire.wrap(b"VHSI", data)
        footer = struct.pack("<II", 0x184D2A56, len(index) + 8) + index
        bench.reset()
        bench.store.put(
            layout.pack_key(pack), [whole[:start], footer, struct.pack("<II", start, len(footer) + 8)]
        )
        a_third_may_refuse(data, bench.repo.verify, partial(bench.repo.verify, read_data=True), bench.repo.gc)

    return [body_of(whole[start + 8 : -8]), whole[start:]], run


def _use_catalog(bench, data):
    repo = bench.repo
    a_third_may_refuse(
        data,
        lambda: repo.show("work").created,
        lambda: list(repo.list()),
        repo.name_list,
        repo.tree,
        partial(repo.du, by="name"),
        partial(repo.ls, "work"),
        partial(repo.fork, "work", "other"),
        partial(repo.pack, bench.source, name="work"),
        repo.verify,
        partial(repo.name_delete, "work"),
        partial(repo.forget, bench.saved),
        partial(repo.gc, grace=0),
    )


def root(bench):
    def run(data):
        stored = wire.wrap(b"VHSR", data)
        decoded = Root.decode(stored, bench.context.protection, "the root")
        assert Root.decode(decoded.encode(), bench.context.protection, "the root") == decoded
        bench.reset()
        for key in (layout.snapshot_key((decoded.snapshot or bench.saved).id), layout.name_key("work")):
            bench.store.put(key, [stored])
        _use_catalog(bench, data)

    large = 1 << 63
    busy = Root(
        snapshot=bench.snapshot,
        intents=(Intent(writer=bytes(12), time_ns=large, packs=frozenset([bytes(16)])),),
        name="work",
        tags={"a": "b"},
        changed_ns=large,
        lifetime_ns=large,
        keep_last=large,
        lease=Grant(token=bytes(16), renewed_ns=large, ttl_ns=large),
    )
    latest = SnapshotRecord.create(
        bench.context.protection,
        bench.snapshot.manifest,
        None,
        2 * large - 1,
        b"",
        bench.snapshot.exclusions,
        Annex(second_parent=bench.saved.id, config=b'{"env":{"A":"1"}}', image="sha256:0"),
    )
    roots = busy, Root(snapshot=latest, name="work"), Root(stub=Stub(ancestor=bench.saved.id, time_ns=large))
    return [body_of(root.encode()) for root in roots], run


def gc_object(bench):
    def run(data):
        stored = wire.wrap(b"VHSG", data)
        decoded = Control.decode(stored, "it")
        assert Control.decode(decoded.encode(), "it") == decoded
        bench.reset()
        bench.store.put(layout.CONTROL, [stored])
        bench.store.put(layout.pack_key(bytes(16)), [b"unused"])
        _use_catalog(bench, data)

    used, other = frozenset(bench.snapshot.packs()), frozenset([b"p" * 16])
    controls = (
        Control(epoch=3, horizon=1, run=b"r", condemned=used, doomed=((2, other),), damaged=other),
        Control(epoch=(1 << 64) - 1, doomed=((9, used),)),
        Control(epoch=(1 << 64) - 1),
    )
    return [body_of(control.encode()) for control in controls], run


def config(bench):
    key = bytes(range(32))

    def run(data):
        flags, body = split(data, 2)
        decoded = Config.decode(wire.wrap(b"VHSC", body, flags[0] if flags else 0), "the config")
        decoded.unlock(None if decoded.wrapped_key is None else key, "here")

    return [join(bytes([bool(one)]), body_of(Config.create(one).encode())) for one in (None, key)], run


def ignore_patterns(bench):
    def run(data):
        patterns, path = split(data, 2)
        for is_directory in (False, True):
            _core.is_ignored(patterns, path, is_directory)
        _core.judge_entries(table, 0, len(table), patterns, len(path) % 4)

    table = _manifest(bench).load()
    return [join(b"\xef\xbb\xbf*.o\r\n!/a/**/t?o \n[[:alpha:]x-z\\]]/\n#c\n\\#*\\ ", b"a/b/two")], run


TARGETS = [leaves, manifest, interior, frame, redacted_chunk, pack_index]
TARGETS += [root, gc_object, config, prefetch_list, ignore_patterns]
