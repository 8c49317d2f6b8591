"""Malformed arguments are refused before anything is written."""

from datetime import timedelta

import pytest

import vhs
from benchmarks.compare import fingerprint
from vhs.arguments.durations import duration_text, parse_duration

NAMES = ["", "-x", "a b", "../up", "é", "x" * 201, "abcdef", 7]
TAGS = [{"": "v"}, {"a=b": "v"}, {"k": "\n"}, {"k": 1}, ["k=v"]]
DURATIONS = [
    "",
    "30",
    "soon",
    "-1d",
    "1y",
    "d",
    "1..5h",
    "1h 2m",
    "²s",
    "9" * 400 + "d",
    -1,
    float("nan"),
    True,
]
CURSORS = ["", "zz", "6162", "names/base", 5]
TOKENS = ["", "abc", "g" * 32, 5]
COUNTS = [0, -1, "3", 1.5, True]

CALLS = {
    "fork": (NAMES, lambda repo, source, bad: repo.fork("base", "fine", bad)),
    "name set": (NAMES, lambda repo, source, bad: repo.name_set(bad, "base")),
    "name delete": (NAMES, lambda repo, source, bad: repo.name_delete("base", bad)),
    "lease": (NAMES, lambda repo, source, bad: repo.lease_acquire(bad)),
    "no names": ([[]], lambda repo, source, bad: repo.fork("base", bad)),
    "prefix": (["a*", "/", None], lambda repo, source, bad: repo.name_list(prefix=bad)),
    "forget": (["base", "abc", 7], lambda repo, source, bad: repo.forget(repo.show("base"), bad)),
    "fork's tags": (TAGS, lambda repo, source, bad: repo.fork("base", "fine", tags=bad)),
    "name's tags": (TAGS, lambda repo, source, bad: repo.name_set("base", "base", tags=bad)),
    "fork's expiry": (DURATIONS, lambda repo, source, bad: repo.fork("base", "fine", expires=bad)),
    "pack's expiry": (DURATIONS, lambda repo, source, bad: repo.pack(source, expires=bad)),
    "ttl": ([*DURATIONS, "0s"], lambda repo, source, bad: repo.lease_acquire("base", ttl=bad)),
    "wait": (DURATIONS, lambda repo, source, bad: repo.lease_acquire("base", wait=bad)),
    "keep last": (COUNTS, lambda repo, source, bad: repo.name_set("base", keep_last=bad)),
    "names' cursor": (CURSORS, lambda repo, source, bad: repo.name_list(cursor=bad)),
    "snapshots' cursor": (CURSORS, lambda repo, source, bad: repo.list(cursor=bad)),
    "token": (TOKENS, lambda repo, source, bad: repo.pack(source, name="base", lease=bad)),
    "token with no name": (["0" * 32], lambda repo, source, bad: repo.pack(source, lease=bad)),
    "grouping": (["tag", "tag:", "size", 1], lambda repo, source, bad: repo.du(by=bad)),
}


@pytest.mark.parametrize(("values", "call"), CALLS.values(), ids=CALLS)
def test_refused_before_anything_is_written(repo, source, tmp_path, values, call):
    repo.pack(source, name="base")
    (source / "new").write_text("would be stored")
    before = fingerprint(tmp_path / "repo")
    for bad in values:
        with pytest.raises(vhs.UsageError):
            call(repo, source, bad)
    assert fingerprint(tmp_path / "repo") == before


@pytest.mark.parametrize(
    ("given", "seconds", "shown"),
    [
        ("0", 0, "0s"),
        ("250ms", 0.25, "250ms"),
        ("90s", 90, "1m30s"),
        ("1.5h", 5400, "1h30m"),
        ("1d5s", 86405, "1d"),
        ("2w", 14 * 86400, "14d"),
        (2.5, 2.5, "2s"),
        (timedelta(minutes=5), 300, "5m"),
    ],
)
def test_durations(given, seconds, shown):
    assert parse_duration(given, "it") == seconds * 10**9
    assert duration_text(parse_duration(given, "it")) == shown
