"""Storing a state value that has only grown as what was added, so that a list of notes is not stored anew each time."""

from typing import Any

from pydantic_core import to_json

SMALL = 500
"""Values of fewer bytes are always stored whole."""


def growth(before: Any, after: Any) -> dict[str, Any] | None:
    """What was added to the end of a list or text, or to the keys of a mapping. None if it changed in another way."""
    if type(before) is not type(after):
        return None
    if isinstance(after, list | str) and _same(before, after[: len(before)]):
        return {"add": after[len(before) :]}
    if isinstance(after, dict) and [*after][: len(before)] == [*before]:
        changed = {key: it for key, it in after.items() if key not in before or not _same(before[key], it)}
        return {"keys": {key: growth(before.get(key), it) or {"value": it} for key, it in changed.items()}}
    return None


def grown(before: Any, by: dict[str, Any]) -> Any:
    if "keys" in by:
        return before | {key: grown(before.get(key), it) for key, it in by["keys"].items()}
    return before + by["add"] if "add" in by else by["value"]


def _same(first: Any, second: Any) -> bool:
    """To Python, 1 equals both 1.0 and True."""
    return to_json(first) == to_json(second)
