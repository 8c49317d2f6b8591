"""The rule for who may change a name that has a lease."""

from __future__ import annotations

import time

from vhs.arguments.durations import duration_text
from vhs.errors import ConflictError
from vhs.format.roots import Root


def admit(root: Root, name: str, token: bytes | None) -> Root:
    """Return the root to build a change on, or raise `ConflictError`. Call it inside the swap.

    A token is good until somebody else takes the name, however late it is. The clock only lets a writer
    without one take over, and that drops the old lease in the same swap.
    """
    if token is not None:
        if root.lease is None or root.lease.token != token:
            raise ConflictError(f"the lease on {name} was released, broken or taken over; acquire it again")
        return root
    if root.lease is None:
        return root
    left = root.lease.expires_ns - time.time_ns()
    if left > 0:
        raise ConflictError(
            f"the name {name} is leased to another writer for {duration_text(left)} more; "
            f"wait, give its token, or run `vhs lease break {name}`"
        )
    return root.replace(lease=None)
