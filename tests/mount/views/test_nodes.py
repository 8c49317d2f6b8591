"""Which entries a mount takes for one inode."""

import os
import stat

import pytest

import vhs
from tests.support.tables import table_of
from tests.support.trees import noise
from vhs import _core
from vhs.catalog.refs import resolve
from vhs.context import Call
from vhs.format.records import Extent, Record
from vhs.manifest import writer
from vhs.mount.views import nodes
from vhs.snapshot.images import images_in
from vhs.snapshot.reader import Reader

LONG = 3000  # Extents, which is several leaves.
FILE = Record(b"", stat.S_IFREG | 0o644, size=LONG, link_group=7, link_count=2)


def extents(count, last=b"x"):
    chunks = [noise(32, at) for at in range(count - 1)] + [last.ljust(32)]
    return [Extent(at, 1, 0, 1, chunk, (bytes(16), 0, 9, 9), 0) for at, chunk in enumerate(chunks)]


@pytest.fixture
def nodes_of(repo, source, monkeypatch):
    """Of a forged snapshot whose entries are called 0, 1 and so on."""

    def forge(*rows):
        named = [(record._replace(key=b"\0%d" % n), data) for n, (record, data) in enumerate(rows)]
        drafts = list(writer.draft_leaves(table_of([(Record(b"", stat.S_IFDIR | 0o755), []), *named])))
        monkeypatch.setattr(writer, "draft_leaves", lambda _: drafts)
        repo._repo.store.put(f"packs/{bytes(16).hex()}", [bytes(9)])
        return nodes.Nodes(Reader(Call(repo._repo), resolve(repo._repo, repo.pack(source).id)))

    return forge


@pytest.mark.parametrize("count", [1, LONG])
def test_links_are_one_inode_only_if_they_are_equal(nodes_of, count):
    found = nodes_of(
        (FILE, extents(count)),
        (FILE, extents(count, last=b"other data")),
        (FILE._replace(mode=stat.S_IFREG | 0o600), extents(count)),
        (FILE._replace(link_group=7 + nodes.LINKED), extents(count)),
        (FILE._replace(mode=stat.S_IFLNK | 0o777, size=0, target=b"elsewhere"), []),
        (FILE, extents(count)),
    )
    assert (len(found.reader.cursor.leaves()) > 6) == (count == LONG)
    numbers = [node.number for node in found.starting_at(1)]
    assert numbers[0] == numbers[-1] and len(set(numbers)) == 5
    assert [os.fsdecode(found.record(number).key[1:]) for number in numbers] == list("012340")
    whole = found.reader.cursor.load()
    assert [nodes.number_of(whole, place) for place in range(1, 7)] == numbers


def test_a_number_that_two_files_would_share_is_refused(nodes_of, monkeypatch):
    found = nodes_of((FILE, extents(1)), (FILE, extents(1, last=b"other data")))
    monkeypatch.setattr(nodes, "_number_of_link", lambda _: nodes.LINKED)
    assert found.find(b"\0" + b"0")
    with pytest.raises(vhs.DamagedError, match="inode number of another file"):
        found.find(b"\0" + b"1")


def test_hard_links_are_not_mounted_as_images(nodes_of):
    image = FILE._replace(flags=_core.ENTRY_ALIGNED)
    assert not images_in(nodes_of((image, []), (image, [])).reader.cursor)
