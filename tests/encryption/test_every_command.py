"""Each command works on an encrypted repository, and none of them leaves anything readable behind."""

import os

import pytest
from blake3 import blake3

import vhs
from tests.support.needs import need, need_root
from tests.support.snooping import visible
from tests.support.trees import assert_same_tree, noise, write_tree

CONTENT, FILE, LINK, EXCLUDED, TAG_KEY, TAG_VALUE, NAME = MARKERS = [
    f"marker-{kind}" for kind in ("content", "file", "link", "excluded", "tag-key", "tag-value", "name")
]
PLAIN_ID = blake3(CONTENT.encode()).digest()  # It would let anyone test a guess at the file.
TAGS = {TAG_KEY: TAG_VALUE}


@pytest.fixture
def marked(source):
    write_tree(source, {FILE: CONTENT, "text": f"{CONTENT}\n" * 500, f"{FILE}.d/large": noise(700_000)})
    (source / "link").symlink_to(LINK)
    return source


@pytest.fixture
def sealed(encrypted, place):
    with vhs.Repository.open(f"{place}/sealed", create=True) as repository:
        yield repository


@pytest.fixture
def assert_hidden(place):
    def check(*others):
        assert visible([*MARKERS, PLAIN_ID], place, os.environ["VHS_CACHE_DIR"], *others) == set()

    return check


def save(repository, source, **settings):
    return repository.pack(source, name=NAME, tags=TAGS, exclude=EXCLUDED, **settings)


def test_the_search_finds_every_marker_in_a_plain_repository(place, marked):
    with vhs.Repository.open(f"{place}/plain", create=True) as plain:
        save(plain, marked)
    assert visible([*MARKERS, PLAIN_ID], place) == {*MARKERS, PLAIN_ID}
    assert visible([PLAIN_ID], os.environ["VHS_CACHE_DIR"])


@pytest.mark.parametrize("level", [0, 1])
def test_saving_restoring_and_browsing(sealed, marked, tmp_path, assert_hidden, level):
    first = save(sealed, marked, level=level)
    sealed.restore(NAME, tmp_path / "out")
    assert_same_tree(marked, tmp_path / "out")
    second = save(sealed, write_tree(tmp_path / "out", {"new": CONTENT * 2}), level=level)
    assert second.bytes_stored < 5000

    assert [found.id for found in sealed.list(name=NAME, tags=TAGS)] == [second.id, first.id]
    assert [found.id for found in sealed.tree(NAME)] == [first.id, second.id]
    assert sealed.show(first.id[:8]).open(FILE).read() == CONTENT.encode()
    assert FILE in [entry.path for entry in sealed.ls(NAME)]
    for other in (second, tmp_path / "out"):
        assert [change.path for change in sealed.diff(first, other, content_only=True)] == ["new"]
    assert sealed.restore(first, tmp_path / "out", overwrite=True, rehash=True).bytes_written == 0
    assert_same_tree(marked, tmp_path / "out")
    assert NAME in repr(sealed.du(by="name"))
    assert_hidden()
    sealed.cache_clear()
    sealed.cache_warm(NAME)
    assert sealed.verify(read_data=True).snapshots == 2
    assert_hidden()


def test_forks_leases_and_names(sealed, marked, assert_hidden):
    first = save(sealed, marked)
    forks = [f"{NAME}/{team}/{number}" for team in "ab" for number in range(5)]
    sealed.fork(NAME, forks, tags=TAGS)
    with sealed.lease(forks[0]) as lease:
        assert sealed.pack(marked, name=forks[0], lease=lease).parent == first.id
        assert_hidden()

    pages = [sealed.name_list(prefix=f"{NAME}/a/", tags=TAGS, limit=2)]
    while pages[-1].cursor:
        pages.append(sealed.name_list(prefix=f"{NAME}/a/", tags=TAGS, limit=2, cursor=pages[-1].cursor))
    assert [len(page) for page in pages] == [2, 2, 1]
    assert sorted(item.name for page in pages for item in page) == forks[:5]

    sealed.name_set(forks[1], forks[0], keep_last=1)
    sealed.name_delete(NAME, *forks[2:])
    assert [item.name for item in sealed.name_list()] == forks[:2]
    assert sealed.show(forks[1]).open(FILE).read() == CONTENT.encode()
    assert_hidden()


@pytest.mark.parametrize("origin_key", [False, None, b"o" * 32], ids=["plain", "same key", "other key"])
def test_copying_in_and_out(sealed, marked, tmp_path, assert_hidden, origin_key):
    elsewhere = {"create": True, "key": origin_key, "cache_dir": tmp_path / "other-cache"}
    with vhs.Repository.open(tmp_path / "origin", **elsewhere) as origin:
        original = save(origin, marked)
        origin.copy(NAME, to=sealed)
    copied = sealed.show(NAME)
    assert copied.id != original.id and copied.tags == TAGS
    assert sealed.verify(read_data=True).snapshots == 1
    assert_hidden()

    with vhs.Repository.open(tmp_path / "back", **elsewhere) as back:
        sealed.copy(NAME, to=back)
        back.restore(NAME, tmp_path / "out")
    assert_same_tree(marked, tmp_path / "out")


