"""Calling a class or function with settings from a file, validated against its signature."""

import inspect
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from kernel_app.errors import ConfigError, KernelAppError, SettingError, refuse_unknown, unknown

_CONFIG = ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True)


def call_factory(factory: Any, settings: Mapping[str, Any], base_dir: Path = Path()) -> Any:
    """Call it, unless it is already the thing itself."""
    if not (inspect.isclass(factory) or inspect.isroutine(factory)):
        refuse_unknown("setting", settings, ())
        return factory
    try:
        if _takes_its_fields(factory):
            refuse_unknown("setting", settings, keys_of(factory))
            return factory(**{**settings, **_paths_among(factory, settings, base_dir)})
        return factory(**_validated(factory, settings, base_dir))
    except ValidationError as error:
        raise setting_error(error) from None
    except KernelAppError:
        raise
    except Exception as error:
        raise ConfigError(f"{factory.__name__} could not be set up: {type(error).__name__}: {error}") from error


def accepts(factory: Any, name: str) -> bool:
    """Whether it has a parameter or field of that name."""
    if _takes_its_fields(factory):
        return name in factory.model_fields
    return name in _parameters(factory)


def takes(factory: Any, name: str) -> bool:
    """Whether it can be called with this setting, if only through `**kwargs`."""
    return accepts(factory, name) or any(it.kind is it.VAR_KEYWORD for it in _parameters(factory).values())


def requires(factory: Any, name: str) -> bool:
    if not accepts(factory, name):
        return False
    if _takes_its_fields(factory):
        return bool(factory.model_fields[name].is_required())
    return _parameters(factory)[name].default is inspect.Parameter.empty


def setting_error(error: ValidationError, known: Iterable[str] = ()) -> SettingError:
    """The first problem. Its value is left out, since it may be a key."""
    problem = error.errors()[0]
    if problem["type"] == "extra_forbidden":
        return SettingError(unknown("setting", str(problem["loc"][-1]), known), problem["loc"])
    if isinstance(cause := problem.get("ctx", {}).get("error"), ConfigError):
        return SettingError(str(cause), (*problem["loc"], *getattr(cause, "where", ())))
    where = [part for part in problem["loc"] if isinstance(part, int) or part.isidentifier() or not part.isascii()]
    name = next((part for part in reversed(where) if isinstance(part, str) and part not in _TYPE_NAMES), "")
    why = problem["msg"].removeprefix("Value error, ")
    if problem["type"] in ("dict_type", "model_type"):
        why = 'expected "key: value" entries under it'
    elif problem["type"] == "string_type" and isinstance(problem["input"], dict):
        why = 'expected text. Put it in quotes if it starts with { or holds ": ".'
    text = f'"{name}" is missing' if problem["type"] == "missing" else f"{name}: {why}".removeprefix(": ")
    return SettingError(text, problem["loc"])


_TYPE_NAMES = {"str", "int", "float", "bool", "none"}


def _takes_its_fields(factory: Any) -> bool:
    if not (inspect.isclass(factory) and issubclass(factory, BaseModel)):
        return False
    return factory.__init__ is BaseModel.__init__ or factory.model_config.get("extra") == "forbid"


def _parameters(factory: Any) -> dict[str, inspect.Parameter]:
    is_class = inspect.isclass(factory)
    function = factory.__init__ if is_class else factory
    if function is object.__init__ or not (is_class or inspect.isroutine(factory)):
        return {}
    try:
        signature = inspect.signature(function, eval_str=True)
    except NameError:  # Types imported only for a type checker cannot be checked.
        signature = inspect.signature(function)
    return dict(list(signature.parameters.items())[is_class:])


def keys_of(model: Any) -> list[str]:
    """The names that a pydantic class takes its fields by."""
    aliases = [getattr(field.validation_alias, "choices", []) for field in model.model_fields.values()]
    return [
        *(field.alias or name for name, field in model.model_fields.items()),
        *model.model_fields,
        *(name for names in aliases for name in names),
    ]


def _validated(factory: Any, settings: Mapping[str, Any], base_dir: Path) -> dict[str, Any]:
    parameters = _parameters(factory).values()
    named = {it.name: it for it in parameters if it.kind not in (it.VAR_KEYWORD, it.VAR_POSITIONAL)}
    given = {"base_dir": base_dir} if named.pop("base_dir", None) else {}
    if not any(it.kind is it.VAR_KEYWORD for it in parameters):
        refuse_unknown("setting", settings, named)
    fields: dict[str, Any] = {
        f"p_{name}": (
            Any if it.annotation is it.empty or isinstance(it.annotation, str) else it.annotation,
            Field(alias=name),
        )
        for name, it in named.items()
        if name in settings or it.default is it.empty
    }
    checked = create_model("Settings", __config__=_CONFIG, **fields).model_validate(settings)
    return {**settings, **{key[2:]: _anchored(value, base_dir) for key, value in checked}, **given}


def _paths_among(model: Any, settings: Mapping[str, Any], base_dir: Path) -> dict[str, Any]:
    """A pydantic class checks its own settings, but cannot know where its paths start."""
    kinds = {name: field.annotation for name, field in model.model_fields.items() if name in settings}
    fields: dict[str, Any] = {name: (kind, ...) for name, kind in kinds.items() if _holds_path(kind)}
    checked = create_model("Paths", __config__=_CONFIG, **fields).model_validate(settings) if fields else ()
    given = {"base_dir": base_dir} if "base_dir" in model.model_fields else {}
    return given | {name: _anchored(value, base_dir) for name, value in checked}


def _holds_path(kind: Any) -> bool:
    return kind is Path or any(map(_holds_path, get_args(kind)))


def _anchored(value: Any, base_dir: Path) -> Any:
    if isinstance(value, Path):
        return base_dir / value.expanduser()
    if type(value) is dict:
        return {key: _anchored(item, base_dir) for key, item in value.items()}
    return type(value)(_anchored(item, base_dir) for item in value) if type(value) in (list, tuple, set) else value
