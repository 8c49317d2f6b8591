"""Writing a snapshot out as a bundle."""

from __future__ import annotations

from vhs.archive.bundle.stores import AppendingStore, open_beside, put_parent_stub, write_packs
from vhs.archive.output import Output
from vhs.catalog.markers import marker_keys
from vhs.catalog.refs import Located, read_through_moves
from vhs.catalog.roots import read_root
from vhs.context import Call
from vhs.copy.transfer import Transfer
from vhs.format import bundles, layout
from vhs.format.control import Control
from vhs.format.roots import Root
from vhs.format.snapshots import SnapshotRecord
from vhs.packs.writer import PackWriter


def export_bundle(call: Call, located: Located, base: Located | None, output: Output) -> None:
    """The bundle has the repository's config, and so its IDs and its key."""
    own_key = layout.snapshot_key(located.snapshot.id)
    own = read_root(call.repo, own_key).root
    store = AppendingStore("the bundle", output)
    output.write(bundles.HEADER)
    store.put(layout.CONFIG, [call.repo.config.encode()])
    with open_beside(call, store, call.repo.config, call.repo.protection) as bundle:

        def transfer_over(offered: list[SnapshotRecord], packs: PackWriter) -> Transfer:
            return Transfer(call, bundle, packs, offered, offered_from=call, exhaustive=True)

        def send(packs: PackWriter) -> SnapshotRecord:
            def over(base: Located | None) -> SnapshotRecord:
                offered = [base.snapshot] if base else []
                return read_through_moves(
                    call.repo, located, lambda now: transfer_over(offered, packs).run(now.snapshot)
                )

            return read_through_moves(call.repo, base, over) if base else over(None)

        snapshot = write_packs(bundle, send)
        put_parent_stub(call.repo, bundle.repo, snapshot)
    root = Root(snapshot=snapshot, name=own.name, tags=own.tags, changed_ns=snapshot.time_ns)
    for key, data in ((layout.CONTROL, Control().encode()), (own_key, root.encode())):
        store.put(key, [call.repo.protection.seal(data, key)])
    for key in marker_keys(call.repo.protection, snapshot, own.name):
        store.put(key, [])
    left_out = bundles.Base(base.snapshot.id, base.snapshot.time_ns) if base else None
    output.write(bundles.BundleIndex(snapshot_id=snapshot.id, base=left_out, objects=store.objects).encode())
