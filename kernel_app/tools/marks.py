"""What a function can declare about itself, and reading that through its wrappers."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from kernel_app.errors import ToolError
from kernel_app.tools.wrappers import forwards, held_by, layers

T = TypeVar("T")
UNNAMED = "unknown"
"""What `@kernel_function` calls a function that has no `__name__`, such as a partial."""


@dataclass(frozen=True, slots=True)
class Host:
    """Marks a parameter that the host supplies and the model never sees: `user_id: Annotated[str, Host()]`."""


@dataclass(frozen=True, slots=True)
class Policy:
    """How a function may be called. See `tool`."""

    approval: bool | Callable[..., Any] = False
    idempotent: bool = False
    timeout: float | None = 60
    max_chars: int = 20_000
    prepare: Callable[..., Any] | None = None
    guard_arguments: bool = True
    guard_result: bool = True


async def within_timeout(
    policy: Policy, work: Awaitable[T], late: str = "No result within {:g} s; it may still take effect."
) -> T:
    try:
        async with asyncio.timeout(policy.timeout) as clock:
            return await work
    except TimeoutError:
        if not clock.expired():
            raise
        raise ToolError(late.format(policy.timeout), code="outcome_unknown") from None


def is_marked(function: Any) -> bool:
    """True if it, or something that it wraps, has `@tool` or `@kernel_function`."""
    return bool(_marks(function, "__kernel_function__"))


def name_of(function: Any) -> str:
    names = [it for it in _marks(function, "__kernel_function_name__") if it != UNNAMED] + _marks(function, "__name__")
    objects = [type(it).__name__ for it in layers(function) if not isinstance(it, partial)]
    return next(name for name in (*names, *objects) if name != "__call__")


def description_of(function: Any) -> str:
    texts = _marks(function, "__kernel_function_description__") + _marks(function, "__doc__")
    # An object with no docstring of its own shows that of its class, which says less than the function's.
    of_classes = [type(it).__doc__ for it in layers(function)]
    ranked = sorted((text for text in texts if text != partial.__doc__), key=of_classes.__contains__)
    return inspect.cleandoc(ranked[0]) if ranked else ""


def declared_parameters(function: Any) -> dict[str, Mapping[str, Any]]:
    """What `@kernel_function` noted about each parameter, by name. An outer mark adds to an inner one."""
    found: dict[str, Mapping[str, Any]] = {}
    for parameters in _marks(function, "__kernel_function_parameters__"):
        found |= {it["name"]: {**it, **found.get(it["name"], {})} for it in parameters}
    return found


def declared_policy(function: Any, *, marked: bool = False) -> Policy:
    """The policy of the outermost `@tool`. With none, it needs approval if a function that it holds does.

    A function that is `marked` speaks for itself, unless it is a lambda or passes its arguments on.
    """
    if policies := _marks(function, "__tool_policy__"):
        policy: Policy = policies[0]
        return policy
    holders = layers(function)
    if marked or is_marked(function):
        holders = [it for it in holders if not inspect.isfunction(it) or forwards(it) or it.__name__ == "<lambda>"]
    return Policy(approval=_holds_approval(holders))


def _holds_approval(holders: list[Any]) -> bool:
    seen = {id(it): it for it in holders}
    modules = {it.__module__ for it in holders if inspect.isfunction(it)}
    while holders:
        for held in held_by(holders.pop()):
            own = inspect.getattr_static(held, "policy", None)  # That of a `Tool`.
            if policies := [own] if isinstance(own, Policy) else _marks(held, "__tool_policy__"):
                if policies[0].approval:
                    return True
            elif id(held) not in seen:
                seen[id(held)] = held
                holders += [it for it in layers(held) if not _is_library(it, modules)]
    return False


def _is_library(layer: Any, modules: set[str]) -> bool:
    """True for a named, top-level function of another module. Following those would search every library."""
    return inspect.isfunction(layer) and layer.__module__ not in modules and "<" not in layer.__qualname__


def _marks(function: Any, name: str) -> list[Any]:
    """The attribute of each layer that has it. It is read statically, since a proxy or a mock has every attribute."""
    read = getattr if name in ("__name__", "__doc__") else inspect.getattr_static
    return [mark for layer in layers(function) if (mark := read(layer, name, None))]
