"""Telling `n + 10` from `n * 2`, which turn 10 into the same number but do not merge alike.

Where another writer may be at work, a number that is read from the state remembers where it was read. Adding and
subtracting keep that. A number that is written back without it was computed, and cannot be added to another's change.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

_NOWHERE = frozenset[str]()


class _Amount:
    """It is the sum of the numbers at `terms` and something else, which may depend on the numbers at `factors`."""

    terms: frozenset[str]
    factors: frozenset[str]

    def __reduce__(self) -> tuple[type, tuple[int | float]]:
        return type(plain := _plain(self)), (plain,)

    def __deepcopy__(self, memo: object) -> Any:
        return self

    def __round__(self, digits: int | None = None) -> Any:
        result = round(_plain(self), digits)
        return _amount(result, self.terms, self.factors) if digits and digits > 0 else result


class _Int(_Amount, int):  # type: ignore[misc]
    pass


class _Float(_Amount, float):  # type: ignore[misc]
    pass


def tracked(value: Any, where: str) -> Any:
    """The JSON data, in which each number knows its place. The items of a list share one."""
    if type(value) is list:
        return [it if type(it) is str else tracked(it, f"{where}[]") for it in value]
    if type(value) is dict:
        return {key: tracked(it, f"{where}.{key}") for key, it in value.items()}
    return _amount(value, frozenset([where]), _NOWHERE)


def computed_in(before: Any, after: Any, given: Any, where: str) -> Iterator[str]:
    """The places of the numbers that changed in another way than by adding. `after` is `given` as JSON data."""
    if type(after) is dict:
        was, raw = (it if isinstance(it, dict) else {} for it in (before, given))
        for key, it in after.items():
            if it != was.get(key):
                yield from computed_in(was.get(key), it, raw.get(key), f"{where}.{key}")
    elif type(after) is list and type(before) is list and len(before) == len(after):
        for old, new, item in zip(before, after, given if isinstance(given, list | tuple) else after, strict=True):
            yield from computed_in(old, new, item, f"{where}[]")
    elif type(after) in (int, float) and after != before:
        terms, factors = _sources(given)
        if where in factors or (before is not None and where not in terms):  # A new number counts from zero.
            yield where


def _amount(value: Any, terms: frozenset[str], factors: frozenset[str]) -> Any:
    if type(value) not in (int, float):
        return value
    amount: _Amount = _Int(value) if type(value) is int else _Float(value)
    amount.terms, amount.factors = terms, factors
    return amount


def _plain(value: Any) -> Any:
    return value.real if isinstance(value, _Amount) else value  # type: ignore[attr-defined]


def _sources(value: Any) -> tuple[frozenset[str], frozenset[str]]:
    return (value.terms, value.factors) if isinstance(value, _Amount) else (_NOWHERE, _NOWHERE)


def _combined(operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if not (isinstance(left, int | float) and isinstance(right, int | float)):
        return NotImplemented
    (ours, first), (theirs, second) = _sources(left), _sources(right)
    terms = ours ^ theirs if operation is operator.add else ours - theirs if operation is operator.sub else _NOWHERE
    return _amount(operation(_plain(left), _plain(right)), terms, first | second | ((ours | theirs) - terms))


def _define(name: str) -> None:
    operation = getattr(operator, name)
    setattr(_Amount, f"__{name}__", lambda self, other: _combined(operation, self, other))
    setattr(_Amount, f"__r{name}__", lambda self, other: _combined(operation, other, self))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod"):
    _define(_name)
