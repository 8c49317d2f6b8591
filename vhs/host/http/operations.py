"""The methods of `Repository` as operations: the fields that each takes, and what it gives back."""

from __future__ import annotations

import inspect
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any, BinaryIO, cast, get_args, get_type_hints

from vhs.api.base import Location
from vhs.api.edit import Editor, nothing_to_edit
from vhs.arguments.durations import Duration
from vhs.arguments.images import LayoutPath, image_address
from vhs.catalog.names.settings import KeepLast
from vhs.errors import UsageError
from vhs.host.http.fields import Field, Given, strings_in
from vhs.host.http.peers import Peer
from vhs.host.http.schemas import REF_OR_PATH, Schema, any_of, argument_schema
from vhs.repository import Repository
from vhs.results import SavedSnapshot, Snapshot
from vhs.results.printed import Broken, Initialised, Released, with_config
from vhs.runtime.messages import printable

# The service itself opens and closes repositories, and is running. `lease` is a block of Python.
NOT_ROUTES = ("open", "close", "host_run", "lease")

# What the signatures leave to a type checker, for the sake of a quick start.
_NAMES = {"Duration": eval(cast(str, Duration), {"timedelta": timedelta}), "KeepLast": KeepLast}
# Where a command prints something other than the method's result: its type, and how it is made.
_PRINTED: dict[str, tuple[type, Callable[[Given, Any], object]]] = {
    "init": (
        Initialised,
        lambda _, made: Initialised(repository=made.location, created=made.created, encrypted=made.encrypted),
    ),
    "show": (Snapshot, lambda _, snapshot: with_config(snapshot)),
    "lease_release": (Released, lambda given, _: Released(name=given["name"])),
    "lease_break": (Broken, lambda given, broken: Broken(name=given["name"], broken=broken)),
}


class Operation:
    """One method. An argument that JSON cannot hold, such as a callback, is no field."""

    def __init__(self, name: str, method: Callable[..., Any]) -> None:
        self.name, self.text = name, inspect.getdoc(method) or ""
        hints = get_type_hints(method, localns=_NAMES, include_extras=True)
        self.result = _PRINTED[name][0] if name in _PRINTED else hints["return"]
        if Editor in get_args(self.result):  # A block of Python.
            self.result = SavedSnapshot
        self.creates = self.result is SavedSnapshot  # A missing repository, as the commands that save do.
        self.parameters = {
            word: parameter
            for word, parameter in inspect.signature(method).parameters.items()
            if word not in ("self", "location")
        }
        self.fields = {
            word: field for word, each in self.parameters.items() if (field := _field(each, hints[word]))
        }
        self.fields["repo"] = Field(argument_schema(Location | None) or {}, is_required=False)
        many = [word for word, each in self.parameters.items() if each.kind is each.VAR_POSITIONAL]
        self._many = many[0] if many else None
        self._before_many = list(self.parameters)[: list(self.parameters).index(many[0])] if many else []

    def check_paths(self, given: Given, peer: Peer) -> None:
        """Refuse a path on the host that would not mean to the gateway what it does to the client."""
        for name, value in given.items():
            field = self.fields.get(name)
            for path in strings_in(value) if field and field.formats else ():
                if field and field.may_be_stream and isinstance(address := image_address(path), LayoutPath):
                    path = address.path
                if field and path.startswith("/"):
                    peer.check_path(path)
                    if field.may_be_stream:
                        _refuse_stream(name, path)

    def call(self, repository: Repository, given: Given) -> Any:
        """Call the method with checked fields, and perhaps callbacks."""
        arguments = {name: value for name, value in given.items() if name in self.parameters}
        for name, value in arguments.items():
            # A REF that does not exist would be taken for a path from the gateway's working directory.
            if name in self.fields and REF_OR_PATH in self.fields[name].formats and not value.startswith("/"):
                arguments[name] = repository.show(value)
        first = [arguments.pop(name) for name in self._before_many]
        result = getattr(repository, self.name)(*first, *arguments.pop(self._many or "", ()), **arguments)
        if isinstance(result, Editor):
            raise nothing_to_edit()
        return result

    def printed(self, given: Given, result: Any) -> object:
        return _PRINTED[self.name][1](given, result) if self.name in _PRINTED else result


def _field(parameter: inspect.Parameter, annotation: Any) -> Field | None:
    if parameter.kind is parameter.VAR_POSITIONAL:
        item: Schema = argument_schema(annotation) or {}
        single = [choice for choice in item.get("anyOf", [item]) if choice["type"] != "array"]
        return Field({"type": "array", "items": any_of(single), "minItems": 1}, is_required=True)
    if not (schema := argument_schema(annotation)):
        return None
    is_required = parameter.default is parameter.empty
    default = {} if is_required or parameter.default is None else {"default": parameter.default}
    return Field(
        schema | default, is_required, BinaryIO in _types_in([annotation]) or parameter.name == "key_file"
    )


def _types_in(annotations: Iterable[Any]) -> Iterator[Any]:
    for annotation in annotations:
        yield annotation
        yield from _types_in(get_args(annotation))


def _refuse_stream(name: str, path: str) -> None:
    """Refuse a pipe or a terminal, on which a call could wait for ever, and /dev/stdout, which is the log."""
    with suppress(OSError):  # The call reports it.
        if stat.S_IFMT(os.stat(path).st_mode) in (stat.S_IFIFO, stat.S_IFCHR, stat.S_IFSOCK):
            raise UsageError(f"the field '{name}' must name a file, and {printable(path)} is a stream")


def operations_of(kind: type[Repository] = Repository) -> dict[str, Operation]:
    return {
        name: Operation(name, method)
        for name, method in inspect.getmembers(kind, inspect.isroutine)
        if not name.startswith("_") and name not in NOT_ROUTES
    }
