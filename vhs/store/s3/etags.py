"""ETags, which stores and the proxies before them spell in several ways. None is taken for a checksum."""

from __future__ import annotations

import enum


def version_of(etag: str) -> str:
    """Normalise an ETag to the strong form, in quotes. No ETag gives an empty version."""
    opaque = etag.removeprefix("W/").strip('"')
    return opaque and f'"{opaque}"'


class ETagForm(enum.Enum):
    """How a store wants an ETag in If-Match. The standard's way comes first."""

    QUOTED = '"{}"'
    BARE = "{}"
    WEAK = 'W/"{}"'

    def spell(self, version: str) -> str:
        return self.value.format(version.strip('"'))
