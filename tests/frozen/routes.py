"""The OpenAPI document, as facts. Each type that a field may have is one, so that it can gain another."""

from vhs.host.http.openapi import document
from vhs.host.http.operations import operations_of


def facts():
    described = document(operations_of())
    components = described["components"]
    yield from (("route any", f"header {name}") for name in components["parameters"])
    yield from (("route any", f"status {status}") for status in components["responses"])
    for path, item in described["paths"].items():
        for method, operation in item.items():
            yield from ((f"route {method.upper()} {path}", fact) for fact in _of_operation(operation))
    for name, schema in components["schemas"].items():
        for choice in schema.get("oneOf", [schema]):
            yield from ((f"schema {name}", fact) for fact in _of_fields(choice["properties"]))


def _of_operation(operation):
    parameters = [each for each in operation.get("parameters", ()) if "name" in each]
    body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
    required = [*body.get("required", ()), *(each["name"] for each in parameters if each.get("required"))]
    yield f"{operation['operationId']} needs {' '.join(required) or 'nothing'}"
    yield from _of_fields(body.get("properties", {}) | {each["name"]: each["schema"] for each in parameters})
    for status, reply in operation["responses"].items():
        for kind, content in reply.get("content", {}).items():
            yield f"{status} {kind}: {' | '.join(_types(content['schema']))}"


def _of_fields(fields):
    return (f"{name}: {kind}" for name, schema in fields.items() for kind in _types(schema))


def _types(schema):
    if "anyOf" in schema:
        return [kind for choice in schema["anyOf"] for kind in _types(choice)]
    if "$ref" in schema:
        return [schema["$ref"].rpartition("/")[2]]
    if values := schema.get("enum") or [*filter(None, [schema.get("const")])]:
        return list(map(repr, values))
    if "prefixItems" in schema:
        return [f"[{', '.join(kind for part in schema['prefixItems'] for kind in _types(part))}]"]
    if inner := schema.get("items") or schema.get("additionalProperties"):
        return [f"{schema['type']} of {kind}" for kind in _types(inner)]
    return [schema["type"]]
