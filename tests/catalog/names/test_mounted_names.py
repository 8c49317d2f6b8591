"""A name does not expire while a pin has it. The pins here are written as spec/FORMAT.md lays them out."""

import pytest

from vhs.catalog.pins import hold_name
from vhs.catalog.refs import resolve
from vhs.catalog.roots import read_root, update_root
from vhs.format.roots import Root


@pytest.fixture
def history(repo, save, later):
    """The history of the name `task`. It is overdue, and so is `idle`, which is at another snapshot."""
    saved = [save("task").id for _ in range(2)]
    save("idle")
    for name in "task", "idle":
        repo.name_set(name, expires="1h")
    later("2h")
    return saved[::-1]


def write_pin(repo, root):
    update_root(repo._repo, read_root(repo._repo, "pins/" + "0" * 32), lambda _: root)


def pin_of(repo, kind):
    snapshot = resolve(repo._repo, "task").snapshot
    return {
        "mounted": Root(snapshot=snapshot, name="task"),
        "saved to": Root(snapshot=snapshot, name="other", tags={"host": "here", "name:task": ""}),
    }[kind]


def assert_spared(repo, history):
    assert [name.name for name in repo.name_list()] == ["task"]
    assert [item.id for item in repo.list()] == history


@pytest.mark.parametrize("kind", ["mounted", "saved to"])
def test_a_name_and_its_history_stay_until_the_pin_goes(repo, history, kind):
    write_pin(repo, pin_of(repo, kind))
    assert repo.gc(dry_run=True).expired_names == repo.gc().expired_names == ("idle",)
    assert_spared(repo, history)
    write_pin(repo, Root())
    assert repo.gc().expired_names == ("task",)
    assert len(repo.list()) == 0


def test_a_mount_by_id_keeps_no_name(repo, history):
    write_pin(repo, pin_of(repo, "mounted").replace(name=""))
    assert repo.gc().expired_names == ("idle", "task")


@pytest.mark.parametrize("kind", ["mounted", "saved to"])
def test_a_pin_counts_though_gc_has_read_the_roots_already(repo, history, retain, all_roots, kind):
    stale = all_roots()
    write_pin(repo, pin_of(repo, kind))
    retain(stale)
    assert_spared(repo, history)


def test_a_mount_stops_a_gc_that_is_about_to_delete_the_name(repo, other_host, history, monkeypatch):
    repo.name_delete("idle")
    remove = repo._store.remove

    def mount_first(key, version):
        if key.startswith("names/"):
            write_pin(other_host, pin_of(other_host, "mounted"))
            assert hold_name(other_host._repo, "task")
        return remove(key, version)

    monkeypatch.setattr(repo._store, "remove", mount_first)
    assert repo.gc().expired_names == ()
    assert_spared(repo, history)
    assert not hold_name(repo._repo, "idle")
