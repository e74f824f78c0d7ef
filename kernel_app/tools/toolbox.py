"""The functions that one agent was given, under names that every server takes."""

import re
import zlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from kernel_app.errors import ConfigError, unknown
from kernel_app.log.merge import MISSING
from kernel_app.log.state import lookup
from kernel_app.models.request import ToolSpec
from kernel_app.schemas.conditions import Condition
from kernel_app.tools.tool import Tool, legal_name

MAX_NAME = 64
_LISTED = 30


class ApprovalRule(Condition):
    """A `function` needs approval when its `argument`, which may reach into a value (`order.total`), is so."""

    function: str
    argument: str

    def holds_for(self, arguments: Mapping[str, Any]) -> bool:
        """Raises `ValueError` if a number is needed and the argument is none."""
        return self.holds(None if (value := lookup(arguments, self.argument)) is MISSING else value)

    def __str__(self) -> str:
        return f"{self.function} if {self.about(self.argument)}"


@dataclass(frozen=True, slots=True)
class Offered:
    """A tool as one agent has it."""

    plugin: str
    tool: Tool
    name: str
    """What the model calls it."""
    needs_approval: bool
    """Whatever its arguments are."""
    rules: tuple[ApprovalRule, ...] = ()

    @property
    def may_need_approval(self) -> bool:
        return self.needs_approval or bool(self.rules or self.tool.condition)

    @property
    def label(self) -> str:
        """`Plugin.Function`: what people call it."""
        return label_of(self.plugin, self.tool)


def label_of(plugin: str, tool: Tool) -> str:
    return f"{plugin}.{tool.title}" if plugin else tool.title


class Toolbox:
    def __init__(self, tools: Iterable[tuple[str, Tool]], approve: Collection[str | ApprovalRule] = ()) -> None:
        self._offered: dict[str, Offered] = {}
        self._labels: dict[str, Offered] = {}
        listed: set[str] = set()
        always, rules = [it for it in approve if isinstance(it, str)], [it for it in approve if not isinstance(it, str)]
        for plugin, tool in tools:
            label = label_of(plugin, tool)
            if earlier := self._labels.get(label):
                if earlier.tool is tool:
                    continue
                raise ConfigError(f'two functions are called "{label}"; rename one')
            listed |= (names := {label, plugin, tool.title})
            needs_approval = (bool(tool.policy.approval) and not tool.condition) or any(it in names for it in always)
            own = tuple(it for it in rules if it.function in names and _takes(tool, it.argument))
            offered = Offered(plugin, tool, self._free_name(plugin, tool), needs_approval, own)
            self._offered[offered.name] = self._labels[label] = offered
        if stray := next((it for it in (*always, *(rule.function for rule in rules)) if it not in listed), None):
            raise ConfigError(f"approve: {unknown('function', stray, self._labels)}")
        for rule in rules:
            named = [it for it in self._offered.values() if rule.function in (it.label, it.plugin, it.tool.title)]
            if not any(rule in it.rules for it in named):
                known = [name for it in named for name in it.tool.input_schema["properties"]]
                raise ConfigError(f"approve: {rule.function} has {unknown('argument', rule.argument, known)}")
        self.specs = tuple(map(_spec, self._offered.values()))
        self.takes_files = any(it.tool.takes_files for it in self._offered.values())

    def find(self, name: str) -> Offered | None:
        """The function of that name, or the only one that it can be a misspelling of."""
        if exact := self._offered.get(name) or self._labels.get(name):
            return exact
        wanted = _squashed(name.removeprefix("functions."))
        near = [it for it in self._offered.values() if wanted in (_squashed(it.label), _squashed(it.tool.title))]
        return near[0] if len(near) == 1 else None

    def listing(self, near: str = "") -> str:
        """The names, for an error message. Of many, only the few that are most like `near`."""
        if len(names := list(self._offered)) <= _LISTED:
            return ", ".join(names) or "none"
        likely = get_close_matches(near[: 2 * MAX_NAME], names, n=5)
        return ", ".join([*likely, f"any of your {len(names)} functions"])

    def _free_name(self, plugin: str, tool: Tool) -> str:
        name = legal_name(f"{plugin}-{tool.title}" if plugin else tool.title)
        if len(name) <= MAX_NAME and name not in self._offered:
            return name
        return f"{name[: MAX_NAME - 9]}_{zlib.crc32(label_of(plugin, tool).encode()):08x}"


def _spec(offered: Offered) -> ToolSpec:
    schema = offered.tool.input_schema
    properties = schema.get("properties") or {}
    marks = ("x-day", "x-quoted", "x-hands-back")
    days, quoted, back = (
        tuple(name for name, it in properties.items() if isinstance(it, dict) and it.get(mark)) for mark in marks
    )
    if marked := days + quoted + back:
        unmarked = {name: {key: it for key, it in properties[name].items() if key not in marks} for name in marked}
        schema = {**schema, "properties": {**properties, **unmarked}}
    return ToolSpec(offered.name, offered.tool.description or "", schema, days, quoted, bool(back))


def _takes(tool: Tool, argument: str) -> bool:
    """Whether the schema allows for that argument, as far down as it lists fields."""
    schema: Any = tool.input_schema
    for part in [argument] if argument in schema["properties"] else argument.split("."):
        if not isinstance(schema, dict) or "properties" not in schema:
            break
        if (schema := schema["properties"].get(part)) is None:
            return False
    return True


def _squashed(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
