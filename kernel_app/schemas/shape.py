"""One description of some data, used both as the schema that a model sees and to check what it sends."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, exceptions, validators
from pydantic import BaseModel, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails, to_json
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from kernel_app.errors import ConfigError, ToolError
from kernel_app.models.request import JsonSchema
from kernel_app.schemas.arguments import OUT_OF_RANGE
from kernel_app.schemas.expected import Expected, allowed_values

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
_WRITTEN_AS = {
    **dict.fromkeys(("date_type", "datetime_type", "time_type", "time_delta_type", "bytes_type"), (str,)),
    **dict.fromkeys(("tuple_type", "set_type", "frozen_set_type"), (list,)),
    "is_instance_of": (str, int, float),
    "dataclass_exact_type": (dict,),
}
"""Pydantic's errors for the types that JSON lacks, and how JSON writes each."""


@dataclass(frozen=True, slots=True)
class Shape:
    """A schema, and a `check` that returns a valid copy of the data or raises `ToolError` naming each wrong field."""

    schema: JsonSchema
    check: Callable[[Any], Any]


def shape_of(
    source: type[BaseModel] | JsonSchema,
    *,
    formats: bool = False,
    keywords: Mapping[str, Any] | None = None,
    partial: bool = False,
) -> Shape:
    """With `formats`, a JSON Schema's `format`, such as `date`, is checked too. `keywords` replace the usual checks.

    A `$ref` that leads nowhere is refused or, in a `partial` schema that was cut from another's, takes anything.
    """
    if not isinstance(source, Mapping):
        return _from_model(source)
    shape = _from_schema(source, formats, keywords)
    if not partial:
        root = DRAFT202012.create_resource(shape.schema)
        _check_references(root, Registry().resolver_with_root(root))
    return shape


def _check_references(resource: Resource[Any], resolver: Any) -> None:
    if isinstance(resource.contents, Mapping) and (reference := resource.contents.get("$ref")):
        try:
            resolver.lookup(reference)
        except Unresolvable:
            raise ConfigError(f'the $ref "{reference}" is not in the schema') from None
    for inner in resource.subresources():
        _check_references(inner, resolver.in_subresource(inner))


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        """The pattern tells the reader of arguments to keep every digit. Pydantic's has a lookahead, or is absent."""
        number, _ = super().decimal_schema(schema)["anyOf"]
        return {"anyOf": [number, {"type": "string", "pattern": r"^-?[0-9]+(\.[0-9]+)?$"}]}

    def default_schema(self, schema: Any) -> dict[str, Any]:
        found = super().default_schema(schema)
        if isinstance(default := schema.get("default"), float) and not math.isfinite(default):
            found.pop("default", None)  # JSON has no infinity.
        return found


def _from_model(model: type[BaseModel]) -> Shape:
    generated = model.model_json_schema(schema_generator=_Untitled)
    generated.pop("title", None)
    schema = _standard(_inlined(generated))
    expected = Expected(schema)

    def check(data: Any) -> Any:
        try:
            return _validated(model, _finite_copy(data, expected))
        except ValidationError as error:
            raise _feedback((problem["loc"], problem["msg"]) for problem in error.errors()) from None

    return Shape(schema, check)


def _validated(model: type[BaseModel], data: Any) -> BaseModel:
    """A strict model takes a date or a tuple in its JSON form only when it is given JSON text."""
    if not _is_json(data):
        return model.model_validate(data)
    try:
        return model.model_validate_json(to_json(data))
    except ValidationError as error:
        # Behind a validator that runs first, pydantic no longer knows that the data was JSON.
        if real := [problem for problem in error.errors() if not _is_json_form(problem)]:
            raise _feedback((problem["loc"], problem["msg"]) for problem in real) from None
    return model.model_validate(data, strict=False)


def _is_json_form(problem: ErrorDetails) -> bool:
    return type(problem["input"]) in _WRITTEN_AS.get(problem["type"], ())


def _is_json(data: Any) -> bool:
    """False if a host has put objects of its own in the data, as it may through Semantic Kernel's `invoke`."""
    if type(data) is dict:
        return all(type(key) is str and _is_json(item) for key, item in data.items())
    return all(map(_is_json, data)) if type(data) is list else data is None or type(data) in (str, int, float, bool)


def _finite_copy(data: Any, expected: Expected, path: tuple[str | int, ...] = ()) -> Any:
    """A copy that shares no list or dictionary with the data. Refuses what is, or would become, infinite or NaN."""
    if type(data) is dict:
        return {key: _finite_copy(item, expected.field(str(key)), (*path, key)) for key, item in data.items()}
    if type(data) is list:
        return [_finite_copy(item, expected.item(index), (*path, index)) for index, item in enumerate(data)]
    if isinstance(data, str | int | float) and _is_out_of_range(data, expected):
        raise _feedback([(path, "Input should be a finite number")])
    return data


def _is_out_of_range(value: str | float, expected: Expected) -> bool:
    try:
        if math.isfinite(float(value)):
            return False
    except ValueError:
        return value == OUT_OF_RANGE
    except OverflowError:
        return not expected.options("integer")
    if isinstance(value, float):
        return True
    texts = [it for it in expected.options("string") if not it.keys() & {"format", "pattern"}]
    return bool(expected.options("number")) and not any(value in (allowed_values(it) or [value]) for it in texts)


def _multiple_of(validator: Any, step: float, value: Any, schema: Any) -> Iterator[exceptions.ValidationError]:
    """By the digits as written, since in binary 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield exceptions.ValidationError(f"{value!r} is not a multiple of {step}")


def _reference(*given: Any) -> Iterator[exceptions.ValidationError]:
    with suppress(Unresolvable):
        yield from Draft202012Validator.VALIDATORS["$ref"](*given)


_KEYWORDS = {"multipleOf": _multiple_of, "$ref": _reference}
_Validator = validators.extend(Draft202012Validator, _KEYWORDS)  # type: ignore[no-untyped-call]


def _from_schema(loose: JsonSchema, formats: bool, keywords: Mapping[str, Any] | None) -> Shape:
    schema = _standard(loose)
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise ConfigError(f"not a valid JSON Schema at {error.json_path}: {error.message}") from None
    checker = Draft202012Validator.FORMAT_CHECKER if formats else None
    kind = validators.extend(_Validator, keywords) if keywords else _Validator  # type: ignore[no-untyped-call]
    validator = kind(schema, registry=Registry(), format_checker=checker)  # An empty registry fetches no $ref.
    expected = Expected(schema)

    def check(data: Any) -> Any:
        data = _finite_copy(data, expected)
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
    if nullable and copy.keys() & {"$ref", "allOf", "anyOf", "oneOf"}:
        about = {key: copy.pop(key) for key in ("description", "default") if key in copy}
        return {"anyOf": [_modernised(copy), {"type": "null"}], **about}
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
