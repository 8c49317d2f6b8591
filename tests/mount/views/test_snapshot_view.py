"""The FUSE handlers, called without a kernel."""

from tests.support.saves import cold
from tests.support.trees import write_tree
from vhs.catalog.refs import resolve
from vhs.mount.fuse import protocol
from vhs.mount.views.prefetch import ReadHistory
from vhs.mount.views.snapshot_view import SnapshotView


def test_a_request_gets_over_one_bad_read(repo, source, monkeypatch):
    saved = repo.pack(write_tree(source, {"file": "text"}))
    with cold(repo) as other, other._call() as call:
        view = SnapshotView(call.repo, resolve(call.repo, saved.id), ReadHistory(call.repo, []), None)
        read_range, bad = call.repo.store.read_range, [True]

        def read_badly_once(key, start, length):
            return bytes(length) if bad and bad.pop() else read_range(key, start, length)

        monkeypatch.setattr(call.repo.store, "read_range", read_badly_once)
        reply = view.handlers()[protocol.LOOKUP](protocol.ROOT, memoryview(bytes(protocol.BODY) + b"file\0"))
    assert not bad and protocol.ENTRY_OUT.unpack_from(reply)[0] == 2
