"""One description of some data, used both as the schema that a model sees and to check what it sends."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from pydantic import BaseModel, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from referencing import Registry

from kernel_app.errors import ConfigError, ToolError
from kernel_app.models.request import JsonSchema

_LOOSE_TYPES = {
    "dict": "object",
    "float": "number",
    "double": "number",
    "int": "integer",
    "str": "string",
    "bool": "boolean",
    "list": "array",
    "tuple": "array",
}
_HOLD_ONE = ("items", "additionalProperties", "propertyNames", "not")
_HOLD_LIST = ("anyOf", "oneOf", "allOf", "prefixItems")
_HOLD_NAMED = ("properties", "patternProperties", "$defs", "definitions")


@dataclass(frozen=True, slots=True)
class Shape:
    """A schema, and a `check` that returns valid data or raises `ToolError` naming each wrong field."""

    schema: JsonSchema
    check: Callable[[Any], Any]


def shape_of(source: type[BaseModel] | JsonSchema) -> Shape:
    return _from_schema(source) if isinstance(source, Mapping) else _from_model(source)


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _from_model(model: type[BaseModel]) -> Shape:
    def check(data: Any) -> Any:
        try:
            return model.model_validate(data)
        except ValidationError as error:
            raise _feedback((problem["loc"], problem["msg"]) for problem in error.errors()) from None

    schema = model.model_json_schema(schema_generator=_Untitled)
    schema.pop("title", None)
    return Shape(_standard(_inlined(schema)), check)


def _from_schema(loose: JsonSchema) -> Shape:
    schema = _standard(loose)
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise ConfigError(f"not a valid JSON Schema at {error.json_path}: {error.message}") from None
    validator = Draft202012Validator(schema, registry=Registry())  # An empty registry never fetches a $ref.

    def check(data: Any) -> Any:
        if problems := [(problem.path, problem.message) for problem in islice(validator.iter_errors(data), 20)]:
            raise _feedback(problems)
        return data

    return Shape(schema, check)


def _feedback(problems: Iterable[tuple[Iterable[str | int], str]]) -> ToolError:
    lines = [f"{'.'.join(map(str, where))}: {why[:300]}".removeprefix(": ") for where, why in islice(problems, 20)]
    return ToolError("; ".join(lines))


def _rebuilt(schema: JsonSchema, change: Callable[[Any], Any]) -> dict[str, Any]:
    """A copy with `change` applied to each schema directly inside it."""
    copy = dict(schema)
    for key, value in schema.items():
        if key in _HOLD_NAMED and isinstance(value, Mapping):
            copy[key] = {name: change(inner) for name, inner in value.items()}
        elif key in _HOLD_LIST and isinstance(value, list):
            copy[key] = [change(inner) for inner in value]
        elif key in _HOLD_ONE:
            copy[key] = change(value)
    return copy


def _standard(schema: Any) -> Any:
    """The schema with Python's type names, and OpenAPI's `nullable`, put as JSON Schema has them."""
    if not isinstance(schema, Mapping):
        return schema
    copy = _rebuilt(schema, _standard)
    kind, nullable = copy.get("type"), copy.pop("nullable", False)
    if kind == "any":
        del copy["type"]
    elif isinstance(kind, str):
        kind = _LOOSE_TYPES.get(kind.lower(), kind.lower())
        copy["type"] = [kind, "null"] if nullable else kind
        if kind == "array":
            copy.setdefault("items", {})  # OpenAI refuses an array without it.
    if nullable and isinstance(copy.get("enum"), list) and None not in copy["enum"]:
        copy["enum"] = [*copy["enum"], None]
    return _modernised(copy)


def _modernised(schema: dict[str, Any]) -> dict[str, Any]:
    """Rewrites what older drafts put otherwise, and drops a pattern that only JavaScript can read."""
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = [_standard(item) for item in schema["items"]], {}
    try:
        re.compile(str(schema.get("pattern", "")))
    except re.error:
        del schema["pattern"]
    return schema


def _inlined(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema without references, which many servers do not follow. A recursive one has to keep them."""
    definitions = schema.pop("$defs", {})
    recursive = False

    def inline(node: Any, within: tuple[str, ...] = ()) -> Any:
        nonlocal recursive
        if not isinstance(node, dict):
            return node
        if name := node.get("$ref", "").rpartition("/")[2]:
            if name in within:
                recursive = True
                return node
            beside = {key: value for key, value in node.items() if key != "$ref"}
            return inline(definitions[name] | beside, (*within, name))
        return _rebuilt(node, lambda inner: inline(inner, within))

    flat: dict[str, Any] = inline(schema)
    return flat | {"$defs": definitions} if recursive else flat
