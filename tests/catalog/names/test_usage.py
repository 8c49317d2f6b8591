import pytest

from tests.support.trees import noise, write_tree

MB = 1_000_000


def about(megabytes):
    return pytest.approx(megabytes * MB, abs=0.02 * MB)


def test_an_empty_repository_takes_nothing(repo):
    usage = repo.du(by="name")
    assert (
        usage.snapshots,
        usage.bytes_logical,
        usage.bytes_referenced,
        usage.bytes_stored,
        usage.items,
    ) == (0, 0, 0, 0, ())


def test_shared_and_exclusive_bytes_by_name_and_tag(repo, source):
    write_tree(source, {"base": noise(MB), "copy": noise(MB)})
    repo.pack(source, name="base")
    repo.fork("base", "one", "two", tags={"tenant": "a"})
    repo.fork("base", "idle", tags={"tenant": "b"})
    write_tree(source, {"ours": noise(MB // 2, 1)})
    repo.pack(source, name="one")
    repo.pack(source, name="one")
    write_tree(source, {"mine": noise(MB // 4, 2)})
    repo.pack(source, name="two")

    def shares(by):
        return {
            s.key: (s.snapshots, s.bytes_logical, s.bytes_referenced, s.bytes_exclusive)
            for s in repo.du(by=by).items
        }

    assert shares("name") == {
        "base": (1, 2 * MB, about(1), 0),
        "idle": (1, 2 * MB, about(1), 0),
        "one": (2, 5 * MB, about(1.5), about(0)),
        "two": (1, 2.75 * MB, about(1.75), about(0.25)),
    }
    assert shares("tag:tenant") == {
        "a": (3, 7.75 * MB, about(1.75), about(0.75)),
        "b": (1, 2 * MB, about(1), 0),
        None: (1, 2 * MB, about(1), 0),
    }
    repo.name_delete("two")
    total = repo.du()
    assert (total.snapshots, total.bytes_logical, total.items) == (3, 7 * MB, ())
    assert (total.bytes_referenced, total.bytes_stored) == (about(1.5), about(1.75))


def test_compressed_bytes_are_what_counts(repo, source):
    write_tree(source, {"text": noise(MB).hex()})
    saved = repo.pack(source)
    assert repo.du().bytes_referenced == pytest.approx(saved.bytes_stored, rel=0.01)
    assert saved.bytes_stored < 0.6 * saved.size
