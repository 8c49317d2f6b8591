"""Failing each of the core's allocations in turn. Only the build with allocations.c can run this."""

import ctypes
import gc
import io
import itertools
import os
import shutil
from unittest import mock

import pytest

from benchmarks.compare import fingerprint
from tests.fuzz.bench import Bench
from tests.support.saves import manifest_root
from tests.support.trees import assert_same_tree, write_tree
from vhs import _core
from vhs.catalog.refs import resolve
from vhs.context import Call
from vhs.format.records import Frame
from vhs.packs.gather import Gather
from vhs.snapshot.reader import Reader

_SHIM = ctypes.CDLL(_core.__file__)
MADE, HELD, FAILING = (
    ctypes.c_long.in_dll(_SHIM, f"allocations_{name}") for name in ("made", "held", "failing")
)


def content_of(bench, ref):
    """The manifest's content ID stands for every byte and attribute, and `verify` for their being there."""
    bench.repo.verify(ref, read_data=True)
    return manifest_root(bench.repo, ref).content_id


def saving(bench, save, prepare=lambda: None):
    def start():
        bench.reset()
        prepare()

    start()
    expected = content_of(bench, save())

    def check(saved):
        if saved:
            assert content_of(bench, saved) == expected
        else:  # Nothing that the failure left, in the caches or the store, may mislead the next save.
            assert content_of(bench, save()) == expected

    return start, save, check


def first_pack(bench):
    return saving(bench, lambda: bench.repo.pack(bench.source, exclude="*.tmp"), bench.cache.clear)


def second_pack(bench):
    kept = shutil.copytree(bench.cache.path, bench.folder / "kept")
    write_tree(bench.source, {"a/b/two": "changed", "a/new": "22"})
    os.unlink(bench.source / "empty")

    def prepare():
        bench.cache.clear()
        shutil.copytree(kept, bench.cache.path, dirs_exist_ok=True)

    return saving(bench, lambda: bench.repo.pack(bench.source, name="work"), prepare)


def image_patch(bench):
    image = write_tree(bench.folder, {"disk": b"abc" * 49_152}) / "disk"
    bench.repo.pack(parts={"disk": image}, name="disk")
    bench.keep()
    with open(patch := bench.folder / "patch", "wb") as file:
        file.truncate(147_456)
        file.seek(8192)
        file.write(b"x" * 4096)
    return saving(bench, lambda: bench.repo.pack(sparse_diffs={"disk": patch}, name="disk"))


def gathering(bench):
    image_patch(bench)[1]()
    snapshot = resolve(bench.context, "disk").snapshot

    def gather():
        packs, call = mock.Mock(), Call(bench.context)
        packs.add_compressed = lambda data, length, kind: Frame(bytes(16), 0, len(data), length)
        chunks = Gather(call, [Reader(call, resolve(bench.context, "disk")).cursor.load()])
        chunks.move(snapshot.packs().keys(), packs)
        return chunks.placement(0)

    expected = gather()

    def check(placement):
        assert placement in (None, expected)

    return lambda: None, gather, check


def tar_import(bench):
    archive = bench.exported("work", format="tar")
    return saving(bench, lambda: bench.repo.import_(io.BytesIO(archive)), bench.cache.clear)


def bundle_import(bench):
    write_tree(bench.source, {"new": "new"})
    archive = bench.exported(bench.repo.pack(bench.source, parent="work"), format="vhs", base="work")
    return saving(bench, lambda: bench.repo.import_(io.BytesIO(archive)))


def restoring(bench, prepare):
    target = bench.folder / "target"
    os.unlink(bench.source / "x.o")
    saved = bench.repo.pack(bench.source)
    expected = fingerprint(bench.source)

    def start():
        shutil.rmtree(target, ignore_errors=True)
        prepare(saved, target)

    def restore():
        return bench.repo.restore(saved, target, overwrite=True)

    def check(restored):
        restored or restore()
        assert_same_tree(expected, target)

    return start, restore, check


def new_restore(bench):
    return restoring(bench, lambda saved, target: None)


def rollback(bench):
    def prepare(saved, target):
        bench.repo.restore(saved, target)
        os.unlink(target / "link")
        write_tree(target, {"a/one": "other", "extra/deep/file": "x", "link/file": "y"})

    return restoring(bench, prepare)


def lower_layers(bench):
    """Write an image, and read each of its files as the data layer would."""
    reader, hasher = (
        Reader(Call(bench.context), resolve(bench.context, "work")),
        bench.context.protection.hasher,
    )
    table = reader.cursor.load()
    frames = reader.frames.load(
        {Frame(*extent[5]) for row in range(len(table)) for extent in table.extents(row)}
    )

    def write_and_learn():
        image, objects = _core.write_erofs(table, hasher, bytes(16)), _core.Objects(hasher, 0)
        objects.learn(table, False)
        for frame, plain in frames.items():
            objects.hold(frame, plain)
            objects.preload(frame, b"")
        nodes = [objects.node(rest[:32]) for rest in image[0].split(b"redirect/")[1:]]
        return image, [(objects.find(node), objects.extents(node, 0, 1 << 30, 9)) for node in nodes]

    expected = write_and_learn()

    def check(result):
        assert result in (None, expected)

    return lambda: None, write_and_learn, check


SCENES = [
    lower_layers,
    first_pack,
    second_pack,
    image_patch,
    gathering,
    tar_import,
    bundle_import,
    new_restore,
    rollback,
]


def blocks_held(bench):
    """Once the pools' threads have ended, and so given up their batches."""
    bench.context.host.cpu.close()
    bench.context.close()
    gc.collect()
    return HELD.value, len(os.listdir("/proc/self/fd"))


@pytest.mark.parametrize("scene", SCENES)
def test_each_allocation_may_fail(tmp_path, scene):
    bench = Bench(tmp_path)
    start, act, check = scene(bench)
    gc.freeze()
    before, refusals = blocks_held(bench), 0
    for number in itertools.count(1):
        start()
        MADE.value, FAILING.value = 0, number
        try:
            result = act()
        except MemoryError:
            result = None
        finally:
            made, FAILING.value = MADE.value, 0
        refusals += result is None
        check(result)
        result = None
        assert blocks_held(bench) == before, f"allocation {number} leaked"
        if made < number:
            break
    print(f"{scene.__name__}: {number - 1} allocations, {refusals} MemoryErrors")
    assert refusals > number / 2
