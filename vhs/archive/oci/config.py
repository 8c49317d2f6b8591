"""An image's config as a snapshot keeps it, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from vhs.archive.oci.index import Image
from vhs.archive.oci.platforms import host_platform
from vhs.catalog.refs import Located
from vhs.errors import UsageError
from vhs.format.snapshot_config import ENV, IMAGE, Config, decode_config, encode_config, patched
from vhs.format.snapshots import SnapshotRecord
from vhs.runtime.messages import warn

# What vhs adds to the image's own fields.
DIGEST, INDEX_DIGEST, LAYERS, SOURCE = OWN_KEYS = "digest", "index_digest", "layers", "source"

_RUNTIME_FIELDS: dict[str, tuple[type, type, str]] = {
    **dict.fromkeys(("Cmd", "Entrypoint"), (list, str, "a list of strings")),
    **dict.fromkeys(("User", "WorkingDir", "StopSignal"), (str, str, "a string")),
    **dict.fromkeys(("ExposedPorts", "Volumes"), (dict, dict, "an object of empty objects")),
    "Labels": (dict, str, "an object of strings"),
}


def with_image(parent: Located | None, image: Image, layers: list[Any], source: str | None) -> bytes:
    """Make an import's config: the parent's with another image, whose variables replace the old image's."""
    config = decode_config(parent.snapshot.annex.config if parent else b"")
    earlier = environment_of(config.get(IMAGE, {}))
    own = {name: value for name, value in config.get(ENV, {}).items() if earlier.get(name) != value}
    added = {DIGEST: image.digests[0], INDEX_DIGEST: image.digests[1:] and image.digests[-1], SOURCE: source}
    kept = {key: value for key, value in image.config.items() if key not in OWN_KEYS}
    kept |= {LAYERS: layers} | {key: value for key, value in added.items() if value}
    try:
        return encode_config(config | {ENV: environment_of(kept) | own, IMAGE: kept})
    except UsageError:
        kept.pop("history", None)
    try:
        return encode_config(config | {ENV: environment_of(kept) | own, IMAGE: kept})
    except UsageError as error:
        warn(f"only the digest of the image's config is kept: {error}")
        return encode_config(config | {ENV: own, IMAGE: {DIGEST: image.digests[0]}})


def image_config(snapshot: SnapshotRecord, base: SnapshotRecord) -> Config:
    """Make an export's config, but for its layers. One of no image has its own over its base's."""
    config = decode_config(snapshot.annex.config)
    if DIGEST not in part_of(config, IMAGE):
        config = patched(decode_config(base.annex.config), config)
    image = {key: value for key, value in part_of(config, IMAGE).items() if key not in (*OWN_KEYS, "history")}
    if not image.get("architecture"):
        image |= zip(("os", "architecture", "variant"), host_platform().split("/"), strict=False)
    variables = [f"{name}={value}" for name, value in sorted(part_of(config, ENV).items())]
    image |= {"os": image.get("os") or "linux", "config": part_of(image, "config") | {"Env": variables}}
    for key, value in image["config"].items():
        kind, item, words = _RUNTIME_FIELDS.get(key, (object, object, ""))
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        if value is not None and not (
            isinstance(value, kind) and all(isinstance(each, item) for each in items)
        ):
            raise UsageError(
                f"image.config.{key} in the config must be {words}, or no runtime reads the image"
            )
    return image


def environment_of(image: Mapping[str, Any]) -> dict[str, str]:
    """Give an image's variables, less any that no process could have."""
    listed = part_of(image, "config").get("Env")
    texts = (each for each in listed if isinstance(each, str)) if isinstance(listed, list) else ()
    split = (text.partition("=") for text in texts if "\0" not in text)
    return {name: value for name, equals, value in split if name and equals}


def part_of(config: Mapping[str, Any], key: str) -> Config:
    return part if isinstance(part := config.get(key), dict) else {}
