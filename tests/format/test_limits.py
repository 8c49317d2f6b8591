"""Each limit holds when saving as when reading, and what is past one is refused in little memory and time."""

import io
import os
import resource
import stat
from pathlib import Path

import pytest
import zstandard

import vhs
from tests.support.children import in_child
from tests.support.saves import assert_restores
from tests.support.tables import table_of
from tests.support.trees import noise, write_tree
from vhs import _core
from vhs.catalog import commit, syntax
from vhs.catalog.refs import resolve
from vhs.catalog.roots import read_root
from vhs.format import layout, limits
from vhs.format.control import Control
from vhs.format.pages import USAGE_SIZE, draft_interior
from vhs.format.paths import key_of
from vhs.format.protection import Protection
from vhs.format.records import Record
from vhs.format.roots import Intent, Root
from vhs.format.snapshots import MAX_CONFIG, Annex, Exclusions, SnapshotRecord
from vhs.format.xattrs import encode_xattrs
from vhs.manifest import writer as manifest_writer
from vhs.manifest.writer import ManifestWriter, draft_leaves
from vhs.packs import writer as pack_writer
from vhs.store.keys import MAX_READ_BYTES

MIB = 1 << 20
TOP = Record(b"", stat.S_IFDIR | 0o755)


def refusal(repo, call, memory=128 * MIB):
    """The error that `call` raises in a process with only so much more memory, and 10 s of CPU."""

    def capped():
        held = Path("/proc/self/status").read_text().partition("VmData:")[2].split()[0]
        resource.setrlimit(resource.RLIMIT_DATA, (int(held) * 1024 + memory,) * 2)
        resource.setrlimit(resource.RLIMIT_FSIZE, (64 * MIB,) * 2)  # Large tables spill to files.
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
        with vhs.Repository.open(repo.location, threads=1) as own, pytest.raises(vhs.VhsError) as caught:
            call(own)
        return f"{caught.type.__name__}: {caught.value}"

    return in_child(capped)


@pytest.fixture
def forge(repo, source, monkeypatch):
    """Saves whichever top page a function makes with a `ManifestWriter`."""

    def save(make_top):
        with monkeypatch.context() as patch:
            patch.setattr(ManifestWriter, "write", lambda writer, *_: make_top(writer))
            return repo.pack(source, rehash=True).id

    return save


def above(writer, level, children):
    return writer.place([draft_interior(level, children)])[0]


def top_leaf(writer):
    return writer.place(draft_leaves(table_of([(TOP, [])])))[0]


def repeated(writer, count):
    """One page of a file's extents, listed `count` times."""
    frame = top_leaf(writer).frame
    extents = [(at, 1, 0, 1, b"\1" * 32, frame, 0) for at in range(9000)]
    rows = [(TOP, []), (Record(b"\0f", stat.S_IFREG, size=1 << 60), extents)]
    first, *_, more, _ = writer.place(draft_leaves(table_of(rows)))
    pages = [
        above(writer, 1, [more._replace(first_offset=n << 16) for n in range(start, start + 8192)])
        for start in range(1, count, 8192)
    ]
    return above(writer, 2, [above(writer, 1, [first]), *pages])


