"""Looking inside a function's wrappers: partials, bound methods, decorators and callable objects."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, partialmethod, update_wrapper, wraps
from inspect import Parameter
from types import CodeType, FunctionType, MethodType
from typing import Any

VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_MAX_LAYERS = 100


def layers(function: Any) -> list[Any]:
    """The function and all that it wraps, the outermost first."""
    found = [function]
    for layer in found:
        if len(found) < _MAX_LAYERS:
            found += _inside(layer)
    return found


def unbound_parameters(function: Any) -> tuple[list[Parameter], set[str]]:
    """The parameters that are left to a caller, and the names of those that a wrapper has bound.

    `inspect.signature` leaves a partial's keywords open, and overlooks a partial that has `__wrapped__`.
    """
    if binding := _binding(function):
        inner, count, keywords = binding
        parameters, bound = unbound_parameters(inner)
        taken = [it.name for it in parameters if it.kind in _POSITIONAL][:count]
        taken += [it.name for it in parameters if it.name in keywords and it.kind is not it.POSITIONAL_ONLY]
        return [it for it in parameters if it.name not in taken], bound | {*taken, *keywords}
    inside = _inside(function)
    if inside and not hasattr(function, "__signature__") and (forwards(function) or not inspect.isfunction(function)):
        return unbound_parameters(inside[-1])
    return list(inspect.signature(function, follow_wrapped=False).parameters.values()), set()


def forwards(function: Any) -> bool:
    """True for a Python function that takes `*args` or `**kwargs`, as a decorator's wrapper does."""
    variadic = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    return inspect.isfunction(function) and bool(function.__code__.co_flags & variadic)


def held_by(layer: Any) -> list[Any]:
    """The callables that it may call without saying that it wraps them."""
    if isinstance(layer, partial):
        values = [*layer.args, *layer.keywords.values()]
    elif inspect.isfunction(layer):
        values = _named_in(layer)
    else:
        values = [] if inspect.isclass(layer) else _attributes(layer)
    values += [item for it in values if type(it) in (list, tuple, dict) for item in _items(it)]
    return [it for it in values if callable(it) and not inspect.isclass(it)]


def duplicate(function: Any) -> Callable[..., Any]:
    """A callable that does the same, and whose attributes are its own."""
    if inspect.isfunction(function):
        copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
        copy.__kwdefaults__ = function.__kwdefaults__
        update_wrapper(copy, function)
        return copy
    if inspect.ismethoddescriptor(function) and not isinstance(function, partial):  # It may yet become a method.
        return wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))
    return partial(function)


def _binding(function: Any) -> tuple[Any, int, list[str]] | None:
    """What it binds arguments of, how many by position, and which by name."""
    if isinstance(function, MethodType):
        return function.__func__, 1, []
    if inspect.isfunction(function):  # A partialmethod that is read from its class makes a function.
        function = next((it for it in vars(function).values() if isinstance(it, partialmethod)), None)
    if isinstance(function, partial | partialmethod):
        return function.func, len(function.args), list(function.keywords)
    return None


def _inside(function: Any) -> list[Any]:
    if binding := _binding(function):
        return [binding[0]]
    call = inspect.getattr_static(type(function), "__call__", None)
    inside = [function.__call__] if hasattr(call, "__code__") and not inspect.isclass(function) else []
    return [*inside, function.__wrapped__] if hasattr(function, "__wrapped__") else inside


def _attributes(instance: Any) -> list[Any]:
    slots = [it for kind in type(instance).__mro__ if "__slots__" in vars(kind) for it in vars(kind).values()]
    held = [getattr(instance, it.__name__, None) for it in slots if inspect.ismemberdescriptor(it)]
    return [*held, *getattr(instance, "__dict__", {}).values()]


def _named_in(function: FunctionType) -> list[Any]:
    names = set(_names(function.__code__))
    values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            values.append(cell.cell_contents)
    values += [function.__globals__[name] for name in names if name in function.__globals__]
    owners = values
    for _ in range(2):  # As far as `app.shop.refund`, and without running a property.
        owners = [
            it for owner in owners for name in names if (it := inspect.getattr_static(owner, name, None)) is not None
        ]
        values = [*values, *(it.__func__ if isinstance(it, staticmethod | classmethod) else it for it in owners)]
    return values


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _items(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)
