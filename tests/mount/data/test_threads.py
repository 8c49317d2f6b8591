"""A data layer's view under many threads, with no kernel. TSan watches these too."""

import struct
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from tests.support.trees import noise, write_tree
from vhs import _core
from vhs.catalog.refs import resolve
from vhs.manifest.cursor import Cursor
from vhs.mount.data import frames, index
from vhs.mount.data.users import User
from vhs.mount.data.view import DataView
from vhs.mount.fuse import protocol
from vhs.mount.views.prefetch import Reads
from vhs.packs.fetcher import Fetcher
from vhs.snapshot.reader import Reader

MIB = 1 << 20


@pytest.fixture
def layer(repo, source, tmp_path):
    """A data layer's view with no kernel, and the node and content of each file."""
    contents = [noise(100_000, n) for n in range(40)]
    saved = repo.pack(write_tree(source, {f"file-{n:02}": content for n, content in enumerate(contents)}))
    (users := tmp_path / "users").mkdir()
    with repo._call() as call:
        located, protection = resolve(call.repo, saved.id), call.repo.protection
        (users / "tree").write_bytes(User(located=located, base="", changed=_core.Table()).encode(protection))
        image = _core.write_erofs(Reader(call, located).read(Cursor.load), protection.hasher, bytes(16))[0]
        view = DataView(call.repo, str(tmp_path / "unmounted"), str(users), 1, Reads())
        nodes = [view.objects.node(rest[:32]) for rest in image.split(b"overlay.redirect/")[1:]]
        yield view, dict(zip(nodes, contents, strict=True))


def read(view, node):
    request = struct.pack("=IIQQ16x", 0, protocol.READ, 1, node) + protocol.IO_IN.pack(0, MIB)
    return view.objects.answer(request) or bytes(view.handlers()[protocol.READ](node, memoryview(request)))


def test_however_many_threads_want_a_frame_it_is_decoded_once(layer, monkeypatch):
    view, files = layer
    decoded, decode, start = Counter(), Fetcher.decode, threading.Barrier(8)
    monkeypatch.setattr(Fetcher, "decode", lambda *call: decoded.update([call[1]]) or decode(*call))

    def read_all(_):
        start.wait()
        return {node: read(view, node) for node in files}

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(read_all, range(8))) == [files] * 8
    assert len(decoded) > 5 and set(decoded.values()) == {1}


def test_a_layer_that_is_never_idle_lets_old_frames_go(layer, monkeypatch):
    view, files = layer
    first, *_, last = files
    now, decoded, decode = 0, Counter(), Fetcher.decode
    monkeypatch.setattr(frames, "monotonic", lambda: now)
    monkeypatch.setattr(frames, "_MOST_AHEAD", 0)
    monkeypatch.setattr(Fetcher, "decode", lambda *call: decoded.update([call[1]]) or decode(*call))
    assert read(view, first) == read(view, first) == files[first]
    ((frame, count),) = decoded.items()
    assert count == 1
    now = frames.STALE_SECONDS + 1
    assert (read(view, last), read(view, first)) == (files[last], files[first])
    assert decoded[frame] == 2


def test_reads_go_on_while_frames_and_the_index_are_dropped(layer, monkeypatch):
    view, files = layer
    monkeypatch.setattr(frames, "_HELD_BYTES", MIB)
    monkeypatch.setattr(index, "_SETTLING_SECONDS", 0)
    view._index._limit = view._index._settles_at = 0
    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(lambda: [read(view, node) for node in [*files] * 3]) for _ in range(3)]
        while not all(reader.done() for reader in readers):
            view.trim()
            threading.Event().wait(0.005)
        assert [reader.result() for reader in readers] == [[*files.values()] * 3] * 3
    view.trim()
    assert len(view.objects) == 0


def test_the_first_tree_is_learnt_before_it_is_read(layer):
    view, files = layer
    view.learn_ahead(has_ended=lambda: True)
    assert not any(map(view.objects.find, files))
    view.learn_ahead(has_ended=lambda: False)
    assert all(map(view.objects.find, files))
    assert {node: read(view, node) for node in files} == files


def test_a_failure_to_learn_ahead_spoils_no_read(layer, monkeypatch):
    view, files = layer
    with monkeypatch.context() as patch:
        patch.setattr(Cursor, "runs", Mock(side_effect=MemoryError))
        view.learn_ahead(has_ended=lambda: False)
        assert Cursor.runs.called
    assert {node: read(view, node) for node in files} == files
