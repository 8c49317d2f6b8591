"""The matching of platforms such as `linux/arm64/v8`, which have several spellings each."""

from __future__ import annotations

import os
from enum import IntEnum

_ARCHITECTURES = {
    "aarch64": ["arm64"],
    "armel": ["arm", "v6"],
    "armhf": ["arm", "v7"],
    "armv6l": ["arm", "v6"],
    "armv7l": ["arm", "v7"],
    "i386": ["386"],
    "i686": ["386"],
    "x86-64": ["amd64"],
    "x86_64": ["amd64"],
}
_DEFAULT_VARIANTS = {"amd64": "v1", "arm": "v7", "arm64": "v8"}


class Fit(IntEnum):
    NONE = 0
    PARTIAL = 1  # What was asked for leaves out the variant or the architecture.
    EQUIVALENT = 2
    EXACT = 3


def fit_of(asked: str, offered: str) -> Fit:
    """Say how well an image's platform answers what a user asked for, which may leave out the OS."""
    if asked == offered:
        return Fit.EXACT
    have, want = _words(offered), _words(asked)
    if want[0] != have[0]:
        want.insert(0, have[0])
    have, want = _canonical(have), _canonical(want)
    if _with_variant(want) == _with_variant(have):
        return Fit.EQUIVALENT
    return Fit.PARTIAL if want == have[: len(want)] else Fit.NONE


def host_platform() -> str:
    return "/".join(_canonical(["linux", os.uname().machine]))


def _words(platform: str) -> list[str]:
    return platform.strip().removesuffix("/").lower().split("/")


def _canonical(words: list[str]) -> list[str]:
    if len(words) == 1:
        return words
    system, architecture, *variant = words
    architecture, *implied = _ARCHITECTURES.get(architecture, [architecture])
    return [system, architecture, *(f"v{word}" if word.isdigit() else word for word in variant or implied)]


def _with_variant(words: list[str]) -> list[str]:
    return [*words, _DEFAULT_VARIANTS.get(words[1], "")] if len(words) == 2 else words
