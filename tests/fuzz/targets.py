"""Every fuzz target. Given a `Bench`, each returns its seeds and a function that takes one input."""

from contextlib import suppress

from tests.fuzz import (
    archive_targets,
    cache_targets,
    format_targets,
    history_targets,
    host_targets,
    http_targets,
    layer_targets,
    mount_targets,
    registry_targets,
    store_targets,
    typed_targets,
)
from vhs.errors import VhsError

TARGETS = {
    target.__name__: target
    for module in (
        format_targets,
        cache_targets,
        archive_targets,
        mount_targets,
        layer_targets,
        history_targets,
        host_targets,
        http_targets,
        registry_targets,
        store_targets,
        typed_targets,
    )
    for target in module.TARGETS
}


def survive(run, data):
    """Run a target, whose parser may return, or raise a `VhsError`."""
    with suppress(VhsError):
        run(data)
