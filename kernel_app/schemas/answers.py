"""Reading what a person has typed in answer to a question."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, RootModel

from kernel_app.errors import ConfigError, ToolError
from kernel_app.models.request import JsonSchema
from kernel_app.schemas.arguments import parse_json
from kernel_app.schemas.shape import Shape, shape_of
from kernel_app.schemas.wording import bare, means, plain, yes_or_no


class Form:
    """What an answer must be: any text, one of `choices`, or data that fits a schema."""

    def __init__(self, choices: Sequence[str] = (), schema: Any = None, may_decline: bool = False) -> None:
        if isinstance(choices, str) or not all(isinstance(it, str) and it.strip() for it in choices):
            raise ConfigError("the choices of a question must be a list of texts")
        if choices and schema is not None:
            raise ConfigError("give a question choices or a schema, not both")
        self.choices, self._shape = tuple(choices), None if schema is None else _shape_of(schema)
        self.may_decline = may_decline

    @property
    def schema(self) -> dict[str, Any] | None:
        return dict(self._shape.schema) if self._shape else None

    def read(self, text: str) -> Any:
        """The answer, or a `ToolError` that tells the person what is wrong with it."""
        if self.may_decline and plain(text) == "decline":
            return None
        if self.choices:
            if (chosen := _one_of(self.choices, text)) is None:
                raise ToolError("That is not one of the choices.")
            return chosen
        if self._shape is None:
            return text
        problems = []
        for reading in _readings(text.strip(), self._shape.schema):
            try:
                return self._shape.check(reading)
            except ToolError as problem:
                problems.append(problem)
        raise ToolError(f"That answer does not fit: {problems[0]}.")


def _shape_of(schema: Any) -> Shape:
    if isinstance(schema, Mapping) or (isinstance(schema, type) and issubclass(schema, BaseModel)):
        return shape_of(schema, formats=True)
    wrapped = shape_of(RootModel[schema])
    return Shape(wrapped.schema, lambda data: wrapped.check(data).root)


def _readings(text: str, schema: JsonSchema) -> Iterator[Any]:
    """The likeliest first. A form with one field may be answered with that field's value alone."""
    fields = schema.get("properties", {})
    alone = [*fields] if len(fields) == 1 else schema.get("required", ())
    if len(alone) == 1 and not text.startswith("{"):
        yield from ({alone[0]: it} for it in _readings(text, fields.get(alone[0], {})))
        return
    if schema.get("type") == "boolean" and (agreed := yes_or_no(text)) is not None:
        yield agreed
    if schema.get("type") != "string":
        with suppress(ValueError):
            data = parse_json(text if text.startswith(("{", "[")) else bare(text), schema)
            if not (isinstance(data, bool) and schema.get("type") in ("integer", "number")):
                yield data
    if chosen := _one_of([it for it in schema.get("enum", ()) if isinstance(it, str)], text):
        yield chosen
    yield text
    if schema.get("format") in ("date", "time", "date-time"):
        yield bare(text)


def _one_of(choices: Sequence[str], text: str) -> str | None:
    """The choice that the text comes closest to, unless it comes as close to another."""
    matches = (
        [it for it in choices if it == text.strip()]
        or [it for it in choices if plain(it) == plain(text)]
        or [it for it in choices if means(text, it)]
    )
    return matches[0] if len(matches) == 1 else None
