"""The state of a run that stops before its branches are joined.

Each branch logs a key's value as that branch has it, so the last one logged lacks what the others have added.
"""

from collections.abc import Mapping
from typing import Any

from kernel_app import events as ev
from kernel_app.log.state import Stored, Write, all_onto, decoded


class Tally:
    """The additions that were logged since the run began or was resumed."""

    def __init__(self, *, exact: bool = True) -> None:
        self._added: dict[str, tuple[Stored, list[Write]]] = {}
        self._replaced: set[str] = set()
        self._exact = exact
        """False after a crash or a retry, when some additions are unknown or were made twice."""

    def note(self, event: ev.StateChanged, before: Stored, after: Stored) -> None:
        """`before` and `after` are the session's values, which need not be those of the event's branch."""
        if not event.path:
            return
        writes = self._added.setdefault(event.key, (before, []))[1]
        if event.base == after and event.relative:  # A join, which repeats what its branches logged.
            return
        if not event.relative or event.computed:
            self._replaced.add(event.key)
        else:
            writes.append(Write(None, event.base, after, True))

    def corrections(self, logged: Mapping[str, bytes]) -> dict[str, Any] | None:
        """The keys whose last logged value lacks an addition, each with all of them. Their order does not matter."""
        totals = {}
        for key, (value, writes) in self._added.items() if self._exact else ():
            if key not in self._replaced:
                value = all_onto(value, writes)
                if value and _differ(value, logged.get(key, b"")):
                    totals[key] = decoded(value)
        return totals or None


def _differ(first: bytes, second: bytes) -> bool:
    return first != second and (not second or _unordered(decoded(first)) != _unordered(decoded(second)))


def _unordered(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unordered(it) for key, it in value.items()}
    return sorted(map(repr, value)) if isinstance(value, list) else value
