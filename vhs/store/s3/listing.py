"""Listings, a page at a time. botocore's paginator can neither vary the page size nor check the pages."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from vhs.store.protocol import ObjectInfo
from vhs.store.s3.connection import Connection
from vhs.store.s3.failures import Cause, Failure

# Most callers want only the first few keys, and should not pay for parsing a thousand. This stays
# above 256, the most folders in `packs/`, because SeaweedFS ends a listing at a page of emptied folders.
FIRST_PAGE_KEYS = 300
PAGE_KEYS = 1000


def list_objects(connection: Connection, prefix: str, after: str) -> Iterator[ObjectInfo]:
    """Yield every match, valid key or not, relative to the repository's prefix."""
    bucket, base = connection.address
    arguments: dict[str, Any] = {"Bucket": bucket, "Prefix": base + prefix, "MaxKeys": FIRST_PAGE_KEYS}
    if after and after >= prefix:
        if not after.startswith(prefix):
            return  # It sorts after every match.
        arguments["StartAfter"] = base + after
    while True:
        page = connection.call(lambda client: client.list_objects_v2(**arguments))
        # Taking a stray 200 for an empty listing would tell gc that there are no roots.
        if "IsTruncated" not in page:
            raise Failure(Cause.UNEXPECTED, "a listing that does not say whether it is complete")
        for entry in page.get("Contents", []):
            key, modified = entry["Key"][len(base) :], entry.get("LastModified")
            if key > after:
                seconds = modified.timestamp() if isinstance(modified, datetime) else 0.0
                yield ObjectInfo(key, entry["Size"], seconds)
        if not page["IsTruncated"]:  # A short page, even an empty one, need not be the last.
            return
        token = page.get("NextContinuationToken")
        if not token or token == arguments.get("ContinuationToken"):
            raise Failure(Cause.UNEXPECTED, "an incomplete listing with no way to go on")
        arguments.update(ContinuationToken=token, MaxKeys=PAGE_KEYS)
