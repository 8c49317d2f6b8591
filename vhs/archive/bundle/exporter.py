"""Writing a snapshot out as a bundle."""

from __future__ import annotations

from vhs.archive.bundle.stores import AppendingStore, context_beside, put_parent_stub, write_packs
from vhs.archive.output import Output
from vhs.catalog.markers import marker_keys
from vhs.catalog.refs import Located, read_through_moves
from vhs.catalog.roots import read_root
from vhs.context import Context
from vhs.copy.transfer import Transfer
from vhs.format import bundles, layout
from vhs.format.control import Control
from vhs.format.roots import Root
from vhs.format.snapshots import SnapshotRecord
from vhs.packs.writer import PackWriter
from vhs.runtime.job import Job


def export_bundle(context: Context, job: Job, located: Located, base: Located | None, output: Output) -> None:
    """The bundle has the repository's config, and so its IDs and its key."""
    own_key = layout.snapshot_key(located.snapshot.id)
    own = read_root(context, own_key).root
    store = AppendingStore("the bundle", output)
    output.write(bundles.HEADER)
    store.put(layout.CONFIG, [context.config.encode()])
    with context_beside(context, store, context.config, context.protection) as bundle:

        def transfer_over(offered: list[SnapshotRecord], packs: PackWriter) -> Transfer:
            return Transfer(context, bundle, job, packs, offered, offered_from=context, exhaustive=True)

        def send(packs: PackWriter) -> SnapshotRecord:
            def over(base: Located | None) -> SnapshotRecord:
                offered = [base.snapshot] if base else []
                return read_through_moves(
                    context, located, lambda now: transfer_over(offered, packs).run(now.snapshot)
                )

            return read_through_moves(context, base, over) if base else over(None)

        snapshot = write_packs(bundle, job, send)
        put_parent_stub(context, bundle, snapshot)
    root = Root(snapshot=snapshot, name=own.name, tags=own.tags, changed_ns=snapshot.time_ns)
    for key, data in ((layout.CONTROL, Control().encode()), (own_key, root.encode())):
        store.put(key, [context.protection.seal(data, key)])
    for key in marker_keys(context, snapshot, own.name):
        store.put(key, [])
    left_out = bundles.Base(base.snapshot.id, base.snapshot.time_ns) if base else None
    output.write(bundles.BundleIndex(snapshot_id=snapshot.id, base=left_out, objects=store.objects).encode())
