"""The last resort for a system call that hardly ever fails, such as `fstat`, and has no handler."""

from __future__ import annotations

import errno

from vhs.errors import NoSpaceError, VhsError
from vhs.runtime.messages import printable


def is_our_own(error: OSError) -> bool:
    """A caller's callback or file object must get its own errors back, and a closed pipe is no failure."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    module = trace.tb_frame.f_globals.get("__name__", "") if trace else ""
    return error.errno not in (None, errno.EPIPE) and module.startswith("vhs.")


def explain_stray(error: OSError) -> VhsError:
    what = printable(error.filename) if isinstance(error.filename, str | bytes) else "an open file"
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return NoSpaceError(f"cannot use {what}: {error.strerror}; free some space, and try again")
    return VhsError(f"cannot use {what}: {error.strerror}; check this host's disks and limits, and try again")
