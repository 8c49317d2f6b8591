"""Places that keep objects: a folder, an S3 bucket, or memory. `protocol.Store` is what they share."""

from __future__ import annotations

import os

from vhs.errors import UsageError
from vhs.store.protocol import ObjectInfo, Store, Versioned

__all__ = ["ObjectInfo", "Store", "Versioned", "open_store"]


def open_store(location: str) -> Store:
    """Return the store in a folder, in a bundle or at `s3://bucket/prefix`. This creates nothing."""
    scheme, separator, _ = location.partition("://")
    if not separator or "/" in scheme:
        if os.path.isfile(location):
            from vhs.store.bundle import open_bundle

            if bundle := open_bundle(location):
                return bundle
        from vhs.store.local import LocalStore

        return LocalStore(location)
    if scheme.lower() == "s3":
        from vhs.store.s3 import S3Store

        return S3Store(location)
    # The rest of the URL stays out of the message, since it may hold a password.
    raise UsageError(f"{scheme + '://'!r} is not a kind of repository; give a path or s3://bucket/prefix")
