"""Page coding, merging and spilling of manifest tables, against Python lists."""

import itertools
import os
import random
import stat

import pytest

from tests.support.saves import assert_restores, manifest_root, rewrite
from tests.support.tables import random_rows, rows_of, table_of
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs import _core
from vhs.format.records import Record
from vhs.manifest.writer import draft_leaves


def decoded(pages):
    table = _core.Table()
    for page in pages:
        table.add_page(page.content, page.placement, page.first_key, page.first_offset)
    return table


@pytest.fixture(params=["in memory", "spilled"])
def spill(request, tmp_path):
    _core.configure_spill(os.fsencode(tmp_path), 1 << 60 if request.param == "in memory" else 300)
    yield
    _core.configure_spill(b"", 1 << 60)


@pytest.mark.parametrize("count", [0, 1, 20, 3000])
def test_pages_decode_to_what_was_encoded(spill, count):
    rows = random_rows(count, seed=count)
    pages = list(draft_leaves(table_of(rows)))
    assert rows_of(decoded(pages)) == rows
    assert sum(page.entries for page in pages) == len(rows)
    assert sum(page.file_bytes for page in pages) == sum(r.size for r, _ in rows if stat.S_ISREG(r.mode))
    assert count < 3000 or any(page.first_offset for page in pages)


def test_content_does_not_depend_on_placement():
    rows = random_rows(1000)
    moved = [
        (r, [e._replace(frame=(b"p" * 16, 0, 9, 1 << 20), frame_offset=0) for e in extents])
        for r, extents in rows
    ]
    before, after = ([page.content for page in draft_leaves(table_of(each))] for each in (rows, moved))
    assert before == after


def test_removing_one_entry_changes_few_pages():
    rows = random_rows(5000)
    before = {page.content for page in draft_leaves(table_of(rows))}
    assert len(before) > 8
    for index in (1, 2500, len(rows) - 1):
        after = {page.content for page in draft_leaves(table_of(rows[:index] + rows[index + 1 :]))}
        assert len(after - before) <= 2


def test_a_mangled_page_is_refused_or_decodes_to_something_safe():
    choice = random.Random(0)
    page = next(draft_leaves(table_of(random_rows(12, most_extents=4))))
    refused = 0
    for _ in range(4000):
        field = choice.choice(["content", "placement"])
        data = bytearray(getattr(page, field))
        at = choice.randrange(len(data))
        data[at : at + choice.choice([0, 1, 1, 1, 9, 9999])] = choice.choice(
            [b"", b"\0", b"\xff" * 9, choice.randbytes(1)]
        )
        try:
            rows = rows_of(decoded([page._replace(**{field: bytes(data)})]))
        except _core.Failure:
            refused += 1
            continue
        keys = [record.key for record, _ in rows]
        assert keys == sorted(set(keys))
        for record, extents in rows:
            assert b"/" not in record.key and b".." not in record.key.split(b"\0")
            end = 0
            for extent in extents:
                assert end <= extent.offset and extent.skip + extent.length <= extent.chunk_length
                assert extent.frame_offset + extent.chunk_length <= extent.frame[3]
                end = extent.offset + extent.length
            assert end <= record.size
    assert refused > 1000


@pytest.mark.parametrize("seed", range(4))
def test_edits_apply_as_to_a_dictionary(spill, seed):
    choice = random.Random(seed)
    base = random_rows(300, seed)
    expected = {record.key: (record, extents) for record, extents in base}
    edits = {record.key: (record, extents) for record, extents in random_rows(60, seed + 100)}
    expected |= edits
    for record, extents in choice.sample(base, 100):
        if stat.S_ISREG(record.mode) and choice.random() < 0.5:
            edits[record.key] = record._replace(uid=7, flags=_core.ENTRY_SAME_DATA), []
            expected[record.key] = record._replace(uid=7), extents
        else:
            edits[record.key] = record._replace(flags=_core.ENTRY_DELETE), []
            del expected[record.key]
    table = table_of(sorted(edits.values()))
    middle = len(table) // 2
    merged = table_of(base).edited(table, 0, middle).edited(table, middle, len(table))
    assert rows_of(merged) == sorted(expected.values())
    assert [merged.lower_bound(key) for key in sorted(expected)] == list(range(len(expected)))


def test_data_cannot_be_kept_from_an_entry_that_is_not_there():
    record = next(record for record, _ in random_rows(20) if stat.S_ISREG(record.mode))
    with pytest.raises(_core.Failure, match="not in the earlier snapshot"):
        _core.Table().edited(table_of([(record._replace(flags=_core.ENTRY_SAME_DATA), [])]), 0, 1)


@pytest.mark.parametrize("folder", ["", "missing"])
def test_saves_and_restores_are_the_same_with_every_array_spilled(repo, source, tmp_path, folder):
    write_tree(source, {f"{n % 7}/{n}": noise(n * 9, n) for n in range(400)} | {"large": noise(9 << 20)})
    os.link(source / "large", source / "link")
    _core.configure_spill(os.fsencode(tmp_path / folder), 300)
    try:
        first = repo.pack(source, name="work")
        repo.restore(first, tmp_path / "target")
        rewrite(source / "large", b"edit", 5 << 20)
        second = repo.pack(source, name="work")
        repo.restore(second, tmp_path / "target", overwrite=True)
    finally:
        _core.configure_spill(b"", 1 << 60)
    assert_same_tree(source, tmp_path / "target")
    assert_restores(repo, second, source)
    assert (
        manifest_root(repo, repo.pack(source, rehash=True)).content_id
        == manifest_root(repo, second).content_id
    )


def test_a_key_is_judged_whole_whatever_it_shares_with_the_one_before():
    def is_valid(key):
        folder, _, name = key.rpartition(b"\0")
        names = [*folder.split(b"\0")[:-1], name]
        well_formed = b"\0" in key and folder[-1:] in (b"", b"\0")
        return well_formed and all(name not in (b"", b".", b"..") and b"/" not in name for name in names)

    suffixes = [bytes(each) for size in range(5) for each in itertools.product(b"\0./z", repeat=size)]
    accepted = 0
    for first in (b"\0a", b"a\0\0b", b".a\0..b\0\0..c"):
        (page,) = draft_leaves(table_of([(Record(first, stat.S_IFIFO), [])]))
        head, metadata = page.content[:1], page.content[3 + len(first) :]
        for shared, suffix in itertools.product(range(len(first) + 1), suffixes):
            key = first[:shared] + suffix
            content = page.content + head + bytes([shared, len(suffix)]) + suffix + metadata
            if is_valid(key) and key > first:
                assert decoded([page._replace(content=content)]).key(1) == key
                accepted += 1
            else:
                with pytest.raises(_core.Failure):
                    decoded([page._replace(content=content)])
    assert accepted > 100