BOMBS = {
    "entries": (lambda w: above(w, 1, [top_leaf(w)._replace(entries=1 << 40)]), "67,108,864 entries"),
    "extents": (lambda w: repeated(w, 140_000), "bytes of manifest pages"),
    "an understated leaf": (lambda w: above(w, 1, [top_leaf(w)._replace(entries=2)]), "not fit its parent"),
    "an understated top": (lambda w: above(w, 1, [top_leaf(w)])._replace(entries=0), "not fit its parent"),
    "levels": (lambda w: above(w, 17, [top_leaf(w)]), "too deep"),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_small_manifest_that_expands_hugely_is_refused(repo, forge, tmp_path, bomb):
    make_top, reason = BOMBS[bomb]
    snapshot = forge(make_top)
    for call in (lambda own: own.restore(snapshot, tmp_path / "target"), lambda own: own.verify(snapshot)):
        error = refusal(repo, call)
        assert error.startswith("DamagedError") and reason in error
    assert not (tmp_path / "target").exists()


def test_a_salvage_visits_a_page_once_however_often_it_is_listed(repo, forge, tmp_path):
    def make_top(writer):
        page = top_leaf(writer)
        for level in range(1, 10):
            page = above(writer, level, [page._replace(first_offset=n, entries=0) for n in range(100)])
        return page

    snapshot = forge(make_top)
    error = refusal(repo, lambda own: own.restore(snapshot, tmp_path / "target", salvage=True))
    assert error.startswith("DamagedError")


def test_a_bundles_manifest_counts_against_the_imports_limits(repo, forge, monkeypatch):
    folder = [b"d" * 255] * 200
    rows = [(TOP, []), *((Record(key_of([*folder, b"%04d" % n]), stat.S_IFIFO), []) for n in range(400))]
    snapshot = forge(lambda writer: writer.write_pages(draft_leaves(table_of(rows))))
    repo.export(snapshot, bundle := io.BytesIO(), format="vhs")
    monkeypatch.setattr("vhs.archive.limits.MAX_ENTRIES", 20_000)
    error = refusal(repo, lambda own: own.import_(io.BytesIO(bundle.getvalue())))
    assert "its paths and attributes take over" in error


def wide_tree(source):
    return write_tree(source, {str(n): noise(100, n) for n in range(700)})


@pytest.mark.parametrize(
    ("limit", "value"),
    [
        ("MAX_ENTRIES", 700),
        ("MAX_PAGES", 2),
        ("MAX_LEAF_BYTES", 10_000),
        ("MAX_INTERIOR_BYTES", 400),
        ("MAX_LEVEL", 0),
    ],
)
def test_a_manifest_past_a_limit_is_not_saved(repo, source, monkeypatch, limit, value):
    before = repo.pack(source, name="work")
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(vhs.SourceError, match=f"over {value:,} .* which is the limit"):
        repo.pack(wide_tree(source), name="work")
    assert [snapshot.id for snapshot in repo.list()] == [before.id]


def test_a_manifest_at_the_limits_is_read_and_one_past_them_is_not(repo, source, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ENTRIES", 701)
    saved = repo.pack(wide_tree(source))
    assert_restores(repo, saved, source)
    monkeypatch.setattr(limits, "MAX_PAGES", 2)
    with pytest.raises(vhs.DamagedError, match="over 2 manifest pages"):
        repo.ls(saved, recursive=True)


def test_a_save_into_too_many_packs_is_refused(repo, source, monkeypatch):
    monkeypatch.setattr(pack_writer, "PACK_SIZE", 1)
    monkeypatch.setattr(limits, "MAX_PACKS", 3)
    with pytest.raises(vhs.SourceError, match="over 3 packs"):
        repo.pack(write_tree(source, {"large": noise(3 * MIB)}))
    assert not repo.list()


def test_the_largest_leaf_and_interior_page_are_within_the_limits():
    xattrs = encode_xattrs({b"user.%d" % n: bytes(65_000) for n in range(16)})
    extents = [(n, 1, 0, 1, b"\1" * 32, (b"%016d" % n, 1 << 31, MIB, MIB), MIB - 1) for n in range(3700)]
    longest = key_of([b"d" * 255] * 2047)
    rows = [
        (Record(b"\0a", stat.S_IFREG, size=MIB), extents),
        (Record(longest, stat.S_IFIFO, xattrs=xattrs), []),
    ]
    drafts = list(draft_leaves(table_of(rows)))
    assert 1.5 * MIB < sum(len(leaf.content + leaf.placement) for leaf in drafts) < limits.MAX_LEAF
    child = 128 + _core.MAX_KEY + limits.MAX_PACKS * USAGE_SIZE
    assert 2 * child + manifest_writer._INTERIOR_BYTES + manifest_writer._FRAME_SIZE < _core.MAX_FRAME


def link_ignore_files(source, count):
    first = write_tree(source, {"0/.vhsignore": b"#" * (MIB - 100)}) / "0/.vhsignore"
    for number in range(1, count):
        (source / str(number)).mkdir()
        os.link(first, source / str(number) / ".vhsignore")


def test_ignore_files_up_to_the_limit_are_saved_and_read(repo, source):
    link_ignore_files(source, 16)
    assert_restores(repo, repo.pack(source), source)


def test_too_many_ignore_files_are_refused_before_they_are_all_read(repo, source):
    link_ignore_files(source, 1000)
    error = refusal(repo, lambda own: own.pack(source))
    assert error.startswith("SourceError") and "add up to over 16 MiB" in error
    assert not repo.list()


def packs_numbered(count):
    return [number.to_bytes(16, "big") for number in range(count)]


def test_the_largest_root_can_be_read(repo, source):
    with repo._call() as call:
        top = resolve(call.repo, repo.pack(source).id).snapshot.manifest
    packs = packs_numbered(limits.MAX_PACKS)
    top = top._replace(usage=b"".join(pack + bytes(8) for pack in packs))
    text = bytes(_core.MAX_IGNORE_BYTES - _core.IGNORE_FILE_OVERHEAD)
    exclusions = Exclusions(patterns=bytes(MIB), ignore_files=((b"", text),))
    snapshot = SnapshotRecord.create(
        Protection(), top, None, 0, b"", exclusions, Annex(config=bytes(MAX_CONFIG))
    )
    key, value = "\U0001f600" * syntax.MAX_TAG_KEY, "\U0001f600" * syntax.MAX_TAG_VALUE
    root = Root(snapshot=snapshot, tags={f"{n}{key}": value for n in range(syntax.MAX_TAGS)})
    intents = (limits.MAX_INTENDED_PACKS + 2 * commit._MAX_INTENTS) * layout.PACK_ID_SIZE
    assert len(root.encode()) + intents < limits.MAX_OBJECT < MAX_READ_BYTES - 40
    assert Root.decode(root.encode(), Protection(), "it") == root
    with pytest.raises(vhs.SourceError, match="bytes of exclusions"):
        SnapshotRecord.create(Protection(), top, None, 0, b"", Exclusions(ignore_files=((b"a", text),)))


def test_the_intents_of_crashed_writers_do_not_outgrow_a_root(repo, monkeypatch):
    monkeypatch.setattr(commit, "MAX_INTENDED_PACKS", 25)
    with repo._call() as call:
        for writer in range(5):
            crashed = commit.Commit(call.repo, bytes([writer]) * 12, packs_numbered(10), 0)
            crashed.declare(read_root(call.repo, "names/work"))
        assert [intent.writer[0] for intent in read_root(call.repo, "names/work").root.intents] == [3, 4]


def test_an_object_that_could_not_be_read_is_not_written(monkeypatch):
    monkeypatch.setattr(limits, "MAX_OBJECT", 1000)
    packs = frozenset(packs_numbered(100))
    for value in (Control(damaged=packs), Root(intents=(Intent(writer=bytes(12), time_ns=0, packs=packs),))):
        with pytest.raises(vhs.UnsupportedError, match="over 1,000 bytes"):
            value.encode()


@pytest.mark.parametrize("key", ["gc", "names/work"])
def test_a_huge_file_in_an_objects_place_is_not_read(repo, source, key):
    repo.pack(source, name="work")
    os.truncate(Path(repo.location, key), 900 * MIB)
    assert refusal(repo, lambda own: own.pack(source, name="work")).startswith("DamagedError")


def test_a_frame_is_not_expanded_past_its_declared_length(repo, source, tmp_path, monkeypatch):
    stream = zstandard.ZstdCompressor().compressobj(size=512 * MIB)
    bomb = b"".join(stream.compress(bytes(MIB)) for _ in range(512)) + stream.flush()
    compress = pack_writer.frames.compress
    monkeypatch.setattr(
        pack_writer.frames,
        "compress",
        lambda plain, level: bomb if len(plain) == 99_999 else compress(plain, level),
    )
    saved = repo.pack(write_tree(source, {"file": noise(99_999)}))
    assert "cannot be decompressed" in refusal(repo, lambda own: own.restore(saved, tmp_path / "target"))
