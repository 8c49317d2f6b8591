"""Thin bundles, which are read by placing their snapshot over the base that a repository holds."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from vhs.archive.bundle.stores import StagingStore, open_beside, put_parent_stub, write_packs
from vhs.archive.output import scratch_file
from vhs.catalog.refs import Located, find_by_id
from vhs.context import Call, Repo
from vhs.copy.rekey import Rekeyer, find_rekeyed, have_same_ids
from vhs.copy.transfer import Transfer
from vhs.errors import NotFoundError
from vhs.format.bundles import Base
from vhs.format.protection import Protection
from vhs.format.snapshots import SnapshotRecord
from vhs.runtime.messages import printable


class _Resealed(Protection):
    """One protection's IDs under another's seal, so that an encrypted base is never on disk in the clear."""

    def __init__(self, ids: Protection, seal: Protection) -> None:
        self.id_key, self.gear, self.overhead = ids.id_key, ids.gear, seal.overhead
        self._seal = seal

    def seal(self, data: bytes, key: str, offset: int = 0) -> bytes:
        return self._seal.seal(data, key, offset)

    def unseal(self, stored: bytes | memoryview, key: str, offset: int = 0) -> bytes | memoryview:
        return self._seal.unseal(stored, key, offset)


def find_base(repo: Repo, bundle: Repo, base: Base, relatives: list[Located]) -> Located:
    """Find a thin bundle's base. `relatives` count too, since a name keeps a forgotten snapshot."""
    found = next((relative for relative in relatives if relative.snapshot.id == base.id), None)
    found = found or (find_by_id(repo, base.id) if have_same_ids(repo, bundle) else find_rekeyed(repo, *base))
    if found is None:
        raise NotFoundError(
            f"{printable(bundle.store.location)} is a thin bundle, and {printable(repo.store.location)} "
            f"lacks its base, snapshot {base.id}; import that first"
        )
    return found


@contextmanager
def completed(
    call: Call, bundle: Call, snapshot: SnapshotRecord, base: SnapshotRecord
) -> Iterator[tuple[Call, SnapshotRecord]]:
    """Give a repository in which all of a thin bundle's snapshot can be read, and its placement there."""
    repo, protection = call.repo, bundle.repo.protection
    same_ids = have_same_ids(repo, bundle.repo)
    if repo.protection.encrypted or same_ids:
        protection = _Resealed(protection, repo.protection)
    with scratch_file(repo) as (output, file):
        store = StagingStore(bundle.repo.store.location, output, file, behind=repo.store)
        with open_beside(call, store, bundle.repo.config, protection) as staged:
            holder, under = call, base
            if not same_ids:
                # The bundle names the base's pages and chunks by IDs that only hashing them again gives.
                holder = staged
                under = write_packs(staged, lambda packs: Rekeyer(call, staged, packs, ()).run(base))
            placed = write_packs(
                staged,
                lambda packs: Transfer(bundle, staged, packs, [under], holder, exhaustive=True).run(snapshot),
            )
            put_parent_stub(bundle.repo, staged.repo, snapshot)
            yield staged, placed
