"""Putting one writer's change onto a value that another has changed since."""

from collections.abc import Iterator
from typing import Any

MISSING: Any = object()
"""In place of a key's value, where the key is not set."""


def merged(base: Any, ours: Any, theirs: Any) -> Any:
    """Both changes to `base`: amounts add up, and so do a list's items, a mapping's keys and text that was appended.

    Where they cannot both hold, ours does.
    """
    if theirs == base:
        return ours
    if ours == base:
        return theirs
    kind = _kind(ours)
    if kind is None or any(it is not MISSING and _kind(it) is not kind for it in (base, theirs)):
        return ours
    base, theirs = (kind() if it is MISSING else it for it in (base, theirs))
    if kind is int:
        return theirs + (ours - base)
    if kind is str:
        return theirs + ours[len(base) :] if base and ours.startswith(base) and theirs.startswith(base) else ours
    if kind is list:
        return _merged_list(base, ours, theirs)
    changed = [key for key in ours | base if ours.get(key, MISSING) != base.get(key, MISSING)]
    both: dict[str, Any] = dict(theirs)
    for key in changed:
        both[key] = merged(*(it.get(key, MISSING) for it in (base, ours, theirs)))
        if both[key] is MISSING:
            del both[key]
    return both


def changed_by_both(base: Any, ours: Any, theirs: Any, where: str) -> Iterator[str]:
    """The places of the numbers whose changes `merged` adds up, named as in `amounts`."""
    kind = _kind(ours)
    if base in (ours, theirs) or any(it is not MISSING and _kind(it) is not kind for it in (base, theirs)):
        return
    if kind is int:
        yield where
    elif kind is dict:
        sides: list[dict[str, Any]] = [{} if it is MISSING else it for it in (base, ours, theirs)]
        for key in ours:
            old, own, other = (it.get(key, MISSING) for it in sides)
            yield from changed_by_both(old, own, other, f"{where}.{key}")
    elif kind is list and MISSING not in (base, theirs) and _in_place(base, ours, theirs):
        for old, own, other in zip(base, ours, theirs, strict=True):
            yield from changed_by_both(old, own, other, f"{where}[]")


def _in_place(base: list[Any], ours: list[Any], theirs: list[Any]) -> bool:
    """True if the items changed where they stand."""
    return len(base) == len(ours) == len(theirs) and not _shifted(base, ours, theirs)


def _merged_list(base: list[Any], ours: list[Any], theirs: list[Any]) -> list[Any]:
    if _in_place(base, ours, theirs):
        return [merged(*items) for items in zip(base, ours, theirs, strict=True)]
    if ours[: len(base)] == base:
        return theirs + ours[len(base) :]
    added, kept = list(ours), list(theirs)
    for item in base:
        if item in added:
            added.remove(item)
        elif item in kept:
            kept.remove(item)
    return kept + added


def _shifted(base: list[Any], ours: list[Any], theirs: list[Any]) -> bool:
    """True if items have moved, as in a list of the latest few. Others' counters can take each other's values."""
    for side in [ours] if all(_kind(it) is int for it in base) else [ours, theirs]:
        changed = [(old, new) for old, new in zip(base, side, strict=True) if old != new]
        if not {repr(old) for old, _ in changed}.isdisjoint(repr(new) for _, new in changed):
            return True
    return False


def _kind(value: Any) -> type | None:
    return int if type(value) in (int, float) else type(value) if type(value) in (str, list, dict) else None
