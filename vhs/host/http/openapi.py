"""The OpenAPI 3.1 document."""

from __future__ import annotations

from collections.abc import Mapping

import vhs
from vhs import errors
from vhs.host.http.credentials import ENVIRONMENT, KEY
from vhs.host.http.events import NDJSON, WARNING
from vhs.host.http.failures import JSON, STATUSES
from vhs.host.http.fields import Field
from vhs.host.http.files import BYTES, download_fields, upload_fields
from vhs.host.http.operations import Operation
from vhs.host.http.schemas import Results, Schema
from vhs.results.history import Conflict
from vhs.runtime.job import Progress

_TEXT: Schema = {"type": "string"}
_FILE: Schema = {BYTES: {"schema": {"type": "string", "format": "binary"}}}
_HEADERS = {
    ENVIRONMENT: "A JSON object of the variables that reach a bucket, in place of the service's.",
    KEY: "The repository's key in hexadecimal, or `none`, in place of the service's.",
}
_WARNINGS = {WARNING: {"description": "Each of the first warnings, as a JSON string.", "schema": _TEXT}}
_CREDENTIALS = [{"$ref": f"#/components/parameters/{name}"} for name in _HEADERS]
_FAILURES = {str(status): {"$ref": f"#/components/responses/{status}"} for status in STATUSES}
_FAILURE: Schema = {JSON: {"schema": {"$ref": "#/components/schemas/Error"}}}
_DOWNLOADED = {
    "200": {"description": "The file. Its ETag is the snapshot's ID.", "content": _FILE},
    "206": {"description": "The range of it that was asked for.", "content": _FILE},
    "416": {"description": "The range lies past its end.", "content": _FAILURE},
    **_FAILURES,
}


def document(operations: Mapping[str, Operation]) -> Schema:
    results = Results()
    paths = {f"/v1/{name}": {"post": _method(operation, results)} for name, operation in operations.items()}
    paths["/v1/file"] = _file_routes(operations, results)
    for path, name, summary, content in (
        ("/v1/openapi.json", "openapi", "This document.", {JSON: {"schema": {"type": "object"}}}),
        ("/metrics", "metrics", "Metrics in Prometheus's format.", {"text/plain": {"schema": _TEXT}}),
        ("/healthz", "healthz", "Answers while the service lives.", {JSON: {"schema": {"type": "object"}}}),
    ):
        replies = {"200": {"description": summary, "content": content}, "503": _FAILURES["503"]}
        paths[path] = {"get": {"operationId": name, "summary": summary, "responses": replies}}
    own = {"Error": _error(results), "Event": _event(results)}
    return {
        "openapi": "3.1.0",
        "info": {"title": "vhs", "version": vhs.__version__, "summary": "Snapshots of sandboxes."},
        "servers": [{"url": "http://localhost", "description": "Over the host service's Unix socket."}],
        "paths": paths,
        "components": {
            "schemas": dict(sorted((results.components | own).items())),
            "parameters": {name: _header(name, text) for name, text in _HEADERS.items()},
            "responses": {
                str(status): {"description": text, "content": _FAILURE} for status, text in STATUSES.items()
            },
        },
    }


def _header(name: str, text: str) -> Schema:
    return {"name": name, "in": "header", "description": text, "schema": _TEXT}


def _method(operation: Operation, results: Results) -> Schema:
    summary, _, rest = operation.text.partition("\n\n")
    required = [name for name, field in operation.fields.items() if field.is_required]
    body = {
        "type": "object",
        "properties": {name: field.schema for name, field in operation.fields.items()},
        "required": required,
        "additionalProperties": False,
    }
    return {
        "operationId": operation.name,
        "summary": summary,
        **({"description": rest} if rest else {}),
        "parameters": _CREDENTIALS,
        "requestBody": {"required": bool(required), "content": {JSON: {"schema": body}}},
        "responses": _DOWNLOADED if operation.result is bytes else _replies(operation, results),
    }


def _replies(operation: Operation, results: Results) -> Schema:
    result = results.schema(operation.result)
    line = {"anyOf": [{"$ref": "#/components/schemas/Event"}, result, _FAILURE[JSON]["schema"]]}
    text = f"The result. With `Accept: {NDJSON}`, a line for each event, and then the result or the error."
    return {
        "200": {
            "description": text,
            "headers": _WARNINGS,
            "content": {JSON: {"schema": result}, NDJSON: {"schema": line}},
        }
    } | _FAILURES


def _file_routes(operations: Mapping[str, Operation], results: Results) -> Schema:
    ranges = {"Range": "One range of bytes.", "If-Range": "An ETag. If it is not the file's, all is sent."}
    return {
        "get": {
            "operationId": "get_file",
            "summary": "Read one file of a snapshot.",
            "parameters": [
                *_query(download_fields(operations)),
                *map(_header, ranges, ranges.values()),
                *_CREDENTIALS,
            ],
            "responses": _DOWNLOADED,
        },
        "put": {
            "operationId": "put_file",
            "summary": "Save a snapshot in which one file has the bytes of the body, as `edit` does.",
            "parameters": [*_query(upload_fields(operations)), *_CREDENTIALS],
            "requestBody": {"content": _FILE},
            "responses": _replies(operations["edit"], results),
        },
    }


def _query(fields: Mapping[str, Field]) -> list[Schema]:
    return [
        {"name": name, "in": "query", "required": field.is_required, "schema": field.schema}
        for name, field in fields.items()
    ]


def _error(results: Results) -> Schema:
    kinds = [
        kind.__name__
        for kind in vars(errors).values()
        if isinstance(kind, type) and issubclass(kind, errors.VhsError)
    ]
    fields = {"error": _TEXT, "error_type": _TEXT | {"examples": kinds}, "exit_status": results.schema(int)}
    return {
        "type": "object",
        "description": "A failure. That of a `verify` or of a salvage has the fields of its result too.",
        "properties": fields
        | {
            "id": _TEXT,
            "done": results.schema(tuple[str, ...]),
            "conflicts": results.schema(tuple[Conflict, ...]),
        },
        "required": [*fields],
    }


def _event(results: Results) -> Schema:
    results.schema(Progress)
    events = {
        "progress": results.components.pop("Progress")["properties"],
        "source_read": {},
        "warning": {"message": _TEXT},
    }
    return {
        "oneOf": [
            {
                "type": "object",
                "properties": {"event": {"const": name}, **fields},
                "required": ["event", *fields],
            }
            for name, fields in events.items()
        ]
    }
