"""`name set --adopt`: the state joins the name's history."""

import pytest

import vhs
from tests.support.packs import objects


def history(repo, name):
    return [item.id for item in repo.list(name=name)]


@pytest.mark.parametrize("end", ["deleted", "expired", "keep-last", "own expiry", "forgotten first"])
def test_an_adopted_state_outlives_the_name_that_it_was_saved_under(repo, other_host, save, later, end):
    first = save("main")
    repo.fork("main", "attempt", expires="1h" if end == "expired" else None, keep_last=1)
    tried = save("attempt", "promoted", expires="1h" if end == "own expiry" else None)
    if end == "forgotten first":
        repo.forget(tried)
    adopted = repo.name_set("main", "attempt", adopt=True).id
    if end == "deleted":
        repo.name_delete("attempt")
    elif end != "expired":
        repo.name_set("attempt", keep_last=1 if end == "keep-last" else "all")
        save("attempt")
    last = save("main")
    later("2h")
    repo.gc(grace=0)

    assert tried.id not in [item.id for item in repo.list()]
    assert history(repo, "main") == [last.id, adopted, first.id]
    assert other_host.cat(adopted, "file") == b"promoted"


def test_it_copies_no_data_and_takes_nothing_from_the_other_name(repo, save, source, tmp_path):
    tried = save("attempt", tags={"passed": "yes"}, exclude=[".env"])
    packs = objects(repo, "packs/")
    name = repo.name_set("main", tried, adopt=True, tags={"owner": "kim"}, keep_last=3)

    assert (name.tags, name.keep_last) == ({"owner": "kim"}, 3)
    assert repo.name_list(prefix="main")[0] == name
    adopted = repo.show("main")
    assert (adopted.id, adopted.name, adopted.parent, adopted.tags) == (name.id, "main", tried.id, tried.tags)
    assert objects(repo, "packs/") == packs
    assert history(repo, "attempt") == [tried.id] == [repo.show("attempt").id]
    (source / ".env").write_text("excluded, so it stays")
    repo.restore("main", source, overwrite=True)
    assert (source / ".env").exists()

    repo.name_set("image", repo.pack(source / "file"), adopt=True)
    repo.restore("image", tmp_path / "image")
    assert (tmp_path / "image").read_text() == "version 0"


def test_it_counts_as_the_newest_even_if_the_clock_is_behind(repo, save, monkeypatch):
    tried = save("attempt")
    with monkeypatch.context() as clock:
        clock.setattr("time.time_ns", lambda: tried.created_ns + 10**15)
        oldest, ahead = save("main"), save("main")
    repo.name_set("main", oldest)
    adopted = repo.name_set("main", tried, adopt=True, keep_last=2).id
    repo.gc()
    assert history(repo, "main") == [adopted, ahead.id]


def test_what_is_refused_writes_nothing(repo, save):
    first, tried = save("main"), save("attempt")
    lease = repo.lease_acquire("main")
    before = objects(repo)
    for error, reason, ref, options in (
        (vhs.ConflictError, "is leased", tried, {}),
        (vhs.ConflictError, "not at", tried, {"lease": lease, "if_current": tried}),
        (vhs.NotFoundError, "no name", "missing", {"lease": lease}),
        (vhs.UsageError, "needs a REF", None, {"lease": lease}),
    ):
        with pytest.raises(error, match=reason):
            repo.name_set("main", ref, adopt=True, **options)
    assert objects(repo) == before
    name = repo.name_set("main", tried, adopt=True, lease=lease, if_current=first)
    assert name.leased_until_ns and history(repo, "main") == [name.id, first.id]


@pytest.mark.parametrize("guarded", [True, False], ids=["if-current", "unconditional"])
def test_an_adoption_that_is_overtaken_leaves_no_extra_history(repo, other_host, save, around_swaps, guarded):
    first, tried, rival = save("main"), save("attempt"), save("rival")
    winners = []

    def overtake(number, key, swap):
        if key.startswith("names/") and number == 2:
            winners.append(other_host.name_set("main", rival, adopt=True).id)
        return swap()

    around_swaps(overtake)
    if guarded:
        with pytest.raises(vhs.ConflictError, match="not at") as refusal:
            repo.name_set("main", tried, adopt=True, if_current=first)
        assert refusal.value.snapshot_id is None
    else:
        winners.insert(0, repo.name_set("main", tried, adopt=True).id)
    assert history(repo, "main") == [*winners, first.id]
    assert repo.show("main").parent == (rival if guarded else tried).id
