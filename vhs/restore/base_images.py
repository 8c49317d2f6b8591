"""The restore of an image as a reflink of a cached relative, plus the chunks that differ."""

from __future__ import annotations

import os
import stat
from contextlib import ExitStack, suppress
from typing import NamedTuple

from vhs import _core
from vhs.cache.images import ImageCache
from vhs.context import Repo

_WORTH_CHECKING = 0.25  # Shares of an image that a cached one has.
_GOOD_ENOUGH = 0.75


class _Image(NamedTuple):
    entry: int
    name: bytes
    sketch: bytes
    base: bytes  # The sketch of the cached image that was offered for it, if any.
    likeness: float


class BaseImages:
    """Cached images for a target to clone, open in `stack`. Make it between `reconcile` and `compare`."""

    def __init__(
        self,
        repo: Repo,
        target: _core.Target,
        images: list[tuple[int, bytes, bytes]],
        directory: int,
        stack: ExitStack,
    ) -> None:
        self._cache = ImageCache(repo.host.cache, repo.scope)
        self._target = target
        self._directory = directory
        self._images: list[_Image] = []
        # An encrypted repository's data is never in the cache as plain bytes.
        if repo.protection.encrypted or not self._cache.can_clone_into(directory):
            return
        for entry, name, sketch in images:
            likeness, base = self._cache.closest(sketch)
            donor = self._cache.open(base) if likeness >= _WORTH_CHECKING else None
            if donor is not None:
                stack.callback(os.close, donor)
                target.set_donor(entry, donor)
            self._images.append(_Image(entry, name, sketch, b"" if donor is None else base, likeness))

    def remember(self) -> None:
        """Cache the images that the cache served badly. Call it once the restore is complete."""
        for image in self._images:
            present, total = self._target.present_bytes(image.entry)
            if present >= total * _GOOD_ENOUGH:
                continue
            if image.base and present < total * image.likeness / 2:  # It is not what its name says.
                self._cache.delete(image.base)
            with suppress(OSError):
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
                file = os.open(image.name, flags, dir_fd=self._directory)
                try:
                    if stat.S_ISREG(os.fstat(file).st_mode):
                        self._cache.add(image.sketch, file)
                finally:
                    os.close(file)
