"""A snapshot's config: a JSON object, and the changes that a caller asks of it. No error quotes a value."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

from vhs.arguments.checks import one_or_many
from vhs.arguments.json_objects import parse_object, shown
from vhs.errors import DamagedError, UsageError
from vhs.format.snapshots import MAX_CONFIG
from vhs.value import Value

Config = dict[str, Any]

ENV, IMAGE = "env", "image"
MAX_DEPTH = 64


def encode_config(config: Mapping[str, Any]) -> bytes:
    """Check a config, and give the bytes that stand for it."""
    _check_shape(config)
    return _as_json(config) if config else b""


def decode_config(stored: bytes) -> Config:
    try:
        config = parse_object(stored, "it")
        encode_config(config)
    except UsageError as error:
        raise DamagedError(f"a snapshot's config is malformed: {error}") from None
    return config


def _as_json(config: Mapping[str, Any]) -> bytes:
    level: list[Any] = [config]
    for _ in range(MAX_DEPTH):
        objects = [each for each in level if isinstance(each, Mapping)]
        if not all(isinstance(key, str) for each in objects for key in each):
            raise UsageError("the keys of a config must be text")
        lists = [each for each in level if isinstance(each, list | tuple)]
        level = [value for values in (*(each.values() for each in objects), *lists) for value in values]
        if not 0 < len(level) <= MAX_CONFIG:
            break
    else:
        raise UsageError(f"a config may be nested {MAX_DEPTH} deep")
    try:
        text = "" if level else json.dumps(config, **_COMPACT, default=_as_object)
    except (TypeError, ValueError):
        raise UsageError("a config can hold only what JSON can, and only finite numbers") from None
    # Text from bytes that are not UTF-8 has lone surrogates, which JSON spells just as Python does.
    if level or len(data := text.encode(errors="backslashreplace")) > MAX_CONFIG:
        raise UsageError(f"a config may take up to {MAX_CONFIG:,} bytes; keep larger things in files")
    return data


_COMPACT: dict[str, Any] = {"ensure_ascii": False, "allow_nan": False, "sort_keys": True, "separators": ",:"}


def _as_object(value: object) -> Config:
    if not isinstance(value, Mapping):
        raise TypeError
    return dict(value)


def _check_shape(config: Mapping[str, Any], is_patch: bool = False) -> None:
    for key in (ENV, IMAGE):
        if key in config and not (isinstance(config[key], Mapping) or (is_patch and config[key] is None)):
            raise UsageError(f"'{key}' in a config must be an object")
    for name, value in (config.get(ENV) or {}).items():
        _check_variable(name)
        if not ((isinstance(value, str) and "\0" not in value) or (is_patch and value is None)):
            raise UsageError(f"the value of the variable {shown(name)} must be text, with no NUL")


def _check_variable(name: object) -> None:
    if not (isinstance(name, str) and name and "=" not in name and "\0" not in name):
        before_value = "".join(str(name).partition("=")[:2])
        raise UsageError(f"{shown(before_value)} is not the name of a variable: use text with no '=' or NUL")


def patched(target: object, patch: object) -> Any:
    """Apply a merge patch, by RFC 7396."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = patched(result.get(key), value)
    return result


class ConfigChange(Value):
    """Merge patches, checked and in the order in which they apply."""

    patches: tuple[Config, ...]

    @staticmethod
    def check(
        config: Mapping[str, Any] | None, env: Mapping[str, str] | None, unset_env: str | Iterable[str] | None
    ) -> ConfigChange:
        if not all(each is None or isinstance(each, Mapping) for each in (config, env)):
            raise UsageError("config and env are mappings")
        _check_shape({ENV: (variables := dict[str, str | None](env or {}))})
        for name in one_or_many(unset_env):
            _check_variable(name)
            if variables.setdefault(name, None) is not None:
                raise UsageError(f"the variable {shown(name)} is both set and unset")
        _check_shape(config or {}, is_patch=True)
        patches = filter(None, [config, {ENV: variables} if variables else None])
        return ConfigChange(patches=tuple(json.loads(_as_json(patch)) for patch in patches))

    def applied_to(self, stored: bytes) -> bytes:
        config = decode_config(stored)
        for patch in self.patches:
            config = patched(config, patch)
        return encode_config(config)
