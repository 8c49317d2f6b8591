"""What a save reads, opened: a directory, a file, a block device, or several as named parts."""

from __future__ import annotations

import os
import stat
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from vhs import _core
from vhs.arguments.checks import whole_number
from vhs.arguments.host_paths import explaining_input, host_path
from vhs.cache.stats import Origin, trust_of
from vhs.errors import SourceError, UsageError, wrong_value
from vhs.format.paths import AnyPath, is_valid_name
from vhs.runtime.messages import printable, some_of
from vhs.value import Value

_MOST_PID = (1 << 31) - 1


class Sources(Value):
    """The descriptors of a save's sources, which are open for as long as `open_sources` lasts."""

    origins: list[Origin]
    paths: Mapping[bytes, bytes]  # As the user gave them, by origin.
    file_name: bytes  # Set if the whole snapshot is one file.

    def host_path(self, path: bytes) -> bytes:
        """Give the host's path for a path in the snapshot."""
        name, _, rest = (b"", b"", path) if b"" in self.paths else path.partition(b"/")
        return os.path.join(self.paths.get(name, b""), rest) if rest else self.paths.get(name, b".")

    def with_parts(self, others: Sources | None) -> Sources:
        """Give these parts with some others, which replace those that have their names."""
        if not others:
            return self
        origins = [origin for origin in self.origins if origin[0] not in others.paths]
        paths = {**self.paths, **others.paths}
        return Sources(origins=sorted(origins + others.origins), paths=paths, file_name=b"")

    def warn_if_mounted(self, frozen_device: bytes | None) -> None:
        for name, file, _ in self.origins:
            if not stat.S_ISDIR((status := os.fstat(file)).st_mode):
                from vhs.save.sources.mounted_images import warn_if_mounted

                warn_if_mounted(status, self.paths[name], frozen_device)


class Parts(Value):
    """What a save was told of its named parts."""

    paths: Mapping[str, str] = {}  # On the host. Those of sparse diffs are among them.
    sparse_diffs: tuple[str, ...] = ()
    mapped_by: Mapping[bytes, int] = {}

    def __bool__(self) -> bool:
        return bool(self.paths or self.mapped_by)

    def check_mapped(self, names: Collection[bytes]) -> None:
        """Raise unless each part that a process is said to map is among a save's `names`."""
        for name in self.mapped_by.keys() - names:
            known = (
                f"its parts are {some_of(sorted(map(os.fsdecode, names)))}" if any(names) else "it has none"
            )
            raise wrong_value(
                os.fsdecode(name),
                f"--mapped-by names '{printable(name)}', which is no part of this save; {known}",
            )


def all_parts(
    parts: Mapping[str, AnyPath] | None,
    sparse_diffs: Mapping[str, AnyPath] | None,
    mapped_by: Mapping[str, int] | None,
) -> Parts:
    for name in sparse_diffs or ():
        if name in (parts or ()):
            raise wrong_value(name, f"'{printable(name)}' names both a part and a sparse diff; give it once")
        if name in (mapped_by or ()):
            raise wrong_value(name, f"'{printable(name)}' has both a sparse diff and --mapped-by; give one")
    return Parts(
        paths={name: host_path(path) for name, path in {**(parts or {}), **(sparse_diffs or {})}.items()},
        sparse_diffs=tuple(sparse_diffs or ()),
        mapped_by={
            os.fsencode(name): whole_number(pid, "a process ID", 1, _MOST_PID)
            for name, pid in (mapped_by or {}).items()
        },
    )


@contextmanager
def open_sources(source: AnyPath | None, parts: Mapping[str, AnyPath] | None) -> Iterator[Sources]:
    if (source is None) == (not parts):
        raise UsageError(
            "give either a source, or parts and sparse diffs, to save; only a mount of images can have both"
        )
    paths = {b"": os.fsencode(source)} if source is not None else _part_paths(parts or {})
    with ExitStack() as stack:
        origins = []
        file_name = b""
        for name, path in sorted(paths.items()):
            file = _open(path)
            stack.callback(os.close, file)
            try:
                is_directory = stat.S_ISDIR(os.fstat(file).st_mode)
            except OSError as error:
                raise SourceError(f"cannot read {printable(path)}: {error.strerror}") from error
            if not name and not is_directory:
                name = file_name = os.path.basename(path)
                paths = {name: path}
            origins.append((name, file, trust_of(file) if is_directory else _core.TRUST_NEVER))
        yield Sources(origins=origins, paths=paths, file_name=file_name)


def _part_paths(parts: Mapping[str, AnyPath]) -> dict[bytes, bytes]:
    for name in parts:
        if not is_valid_name(os.fsencode(name)):
            raise wrong_value(
                name, f"'{printable(name)}' cannot name a part: use one file name, with no slash"
            )
    return {os.fsencode(name): os.fsencode(path) for name, path in parts.items()}


def _open(path: bytes) -> int:
    """Open a source. The path itself is the user's choice, so a symlink in it is followed."""
    with explaining_input("save", path):
        mode = os.stat(path).st_mode  # First, since merely opening some devices has effects.
        if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode) or stat.S_ISBLK(mode)):
            raise SourceError(
                f"cannot save {printable(path)}: it is not a directory, a file or a block device"
            )
        # A mounted file system, or a VM, writes to a device past the device's own page cache.
        uncached = os.O_DIRECT if stat.S_ISBLK(mode) else 0
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | uncached)
