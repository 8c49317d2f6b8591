"""A request's fields: read from its body or its query, and checked. These checks quote no value."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl

import fastjsonschema

from vhs.arguments.json_objects import each_once, shown
from vhs.errors import UsageError
from vhs.host.http.schemas import Schema, in_words

Given = dict[str, Any]


def parse_query(query: str) -> Given:
    """Parse a query. Bytes that are not UTF-8 come out as `os.fsdecode` has them."""
    return each_once(parse_qsl(query, keep_blank_values=True, errors="surrogateescape"))


def strings_in(value: object, with_keys: bool = False) -> Iterator[str]:
    for each in (values := [value]):  # A config may be nested as deeply as the parser allows.
        if isinstance(each, str):
            yield each
        elif isinstance(each, list):
            values += each
        elif isinstance(each, dict):
            values += [*each.values(), *(each if with_keys else ())]


def check_text(value: object, what: str) -> None:
    """Refuse what JSON can hold and no command line can."""
    for text in (value,) if isinstance(value, str) else strings_in(value, with_keys=True):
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
