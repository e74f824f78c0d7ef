"""Type hints: evaluating them where some names are missing, and turning them into a pydantic model."""

import inspect
import sys
import typing
from collections.abc import Callable, Mapping
from inspect import Parameter
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, ClassVar, Union, get_args, get_origin, get_type_hints, is_typeddict

import typing_extensions
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, WrapValidator, create_model
from pydantic.fields import FieldInfo

from kernel_app.tools.wrappers import VARIADIC, layers

_CONFIG = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
_RESOURCE_METHODS = ("close", "aclose", "connect", "execute", "__enter__", "__aenter__")


def evaluated(hint: Any, function: Any, known: Mapping[str, Any]) -> tuple[Any, list[str]]:
    """One of the function's hints as an object, and the names in it that exist only for a type checker.

    Such a name is taken from `known` or from `typing`. Any other gets an empty class in its place.
    """
    if isinstance(hint, type):
        return hint, []
    scope = {name: it for layer in layers(function) for name, it in getattr(layer, "__globals__", {}).items()}
    holder = SimpleNamespace(__annotations__={"hint": hint})
    supplied: dict[str, Any] = {}

    class Missing(type):
        def __getattr__(cls, name: str) -> Any:
            if name.startswith("_"):
                raise AttributeError(name)
            return known.get(name, cls)

        def __getitem__(cls, item: Any) -> Any:
            return cls

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return cls

    while True:
        try:
            found = get_type_hints(holder, scope, supplied, include_extras=True)["hint"]
            return found, [name for name, it in supplied.items() if isinstance(it, Missing)]
        except NameError as error:
            if not (name := error.name) or name in supplied:
                raise
            supplied[name] = known.get(name) or getattr(typing, name, None) or Missing(name, (), {})


def types_and_notes(hint: Any) -> tuple[list[Any], list[Any]]:
    """The types that a hint allows, and what `Annotated` says of them, also in a union or an alias, last first."""
    if type(hint).__name__ == "TypeAliasType":
        return types_and_notes(hint.__value__)
    if get_origin(hint) is Annotated:
        kinds, notes = types_and_notes(hint.__origin__)
        return kinds, [*reversed(hint.__metadata__), *notes]
    if get_origin(hint) in (Union, UnionType):
        parts = [types_and_notes(it) for it in get_args(hint)]
        return [kind for kinds, _ in parts for kind in kinds], [note for _, notes in parts for note in notes]
    return [hint], []


def description_in(hint: Any) -> str | None:
    notes = types_and_notes(hint)[1]
    texts = [it.get("description") for it in notes if isinstance(it, dict)]
    texts += [it.description for it in notes if isinstance(it, FieldInfo)]
    return next((text for text in (*notes, *texts) if isinstance(text, str)), None)


def model_of(parameters: list[Parameter]) -> type[BaseModel]:
    """A pydantic model with a field for each parameter. Read an instance with `values_in`."""
    fields: dict[str, Any] = {}
    for number, it in enumerate(parameters):
        described = [Field(description=text) for text in [description_in(it.annotation)] if text]
        hint: Any = Annotated[(_for_pydantic(it.annotation), *described, Field(alias=it.name))]
        # Numbered fields leave every name free for a parameter, `json` and `model_config` too.
        fields[f"p{number}"] = hint, ... if it.default is it.empty else it.default
    return create_model("Arguments", __config__=_CONFIG, **fields)


def values_in(instance: BaseModel) -> dict[str, Any]:
    return {field.alias or key: getattr(instance, key) for key, field in type(instance).model_fields.items()}


def _for_pydantic(hint: Any) -> Any:
    if is_typeddict(hint) and sys.version_info < (3, 12):  # There, pydantic takes only that of `typing_extensions`.
        fields = {name: _for_pydantic(it) for name, it in get_type_hints(hint, include_extras=True).items()}
        return typing_extensions.TypedDict(hint.__name__, fields, total=hint.__total__)  # type: ignore[operator]
    if inspect.isclass(hint) and not _pydantic_takes(hint) and (parameters := _data_fields(hint)):
        return Annotated[model_of(parameters), WrapValidator(_builder(hint))]
    if get_origin(hint) is Annotated:
        return Annotated[(_for_pydantic(hint.__origin__), *hint.__metadata__)]
    inner = tuple(map(_for_pydantic, get_args(hint)))
    if inner == get_args(hint):
        return hint
    origin: Any = Union if isinstance(hint, UnionType) else get_origin(hint)
    return origin[inner if len(inner) > 1 else inner[0]]


def _pydantic_takes(kind: type) -> bool:
    if kind.__module__ in ("builtins", "typing") or issubclass(kind, BaseModel) or typing_extensions.is_typeddict(kind):
        return True
    try:
        TypeAdapter(kind)
    except PydanticUserError:
        return False
    return True


def _data_fields(kind: Any) -> list[Parameter]:
    """The fields of a plain class that only holds data. None for a connection, a client or a service."""
    if inspect.isabstract(kind) or typing_extensions.is_protocol(kind):
        return []
    hints = get_type_hints(kind, include_extras=True)
    hints = {name: it for name, it in hints.items() if name[0] != "_" and (get_origin(it) or it) is not ClassVar}
    methods = [name for name in dir(kind) if inspect.isroutine(inspect.getattr_static(kind, name, None))]
    if any(name in _RESOURCE_METHODS or not (hints or name[0] == "_") for name in methods):
        return []
    defaults = {
        name: getattr(kind, name)
        for name in hints
        if not inspect.isdatadescriptor(getattr(kind, name, None)) and hasattr(kind, name)
    }
    if inspect.isfunction(kind.__init__):
        taken = list(inspect.signature(kind.__init__).parameters.values())[1:]
        named = [it for it in taken if it.kind not in VARIADIC]
        hints = get_type_hints(kind.__init__, include_extras=True) | hints
        if named:
            known = all(it.name in hints and it.kind is not it.POSITIONAL_ONLY for it in named)
            return [it.replace(annotation=hints[it.name]) for it in named] if known else []
        hints = {name: it for name, it in hints.items() if name not in ("return", *(it.name for it in taken))}
    return [
        Parameter(name, Parameter.KEYWORD_ONLY, default=defaults.get(name, Parameter.empty), annotation=hint)
        for name, hint in hints.items()
    ]


def _builder(kind: Any) -> Callable[[Any, Callable[[Any], BaseModel]], Any]:
    takes_values = inspect.isfunction(kind.__init__) and len(inspect.signature(kind.__init__).parameters) > 1

    def build(given: Any, validate: Callable[[Any], BaseModel]) -> Any:
        if isinstance(given, kind):
            return given
        values = values_in(validate(given))
        if takes_values:
            return kind(**values)
        instance = kind()
        for name, value in values.items():
            setattr(instance, name, value)
        return instance

    return build
