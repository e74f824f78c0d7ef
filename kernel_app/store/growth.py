"""Storing a state value that has only grown as what was added, so that a list of notes is not stored anew each time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pydantic_core import from_json, to_json

from kernel_app import events as ev
from kernel_app.log.state import TEMP

_SMALL = 500
"""After a value of fewer bytes, the next is stored whole."""


class EarlierValueNeeded(Exception):
    """The rows begin after the value that one of them adds to."""


def rows_of(events: Sequence[ev.Event], state: Mapping[str, bytes]) -> Iterator[dict[str, Any]]:
    """The events as they are stored. `state` is the session's ahead of them, as far as it is known."""
    latest: dict[str, bytes] = {}
    for event in events:
        row = event.to_dict()
        if type(event) is ev.StateChanged and not event.key.startswith(TEMP):
            before, latest[event.key] = latest.get(event.key) or state.get(event.key, b""), to_json(event.value)
            if len(before) >= _SMALL and (added := _growth(from_json(before), event.value)):
                row |= {"value": None, "growth": added}
        yield row


def made_whole(rows: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    latest: dict[str, Any] = {}
    for row in rows:
        if row["type"] == ev.StateChanged.type:
            if added := row.pop("growth", None):
                if row["key"] not in latest:
                    raise EarlierValueNeeded(row["key"])
                row["value"] = _grown(latest[row["key"]], added)
            latest[row["key"]] = row["value"]
        yield row


def _growth(before: Any, after: Any) -> dict[str, Any] | None:
    """What was added to the end of a list or text, or to the keys of a mapping. None if it changed in another way."""
    if type(before) is not type(after):
        return None
    if isinstance(after, list | str) and _same(before, after[: len(before)]):
        return {"add": after[len(before) :]}
    if isinstance(after, dict) and [*after][: len(before)] == [*before]:
        changed = {key: it for key, it in after.items() if key not in before or not _same(before[key], it)}
        return {"keys": {key: _growth(before.get(key), it) or {"value": it} for key, it in changed.items()}}
    return None


def _grown(before: Any, by: dict[str, Any]) -> Any:
    if "keys" in by:
        return before | {key: _grown(before.get(key), it) for key, it in by["keys"].items()}
    return before + by["add"] if "add" in by else by["value"]


def _same(first: Any, second: Any) -> bool:
    """To Python, 1 equals both 1.0 and True."""
    return to_json(first) == to_json(second)