def test_a_key_from_a_pipe_serves_both_sides_of_a_copy(encrypted, cli, marked, tmp_path):
    cli("pack", marked, "--name", NAME)
    reading, writing = os.pipe()
    with open(reading), open(writing, "wb") as pipe:
        pipe.write(encrypted.read_bytes())
        pipe.close()
        piped = {"VHS_KEY_FILE": f"/dev/fd/{reading}"}
        cli("copy", NAME, "--to", tmp_path / "copy", env=piped, pass_fds=[reading])
    assert cli("cat", NAME, FILE, "--repo", tmp_path / "copy").stdout == CONTENT
    assert visible(MARKERS, tmp_path / "copy") == set()


def test_collecting_garbage(sealed, marked, tmp_path, assert_hidden):
    first = save(sealed, write_tree(marked, {"dropped": noise(2_000_000, 1)}))
    (marked / "dropped").unlink()
    kept = save(sealed, marked)
    sealed.forget(first)
    assert_hidden()
    assert sealed.gc(grace=0, thorough=True).bytes_freed > 1_900_000
    assert sealed.show(NAME).id == kept.id
    assert_hidden()
    with vhs.Repository.open(sealed.location, cache_dir=tmp_path / "cold") as cold:
        cold.verify(read_data=True)
        cold.restore(NAME, tmp_path / "out")
    assert_same_tree(marked, tmp_path / "out")


def test_tar_out_and_in(sealed, marked, tmp_path, assert_hidden):
    save(sealed, marked)
    assert not sealed.export(NAME, tmp_path / "out.tar.zst").encrypted
    imported = sealed.import_(tmp_path / "out.tar.zst", name=f"{NAME}-2", tags=TAGS, base=NAME)
    assert imported.bytes_stored < 5000  # So it was cut with this repository's table.
    sealed.restore(imported, tmp_path / "out")
    assert_same_tree(marked, tmp_path / "out")
    assert_hidden()


@pytest.mark.parametrize("other_key", [False, b"o" * 32], ids=["plain", "other key"])
def test_bundles_out_and_in(encrypted, sealed, marked, tmp_path, assert_hidden, other_key):
    full, thin = tmp_path / "full.vhs", tmp_path / "thin.vhs"
    first = save(sealed, marked)
    save(sealed, write_tree(marked, {"new": CONTENT * 2}))
    sealed.export(first, full)
    sealed.export(NAME, thin, base=first)
    assert_hidden(full, thin)
    with vhs.Repository.open(full) as bundle:
        assert bundle.show(first.id).open(FILE).read() == CONTENT.encode()
    with pytest.raises(vhs.EncryptionKeyError):
        vhs.Repository.open(full, key=other_key)

    with vhs.Repository.open(
        tmp_path / "other", create=True, key=other_key, cache_dir=tmp_path / "c"
    ) as other:
        with pytest.raises(vhs.EncryptionKeyError):
            other.import_(full)
        assert not other.list().items
        for path in (full, thin):
            other.import_(path, name=NAME, key_file=encrypted)
        other.restore(NAME, tmp_path / "out")
    assert_same_tree(marked, tmp_path / "out")


def test_plain_bundles_in(sealed, marked, tmp_path, assert_hidden):
    with vhs.Repository.open(tmp_path / "plain", create=True, key=False, cache_dir=tmp_path / "c") as plain:
        first = save(plain, marked)
        plain.export(first, tmp_path / "full.vhs")
        plain.export(save(plain, write_tree(marked, {"new": CONTENT * 2})), tmp_path / "thin.vhs", base=first)
    for name in ("full.vhs", "thin.vhs"):
        sealed.import_(tmp_path / name, name=NAME)
    sealed.restore(NAME, tmp_path / "out")
    assert_same_tree(marked, tmp_path / "out")
    assert_hidden()


@pytest.mark.parametrize("lone_file", [False, True], ids=["tree", "image"])
def test_mounting(place, marked, tmp_path, monkeypatch, assert_hidden, lone_file):
    """The key is in no environment, so the service has to be handed it."""
    need_root()
    need(os.path.exists("/dev/fuse"), "FUSE")
    monkeypatch.setenv("VHS_STATE_DIR", str(tmp_path / "state"))
    mounted = tmp_path / "mounted"
    with vhs.Repository.open(f"{place}/sealed", create=True, key=b"k" * 32) as sealed:
        save(sealed, marked / FILE if lone_file else marked)
        sealed.cache_clear()
        sealed.mount(NAME, mounted, writable=True)
        try:
            assert (mounted / FILE).read_text() == CONTENT
            assert_hidden()
            with open(mounted / FILE, "r+") as file:
                file.write("M")
            saved = sealed.pack(mounted, name=NAME, tags=TAGS)
        finally:
            sealed.unmount(mounted, discard=True)
        assert saved.open(FILE).read().decode() == CONTENT.capitalize()
    assert_hidden(tmp_path / "state")
    assert not visible([b"k" * 32], place, os.environ["VHS_CACHE_DIR"], tmp_path / "state")
