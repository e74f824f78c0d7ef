"""Reading an operation's request body: the media type to send it in, and the arguments that fill it."""

import re
from typing import Any

from kernel_app_plugins.openapi.operation import FORM, JSON, MULTIPART, Slot, UnsupportedError, described, essence
from kernel_app_plugins.openapi.schemas import Schema, Schemas

_WRITTEN = JSON.pattern, re.escape(FORM), MULTIPART, r"\*/\*", "text/plain"
"""What can be written from a model's arguments, the best first. Any other body is a file."""
_FILE = "The name of a file in this conversation."


def body_of(body: dict[str, Any], schemas: Schemas) -> tuple[str, list[Slot]]:
    if not (content := {essence(kind): it or {} for kind, it in (body.get("content") or {}).items()}):
        return "", []
    written = [kind for wanted in _WRITTEN for kind in content if re.fullmatch(wanted, kind)]
    kind = next(iter(written or content))
    schema = schemas.written_out(content[kind].get("schema"))
    if kind != MULTIPART and MULTIPART in content and _files(schema) & {*schema.get("required", ())}:
        kind, schema = MULTIPART, schemas.written_out(content[MULTIPART].get("schema"))
    if not written and (schema.get("type", "string") != "string" or "anyOf" in schema):
        raise UnsupportedError(f"its body is {' or '.join(content)}")
    if not written or (kind == "*/*" and _is_file(schema)):
        return kind if len(content) == 1 else "*/*", [
            Slot("body", "body", _naming(described({}, body)), True, upload=True)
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
            slots.append(Slot("field", name, _naming(field), name in required, upload=True))
        elif name in required or name not in files:
            slots.append(Slot("field", name, field, name in required, style, how.get("explode", True)))
    return slots


def _files(schema: Schema) -> set[str]:
    return {name for name, it in schema.get("properties", {}).items() if _is_file(it.get("items", it))}


def _is_file(schema: Schema) -> bool:
    return schema.get("format") == "binary"


def _naming(schema: Schema) -> Schema:
    """For the names of the files that the schema is about."""
    about, name = schema.get("description", ""), {"type": "string", "description": _FILE}
    if "items" in schema:
        return described({"type": "array", "items": name}, schema)
    return name | {"description": f"{_FILE} {about}".strip()}
