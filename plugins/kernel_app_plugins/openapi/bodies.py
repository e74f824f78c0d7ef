"""Reading an operation's request body: the media type to send it in, and the arguments that fill it."""

import re
from typing import Any

from kernel_app_plugins.openapi.operation import FORM, JSON, MULTIPART, Slot, UnsupportedError, bare_type, described
from kernel_app_plugins.openapi.schemas import Schema, Schemas

_ENCODABLE = JSON.pattern, re.escape(FORM), MULTIPART, r"\*/\*", "text/plain"
"""What can be written from a model's arguments, the best first. Any other body is a file."""
_FILE = "The name of a file in this conversation."


def body_of(body: dict[str, Any], schemas: Schemas) -> tuple[str, list[Slot]]:
    if not (content := {bare_type(kind): it or {} for kind, it in (body.get("content") or {}).items()}):
        return "", []
    encodable = [kind for wanted in _ENCODABLE for kind in content if re.fullmatch(wanted, kind)]
    kind = next(iter(encodable or content))
    schema = schemas.inlined(content[kind].get("schema"))
    if kind != MULTIPART and MULTIPART in content and _files(schema) & {*schema.get("required", ())}:
        kind, schema = MULTIPART, schemas.inlined(content[MULTIPART].get("schema"))
    if not encodable and (schema.get("type", "string") != "string" or "anyOf" in schema):
        raise UnsupportedError(f"its body is {' or '.join(content)}")
    if not encodable or (kind == "*/*" and _is_file(schema)):
        return kind if len(content) == 1 else "*/*", [
            Slot("body", "body", _file_names(described({}, body)), True, upload=True)
        ]
    return kind, _slots(kind, schema, content[kind].get("encoding") or {}, body)


def _slots(kind: str, schema: Schema, encoding: dict[str, Any], body: dict[str, Any]) -> list[Slot]:
    """The fields of a plain object are arguments themselves, which models get right more often."""
    fields, required, files = schema.get("properties", {}), schema.get("required", ()), _files(schema)
    is_plain = "anyOf" not in schema and schema.get("additionalProperties", not fields) is False
    if not is_plain and not (files and kind == MULTIPART):
        shape = "object" if kind in (FORM, MULTIPART) else "string" if kind == "text/plain" else ""
        schema = described(schema | {"type": shape} if shape else schema, body)
        return [Slot("body", "body", schema, bool(body.get("required")), "deepObject")]
    slots = []
    for name, field in fields.items():
        how = encoding.get(name, {})
        style = how.get("style", "json" if field.get("type") == "object" else "form")
        if name in files and kind == MULTIPART:
            slots.append(Slot("field", name, _file_names(_not_null(field)), name in required, upload=True))
        elif name in required or name not in files:
            slots.append(Slot("field", name, field, name in required, style, how.get("explode", True)))
    return slots


def _files(schema: Schema) -> set[str]:
    fields = {name: _not_null(it) for name, it in schema.get("properties", {}).items()}
    return {name for name, it in fields.items() if _is_file(it.get("items", it))}


def _not_null(schema: Schema) -> Schema:
    """OpenAPI 3.1 writes an optional field as a choice between its schema and null."""
    options = [it for it in schema.get("anyOf", ()) if it.get("type") != "null"]
    return described(options[0], schema) if len(options) == 1 else schema


def _is_file(schema: Schema) -> bool:
    return schema.get("format") == "binary"


def _file_names(schema: Schema) -> Schema:
    """The schema of an argument that names files, in place of that of their content."""
    about, name = schema.get("description", ""), {"type": "string", "description": _FILE}
    if "items" in schema:
        return described({"type": "array", "items": name}, schema)
    return name | {"description": f"{_FILE} {about}".strip()}
