"""A call that cannot start a thread fails, and leaves nothing taken from the calls after it."""

import asyncio
import threading

import pytest

import vhs
from tests.support.packs import objects
from vhs.catalog.reservation import Reservation
from vhs.context import Call
from vhs.format.packs import DATA
from vhs.packs.fetcher import Fetcher
from vhs.packs.writer import PackWriter
from vhs.runtime.job import Job, Tasks
from vhs.runtime.pool import Pool


@pytest.fixture
def no_threads(monkeypatch):
    """A function that takes the name of the threads that cannot be had from then on."""

    def refuse(name):
        start = threading.Thread.start

        def start_others(thread):
            if thread.name.startswith(name):
                raise RuntimeError("can't start new thread")
            start(thread)

        monkeypatch.setattr(threading.Thread, "start", start_others)

    return refuse


def held(opened):
    return opened.host.uploads._held, opened.host.downloads._held


def store_a_frame(opened):
    with Tasks(Job()) as uploads:
        packs = PackWriter(opened, uploads, bytes(12), level=0)
        frame = packs.add(b"data", DATA)
        packs.flush()
    return frame


def test_an_upload(repo, no_threads):
    opened = repo._repo
    no_threads(opened.io._name)
    with pytest.raises(vhs.VhsError, match="refused another thread"):
        store_a_frame(opened)
    assert held(opened) == (0, 0)


@pytest.mark.parametrize(("remote", "pool"), [(False, "cpu"), (True, "io"), (True, "cpu")])
def test_a_download(repo, no_threads, monkeypatch, remote, pool):
    frame = store_a_frame(repo._repo)
    with vhs.Repository.open(repo.location) as cold:
        opened = cold._repo
        monkeypatch.setattr(opened.store, "remote", remote)
        no_threads((opened.io if pool == "io" else opened.host.cpu)._name)
        with pytest.raises(vhs.VhsError, match="refused another thread"):
            Fetcher(Call(opened)).stream([frame], print)
        assert held(opened) == (0, 0)


def test_a_reservation(repo, no_threads):
    no_threads("vhs-reservation")
    with (
        pytest.raises(vhs.VhsError, match="refused another thread"),
        Reservation(repo._repo) as reservation,
    ):
        reservation.hold()
    assert not objects(repo, "writers/")


def test_a_lease_that_cannot_renew_itself_is_released(repo, no_threads):
    no_threads("vhs-lease")
    with pytest.raises(vhs.VhsError, match="refused another thread"), repo.lease("work"):
        pass
    assert repo.lease_acquire("work").name == "work"


@pytest.mark.parametrize("name", ["vhs-s3-read", "vhs-request"])
def test_a_request(s3_url, no_threads, name):
    with vhs.Repository.open(s3_url, create=True) as remote:
        no_threads(name)
        with pytest.raises(vhs.VhsError, match="refused another thread"):
            remote.lease_acquire("work")


def test_a_call_from_asyncio_does_not_run_later(repo, source, no_threads, monkeypatch):
    async def save():
        no_threads("asyncio")
        with pytest.raises(vhs.VhsError, match="refused another thread"):
            await vhs.run(repo.pack, source)
        monkeypatch.undo()
        await vhs.run(repo.name_list)

    asyncio.run(save())
    assert not repo.list()


@pytest.mark.parametrize("moment", ["before it is queued", "while it is queued", "while it runs"])
def test_an_interrupted_start_cleans_up_once_and_not_under_the_task(monkeypatch, moment):
    pool, events, queued = Pool(1, "test"), [], []
    running, interrupted = threading.Event(), threading.Event()
    submit = pool.submit

    def task():
        running.set()
        interrupted.wait()
        events.append("task")

    def interrupt(call):
        if moment == "while it is queued":
            queued.append(call)
        elif moment == "while it runs":
            submit(call)
            running.wait()
        raise KeyboardInterrupt

    monkeypatch.setattr(pool, "submit", interrupt)
    with pytest.raises(KeyboardInterrupt), Tasks(Job()) as tasks:
        try:
            tasks.start(pool, task, lambda: events.append("always"))
        finally:
            interrupted.set()
    for call in queued:
        call()
    assert events == (["task", "always"] if moment == "while it runs" else ["always"])
    pool.close()
