"""A request's fields: read from its body or its query, and checked. These checks quote no value."""

from __future__ import annotations

import codecs
import json
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NoReturn
from urllib.parse import parse_qsl

import fastjsonschema

from vhs.errors import UsageError
from vhs.host.http.schemas import Schema, in_words
from vhs.runtime.messages import printable

Given = dict[str, Any]

_SHOWN = 100


def shown(name: str) -> str:
    """Quote a name that a client gave."""
    return f"'{printable(name[:_SHOWN].encode(errors='backslashreplace'))}'"


def _each_once(pairs: list[tuple[str, Any]]) -> Given:
    found: Given = {}
    for name, value in pairs:
        if name in found:
            raise UsageError(f"{shown(name)} is given twice")
        found[name] = value
    return found


def _refuse_constant(word: str) -> NoReturn:
    raise UsageError(f"{word} is not JSON")


_decoder = json.JSONDecoder(object_pairs_hook=_each_once, parse_constant=_refuse_constant)


def parse_object(data: bytes, what: str) -> Given:
    """Parse a JSON object. No data at all stands for an empty one."""
    try:
        found = _decoder.decode(data.removeprefix(codecs.BOM_UTF8).decode()) if data else {}
    except UsageError:
        raise
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{what} is not JSON: {error.msg} (line {error.lineno}, column {error.colno})"
        ) from None
    except UnicodeDecodeError:
        raise UsageError(f"{what} is not UTF-8") from None
    except (ValueError, RecursionError):
        raise UsageError(f"{what} has too long a number, or is nested too deeply") from None
    if not isinstance(found, dict):
        raise UsageError(f"{what} must be a JSON object")
    return found


def parse_query(query: str) -> Given:
    """Parse a query. Bytes that are not UTF-8 come out as `os.fsdecode` has them."""
    return _each_once(parse_qsl(query, keep_blank_values=True, errors="surrogateescape"))


def strings_in(value: object, with_keys: bool = False) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from strings_in(item, with_keys)
    elif isinstance(value, dict):
        yield from strings_in([*value.values(), *(value if with_keys else ())], with_keys)


def check_text(value: object, what: str) -> None:
    """Refuse what JSON can hold and no command line can."""
    for text in strings_in(value, with_keys=True):
        try:
            if b"\0" not in os.fsencode(text):
                continue
        except UnicodeEncodeError:
            pass
        raise UsageError(f"{what} holds a NUL, or a character that this host's file names cannot")


class Field:
    """One field of a request. `formats` has those of the strings in it."""

    def __init__(self, schema: Schema, is_required: bool, may_be_stream: bool = False) -> None:
        self.schema, self.is_required, self.may_be_stream = schema, is_required, may_be_stream
        self.formats = set(_formats_in(schema))

    @cached_property
    def _validate(self) -> Callable[[object], object]:
        compiled: Callable[[object], object] = fastjsonschema.compile(
            self.schema, use_default=False, use_formats=False
        )
        return compiled

    def check(self, name: str, value: object) -> None:
        try:
            self._validate(value)
        except fastjsonschema.JsonSchemaValueException:
            raise UsageError(f"the field '{name}' must be {in_words(self.schema)}") from None
        check_text(value, f"the field '{name}'")


def _formats_in(schema: Schema) -> Iterable[str]:
    inner = [*schema.get("anyOf", ()), *filter(None, map(schema.get, ("items", "additionalProperties")))]
    own = [schema["format"]] if "format" in schema and schema["type"] == "string" else []
    return [*own, *(found for each in inner for found in _formats_in(each))]


def check_fields(fields: Mapping[str, Field], given: Given) -> Given:
    for name, value in given.items():
        if name not in fields:
            raise UsageError(f"there is no field {shown(name)}; the fields are {', '.join(fields)}")
        fields[name].check(name, value)
    for name, field in fields.items():
        if field.is_required and name not in given:
            raise UsageError(f"the field '{name}' is missing")
    return given


@contextmanager
def naming_fields(given: Given) -> Iterator[None]:
    """Add to the library's error about a value the name of the field that has it."""
    try:
        yield
    except UsageError as error:
        # Of equal values, the very one. But the library may have copied it.
        for is_same in (operator.is_, operator.eq) if error._values else ():
            names = [
                f"'{name}'"
                for name, value in given.items()
                if any(is_same(part, error._values[0]) for part in _parts_of(value))
            ]
            if names:
                raise UsageError(f"the field {' or '.join(names)} is wrong: {error}") from error
        raise


def _parts_of(value: object) -> list[object]:
    return [value, *(value if isinstance(value, list | dict) else ())]
