"""Hosts that share two repositories, what they have been promised, and the check that it still holds."""

import io
import os
import random
import shutil
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import vhs
from tests.catalog.model.images import OneImage
from tests.catalog.model.scheduling import Actor, InlinePool, Killed, SteppedStore
from tests.support.trees import noise
from vhs.cache.folder import CacheFolder
from vhs.catalog.roots import read_control, read_root
from vhs.context import Host
from vhs.format import layout

HOSTS = 3
_TICK_NS = 1000


class LossError(AssertionError):
    """Invariant 1 does not hold."""


def tree_of(files):
    """Make a tree with a file for each letter, the same wherever it appears, so that trees share chunks."""
    return {letter: noise(2000, ord(letter)) for letter in files}


def read_tree(path):
    return {file.name: file.read_bytes() for file in path.iterdir()}


class World:
    """The hosts, with their own randomness and time, so that the same steps have the same effects."""

    def __init__(self, remote=False, conditional_delete=True, forgetful=False, small_packs=False):
        self._exit = ExitStack()
        self._folder = Path(self._exit.enter_context(tempfile.TemporaryDirectory()))
        self._serial = 0
        self._now = 1_800_000_000 * 10**9
        self.clocks = [0] * HOSTS  # How far ahead each host is, in seconds.
        settings = {
            "os.urandom": random.Random(0).randbytes,
            "time.time_ns": self._time_ns,
            "time.sleep": lambda seconds, sleep=time.sleep: sleep(0),
            "vhs.catalog.reservation.HEARTBEAT_SECONDS": 1e6,
            "vhs.gc.stalled_writers.STALL_SECONDS": 0,
            "vhs.cache.frames._WAIT_SECONDS": 0,
            "vhs.archive.registry.pull.Registry": lambda _, image, __: OneImage(image, tree_of(image.tag)),
        }
        if forgetful:
            settings["vhs.gc.sweep._REMEMBERED_EPOCHS"] = 0
        if small_packs:  # So that saves reserve their packs, and copies leave receipts.
            settings["vhs.packs.writer.PACK_SIZE"] = 1
            settings["vhs.copy.receipts._WORTH_LOOKING"] = 1
        for target, value in settings.items():
            self._exit.enter_context(patch(target, value))
        self.stores = [SteppedStore(remote, conditional_delete) for _ in range(2)]
        self._hosts = [[self._open(store, f"host{n}") for store in self.stores] for n in range(HOSTS)]
        self.actors = []
        self.saved = {}  # By (repository, ID): its files and the name it was saved under.
        self.names = set()  # (repository, name), once acknowledged.
        self.given_up = set()  # (repository, ID or name) that somebody has set about removing.
        self.purged = set()  # (repository, file) that somebody has set about purging.
        self._times = {}  # By ID.
        self.tokens = {}
        self._restored = set()

    def close(self):
        for actor in self.actors:
            actor.advance(fate="kill")
        self._exit.close()

    def _time_ns(self):
        actor = getattr(Actor.current, "actor", None)
        self._now += _TICK_NS
        return self._now + (self.clocks[actor.host] * 10**9 if actor else 0)

    def _path(self):
        self._serial += 1
        return self._folder / str(self._serial)

    def _open(self, store, cache):
        repository = vhs.Repository(store, True, Host(CacheFolder.configured(self._folder / cache), 1))
        with repository._call() as call:
            call.host.cpu = call.repo.io = InlinePool()
        return repository

    def repository(self, host, where):
        return self._hosts[host][where]

    def start(self, host, where, operation, *arguments):
        """An actor that has not yet run. `operation` is one of the methods below."""
        repository = self.repository(host, where)
        actor = Actor(lambda: getattr(self, operation)(repository, where, *arguments), host)
        self.actors.append(actor)
        return actor

    def run(self, *what):
        actor = self.start(*what).advance()
        if actor.error:
            raise actor.error
        return actor.result

    def pack(self, repository, where, files, name=None, expires=None):
        source = self._path()
        source.mkdir()
        for letter, content in tree_of(files).items():
            (source / letter).write_bytes(content)
            os.utime(source / letter, ns=(0, 0))
        os.utime(source, ns=(0, 0))
        lease = self.tokens.get((repository, name))
        saved = self._saved_as(
            where, name, lambda: repository.pack(source, name=name, expires=expires, lease=lease, rehash=True)
        )
        if saved:
            self.saved[where, saved] = files, name
            self.given_up |= {(where, saved), (1 - where, saved)} if expires else set()
        return saved

    def pull(self, repository, where, files, name=None):
        """A second pull of an image takes the manifest of the first, if gc has not."""
        image, lease = f"{OneImage.address}:{files}", self.tokens.get((repository, name))
        if saved := self._saved_as(where, name, lambda: repository.import_(image, name=name, lease=lease)):
            self.saved[where, saved] = files, name
        return saved

    def _saved_as(self, where, name, save):
        """Give the ID of what a save has left, even in a conflict."""
        try:
            saved = save().id
        except vhs.ConflictError as conflict:
            return conflict.snapshot_id
        self.names |= {(where, name)} if name else set()
        return saved

    def _chosen(self, where, ref):
        """A name, or a number that picks one of the snapshots that were acknowledged."""
        ids = [saved for there, saved in self.saved if there == where]
        return ref if isinstance(ref, str) else ids[-1 - ref % len(ids)] if ids else "nothing"

    def edit(self, repository, where, ref, files, name=None):
        source, lease = repository.show(self._chosen(where, ref)), self.tokens.get((repository, name))
        put = {letter: io.BytesIO(content) for letter, content in tree_of(files).items()}
        saved = self._saved_as(where, name, lambda: repository.edit(source, put=put, name=name, lease=lease))
        if saved and (where, source.id) in self.saved:
            self.saved[where, saved] = self.saved[where, source.id][0] + files, name
        return saved

    def graft(self, repository, where, ref, donor, name=None):
        source, other = (repository.show(self._chosen(where, each)) for each in (ref, donor))
        options = {"graft": {".": other}, "name": name, "lease": self.tokens.get((repository, name))}
        saved = self._saved_as(where, name, lambda: repository.edit(source, **options))
        if saved and (where, other.id) in self.saved:
            self.saved[where, saved] = self.saved[where, other.id][0], name

    def merge(self, repository, where, refs, name=None, verb="merge"):
        old, ours, theirs = three = [repository.show(self._chosen(where, ref)) for ref in refs]
        sides = {"theirs": theirs, "ancestor": old} if verb == "merge" else {"onto": theirs, "from_": old}
        options = sides | {"name": name, "lease": self.tokens.get((repository, name))}
        saved = self._saved_as(where, name, lambda: getattr(repository, verb)(ours, **options))
        if saved and all((where, each.id) in self.saved for each in three):
            a, b, c = (set(self.saved[where, each.id][0]) for each in three)
            self.saved[where, saved] = "".join(b & c | (b | c) - a), name

    def purge(self, repository, where, letter):
        self.purged.add((where, letter))
        repository.purge(letter)

    def configure(self, repository, where, ref, name):
        source = repository.show(self._chosen(where, ref))
        (fork,) = repository.fork(source, name, env={"NAME": name})
        self.names.add((where, name))
        if (where, source.id) in self.saved and fork.id != source.id:
            self.saved[where, fork.id] = self.saved[where, source.id][0], name

    def fork(self, repository, where, ref, name):
        repository.fork(self._chosen(where, ref), name)
        self.names.add((where, name))

    def move(self, repository, where, ref, name):
        repository.name_set(name, self._chosen(where, ref), lease=self.tokens.get((repository, name)))
        self.names.add((where, name))

    def adopt(self, repository, where, ref, name):
        source, lease = repository.show(self._chosen(where, ref)), self.tokens.get((repository, name))
        adopted = repository.name_set(name, source, adopt=True, lease=lease).id
        self.names.add((where, name))
        if (where, source.id) in self.saved:
            self.saved[where, adopted] = self.saved[where, source.id][0], name
        return adopted

    def delete(self, repository, where, name):
        self.given_up.add((where, name))
        repository.name_delete(name)

    def forget(self, repository, where, ref):
        self.given_up.add((where, chosen := self._chosen(where, ref)))
        repository.forget(chosen)

    def acquire(self, repository, where, name):
        self.tokens[repository, name] = repository.lease_acquire(name, ttl="5m").token

    def release(self, repository, where, name):
        if token := self.tokens.pop((repository, name), None):
            repository.lease_release(name, token)

    def copy(self, repository, where, ref):
        other = next(pair[1 - where] for pair in self._hosts if pair[where] is repository)
        (copied,) = repository.copy(self._chosen(where, ref), to=other).items
        if (where, copied.id) in self.saved:
            self.saved[1 - where, copied.id] = self.saved[where, copied.id]
        self.names |= {(1 - where, copied.name)} if copied.name else set()

    def gc(self, repository, where, grace="0s", thorough=False):
        return repository.gc(grace=grace, thorough=thorough)

    def restore(self, repository, where, ref):
        chosen = self._chosen(where, ref)
        try:
            self._restore(repository, where, chosen)
        except vhs.NotFoundError:
            if (
                (where, chosen) in self.saved
                and self._is_promised(where, chosen)
                and not self._may_go(where, chosen)
            ):
                raise LossError(f"{chosen} was not found") from None

    def _restore(self, repository, where, ref):
        target = self._path()
        restored = repository.restore(ref, target)
        found = read_tree(target)
        shutil.rmtree(target)
        files, _ = self.saved.get((where, restored.id), (found, None))
        if found != tree_of(files):
            raise LossError(f"{ref} has the wrong content")

    def _is_promised(self, where, saved):
        return self.given_up.isdisjoint([(where, saved), (where, self.saved[where, saved][1])])

    def _may_go(self, where, saved):
        """Name the files that a purge may take out of a snapshot, by replacing it."""
        return {letter for letter in self.saved[where, saved][0] if (where, letter) in self.purged}

    def _is_replaced(self, where, saved, listed):
        """Tell whether a snapshot of the same time has all of its files but some that were purged."""
        files, may_go = set(self.saved[where, saved][0]), self._may_go(where, saved)
        for snapshot in listed if may_go else ():
            if snapshot.time_ns == self._times.get(saved, snapshot.time_ns):
                found = {entry.path for entry in self._open(self.stores[where], "check").ls(snapshot.id)}
                if files - may_go <= found < files:
                    return True
        return False

    def check(self):
        """All that was promised is in a root, and whatever is in a root restores from an empty cache."""
        for actor in [actor for actor in self.actors if actor.done]:
            self.actors.remove(actor)
            if isinstance(actor.error, vhs.DamagedError):
                raise LossError(str(actor.error)) from actor.error
            if actor.error and not isinstance(actor.error, vhs.VhsError | Killed):
                raise actor.error
        for where in range(len(self.stores)):
            held = self._check_roots(where)
            listed = [snapshot for key, snapshot in held.items() if key.startswith(layout.SNAPSHOTS)]
            self._times.update((snapshot.id, snapshot.time_ns) for snapshot in listed)
            ids = [saved for at, saved in self.saved if at == where and self._is_promised(at, saved)]
            gone = [saved for saved in ids if layout.snapshot_key(saved) not in held]
            promised = [
                *(
                    layout.snapshot_key(saved)
                    for saved in gone
                    if not self._is_replaced(where, saved, listed)
                ),
                *(layout.name_key(name) for at, name in self.names - self.given_up if at == where),
            ]
            if missing := set(promised) - held.keys():
                raise LossError(f"these roots are gone: {missing}")

    def _check_roots(self, where):
        store = self.stores[where]
        opened = self._hosts[0][where]._repo
        remembered = opened.last_control
        usable = {layout.pack_of(key) for key in store.keys(layout.PACKS)}
        usable -= read_control(opened)[0].doomed_packs()
        opened.last_control = remembered  # Looking must not refresh a host's view.
        held = {}
        for key in store.keys(layout.ROOT_PREFIXES):
            if snapshot := read_root(opened, key).root.snapshot:
                held[key] = snapshot
                if not snapshot.packs().keys() <= usable:
                    raise LossError(f"{key} needs a pack that is doomed or gone")
                # Packs never change, so a placement that has restored once does while they last.
                if (where, snapshot.manifest) not in self._restored:
                    self._restore(self._open(store, self._path().name), where, key.partition("/")[2])
                    self._restored.add((where, snapshot.manifest))
        return held
