"""What a mount leaves in its data layer's folder, so that this server and any later one can find its data."""

from __future__ import annotations

import os

from vhs import _core
from vhs.catalog.refs import Located
from vhs.catalog.roots import StoredRoot
from vhs.context import Repo
from vhs.format import layout, wire
from vhs.format.protection import Protection
from vhs.format.snapshots import SnapshotRecord
from vhs.manifest.pages import malformed
from vhs.mount.state.record import MountRecord
from vhs.value import Value

_MAGIC = b"VHSU"
_WHAT = "a tree's note to its data layer"


class User(Value):
    located: Located
    base: str  # Trees on one base have most of their contents in common.
    changed: _core.Table  # Entries that the base lacks, which spare a look at the manifest.

    def encode(self, protection: Protection) -> bytes:
        snapshot, pages, position = self.located.snapshot, [], (0, 0)
        while position[0] < len(self.changed):
            content, placement, _, key, offset, _, _, position = self.changed.encode_page(position)
            pages.append(b"".join(map(wire.string, (content, placement, key))) + wire.number(offset))
        strings = (
            snapshot.identity,
            snapshot.placement(),
            self.located.holder.key.encode(),
            self.base.encode(),
        )
        body = b"".join(map(wire.string, strings)) + wire.sequence(pages)
        return protection.seal(wire.wrap(_MAGIC, body), _MAGIC.decode())

    @staticmethod
    def decode(protection: Protection, stored: bytes) -> User:
        body = wire.unwrap(_MAGIC, bytes(protection.unseal(stored, _MAGIC.decode())), _WHAT)
        snapshot = SnapshotRecord.decode(body.string(), body.string(), protection, _WHAT)
        located, base = Located(snapshot=snapshot, holder=StoredRoot(key=body.text())), body.text()
        changed = _core.Table()
        try:
            for _ in body.count():
                changed.add_page(body.string(), body.string(), body.string(), body.number())
        except _core.Failure as failure:
            raise malformed(failure, _WHAT) from None
        return User(located=located, base=base, changed=changed)


def write_note(path: str, repo: Repo, record: MountRecord, located: Located, changed: _core.Table) -> None:
    if record.pin:
        located = located.replace(holder=StoredRoot(key=layout.PINS + record.pin))
    user = User(located=located, base=record.base or "", changed=changed)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(user.encode(repo.protection))
