"""One attempt at a save, as its producer sees it."""

from __future__ import annotations

from vhs.catalog.refs import Located, located_in, resolve
from vhs.catalog.roots import StoredRoot, key_of_name, read_root
from vhs.context import Call
from vhs.errors import ConflictError
from vhs.packs.writer import PackWriter
from vhs.save.options import SaveOptions
from vhs.save.reuse import Reuse


class Attempt:
    """Where new frames go, what need not be stored again, and the snapshots that the save starts from.

    `built_on` is shared with the save's other attempts.
    """

    def __init__(
        self, call: Call, options: SaveOptions, packs: PackWriter, reuse: Reuse, built_on: set[str]
    ) -> None:
        self.call = call
        self.packs = packs
        self.reuse = reuse
        self._built_on = built_on

        def read(key: str | None) -> StoredRoot | None:
            return read_root(call.repo, key) if key else None

        name = options.publication.name
        keys = [key_of_name(call.repo, name) if name else None, options.pin]
        self.name_root, pin = call.map_io(read, keys) if all(keys) else map(read, keys)
        self.pinned = located_in(pin) if pin else None
        self._name, self.named = name, located_in(self.name_root) if self.name_root else None
        self.parent = self.named if options.parent is None else self.resolve(options.parent)
        self.relatives = [*filter(None, [self.parent]), *(resolve(call.repo, base) for base in options.bases)]

    def resolve(self, ref: str) -> Located:
        """Find a snapshot. The name that is to move is read only once, so no other save can slip in."""
        return self.named if self.named and ref == self._name else resolve(self.call.repo, ref)

    def fixed_parent(self) -> Located | None:
        """Give the parent to a source that holds only changes to it, so cannot follow a name that moves."""
        if self.parent:
            self._built_on.add(self.parent.snapshot.id)
        if len(self._built_on) > 1:
            raise ConflictError(
                "the parent's name moved during the save; save again with its old ID as --parent"
            )
        return self.parent
