"""What every event has, and how one is written as JSON data and read back. `events` has the kinds."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar, cast

from pydantic_core import to_jsonable_python

from kernel_app.errors import ConfigError

Path: TypeAlias = tuple[str, ...]
"""Agent names from the root down, with `turn:N`, `pass:N`, `branch:N` or `call:ID` between them."""


StepId: TypeAlias = tuple[str, int]


class Key(NamedTuple):
    """Names a step: what was asked for, and its `number` in the order of asking in its `lane` at its path.

    The lane is `own` for the code's own task, `task` for tasks that it started, and `aside` for a step that was
    taken inside another step, or while the run was being cancelled. A fan-out logs its merged writes in `join`.
    """

    number: int
    kind: str
    name: str = ""
    fingerprint: str = ""
    lane: str = "own"

    @property
    def id(self) -> StepId:
        """What tells the step from the others at its path."""
        return self.lane, self.number


@dataclass(frozen=True, slots=True)
class Failure:
    """An exception as data, so that a resumed run can raise it again. `classes` go from its own to its bases."""

    classes: tuple[str, ...]
    args: tuple[Any, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    cause: Failure | None = None


_TYPES: dict[str, Any] = {}


@dataclass(slots=True, kw_only=True)
class Event:
    """The fields of every event. They are filled in as it is logged; treat an event as read-only.

    For an event of your own, write a dataclass that subclasses this, with a dotted `type` such as `"shop.sold"`,
    and log it with `run.emit`.
    """

    type: ClassVar[str]
    session: str = ""
    run: str = ""
    path: Path = ()
    seq: int | None = None
    time: float = 0.0
    step: Key | None = None

    def __init_subclass__(cls) -> None:
        if isinstance(name := vars(cls).get("type"), str):
            if "." not in name and cls.__module__ != "kernel_app.events":
                raise ConfigError(f'the type of {cls.__name__} needs a prefix of your own, as in "shop.{name}"')
            _TYPES[name] = cls

    @property
    def slot(self) -> str:
        """Tells apart events of one type and path whose order may differ when a run is resumed."""
        return ""

    def to_dict(self) -> dict[str, Any]:
        """The event as JSON data: what `--json` prints and the store keeps."""
        data: dict[str, Any] = {"type": self.type}
        for name in _field_names(cast(Any, type(self))):
            if (value := getattr(self, name)) is not None or name not in _ONLY_IF_SET:
                data[name] = value if isinstance(value, _PLAIN) else to_jsonable_python(value)
        return data


E = TypeVar("E", bound=Event)


@dataclass(slots=True)
class Unknown(Event):
    """An event of a plugin that is not loaded. Its fields are kept in `data`."""

    name: str
    data: dict[str, Any]

    @property
    def type(self) -> str:  # type: ignore[override]
        """The type that it was logged under."""
        return self.name

    def to_dict(self) -> dict[str, Any]:
        return self.data


_PLAIN = (str, int, float, dict, list, type(None))
_ONLY_IF_SET = frozenset(
    (
        "seq",
        "step",
        "model",
        "code",
        "parts",
        "failure",
        "agent",
        "status",
        "state",
        "waiting",
        "files",
        "file_limits",
        "once",
        "computed",
        "user",
    )
)


def event_from_dict(data: Mapping[str, Any]) -> Event:
    """The inverse of `Event.to_dict`."""
    if "." in data["type"] and data["type"] not in _TYPES:
        return _reader(cast(Any, Unknown))({**data, "name": data["type"], "data": dict(data)})
    return _reader(_TYPES[data["type"]])(data)


@cache
def _field_names(kind: Any) -> list[str]:
    return [item.name for item in fields(kind) if item.metadata.get("logged", True)]


@cache
def _reader(kind: Any) -> Callable[[Any], Event]:
    from pydantic import TypeAdapter

    return TypeAdapter(kind).validate_python
