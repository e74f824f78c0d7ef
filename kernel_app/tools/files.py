"""Files into a function and out of it. A model passes only their names."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, get_args, get_type_hints

from pydantic import BaseModel

from kernel_app.errors import ConfigError, ToolError
from kernel_app.files import File, FileInfo, Named, check_limits, info_of
from kernel_app.run.run import Run
from kernel_app.run.scope import Scope
from kernel_app.values import jsonable


@dataclass(frozen=True, slots=True)
class WithFiles:
    """A function's result that has `files`. Where one stood inside the `value`, it still does."""

    value: Any
    files: list[File]


def mentions_file(hint: Any, seen: set[Any] | None = None) -> bool:
    """True if a value of that type is a file, or can hold one."""
    seen = set() if seen is None else seen
    if isinstance(hint, type) or type(hint).__name__ == "TypeAliasType":
        if hint is File or hint in seen:
            return hint is File
        seen.add(hint)
    inner: Any = get_args(hint)
    if isinstance(hint, type) and issubclass(hint, BaseModel):
        inner = [it.annotation for it in hint.model_fields.values()]
    elif isinstance(hint, type) and getattr(hint, "__annotations__", None):
        try:
            inner = get_type_hints(hint).values()
        except NameError:
            inner = hint.__annotations__.values()
    elif type(hint).__name__ == "TypeAliasType":
        inner = [hint.__value__]
    return any(mentions_file(it, seen) for it in inner)


async def read_named(arguments: Any, run: Run | None) -> None:
    """Give each file that the model named its bytes."""
    for named in _named_in(arguments):
        if run is None:
            raise ToolError(f'There is no file "{named.name}" outside a run. Pass a File.')
        file = await run.file(named.name)
        vars(named).clear()
        vars(named).update(vars(file))
        named.__class__ = File  # type: ignore[assignment]


def check_named(arguments: Any, scope: Scope) -> None:
    """Refuse a name that is no file's, so that nobody is asked to approve that call."""
    for named in _named_in(arguments):
        try:
            scope.log.files.find(named.name)
        except ConfigError as error:
            raise ToolError(str(error).rstrip(".")) from None


async def kept(result: WithFiles, scope: Scope) -> tuple[Any, tuple[FileInfo, ...]]:
    """Store the files. Gives the result as JSON data, with their names in place of them."""
    store = scope.log.files
    try:
        check_limits(result.files)
    except ConfigError as error:
        raise ToolError(f"The function ran, but {error}.") from None
    found = await asyncio.to_thread(lambda: [info_of(it) for it in result.files])
    await store.save({it.id: it.data for it in result.files})
    infos = {id(file): store.claim(scope.id, info) for file, info in zip(result.files, found, strict=True)}
    value = mapped(result.value, lambda it: infos[id(it)].name if isinstance(it, File) else it)
    try:
        return jsonable(value), tuple(dict.fromkeys(infos.values()))
    except ValueError as error:
        raise ToolError(f"The function ran, but {error}.") from None


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """The value as lists and dictionaries, with `change` applied to whatever is in them."""
    if (changed := change(value)) is not value:
        return changed
    if isinstance(value, list | tuple | set | frozenset):
        return [mapped(it, change) for it in value]
    if isinstance(value, BaseModel):
        return mapped(value.model_dump(), change)  # By its own rules, so that an excluded field stays out.
    if is_dataclass(value) and not isinstance(value, type):
        value = {it.name: getattr(value, it.name) for it in fields(value)}
    return {key: mapped(it, change) for key, it in value.items()} if isinstance(value, Mapping) else value


def _named_in(value: Any) -> Iterator[Named]:
    if isinstance(value, Named):
        yield value
    elif isinstance(value, list | tuple | set | frozenset | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _named_in(item)
    elif is_dataclass(value) and not isinstance(value, type):
        yield from _named_in([getattr(value, it.name) for it in fields(value)])
    elif not isinstance(value, File) and mentions_file(type(value)):
        yield from _named_in(getattr(value, "__dict__", None))
