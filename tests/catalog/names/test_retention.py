import pytest

import vhs
from vhs.catalog import pins
from vhs.catalog.refs import resolve
from vhs.catalog.roots import read_control, update_root
from vhs.context import Call


def listed(repo, **options):
    return [item.id for item in repo.list(**options)]


def markers(repo):
    return [item.key for item in repo._store.list("log/")]


def test_nothing_expires_unless_asked_or_before_gc(repo, save, later):
    kept, brief, long = save(), save(expires="1h"), save(expires="3h")
    assert repo.show(brief).expires_ns == brief.created_ns + 3600 * 10**9
    later("2h")
    repo.gc(dry_run=True)
    assert len(repo.list()) == 3
    repo.gc()
    assert listed(repo) == [long.id, kept.id]


def test_a_current_snapshot_outlasts_its_expiry(repo, save, later, retain):
    first = save("main", expires="1h")
    later("2h")
    retain()
    assert listed(repo) == [first.id]
    second = save("main")
    retain()
    assert listed(repo) == [second.id]


def test_keep_last_counts_a_names_own_and_spares_what_names_are_at(repo, save, retain):
    saved, other = [save("main") for _ in range(5)], save("other")
    repo.fork(saved[0], "agent")
    repo.name_set("main", saved[1], keep_last=2)
    assert [seen.root.snapshot.id for seen in retain().snapshots] == [saved[2].id]
    assert listed(repo) == [other.id, *(saved[n].id for n in (4, 3, 1, 0))]


def test_a_name_expires_from_its_last_change_unless_leased(repo, save, later, retain):
    base = save("base")
    repo.fork("base", "idle", "busy", "leased", expires="2h")
    save("idle")
    later("1h")
    busy = save("busy")
    repo.lease_acquire("leased", ttl="1d")
    later("90m")
    retain()
    assert [name.name for name in repo.name_list()] == ["base", "busy", "leased"]
    assert listed(repo) == [busy.id, base.id]


@pytest.mark.parametrize("use", ["save", "lease"])
def test_a_name_that_is_used_while_gc_looks_is_spared(repo, save, later, retain, all_roots, use):
    first = save("agent")
    repo.name_set("agent", expires="1h")
    later("2h")
    stale = all_roots()
    save("agent") if use == "save" else repo.lease_acquire("agent")
    assert retain(stale).names == ()
    assert first.id in listed(repo, name="agent")


def test_a_name_is_spared_while_a_save_to_it_is_committing(repo, save, later, retain):
    first = save("agent")
    repo.name_set("agent", expires="1h")
    later("2h")
    second = save("agent", on_source_read=retain)
    assert listed(repo, name="agent") == [second.id, first.id]


def test_a_pinned_snapshot_outlasts_its_expiry_and_forget_says_so(repo, save, later, retain):
    saved, opened, pin_id = save(None, "mounted", expires="1h"), repo._repo, pins.new_pin_id()
    control, _ = read_control(opened)
    pins.pin(Call(opened), pin_id, resolve(opened, saved.id), control.epoch, "/mnt", [])
    later("2h")
    assert retain().snapshots == ()
    assert repo.forget(saved)[0].pins == (pin_id,)
    repo.gc(grace="0s")
    assert repo.cat(saved, "file") == b"mounted"


def test_a_paused_gc_spares_a_snapshot_that_was_copied_back_for_good(repo, save, later, retain, all_roots):
    saved = save(expires="1h")
    later("2h")
    stale = all_roots()
    update_root(repo._repo, stale[0], lambda root: root.replace(lifetime_ns=None))
    retain(stale)
    assert listed(repo) == [saved.id]


def test_tree_shows_ancestors_siblings_and_descendants(repo, save):
    base, unrelated = save("base"), save("unrelated")
    repo.fork("base", "left", "right", "idle")
    left, right = save("left"), save("right")
    child, nephew = save("left"), save("right")

    assert [(item.id, item.parent, item.names) for item in repo.tree(left)] == [
        (base.id, None, ("base", "idle")),
        (left.id, base.id, ()),
        (child.id, left.id, ("left",)),
        (right.id, base.id, ()),
    ]
    assert [item.id for item in repo.tree()][-2:] == [nephew.id, unrelated.id]


def test_stubs_join_survivors_and_stay_few(repo, save, retain, all_roots):
    top = save("top")
    repo.fork("top", "base")
    _, fork_point = save("base"), save("base")
    repo.fork("base", "left", "right", keep_last=1)
    left, right = [save("left") for _ in range(6)], save("right")
    repo.name_delete("base")
    retain()

    expected = [
        (top.id, None, False),
        (fork_point.id, top.id, True),
        (left[-2].id, fork_point.id, True),
        (left[-1].id, left[-2].id, False),
        (right.id, fork_point.id, False),
    ]
    assert [(item.id, item.parent, item.forgotten) for item in repo.tree()] == expected
    assert sum(bool(seen.root.stub) for seen in all_roots()) == 2

    repo.name_delete("top", "left", "right")
    retain()
    assert not any(seen.root.stub for seen in all_roots())
    assert len(repo.tree()) == 0 and markers(repo) == []


def test_markers_are_repaired(repo, save, retain):
    saved = save("main")
    right = markers(repo)
    repo._store.delete(right)
    repo._store.put(right[0].replace(saved.id, "0" * 64), [])
    retain()
    assert markers(repo) == right
    assert listed(repo, name="main") == [saved.id]


def test_a_save_that_gc_took_for_dead_is_listed(repo, other_host, save, source, monkeypatch):
    monkeypatch.setattr("vhs.gc.stalled_writers.STALL_SECONDS", 0)
    first = save("main")

    def collect():  # The second save has no packs of its own to lose, so it goes on afterwards.
        other_host.gc(grace="0s")
        assert len(markers(repo)) == 2

    second = repo.pack(source, name="main", on_source_read=collect)
    assert listed(repo) == listed(repo, name="main") == [second.id, first.id]


def test_an_abandoned_reservation_is_cleared(repo, later, retain):
    lease = repo.lease_acquire("drive", ttl="1h")
    retain()
    repo.lease_renew("drive", lease)
    later("2h")
    retain()
    with pytest.raises(vhs.ConflictError):
        repo.lease_renew("drive", lease)
