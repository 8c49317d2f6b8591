"""Real processes that save, fork and restore on one repository while two others collect with no grace."""

import json
import multiprocessing
import os
import random
import shutil
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import vhs
from tests.support.trees import noise, write_tree
from vhs.store import open_store

WRITERS = 3
COLLECTORS = 2
_KEPT = 3


def content_of(recipe):
    """A recipe gives each file a size and a seed. Seeds are few, so old content keeps coming back."""
    return {name: noise(size, seed) for name, (size, seed) in recipe.items()}


def assert_restores(repo, ref, recipe, target):
    repo.restore(ref, target)
    assert {file.name: file.read_bytes() for file in target.iterdir()} == content_of(recipe), ref
    shutil.rmtree(target)


def write(location, folder, number, seconds):
    """Run one writer, which any error ends. Return what it did, and the recipes that must still exist."""
    chance, name, done = random.Random(number), f"writer-{number}", Counter()
    recipe, history, forks = {}, [], {}
    with vhs.Repository.open(location, cache_dir=folder / "cache") as repo:
        end = time.monotonic() + seconds
        while time.monotonic() < end or len(history) <= _KEPT:
            edits = {
                f"f{chance.randrange(24)}": (chance.choice([3_000, 60_000, 400_000]), chance.randrange(60))
                for _ in range(6)
            }
            if chance.random() < 0.04:  # A save of more than one pack.
                edits["large"] = 10_000_000, chance.randrange(1000, 1 << 30)
            recipe = {**recipe, **edits}
            saved = repo.pack(write_tree(folder / "source", content_of(edits)), name=name)
            if not history:
                repo.name_set(name, keep_last=_KEPT)
            history.append((saved.id, recipe))
            done["saves"] += 1
            if chance.random() < 0.4:
                repo.fork(name, fork := f"{name}-fork-{done['forks']}")
                forks[fork] = recipe
                done["forks"] += 1
            if len(forks) > 2:
                del forks[oldest := next(iter(forks))]
                repo.name_delete(oldest)
            if chance.random() < 0.5:
                ref, wanted = chance.choice([*history[-_KEPT:], *forks.items()])
                with vhs.Repository.open(location, cache_dir=folder / "cold", cache_size=0) as cold:
                    assert_restores(cold, ref, wanted, folder / "target")
                done["restores"] += 1
    return done, {name: recipe, **dict(history[-_KEPT:]), **forks}


def collect(location, folder, stop):
    done = Counter()
    with vhs.Repository.open(location, cache_dir=folder / "cache") as repo:
        while not stop.exists():
            collected = repo.gc(grace="0s")
            done.update(
                gcs=1,
                packs_deleted=collected.packs_deleted,
                packs_compacted=collected.packs_compacted,
                writers_cleared=collected.writers_cleared,
            )
    return done


def bytes_under(location, prefix=""):
    store = open_store(os.fspath(location))
    try:
        return sum(item.size for item in store.list(prefix))
    finally:
        store.close()


def soak(location, folder: Path, seconds):
    """Return counts of what was done, and the size of the store over that of one save of all live files."""
    vhs.Repository.init(location).close()
    stop = folder / "stop"
    with ProcessPoolExecutor(WRITERS + COLLECTORS, multiprocessing.get_context("spawn")) as pool:
        collectors = [pool.submit(collect, location, folder / f"gc{n}", stop) for n in range(COLLECTORS)]
        writers = [pool.submit(write, location, folder / f"w{n}", n, seconds) for n in range(WRITERS)]
        try:
            outcomes = [writer.result() for writer in writers]
        finally:
            stop.touch()
        done = sum((collector.result() for collector in collectors), sum((d for d, _ in outcomes), Counter()))
    with vhs.Repository.open(location, cache_dir=folder / "cache") as repo:
        repo.gc(grace="0s")
        repo.verify(read_data=True)
        promised = {ref: recipe for _, recipes in outcomes for ref, recipe in recipes.items()}
        for ref, recipe in promised.items():
            assert_restores(repo, ref, recipe, folder / "target")
    with vhs.Repository.open(folder / "fresh", create=True, cache_dir=folder / "cache") as fresh:
        distinct = {f"{size}-{seed}": (size, seed) for r in promised.values() for size, seed in r.values()}
        live = fresh.pack(write_tree(folder / "live", content_of(distinct))).bytes_stored
    figures = {**done, "live_bytes": live, "stored_over_live": bytes_under(location) / live}
    print(json.dumps(figures))
    return figures
