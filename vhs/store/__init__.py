"""Places that keep objects: a folder, an S3 bucket, or memory. `protocol.Store` is what they share."""

from __future__ import annotations

import os

from vhs.store.location import URL_STORES, local_path
from vhs.store.protocol import ObjectInfo, Store, Versioned

__all__ = ["ObjectInfo", "Store", "Versioned", "open_store"]


def open_store(location: str) -> Store:
    """Return the store in a folder, in a bundle or at `s3://bucket/prefix`. This creates nothing."""
    path = local_path(location)
    if path is None:
        return URL_STORES[location.partition("://")[0].lower()](location)
    if os.path.isfile(path):
        from vhs.store.bundle import open_bundle

        if bundle := open_bundle(path):
            return bundle
    from vhs.store.local import LocalStore

    return LocalStore(path)
