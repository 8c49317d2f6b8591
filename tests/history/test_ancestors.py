"""The common ancestor of two snapshots, across merges and forgotten snapshots."""

import random

import pytest

import vhs


def child(repo, parent, file, name=None):
    with repo.edit(parent, name=name) as edit:
        edit.write(file, file)
    return edit.saved


def ancestor(repo, a, b):
    return repo.merge(a, b, dry_run=True).ancestor


def test_one_that_is_forgotten_is_asked_for(repo):
    older = child(repo, None, "old")
    base = child(repo, older, "base", name="base")
    left, right = child(repo, base, "left"), child(repo, base, "right")
    repo.forget(base)
    assert ancestor(repo, left, right) == base.id
    repo.name_delete("base")
    for _ in range(2):
        with pytest.raises(vhs.NotFoundError, match=rf"{base.id[:12]}, has been forgotten.*--ancestor"):
            repo.merge(left, right)
        repo.gc()
    repo.forget(older := repo.merge(left, right, ancestor=older).ancestor)
    repo.gc()
    with pytest.raises(vhs.NotFoundError, match=r"has been forgotten.*--from"):
        repo.rebase(left, onto=right)
    with pytest.raises(vhs.NotFoundError, match="no common ancestor"):
        repo.merge(left, child(repo, None, "other"))


def test_changes_that_a_given_ancestor_leaves_out_are_warned_of(repo, caplog):
    main = child(repo, None, "main")
    feature = child(repo, dev := child(repo, main, "dev"), "feature")
    repo.rebase(feature, onto=main, from_=main)
    assert "left out" not in caplog.text
    rebased = repo.rebase(feature, onto=main, from_=dev)
    assert f"give {main.id[:12]} as --ancestor" in caplog.text
    assert repo.cat(repo.merge(rebased, dev, ancestor=main), "dev") == b"dev"


def test_a_forgotten_merge_is_not_made_twice(repo):
    base = child(repo, None, "base")
    side = child(repo, base, "from-side")
    merged = repo.merge(main := child(repo, base, "main"), side)
    reverted = repo.edit(merged, remove="from-side")
    latest = child(repo, reverted, "later")
    repo.forget(main, merged, reverted)
    repo.gc()
    again = repo.merge(latest, child(repo, side, "more"))
    assert again.ancestor == side.id
    assert [entry.path for entry in repo.ls(again)] == ["base", "later", "main", "more"]


def test_the_stubs_of_old_merges_do_not_pile_up(repo):
    starts = [child(repo, None, "base", name="main")] * 2
    repo.name_set("main", keep_last=3)
    for turn in range(15):
        attempt = child(repo, starts[-2], f"attempt-{turn}")
        starts.append(repo.merge("main", attempt, name="main"))
        repo.forget(attempt)
        repo.gc()
    assert len(repo.tree()) < 12


@pytest.mark.parametrize("seed", range(3))
def test_random_histories_with_gaps(repo, seed):
    choice, first = random.Random(seed), child(repo, None, "first").id
    above, alive = {first: {first}}, [first]
    for turn in range(50):
        a, b = choice.choice(alive), choice.choice(alive)
        common = above[a] & above[b]
        nearest = [node for node in common if not any(node in above[other] for other in common - {node})]
        if len(nearest) > 1:
            with pytest.raises(vhs.UsageError, match="several nearest"):
                ancestor(repo, a, b)
        elif nearest[0] in alive:
            assert ancestor(repo, a, b) == nearest[0]
        else:
            with pytest.raises(vhs.NotFoundError):
                ancestor(repo, a, b)
        merges = choice.random() < 0.4
        new = (repo.merge(a, b, ancestor=a) if merges else child(repo, a, f"f{turn}")).id
        above[new] = {new} | above[a] | (above[b] if merges else set())
        alive.append(new)
        if turn % 3 == 2:
            repo.forget(alive.pop(choice.randrange(len(alive))))
            repo.gc()
    shown = set()
    for relative in repo.tree(alive[-1]):
        assert {relative.parent, relative.second_parent} <= shown | {None}
        shown.add(relative.id)


def test_a_long_history_in_a_bucket_is_read_in_batches(s3_url, relay):
    from testbed.relay import round_trips

    with vhs.Repository.open(s3_url, create=True) as repo:
        base = child(repo, None, "base")
        repo.fork(base, "long")
        for turn in range(40):
            child(repo, "long", f"f{turn}", name="long")
        other = child(repo, base, "other")
        relay.clear()
        relay.delay = 0.03
        assert ancestor(repo, "long", other) == base.id
        assert round_trips(relay.requests) < 25
