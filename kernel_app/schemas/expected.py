"""What a JSON Schema takes at one place in the data, with references followed and alternatives laid side by side."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from kernel_app.models.request import JsonSchema

_TYPES = {type(None): "null", str: "string", int: "integer", float: "number", list: "array", dict: "object"}
_MAX_OPTIONS = 256


class Expected:
    """With no schema, or where the schema says nothing, it takes anything."""

    def __init__(self, root: JsonSchema | None, schemas: Iterable[Any] | None = None) -> None:
        self._root = root or {}
        self._schemas = [self._root] if schemas is None else schemas
        self._by_kind: dict[str, list[JsonSchema]] = {}
        self._children: dict[tuple[int, ...], Expected] = {}

    def options(self, kind: str) -> list[JsonSchema]:
        """The alternatives that take a value of that JSON type."""
        if kind not in self._by_kind:
            self._by_kind[kind] = [option for option in self._options if _takes(option, kind)]
        return self._by_kind[kind]

    def item(self, index: int) -> Expected:
        found = [[*it.get("prefixItems", ())[index:], it.get("items", True)][0] for it in self.options("array")]
        return self._child(found or [True])

    def field(self, name: str) -> Expected:
        found = [schema for option in self.options("object") for schema in _field_schemas(option, name)]
        return self._child(found or [True])

    def is_optional(self, name: str) -> bool:
        return any(name in it.get("properties", ()) and name not in it.get("required", ()) for it in self._options)

    def narrowed(self, value: Mapping[str, Any]) -> Expected:
        """Without the alternatives that a tag in the object, such as `"kind": "cat"`, rules out."""
        if len(options := self.options("object")) < 2:
            return self
        return self._child([option for option in options if _has_tags_of(value, option)] or options)

    def _child(self, schemas: list[Any]) -> Expected:
        """Kept, since the rows of a long list all ask for the same."""
        if (key := tuple(map(id, schemas))) not in self._children:
            self._children[key] = Expected(self._root, schemas)
        return self._children[key]

    @cached_property
    def _options(self) -> list[JsonSchema]:
        return [option for schema in self._schemas for option in self._flat(schema, ())]

    def _flat(self, schema: Any, within: tuple[str, ...]) -> list[JsonSchema]:
        if not isinstance(schema, Mapping):
            return [{}] if schema else []
        groups = [self._flat(part, within) for part in schema.get("allOf", ())]
        for key in ("anyOf", "oneOf"):
            if key in schema:
                groups.append([option for part in schema[key] for option in self._flat(part, within)])
        if (reference := schema.get("$ref")) and reference not in within:
            groups.append(self._flat(self._lookup(reference), (*within, reference)))
        options: list[JsonSchema] = [{k: v for k, v in schema.items() if k not in ("allOf", "anyOf", "oneOf", "$ref")}]
        for group in groups:
            if len(options) * len(group) > _MAX_OPTIONS:
                return [{}]
            options = [_merged(first, second) for first in options for second in group]
        return options

    def _lookup(self, reference: str) -> Any:
        try:
            return Registry().resolver_with_root(DRAFT202012.create_resource(self._root)).lookup(reference).contents
        except Unresolvable:
            return {}


def allowed_values(schema: Any) -> list[Any] | None:
    """The only values that the schema takes, if it lists them."""
    if not isinstance(schema, Mapping):
        return None
    return [schema["const"]] if "const" in schema else schema.get("enum")


def _takes(option: JsonSchema, kind: str) -> bool:
    kinds = option.get("type", kind)
    if (values := allowed_values(option)) is not None and all(_TYPES.get(type(it)) != kind for it in values):
        return False
    return kind == kinds if isinstance(kinds, str) else kind in kinds


def _field_schemas(option: JsonSchema, name: str) -> list[Any]:
    if name in option.get("properties", ()):
        return [option["properties"][name]]
    matched = [schema for pattern, schema in option.get("patternProperties", {}).items() if re.search(pattern, name)]
    return matched or ([other] if (other := option.get("additionalProperties", False)) is not False else [])


def _has_tags_of(value: Mapping[str, Any], option: JsonSchema) -> bool:
    tags = {name: allowed_values(schema) for name, schema in option.get("properties", {}).items()}
    return all(value[name] in values for name, values in tags.items() if values and value.get(name) is not None)


def _merged(first: JsonSchema, second: JsonSchema) -> JsonSchema:
    ours, theirs = first.get("properties", {}), second.get("properties", {})
    shared = {name: {"allOf": [ours[name], theirs[name]]} for name in ours if name in theirs}
    required = [*first.get("required", ()), *second.get("required", ())]
    return {**first, **second, "properties": {**ours, **theirs, **shared}, "required": required}
