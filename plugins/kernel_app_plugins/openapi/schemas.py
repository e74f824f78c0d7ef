"""A document's schemas, written out without references and small enough to show to a model."""

import re
from contextlib import suppress
from typing import Any

from kernel_app_plugins.openapi.document import Document

Schema = dict[str, Any]

MAX_PARTS, MAX_PARTS_IN_ALL = 500, 200_000
_DEPTHS = (12, 6, 4, 3, 2, 1)
_KEPT = (
    *("type", "format", "description", "default", "enum", "const", "nullable", "pattern", "multipleOf", "readOnly"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength"),
    *("minItems", "maxItems", "uniqueItems"),
)


class _TooLargeError(Exception):
    pass


class Schemas:
    """Where a schema recurs, or lies too deep, only its type is given. The server still checks the rest."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._parts = 0
        self.total = 0
        """The parts of all that has been written out."""

    def inlined(self, schema: Any) -> Schema:
        for depth in _DEPTHS:
            self._parts = 0
            with suppress(_TooLargeError):
                written = self._write(schema, depth, ())
                self.total += self._parts
                return written
        return self._write(schema, 0, ())

    def _write(self, given: Any, depth: int, within: tuple[str, ...]) -> Schema:
        self._parts += 1
        if depth and self._parts > MAX_PARTS:
            raise _TooLargeError
        if not isinstance(node := self._document.follow(given), dict):
            return {}
        schema = {key: node[key] for key in _KEPT if node.get(key) is not None}
        schema |= {"nullable": True} if node.get("x-nullable") is True else {}  # As Swagger 2 spells it.
        schema |= {"type": "string", "format": "binary"} if _is_binary(node) else {}
        reference = given.get("$ref")
        if not depth or reference in within:
            return schema
        inside = (*within, reference) if reference else within

        def write(inner: Any) -> Schema:
            return self._write(inner, depth - 1, inside)

        schema |= {
            key: write(node[key]) for key in ("items", "additionalProperties") if isinstance(node.get(key), dict)
        }
        if isinstance(node.get("additionalProperties"), bool):
            schema["additionalProperties"] = node["additionalProperties"]
        if properties := node.get("properties"):
            schema = {"type": "object", **schema, "properties": {name: write(it) for name, it in properties.items()}}
        if isinstance(node.get("required"), list):
            schema["required"] = node["required"]
        if options := node.get("oneOf") or node.get("anyOf"):
            schema["anyOf"] = [write(it) for it in options]  # Shortened options may overlap, so never `oneOf`.
        for part in node.get("allOf") or ():
            schema = _merged(self._write(part, depth, inside), schema)
        return _writable(schema)


def _is_binary(node: Schema) -> bool:
    """In the words of Swagger 2, or of OpenAPI 3.1."""
    is_raw = "contentEncoding" not in node and not re.search("^text/|json", str(node.get("contentMediaType") or "json"))
    return is_raw or node.get("type") == "file"


def _merged(base: Schema, own: Schema) -> Schema:
    merged = base | own
    if "properties" in base and "properties" in own:
        theirs, ours = base["properties"], own["properties"]
        merged["properties"] = {name: theirs.get(name, {}) | ours.get(name, {}) for name in theirs | ours}
    if "required" in merged:
        merged["required"] = [*base.get("required", ()), *own.get("required", ())]
    return merged


def _writable(schema: Schema) -> Schema:
    """Without the properties that only the server sets."""
    fixed = {name for name, it in schema.get("properties", {}).items() if it.get("readOnly")}
    if "required" in schema:
        schema["required"] = [name for name in dict.fromkeys(schema["required"]) if name not in fixed]
    for name in fixed:
        del schema["properties"][name]
    return schema
