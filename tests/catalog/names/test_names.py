import pytest

import vhs
from vhs.catalog.roots import key_of_name


def names_in_pages(repo, **options):
    found, cursor = [], None
    while True:
        page = repo.name_list(limit=2, cursor=cursor, **options)
        assert 0 < len(page) <= 2
        found += [item.name for item in page]
        if (cursor := page.cursor) is None:
            return sorted(found)


def damage(repo, key):
    assert repo._store.swap(key, b"rubbish" * 20, repo._store.read(key).version)


def test_pages_by_prefix_and_tag_past_deleted_names(repo, save):
    save("base")
    repo.fork("base", "abcdef/1", "abcdef/2", "abcdef/3", "abcdef-4", tags={"team": "a"})
    repo.fork("base", "abcdef/5", "z", tags={"team": "b"})
    repo.name_delete("abcdef/2")

    assert names_in_pages(repo) == ["abcdef-4", "abcdef/1", "abcdef/3", "abcdef/5", "base", "z"]
    assert names_in_pages(repo, prefix="abcdef") == ["abcdef-4", "abcdef/1", "abcdef/3", "abcdef/5"]
    assert names_in_pages(repo, prefix="abcdef/", tags={"team": "a"}) == ["abcdef/1", "abcdef/3"]
    assert len(repo.name_list(prefix="nothing")) == 0


def test_a_page_of_snapshots_reads_only_its_own_roots(repo, save, monkeypatch):
    saved = [save("agent") for _ in range(8)]
    reads, read = [], repo._store.read
    monkeypatch.setattr(repo._store, "read", lambda key: reads.append(key) or read(key))
    page = repo.list(limit=2)
    assert [item.id for item in page] == [saved[7].id, saved[6].id]
    assert len(reads) == 3
    repo.forget(saved[5])
    assert [item.id for item in repo.list(limit=2, cursor=page.cursor)] == [saved[4].id, saved[3].id]


def test_rollback_and_promotion(repo, save):
    first, second = save("main"), save("main")
    attempt = save("attempt", "better")
    repo.name_set("main", tags={"a": "1", "b": "2"}, keep_last=5, expires="1d")

    assert repo.name_set("main", first.id[:8]).id == first.id
    with pytest.raises(vhs.ConflictError, match=f"is at {first.id[:12]}, not at {second.id[:12]}"):
        repo.name_set("main", "attempt", if_current=second)
    main = repo.name_set("main", "attempt", if_current=first, tags={"c": "3"}, untag="a")

    assert (main.id, main.tags, main.keep_last) == (attempt.id, {"b": "2", "c": "3"}, 5)
    assert main.expires_ns == main.changed_ns + 86400 * 10**9
    assert repo.cat("main", "file") == b"better"
    assert [item.id for item in repo.list(name="main")] == [second.id, first.id]
    assert save("main").parent == attempt.id
    assert repo.name_list(prefix="main")[0].tags == main.tags


def test_if_current_holds_in_the_swap_itself(repo, other_host, save, around_swaps):
    first, second, third = save("main"), save("main"), save("main")

    def race(number, key, swap):
        if number == 2:
            other_host.name_set("main", second)
        return swap()

    around_swaps(race)
    with pytest.raises(vhs.ConflictError):
        repo.name_set("main", first, if_current=third)
    assert repo.show("main").id == second.id


def test_missing_things_are_not_found(repo, save):
    save("base")
    for call in (
        lambda: repo.name_set("absent", keep_last=1),
        lambda: repo.name_set("base", "absent"),
        lambda: repo.name_delete("absent"),
        lambda: repo.fork("absent", "agent"),
        lambda: repo.forget("0" * 64),
        lambda: repo.lease_break("absent"),
        lambda: repo.tree("absent"),
    ):
        with pytest.raises(vhs.NotFoundError):
            call()
    assert [name.name for name in repo.name_list()] == ["base"]


