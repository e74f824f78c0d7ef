"""The functions that one agent was given, under names that every server takes."""

import re
import zlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from kernel_app.errors import ConfigError, unknown
from kernel_app.models.request import ToolSpec
from kernel_app.tools.tool import Tool, legal_name

MAX_NAME = 64


@dataclass(frozen=True, slots=True)
class Offered:
    """A tool as one agent has it."""

    plugin: str
    tool: Tool
    name: str
    """What the model calls it."""
    needs_approval: bool

    @property
    def label(self) -> str:
        """`Plugin.Function`: what people call it."""
        return label_of(self.plugin, self.tool)


def label_of(plugin: str, tool: Tool) -> str:
    return f"{plugin}.{tool.title}" if plugin else tool.title


class Toolbox:
    def __init__(self, tools: Iterable[tuple[str, Tool]], approve: Collection[str] = ()) -> None:
        self._offered: dict[str, Offered] = {}
        self._labels: dict[str, Offered] = {}
        listed: set[str] = set()
        for plugin, tool in tools:
            label = label_of(plugin, tool)
            if earlier := self._labels.get(label):
                if earlier.tool is tool:
                    continue
                raise ConfigError(f'two functions are called "{label}"; rename one')
            listed |= (names := {label, plugin, tool.title})
            needs_approval = tool.policy.approval or not names.isdisjoint(approve)
            offered = Offered(plugin, tool, self._free_name(plugin, tool), needs_approval)
            self._offered[offered.name] = self._labels[label] = offered
        if stray := next((name for name in approve if name not in listed), None):
            raise ConfigError(f"approve: {unknown('function', stray, self._labels)}")
        self.specs = tuple(map(_spec, self._offered.values()))

    def find(self, name: str) -> Offered | None:
        """The function of that name, or the only one that it can be a misspelling of."""
        if exact := self._offered.get(name) or self._labels.get(name):
            return exact
        wanted = _squashed(name.removeprefix("functions."))
        near = [it for it in self._offered.values() if wanted in (_squashed(it.label), _squashed(it.tool.title))]
        return near[0] if len(near) == 1 else None

    def _free_name(self, plugin: str, tool: Tool) -> str:
        name = legal_name(f"{plugin}-{tool.title}" if plugin else tool.title)
        if len(name) <= MAX_NAME and name not in self._offered:
            return name
        return f"{name[: MAX_NAME - 9]}_{zlib.crc32(label_of(plugin, tool).encode()):08x}"


def _spec(offered: Offered) -> ToolSpec:
    schema = offered.tool.input_schema
    properties = schema.get("properties") or {}
    if days := tuple(name for name, it in properties.items() if isinstance(it, dict) and it.get("x-day")):
        unmarked = {name: {key: it for key, it in properties[name].items() if key != "x-day"} for name in days}
        schema = {**schema, "properties": {**properties, **unmarked}}
    return ToolSpec(offered.name, offered.tool.description or "", schema, days)


def _squashed(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
