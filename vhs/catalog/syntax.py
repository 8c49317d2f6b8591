"""The rules for what users type: names, snapshot IDs, tags and lease tokens."""

from __future__ import annotations

from collections.abc import Mapping

from vhs.errors import UsageError, wrong_value
from vhs.format.layout import SNAPSHOT_ID_SIZE, is_hex
from vhs.format.roots import TOKEN_SIZE
from vhs.value import FrozenTags

MIN_PREFIX = 6
MAX_NAME = 200
MAX_TAGS = 64
MAX_TAG_KEY = 128
MAX_TAG_VALUE = 1024

_PUNCTUATION = "._-/:@+="


def looks_like_id(text: str) -> bool:
    return MIN_PREFIX <= len(text) <= 2 * SNAPSHOT_ID_SIZE and is_hex(text.lower())


def _is_spelled_like_a_name(text: str) -> bool:
    return text.isascii() and text[0].isalnum() and all(c.isalnum() or c in _PUNCTUATION for c in text)


def check_name_prefix(prefix: str) -> str:
    if (
        not isinstance(prefix, str)
        or len(prefix) > MAX_NAME
        or (prefix and not _is_spelled_like_a_name(prefix))
    ):
        raise wrong_value(
            prefix, f"no name can start with {prefix!r}; give its first characters, with no wildcard"
        )
    return prefix


def check_name(name: str) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME:
        raise wrong_value(name, f"{name!r} is not a name: a name is text of 1 to {MAX_NAME} characters")
    if not _is_spelled_like_a_name(name):
        raise wrong_value(
            name,
            f"{name!r} is not a name: start with a letter or digit, then use those and {_PUNCTUATION} only",
        )
    if looks_like_id(name):
        raise wrong_value(
            name, f"the name {name!r} could be read as a snapshot ID; add a letter past 'f' or a dash"
        )
    return name


def check_tags(tags: Mapping[str, str] | None) -> FrozenTags:
    if tags is not None and not isinstance(tags, Mapping):
        raise UsageError(f"tags are a mapping of keys to values, not {tags!r}")
    tags = FrozenTags(tags or {})
    if len(tags) > MAX_TAGS:
        raise wrong_value(tags, f"{len(tags)} tags are too many; the limit is {MAX_TAGS}")
    for key, value in tags.items():
        if not (
            isinstance(key, str) and 0 < len(key) <= MAX_TAG_KEY and key.isprintable() and "=" not in key
        ):
            raise wrong_value(
                key, f"{key!r} is not a tag's key: use 1 to {MAX_TAG_KEY} printable characters, and no '='"
            )
        if not (isinstance(value, str) and len(value) <= MAX_TAG_VALUE and value.isprintable()):
            raise wrong_value(
                key, f"the value of tag {key!r} must be text of at most {MAX_TAG_VALUE} printable characters"
            )
    return tags


def check_id_prefix(text: str) -> str:
    if not isinstance(text, str) or not looks_like_id(text):
        raise wrong_value(text, f"{text!r} is not a snapshot ID, nor its first {MIN_PREFIX} or more digits")
    return text.lower()


def check_token(text: str) -> bytes:
    if not (isinstance(text, str) and len(text) == 2 * TOKEN_SIZE and is_hex(text)):
        raise wrong_value(text, "that is not a lease's token; pass the one that `vhs lease acquire` printed")
    return bytes.fromhex(text)


def short(snapshot_id: str) -> str:
    return snapshot_id[:12]
