"""JSON Schemas of the library's annotations: of what a client can give, and of what it gets."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Iterable, Mapping
from datetime import timedelta
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from vhs.api.base import Location
from vhs.arguments.images import ImageAddress
from vhs.results import Snapshot
from vhs.value import Value

Schema = dict[str, Any]

# The formats of the strings that may name something on the host.
HOST_PATH, LOCATION, REF_OR_PATH = "host-path", "location", "ref-or-host-path"

_SIMPLE = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}
_LARGEST = (1 << 53) - 1  # That every JSON library holds exactly.
_CONFIG: Schema = {"type": "object", "description": "Only from `show`."}
_REF = "A name, a snapshot ID or a unique prefix of one"


def _members_of(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def any_of(choices: list[Schema]) -> Schema:
    return choices[0] if len(choices) == 1 else {"anyOf": choices}


def _enum(values: tuple[Any, ...]) -> Schema:
    return {"type": _SIMPLE[type(values[0])], "enum": list(values)}


def argument_schema(annotation: Any) -> Schema | None:
    """Describe those of an annotation's values that JSON can hold, if there are any."""
    members = _members_of(annotation)
    choices = [_text_schema(members) if each is str else _argument_choice(each) for each in members]
    if not (found := [choice for choice in choices if choice]) or found == [{"type": "null"}]:
        return None
    return any_of(found)


def _text_schema(beside: tuple[Any, ...]) -> Schema:
    """Tell what a string stands for by the other types that may take its place."""
    if any(get_origin(each) is os.PathLike for each in beside):
        if Snapshot in beside:
            return {"type": "string", "format": REF_OR_PATH, "description": f"{_REF}, or an absolute path."}
        return {"type": "string", "format": HOST_PATH, "pattern": "^/", "description": "An absolute path."}
    if Snapshot in beside:
        return {"type": "string", "description": f"{_REF}."}
    if timedelta in beside:
        return {"type": "string", "description": "A duration such as 90s or 1h30m."}
    return {"type": "string"}


def _argument_choice(annotation: Any) -> Schema | None:
    origin, inner = get_origin(annotation), get_args(annotation)
    if annotation == Location:
        return {"type": "string", "format": LOCATION, "pattern": "^(/|[Ss]3://)", "description": inner[1]}
    if annotation == ImageAddress:
        return {"type": "string", "pattern": "^(docker://|oci(-archive)?:/)", "description": inner[1]}
    if origin is Annotated:
        return {"type": "string", "description": inner[1]}
    if annotation is int:
        return {"type": "integer", "format": "int64", "minimum": -_LARGEST, "maximum": _LARGEST}
    if annotation in _SIMPLE:
        return {"type": _SIMPLE[annotation]}
    if origin is Literal:
        return _enum(inner)
    if origin is Mapping and inner[1] is Any:
        return {"type": "object"}
    if origin is Mapping and (values := argument_schema(inner[1])):
        return {"type": "object", "additionalProperties": values}
    if origin is Iterable and (items := argument_schema(inner[0])):
        return {"type": "array", "items": items}
    if origin is tuple and len(set(inner)) == 1 and (items := argument_schema(inner[0])):
        return {"type": "array", "items": items, "minItems": len(inner), "maxItems": len(inner)}
    return None


def in_words(schema: Schema) -> str:
    """Say what an argument's schema allows."""
    if "anyOf" in schema:
        return ", or ".join(map(in_words, schema["anyOf"]))
    if "enum" in schema:
        return " or ".join(f'"{value}"' for value in schema["enum"])
    if "pattern" in schema:
        return f"a{schema['description'][1:-1]}"
    if schema["type"] == "array":
        count = (
            f" of {schema['minItems']}{'' if 'maxItems' in schema else ' or more'}"
            if "minItems" in schema
            else ""
        )
        return f"a list{count}, each {in_words(schema['items'])}"
    if schema["type"] == "object" and "additionalProperties" not in schema:
        return "an object"
    if schema["type"] == "object":
        return f"an object, each value {in_words(schema['additionalProperties'])}"
    words = {"integer": "a whole number below 2^53", "boolean": "true or false", "null": "null"}
    return words.get(schema["type"], f"a {schema['type']}")


class Results:
    """The schemas of results. Each class is described once, in `components`, and referred to."""

    def __init__(self) -> None:
        self.components: dict[str, Schema] = {}

    def schema(self, annotation: Any, item: Any = None) -> Schema:
        """Describe what `json_line` makes of a type, in which `item` stands for a type variable."""
        origin, inner = get_origin(annotation), get_args(annotation)
        if isinstance(annotation, TypeVar):
            return self.schema(item)
        if origin in (Union, UnionType):
            return any_of([self.schema(each, item) for each in inner])
        if annotation is bytes:
            return {"type": "string", "contentEncoding": "base16"}
        if annotation in _SIMPLE:
            return {"type": _SIMPLE[annotation]} | ({"format": "int64"} if annotation is int else {})
        if origin is Literal:
            return _enum(inner)
        if origin is Mapping:
            return {"type": "object", "additionalProperties": self.schema(inner[1], item)}
        if origin is tuple and inner[-1] is ...:
            return {"type": "array", "items": self.schema(inner[0], item)}
        if origin is tuple:
            parts = [self.schema(each, item) for each in inner]
            return {"type": "array", "prefixItems": parts, "minItems": len(parts), "maxItems": len(parts)}
        return self._reference(origin or annotation, inner)

    def _reference(self, kind: type[Value], arguments: tuple[Any, ...]) -> Schema:
        name = "".join(each.__name__ for each in (*arguments, kind))
        if name not in self.components:
            item = (*arguments, *get_args(getattr(kind, "__orig_bases__", [None])[0]), None)[0]
            fields = {field: self.schema(annotation, item) for field, annotation in _fields_of(kind).items()}
            described = {"description": inspect.cleandoc(kind.__doc__)} if kind.__doc__ else {}
            self.components[name] = {
                "type": "object",
                **described,
                "properties": fields | ({"config": _CONFIG} if kind is Snapshot else {}),
                "required": [*fields],
            }
        return {"$ref": f"#/components/schemas/{name}"}


def _fields_of(kind: type[Value]) -> dict[str, Any]:
    """Evaluate the annotations of a value's public fields. The others may name what is not imported."""
    return {
        name: eval(text, vars(sys.modules[base.__module__]))
        for base in reversed(kind.__mro__)
        for name, text in inspect.get_annotations(base).items()
        if not name.startswith("_")
    }
