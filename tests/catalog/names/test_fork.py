import pytest

import vhs
from tests.support.trees import assert_same_tree, noise
from vhs.catalog.roots import key_of_name, update_control

DAY = 86400 * 10**9


def objects(repo):
    return {item.key: item.size for item in repo._store.list("")}


def test_a_hundred_forks_copy_nothing_and_read_gc_once(repo, source, tmp_path, monkeypatch):
    (source / "large").write_bytes(noise(1 << 20))
    base = repo.pack(source, name="base")
    before, names = objects(repo), [f"attempt-{n}" for n in range(100)]
    reads, read = [], repo._store.read
    monkeypatch.setattr(repo._store, "read", lambda key: reads.append(key) or read(key))

    forks = repo.fork("base", names)

    assert [(fork.name, fork.id, fork.created) for fork in forks] == [(name, base.id, True) for name in names]
    assert reads.count("gc") <= 2  # The stamp, and one check for all.
    added = {key: size for key, size in objects(repo).items() if key not in before}
    assert len(added) == 100 and all(key.startswith("names/") and size < 1024 for key, size in added.items())
    repo.restore("attempt-99", tmp_path / "restored")
    assert_same_tree(source, tmp_path / "restored")


def test_inherits_tags_and_retention_but_not_lease_or_history(repo, save):
    base = save("base", tags={"image": "py", "team": "snapshot's"}, expires="1h")
    repo.name_set("base", tags={"team": "a"}, keep_last=3, expires="2d")
    repo.lease_acquire("base")

    (plain,) = repo.fork("base", "plain")
    (changed,) = repo.fork("base", "changed", tags={"team": "b"}, keep_last="all", expires="never")
    (by_id,) = repo.fork(base, "by-id")

    assert (plain.tags, plain.keep_last, plain.leased_until_ns) == ({"image": "py", "team": "a"}, 3, None)
    assert plain.expires_ns == plain.changed_ns + 2 * DAY
    assert (changed.tags["team"], changed.keep_last, changed.expires_ns) == ("b", None, None)
    assert (by_id.tags, by_id.keep_last, by_id.expires_ns) == (base.tags, None, None)
    assert len(repo.list(name="plain")) == 0
    assert save("plain").parent == base.id
    assert repo.show("base").id == base.id


def test_a_taken_name_fails_alone_and_exist_ok_leaves_it(repo, save, all_roots):
    base, taken = save("base"), save("taken")
    repo.fork("base", "same")
    with pytest.raises(vhs.ConflictError, match=r"failed: taken, same; made: one, two") as caught:
        repo.fork("base", "one", "taken", "same", "two")
    assert caught.value.done == ("one", "two")
    assert not any(seen.root.intents for seen in all_roots())

    forks = repo.fork("base", "taken", "three", exist_ok=True, tags={"new": "yes"})
    assert [(fork.id, fork.created, fork.tags) for fork in forks] == [
        (taken.id, False, {}),
        (base.id, True, {"new": "yes"}),
    ]


@pytest.mark.parametrize("failing_swap", [1, 2])
def test_a_failing_store_says_which_were_made(repo, save, around_swaps, failing_swap):
    save("base")
    unlucky = key_of_name(repo._repo, "two")

    def fail(number, key, swap):
        if (number, key) == (failing_swap, unlucky):
            raise vhs.StoreUnavailableError("the store is down")
        return swap()

    around_swaps(fail)
    with pytest.raises(vhs.StoreUnavailableError, match="made: one, three") as caught:
        repo.fork("base", "one", "two", "three")
    assert caught.value.done == ("one", "three")
    assert [name.name for name in repo.name_list()] == ["base", "one", "three"]


def test_the_loser_of_a_race_gets_the_winners_name(repo, other_host, save, around_swaps):
    save("base")
    winner = save("other")

    def race(number, key, swap):
        if number == 2:
            other_host.fork("other", "agent")
        return swap()

    around_swaps(race)
    assert [(fork.id, fork.created) for fork in repo.fork("base", "agent", exist_ok=True)] == [
        (winner.id, False)
    ]


def test_a_source_that_is_collected_meanwhile_makes_no_name(repo, other_host, save, around_swaps):
    save("base")

    def collect(number, key, swap):
        if number == 1:
            other_host.name_delete("base")
            assert other_host.gc(grace="0s") and not list(repo._store.list("packs/"))
        return swap()

    around_swaps(collect)
    with pytest.raises(vhs.NotFoundError):
        repo.fork("base", "agent")
    assert len(repo.name_list()) == 0


def test_a_snapshot_known_to_be_damaged_is_not_forked(repo, save, all_roots):
    save("base")
    packs = frozenset(all_roots()[0].root.snapshot.packs())
    update_control(repo._repo, lambda control: control.replace(damaged=packs))
    with pytest.raises(vhs.DamagedError, match="verify"):
        repo.fork("base", "agent")


def test_every_write_may_lose_its_reply(repo, save, around_swaps):
    first = save("base")
    around_swaps(lambda number, key, swap: swap() and None)

    assert repo.fork("base", "agent")[0].created
    lease = repo.lease_acquire("agent")
    second = save("agent", lease=lease)
    assert repo.lease_renew("agent", lease).token == lease.token
    assert repo.name_set("agent", first, if_current=second, lease=lease).id == first.id
    assert repo.name_set("agent", tags={"a": "b"}, lease=lease).tags == {"a": "b"}
    repo.lease_release("agent", lease)
    assert repo.name_delete("agent")[0].forgotten == (second.id,)
    assert repo.forget(first)[0].names == ("base",)
    assert [name.name for name in repo.name_list()] == ["base"]
