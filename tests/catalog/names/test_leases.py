import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import vhs


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def leased_until(repo):
    return repo.name_list(prefix="drive")[0].leased_until_ns


def test_one_writer_and_any_readers(repo, other_host, save):
    first = save("drive", "first")
    lease = repo.lease_acquire("drive")
    for refused in (
        lambda: other_host.lease_acquire("drive", wait="60ms"),
        lambda: other_host.name_set("drive", first),
        lambda: other_host.name_set("drive", expires="0s"),
        lambda: other_host.name_delete("drive"),
        lambda: other_host.lease_release("drive", "0" * 32),
        lambda: other_host.lease_renew("drive", "0" * 32),
    ):
        with pytest.raises(vhs.ConflictError):
            refused()
    with pytest.raises(vhs.ConflictError, match="leased to another") as caught:
        save("drive", "intruder")

    assert other_host.cat(caught.value.snapshot_id, "file") == b"intruder"
    assert other_host.cat("drive", "file") == b"first"
    assert other_host.fork("drive", "look")[0].id == first.id
    assert save("drive", lease=lease.token).id == repo.show("drive").id
    assert leased_until(repo) == lease.expires_ns
    repo.lease_release("drive", lease)
    assert save("drive").id == repo.show("drive").id


def test_of_many_contenders_one_wins(repo, save):
    save("drive")

    def contend(_):
        try:
            return repo.lease_acquire("drive")
        except vhs.ConflictError:
            return None

    with ThreadPoolExecutor(8) as threads:
        assert len(list(filter(None, threads.map(contend, range(8))))) == 1


@pytest.mark.parametrize("successor", ["holds", "has released", "took no lease", "only broke it"])
def test_a_writer_whose_lease_ran_out_commits_after_its_successor(repo, other_host, save, later, successor):
    first = save("drive")
    lease = repo.lease_acquire("drive", ttl="1m")

    def take_over():  # The name stays at its snapshot, so only the lease can refuse the commit.
        later("2m")
        if successor == "only broke it":
            assert other_host.lease_break("drive")
        elif successor == "took no lease":
            other_host.name_set("drive", first)
        else:
            theirs = other_host.lease_acquire("drive")
            if successor == "has released":
                other_host.lease_release("drive", theirs)

    with pytest.raises(vhs.ConflictError, match="taken over") as caught:
        save("drive", "late", lease=lease, on_source_read=take_over)
    assert repo.show("drive").id == first.id
    assert other_host.cat(caught.value.snapshot_id, "file") == b"late"
    with pytest.raises(vhs.ConflictError):
        repo.lease_renew("drive", lease)


def test_a_lease_that_nobody_took_over_still_works(repo, save, later):
    save("drive")
    lease = repo.lease_acquire("drive", ttl=60)
    later("1w")
    assert leased_until(repo) is None
    assert save("drive", lease=lease).id == repo.show("drive").id
    assert repo.lease_renew("drive", lease).expires_ns == leased_until(repo)


def test_waiting_outlasts_a_dead_hosts_lease_and_can_be_cancelled(repo, other_host, save):
    save("drive")
    dead = other_host.lease_acquire("drive", ttl="200ms")
    repo.lease_acquire("drive", wait="1m")
    assert time.time_ns() >= dead.expires_ns

    cancel = threading.Event()
    threading.Timer(0.05, cancel.set).start()
    with pytest.raises(vhs.CancelledError):
        other_host.lease_acquire("drive", wait="1h", cancel=cancel)


def test_the_block_renews_through_an_outage_and_releases_on_error(repo, save, around_swaps, all_roots):
    save("drive")

    def fail_once(number, key, swap):
        if number == 2 and key.startswith("names/"):
            raise vhs.StoreUnavailableError("the store is down")
        return swap()

    around_swaps(fail_once)
    with pytest.raises(ZeroDivisionError), repo.lease("drive", ttl="150ms") as lease:
        wait_for(lambda: (leased_until(repo) or 0) > lease.expires_ns)
        assert save("drive", lease=lease).id == repo.show("drive").id
        assert not lease.lost
        raise ZeroDivisionError
    assert not any(seen.root.lease for seen in all_roots())
    assert "vhs-lease" not in [thread.name for thread in threading.enumerate()]


def test_the_block_notices_a_takeover_and_leaves_the_successor_alone(repo, other_host, save):
    save("drive")
    with repo.lease("drive", ttl="150ms") as lease:
        other_host.lease_break("drive")
        theirs = other_host.lease_acquire("drive")
        wait_for(lambda: lease.lost)
    assert leased_until(repo) == theirs.expires_ns


def test_a_lease_reserves_a_name_that_has_no_snapshot(repo, save):
    base = save()
    with repo.lease("drive") as lease:
        assert len(repo.name_list()) == 0
        with pytest.raises(vhs.NotFoundError):
            repo.show("drive")
        with pytest.raises(vhs.ConflictError):
            repo.fork(base, "drive")
        saved = save("drive", lease=lease)
        assert repo.name_delete("drive", lease=lease)[0].forgotten == (saved.id,)
    assert repo.fork(base, "drive")[0].created
