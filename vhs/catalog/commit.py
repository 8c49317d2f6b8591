"""The writer's half of the protocol that lets commits run beside gc. spec/FORMAT.md has steps W1 to W5."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Self

from vhs.catalog.roots import StoredRoot, read_control, read_root, swap_control, update_root
from vhs.context import Repo
from vhs.errors import VhsError
from vhs.format.control import Control
from vhs.format.limits import MAX_INTENDED_PACKS
from vhs.format.roots import Intent, Root
from vhs.format.snapshots import SnapshotRecord

# Crashed writers leave intents behind. Past this many the oldest goes, which at worst makes it retry.
_MAX_INTENTS = 32


class PacksLostError(Exception):
    """Packs that a commit needs cannot be used. The writer must start again without them."""

    def __init__(self, packs: Iterable[bytes] = (), cache_was_wrong: bool = False) -> None:
        self.packs = frozenset(packs)
        self.cache_was_wrong = cache_was_wrong


class _FencedError(Exception):
    """Somebody removed this writer's intent."""


class Commit:
    """One writer's steps: `declare` in each root, then `confirm` once, then `make_live` in each.

    Only `vhs.catalog.publish` takes them. Different roots may be on different threads at once. Leaving the
    block withdraws the intents that did not go live.
    """

    def __init__(self, repo: Repo, writer: bytes, packs: Iterable[bytes], stamp: int) -> None:
        self._repo = repo
        self._intent = Intent(writer=writer, time_ns=time.time_ns(), packs=frozenset(packs))
        self._stamp = stamp
        self._declared: dict[str, StoredRoot] = {}
        self._published: dict[str, StoredRoot] = {}
        self.was_fenced = False  # If so, gc may have taken this writer for dead and cleared up after it.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with suppress(VhsError):  # gc clears intents that stay.
            for seen in self._declared.values():
                update_root(self._repo, seen, self._withdrawn)

    def declare(self, seen: StoredRoot) -> None:
        """W2: add this writer's intent to a root."""

        def add_intent(root: Root) -> Root:
            if self._intent in root.intents:
                return root  # Our own write, whose reply was lost.
            intents = (*self._withdrawn(root).intents[1 - _MAX_INTENTS :], self._intent)
            while len(intents) > 1 and sum(len(intent.packs) for intent in intents) > MAX_INTENDED_PACKS:
                intents = intents[1:]
            return root.replace(intents=intents)

        self._published.pop(seen.key, None)
        self._declared[seen.key] = update_root(self._repo, seen, add_intent)

    def confirm(self) -> Control:
        """W3 and W4: check the packs against gc, which from then on spares them while an intent stands."""
        packs = self._intent.packs
        while True:
            control, version = read_control(self._repo)
            self._check_not_doomed(control)
            if packs.isdisjoint(control.condemned) or self._rescue(control, version):
                return control

    def _check_not_doomed(self, control: Control) -> None:
        lost = self._intent.packs & control.unusable()
        if lost or self._stamp < control.horizon:
            raise PacksLostError(lost)

    def _rescue(self, control: Control, version: str) -> bool:
        spared = control.replace(condemned=control.condemned - self._intent.packs)
        return swap_control(self._repo, spared, version) is not None

    def make_live(self, key: str, snapshot: SnapshotRecord, change: Callable[[Root], Root]) -> StoredRoot:
        """W5: swap the intent for the snapshot, once the packs are durable. It may be repeated."""

        def swapped(root: Root) -> Root:
            withdrawn = self._withdrawn(root)
            if withdrawn is not root:
                return change(withdrawn).replace(snapshot=snapshot)
            if root.snapshot == snapshot and change(root) == root:
                return root  # Our own write, whose reply was lost.
            raise _FencedError

        while key not in self._published:
            try:
                self._published[key] = update_root(self._repo, self._declared[key], swapped)
            except _FencedError:
                self.was_fenced = True
                self.declare(read_root(self._repo, key))
                self.confirm()
        self._declared.pop(key, None)
        return self._published[key]

    def _withdrawn(self, root: Root) -> Root:
        others = tuple(intent for intent in root.intents if intent.writer != self._intent.writer)
        return root if len(others) == len(root.intents) else root.replace(intents=others)
