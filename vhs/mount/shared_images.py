"""The images that a mount shows straight from its repository's data layer, by FUSE passthrough.

The kernel keeps one copy of an object's pages, so all mounts of the same bytes share those.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from vhs import _core
from vhs.format.paths import own_range
from vhs.mount import system
from vhs.mount.data.users import write_note
from vhs.mount.overlay import lower
from vhs.mount.overlay.choice import wanted_backend
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord
from vhs.runtime.messages import warn
from vhs.snapshot.images import images_in
from vhs.snapshot.reader import Reader

_KEY_IN_ALIAS = 200  # Bytes, which leave room for an object's name.


class SharedImage(NamedTuple):
    node: int
    file: int  # Its object, open.
    key: bytes
    alias: bytes  # The key under which the data layer notes its reads. Many snapshots have its own.


def sharing_problem() -> str | None:
    return "only root can pass a FUSE file through" if os.geteuid() else system.kernel_older_than(6, 9)


def warn_of_no_sharing(problem: str) -> None:
    warn(f"this mount's --read-only parts are cached apart from other mounts': {problem}")


def shareable(record: MountRecord, nodes: list[int]) -> list[int] | None:
    """Give the read-only nodes of a new mount, if this host can share their pages."""
    if not nodes or wanted_backend() == "fuse":
        return None
    if (problem := sharing_problem()) and record.read_only:
        warn_of_no_sharing(problem)
    return None if problem else nodes


@contextmanager
def shared_images(
    state: MountState, record: MountRecord, reader: Reader, serve_data: Callable[[MountState], None]
) -> Iterator[list[SharedImage]]:
    """Join the data layer, if a mount has images to share, and open their objects."""
    if not record.shared:
        yield []
        return
    files = reader.read(images_in)
    nodes = {files[node].key: node for node in record.shared if files[node].size}
    table = reader.read(lambda cursor: cursor.select(map(own_range, sorted(nodes))))
    joined = _core.object_names(table, reader.call.repo.protection.hasher)
    size = len(joined) // max(1, len(table))
    names = {table.key(row): joined[row * size : (row + 1) * size] for row in range(len(table))}
    aliases = {key: key[:_KEY_IN_ALIAS] + names[key] for key in nodes}
    contents = _core.Table()
    for alias, row in dict(sorted((aliases[key], table.lower_bound(key)) for key in nodes)).items():
        contents.extend(table, row, row + 1)
        contents.rename_last(alias)
    write_note(note := f"{state.folder}/note", reader.call.repo, record, reader.located, contents)
    with lower.joined(state, record, serve_data, reader.call.check, note):
        pass
    with ExitStack() as stack:
        shared, directory = [], os.fsencode(lower.lower_of(record).directory)
        for key, node in nodes.items():
            stack.callback(os.close, file := os.open(directory + b"/" + names[key], os.O_RDONLY))
            shared.append(SharedImage(node, file, key, aliases[key]))
        yield shared
