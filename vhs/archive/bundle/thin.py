"""Making a thin bundle readable, by placing its snapshot over the base that a repository holds."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from vhs.archive.bundle.stores import StagingStore, context_beside, put_parent_stub, write_packs
from vhs.archive.output import scratch_file
from vhs.catalog.refs import Located, find_by_id
from vhs.context import Context
from vhs.copy.rekey import Rekeyer, find_rekeyed, make_same_ids
from vhs.copy.transfer import Transfer
from vhs.errors import NotFoundError
from vhs.format.bundles import Base
from vhs.format.protection import Protection
from vhs.format.snapshots import SnapshotRecord
from vhs.runtime.job import Job
from vhs.runtime.messages import printable


class _Resealed(Protection):
    """One's IDs under another's seal, so that an encrypted base never lies on disk in the clear."""

    def __init__(self, ids: Protection, seal: Protection) -> None:
        self.id_key, self.gear, self.overhead = ids.id_key, ids.gear, seal.overhead
        self._seal = seal

    def seal(self, data: bytes, key: str, offset: int = 0) -> bytes:
        return self._seal.seal(data, key, offset)

    def unseal(self, stored: bytes | memoryview, key: str, offset: int = 0) -> bytes | memoryview:
        return self._seal.unseal(stored, key, offset)


def find_base(context: Context, bundle: Context, base: Base, relatives: list[Located]) -> Located:
    """`relatives` count too, since a name keeps a snapshot that has been forgotten."""
    found = next((relative for relative in relatives if relative.snapshot.id == base.id), None)
    found = found or (
        find_by_id(context, base.id) if make_same_ids(context, bundle) else find_rekeyed(context, *base)
    )
    if found is None:
        raise NotFoundError(
            f"{printable(bundle.store.location)} is a thin bundle, and {printable(context.store.location)} "
            f"lacks its base, snapshot {base.id}; import that first"
        )
    return found


@contextmanager
def completed(
    context: Context, job: Job, bundle: Context, snapshot: SnapshotRecord, base: SnapshotRecord
) -> Iterator[tuple[Context, SnapshotRecord]]:
    """Give a context in which all of the snapshot can be read, and its placement there."""
    protection = bundle.protection
    if context.protection.encrypted or make_same_ids(context, bundle):
        protection = _Resealed(bundle.protection, context.protection)
    with scratch_file(context) as (output, file):
        store = StagingStore(bundle.store.location, output, file, behind=context.store)
        with context_beside(context, store, bundle.config, protection) as staged:
            holder = context
            if not make_same_ids(context, bundle):
                # The bundle names the base's pages and chunks by IDs that only hashing them again gives.
                holder, original = staged, base
                base = write_packs(
                    staged, job, lambda packs: Rekeyer(context, staged, job, packs, ()).run(original)
                )
            placed = write_packs(
                staged,
                job,
                lambda packs: Transfer(bundle, staged, job, packs, [base], holder, exhaustive=True).run(
                    snapshot
                ),
            )
            put_parent_stub(bundle, staged, snapshot)
            yield staged, placed
