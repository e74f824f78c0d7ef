"""An exception as data and back again, so that `except` takes the same way when a run is resumed."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from kernel_app.errors import ModelError
from kernel_app.events import Failure
from kernel_app.values import jsonable

_MAX_CAUSES = 3


def failure_of(error: Exception, causes: int = _MAX_CAUSES) -> Failure:
    """Attributes with no JSON form are left out. So is a cause that may quote a key, or guarded text."""
    classes = tuple(f"{it.__module__}:{it.__qualname__}" for it in type(error).__mro__ if issubclass(it, Exception))
    args = _plain({"args": error.args}).get("args") or [jsonable(str(error))]
    private = isinstance(error, ModelError) or getattr(error, "code", "") == "guardrail"
    cause = None if private or not causes else error.__cause__
    attributes = _plain({name: it for name, it in vars(error).items() if name != "result"})
    return Failure(
        classes, tuple(args), attributes, failure_of(cause, causes - 1) if isinstance(cause, Exception) else None
    )


def error_of(failure: Failure) -> Exception:
    """An exception of the same class or, if this process has not loaded that, of its nearest base."""
    loaded = list(_subclasses(Exception))
    for name in failure.classes:
        module, _, qualified = name.partition(":")
        # The module of a team's own file has another name in each process.
        named = [it for it in loaded if it.__qualname__ == qualified]
        for kind in reversed([it for it in named if it.__module__ == module] or named):
            with suppress(Exception):
                return _made(kind, failure)
    return Exception(*failure.args)


def _made(kind: type[Exception], failure: Failure) -> Exception:
    """Without its `__init__`, whose parameters need not be its `args`."""
    error = kind.__new__(kind, *failure.args)
    error.args, error.__cause__ = failure.args, error_of(failure.cause) if failure.cause else None
    vars(error).update(failure.attributes)
    return error


def _subclasses(base: type[Exception]) -> Iterator[type[Exception]]:
    yield base
    for kind in type.__subclasses__(base):
        yield from _subclasses(kind)


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    kept = {}
    for name, value in values.items():
        with suppress(ValueError):
            kept[name] = jsonable(value)
    return kept
