"""Results and errors as JSON, which `--json` prints and the HTTP API sends."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from vhs import errors
from vhs.errors import ConflictError, DamagedError, VhsError
from vhs.results import Snapshot
from vhs.value import Value


class Initialised(Value):
    repository: str
    created: bool
    encrypted: bool


class Released(Value):
    name: str
    released: bool = True


class Broken(Value):
    name: str
    broken: bool  # Whether there was a lease.


def with_config(snapshot: Snapshot) -> dict[str, object]:
    """Give what `show` prints. Nothing else prints a config."""
    return snapshot.as_dict() | {"config": snapshot.config}


def _default(value: object) -> object:
    if isinstance(value, Value):
        return value.as_dict()
    if isinstance(value, bytes):
        return value.hex()
    raise TypeError(type(value))


@cache
def _encoder() -> Callable[[object], str]:
    import json

    return json.JSONEncoder(default=_default, check_circular=False).encode


def json_line(value: object) -> str:
    return _encoder()(value) + "\n"


def failure_fields(error: VhsError) -> dict[str, object]:
    """Say what a call achieved or found before it failed, and why it failed."""
    fields: dict[str, object] = {}
    if isinstance(error, DamagedError) and (found := error.verification or error.restored):
        fields |= found.as_dict()
    if isinstance(error, ConflictError) and error.snapshot_id:
        fields["id"] = error.snapshot_id
    if isinstance(error, ConflictError) and error.conflicts:
        fields["conflicts"] = error.conflicts
    if error.done:
        fields["done"] = error.done
    public = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
    return fields | {"error": str(error), "error_type": public.__name__, "exit_status": error.exit_status}
