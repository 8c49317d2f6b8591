"""The error of a call on several names, of which some failed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from vhs.errors import ConflictError, NotFoundError, VhsError
from vhs.runtime.messages import some_of


def partial_failure(failures: Mapping[str, VhsError], done: Sequence[str], verb: str) -> VhsError:
    """The gravest of the errors, saying also which names were `verb`, such as "made", and which not."""
    error = min(failures.values(), key=lambda error: isinstance(error, ConflictError | NotFoundError))
    if done or len(failures) > 1:
        outcome = f"failed: {some_of(list(failures))}; {verb}: {', '.join(done) or 'none'}"
        error.args = (f"{error} ({outcome})",)
    error.done = tuple(done)
    return error
