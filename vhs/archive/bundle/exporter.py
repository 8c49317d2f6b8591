"""The export of a snapshot as a bundle."""

from __future__ import annotations

from vhs.archive.bundle.stores import AppendingStore, open_beside, put_parent_stub, write_packs
from vhs.archive.output import Output
from vhs.catalog.markers import marker_keys
from vhs.catalog.roots import read_root
from vhs.copy.transfer import Transfer
from vhs.format import bundles, layout
from vhs.format.control import Control
from vhs.format.roots import Root
from vhs.format.snapshots import SnapshotRecord
from vhs.manifest.cursor import Cursor
from vhs.packs.writer import PackWriter
from vhs.snapshot.reader import Reader


def export_bundle(reader: Reader, base: Reader | None, output: Output) -> None:
    """Write a bundle, thin if it has a `base`. It has the repository's config, and so its IDs and its key."""
    call, own_key = reader.call, layout.snapshot_key(reader.snapshot.id)
    own = read_root(call.repo, own_key).root
    store = AppendingStore("the bundle", output)
    output.write(bundles.HEADER)
    store.put(layout.CONFIG, [call.repo.config.encode()])
    with open_beside(call, store, call.repo.config, call.repo.protection) as bundle:

        def send(packs: PackWriter) -> SnapshotRecord:
            def transfer(_: Cursor) -> SnapshotRecord:
                offered = [base.snapshot] if base else []
                return Transfer(call, bundle, packs, offered, call, exhaustive=True).run(reader.snapshot)

            return reader.read(transfer, *filter(None, [base]))

        snapshot = write_packs(bundle, send)
        put_parent_stub(call.repo, bundle.repo, snapshot)
    root = Root(snapshot=snapshot, name=own.name, tags=own.tags, changed_ns=snapshot.time_ns)
    for key, data in ((layout.CONTROL, Control().encode()), (own_key, root.encode())):
        store.put(key, [call.repo.protection.seal(data, key)])
    for key in marker_keys(call.repo.protection, snapshot, own.name):
        store.put(key, [])
    left_out = bundles.Base(base.snapshot.id, base.snapshot.time_ns) if base else None
    output.write(bundles.BundleIndex(snapshot_id=snapshot.id, base=left_out, objects=store.objects).encode())
