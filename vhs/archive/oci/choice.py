"""The choice of one of a layout's images by name and platform."""

from __future__ import annotations

from collections.abc import Iterable

from vhs.archive.member import shown
from vhs.archive.oci.index import Image
from vhs.archive.oci.platforms import Fit, fit_of
from vhs.archive.streams import BadArchiveError
from vhs.errors import NotFoundError, UsageError
from vhs.runtime.messages import note, printable, some_of, warn

_DOCKER_HUB = ("docker.io/", "index.docker.io/")


def choose(images: list[Image], name: str | None, platform: str | None, where: str) -> Image:
    """Return the one image that fits and is whole, or raise an error that lists the choices.

    An index lists every platform even if only one was pulled, so the others count only to explain a refusal.
    """
    if not any(image.has_manifest for image in images):
        raise _incomplete(images[0]) if images else BadArchiveError("its index lists no image")
    whole_names = {image.names for image in images if not image.missing}

    def was_pulled(image: Image) -> bool:
        return not image.missing or (image.has_manifest and image.names not in whole_names)

    named = images if name is None else _called(images, name)
    if not any(image.has_manifest for image in named):
        what = "lacks the data of the" if named else "has no"
        choices = _names_of(filter(was_pulled, images))
        raise NotFoundError(f"{where} {what} image {printable(name or '')}; it has {choices}")
    if all(image.missing for image in named):
        raise _incomplete(next(image for image in fitting(named, platform) + named if image.has_manifest))
    fit = fitting(filter(was_pulled, named), platform)
    if not fit:
        raise no_such_platform(named, platform or "", where)
    if all(image.missing for image in fit):
        raise _incomplete(fit[0])
    if len({image.layers for image in fit}) > 1:
        raise _ambiguous(fit, where)
    chosen = next(image for image in fit if not image.missing)
    if any(image.config != chosen.config for image in fit if not image.missing):
        warn(f"{where} has these files with several configs, and the first is kept; choose with --image")
    if platform is None and any(image.missing and image.names == chosen.names for image in named):
        note(f"chose {printable(chosen.platform)}, as {where} lacks the data of the others that it lists")
    return chosen


def _called(images: list[Image], name: str) -> list[Image]:
    """Return those that have the very name or, failing that, another spelling of it."""
    short = _without_docker_hub(name)
    spellings = {short, f"{short}:latest"}
    return [image for image in images if name in (*image.names, *image.digests)] or [
        image for image in images if not spellings.isdisjoint(map(_without_docker_hub, image.names))
    ]


def _without_docker_hub(name: str) -> str:
    return (name.partition("/")[2] if name.startswith(_DOCKER_HUB) else name).removeprefix("library/")


def fitting(images: Iterable[Image], platform: str | None) -> list[Image]:
    """Return those that fit best."""
    fits = [(Fit.EXACT if platform is None else fit_of(platform, image.platform), image) for image in images]
    best = max((fit for fit, _ in fits), default=Fit.NONE)
    return [image for fit, image in fits if fit == best != Fit.NONE]


def _incomplete(image: Image, remedy: str = "fetch or make it again") -> BadArchiveError:
    part = f", a part of the image for {printable(image.platform)}" if image.platform else ""
    return BadArchiveError(f"it lacks {shown(image.missing)}{part}; {remedy}")


def no_such_platform(images: list[Image], platform: str, where: str) -> Exception:
    choices = f"it has {_platforms_of(image for image in images if not image.missing)}"
    listed = fitting(images, platform)
    if not listed:
        return NotFoundError(f"{where} has no image for {printable(platform)}; {choices}")
    remedy = f"pull and save that platform, or choose another: {choices}"
    if listed[0].has_manifest:
        return _incomplete(listed[0], remedy)
    return NotFoundError(f"{where} lists {printable(listed[0].platform)} but lacks its data; {remedy}")


def _ambiguous(images: list[Image], where: str) -> UsageError:
    if len({image.platform for image in images}) > 1 and len({image.names for image in images}) == 1:
        return UsageError(f"{where} has several platforms; choose with --platform: {_platforms_of(images)}")
    return UsageError(f"{where} has several images; choose with --image: {_names_of(images)}")


def _names_of(images: Iterable[Image]) -> str:
    return some_of(sorted({(image.names or image.digests)[0] for image in images}), shown=20)


def _platforms_of(images: Iterable[Image]) -> str:
    return some_of(sorted({image.platform for image in images}), shown=20)
