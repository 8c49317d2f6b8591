"""A scheduler that runs library calls one store call at a time, in the order that a test chooses."""

import threading
from typing import NamedTuple

from vhs.errors import StoreUnavailableError
from vhs.store.memory import MemoryStore


class Killed(BaseException):
    """The process is gone: none of its later store calls happens."""


class Stop(NamedTuple):
    """Just before the `count`th store call from now whose "verb key" starts with `call`."""

    call: str
    count: int = 1


class Actor:
    """One call on a thread of its own, which runs only while `advance` waits for it."""

    current = threading.local()

    def __init__(self, call, host):
        self.host = host
        self.done = False
        self.result = self.error = None
        self._call = call
        self._stop = None
        self._fate = None
        self._go, self._halted = threading.Semaphore(0), threading.Semaphore(0)
        threading.Thread(target=self._run, daemon=True).start()

    def advance(self, stop=None, fate=None):
        """Run to `stop`, or to the end. `fate` befalls the store call that it is paused at.

        "kill": it never happens. "fail": it takes effect, but raises. "lose": it takes effect, and the
        actor pauses again while its store has yet to find out whether it did.
        """
        if not self.done:
            self._stop, self._fate = stop, fate
            self._go.release()
            self._halted.acquire()
        return self

    def _run(self):
        Actor.current.actor = self
        self._go.acquire()
        try:
            self.result = self._call()
        except BaseException as error:
            self.error = error
        self.done = True
        self._halted.release()

    def _pause(self):
        self._stop = None
        self._halted.release()
        self._go.acquire()

    def perform(self, label, effect, on_lost_reply):
        if self._stop and label.startswith(self._stop.call):
            self._stop = self._stop._replace(count=self._stop.count - 1)
            if not self._stop.count:
                self._pause()
        if self._fate == "kill":
            raise Killed
        fate, self._fate = self._fate, None
        result = effect()
        if fate == "fail":
            raise StoreUnavailableError("the reply was lost")
        if fate == "lose":
            self._pause()
            return on_lost_reply(result)
        return result


class SteppedStore(MemoryStore):
    """A store in which every call of an actor is a step, as is each key of a listing or a deletion."""

    def __init__(self, remote, conditional_delete):
        super().__init__()
        self.remote = remote
        self._conditional_delete = conditional_delete

    def keys(self, prefixes):
        return [key for key in self._objects if key.startswith(prefixes)]

    def _step(self, verb, key, effect, on_lost_reply=lambda result: result):
        actor = getattr(Actor.current, "actor", None)
        return actor.perform(f"{verb} {key}", effect, on_lost_reply) if actor else effect()

    def read(self, key):
        return self._step("read", key, lambda: MemoryStore.read(self, key))

    def read_range(self, key, start, length):
        return self._step("read", key, lambda: MemoryStore.read_range(self, key, start, length))

    def put(self, key, parts):
        def write():
            MemoryStore.put(self, key, parts)

        self._step("put", key, write, lambda _: write())

    def swap(self, key, data, expected):
        def read_back(version):
            now = MemoryStore.read(self, key)
            return version if now and now.data == data else None

        return self._step("swap", key, lambda: MemoryStore.swap(self, key, data, expected), read_back)

    def remove(self, key, expected):
        def remove(_=None):
            return MemoryStore.remove(self, key, expected)

        return self._step("remove", key, remove, remove) if self._conditional_delete else None

    def delete(self, keys):
        for key in sorted(keys):
            self._step("delete", key, lambda key=key: MemoryStore.delete(self, [key]))

    def list(self, prefix, after=""):
        while item := self._step(
            "list", prefix, lambda at=after: next(MemoryStore.list(self, prefix, at), None)
        ):
            after = item.key
            yield item._replace(modified=0.0)  # By this store's clock, any pack is past any grace.


class InlinePool:
    """A pool that keeps all of a call on its actor's thread."""

    size = 1

    def submit(self, call):
        call()

    def close(self):
        pass