def test_forks_outlive_their_source_which_stays_restorable_by_id(repo, save, tmp_path):
    old, base = save("base"), save("base", "template", tags={"image": "py"})
    repo.fork("base", "agent")

    assert repo.name_delete("base")[0].forgotten == (base.id, old.id)
    repo.gc(grace="0s")

    assert len(repo.list()) == 0
    assert repo.show("agent").tags == {"image": "py"}
    repo.restore(base.id[:10], tmp_path / "restored")
    assert (tmp_path / "restored/file").read_text() == "template"
    for gone in (old, "base"):
        with pytest.raises(vhs.NotFoundError):
            repo.restore(gone, tmp_path / "gone")
    assert not (tmp_path / "gone").exists()
    repo.name_delete("agent")
    with pytest.raises(vhs.NotFoundError):
        repo.show(base)
    assert save("base").parent is None


def test_an_interrupted_delete_is_finished_by_repeating_it(repo, save, around_swaps):
    saved = save("agent")

    def fail_once(number, key, swap):
        if number == 1 and key.startswith("snapshots/"):
            raise vhs.StoreUnavailableError("the store is down")
        return swap()

    around_swaps(fail_once)
    with pytest.raises(vhs.StoreUnavailableError):
        repo.name_delete("agent")
    assert (len(repo.name_list()), len(repo.list())) == (0, 1)  # The name went first.
    assert repo.name_delete("agent")[0].forgotten == (saved.id,)


def test_delete_goes_on_past_a_missing_name(repo, save):
    repo.fork(save(), "one", "two")
    with pytest.raises(vhs.NotFoundError, match="deleted: one, two") as caught:
        repo.name_delete("one", "absent", "two")
    assert caught.value.done == ("one", "two")


def test_a_save_that_meets_a_delete_keeps_its_snapshot(repo, other_host, save):
    save("agent")
    with pytest.raises(vhs.ConflictError) as caught:
        save("agent", "late", on_source_read=lambda: other_host.name_delete("agent"))
    assert repo.cat(caught.value.snapshot_id, "file") == b"late"
    assert len(repo.name_list()) == 0


@pytest.mark.parametrize("text", ["early", "late"])
def test_a_delete_between_a_saves_commit_and_its_move_of_the_name_spares_it(
    repo, other_host, save, around_swaps, text
):
    earlier, deleted = {save("agent", "early").id for _ in range(2)}, []

    def delete_first(number, key, swap):
        if key.startswith("names/") and number == 2:  # The first declared the intent.
            deleted.extend(other_host.name_delete("agent"))
        return swap()

    around_swaps(delete_first)
    with pytest.raises(vhs.ConflictError, match="was kept") as caught:
        save("agent", text)
    assert set(deleted[0].forgotten) == earlier
    assert repo.cat(caught.value.snapshot_id, "file") == text.encode()
    assert other_host.name_delete("agent")[0].forgotten == (caught.value.snapshot_id,)


def test_forget_says_who_holds_a_snapshot(repo, save):
    loose, held = save("main"), save("main", "held")
    repo.fork("main", "agent")
    with pytest.raises(vhs.NotFoundError):
        repo.forget(loose, "0123456789")
    assert len(repo.list()) == 2

    assert list(repo.forget(loose.id[:8], held)) == [
        vhs.Forgotten(id=loose.id, names=(), pins=()),
        vhs.Forgotten(id=held.id, names=("agent", "main"), pins=()),
    ]
    assert len(repo.list()) == 0
    assert repo.cat(held, "file") == repo.cat("main", "file") == b"held"
    with pytest.raises(vhs.NotFoundError):
        repo.forget(loose)


def test_unreadable_roots_can_be_replaced_or_removed(repo, save):
    broken, sound = save("main"), save("main")
    repo.fork("main", "agent")
    opened = repo._repo
    for key in (f"snapshots/{broken.id}", key_of_name(opened, "main"), key_of_name(opened, "agent")):
        damage(repo, key)

    repo.forget(broken.id[:8])
    repo.name_set("main", sound)
    repo.name_delete("agent")

    assert repo.verify().damage == ()
    assert [(name.name, name.id) for name in repo.name_list()] == [("main", sound.id)]
