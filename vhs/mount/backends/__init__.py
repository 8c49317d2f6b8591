"""The kinds of mount: the ways to put a snapshot on a directory."""

from vhs.mount.backends.images import Images
from vhs.mount.backends.protocol import Backend
from vhs.mount.backends.read_only import ReadOnly
from vhs.mount.backends.tree import ReadOnlyTree, Tree

# A new mount gets the first that suits it.
BACKENDS: dict[str, Backend] = {
    backend.kind: backend for backend in (ReadOnlyTree(), ReadOnly(), Images(), Tree())
}
BACKENDS["lower"] = BACKENDS["read-only"]  # For whoever names a lower layer's own directory.
