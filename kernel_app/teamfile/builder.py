"""Making the agents and strategies that a team file describes, with each mistake traced to its line."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from kernel_app.agents.agent import Agent, adopt, is_agent
from kernel_app.agents.chat.tools import pick
from kernel_app.agents.custom import FunctionAgent
from kernel_app.agents.tree import check_nesting
from kernel_app.errors import ConfigError, SettingError, unknown
from kernel_app.kernel import Kernel
from kernel_app.registry.factories import accepts, call_factory, setting_error, takes
from kernel_app.registry.registry import is_reference
from kernel_app.sk.service import chat_services
from kernel_app.teamfile.keys import FIELDS, as_instructions, as_retry, check_keys
from kernel_app.teamfile.spec import Component, TeamSpec
from kernel_app.teamfile.yaml_file import Where, YamlFile
from kernel_app.tools.toolbox import ApprovalRule

_COMPONENTS = {"selection": "selection", "otherwise": "selection", "termination": "termination", "reducer": "reducer"}


class Builder:
    def __init__(self, path: Path, kernel: Kernel) -> None:
        self.file, self.folder, self.kernel = YamlFile(path), path.resolve().parent, kernel
        if not isinstance(self.file.data, dict):
            raise self.file.error((), 'a team file is a mapping with the key "agents"')
        with self.at():
            self.spec = TeamSpec.model_validate(self.file.data)
        self._agents: dict[str, Agent] = {}
        self._building: list[str] = []
        self.placed = {str(name) for agent in self.spec.agents.values() for name in agent.placed if name is not None}

    @contextmanager
    def at(self, *where: str | int, only_if: bool = True) -> Iterator[None]:
        """Give any mistake inside the block the line of `where`, or of the setting below it that is at fault."""
        try:
            yield
        except (ConfigError, ValidationError) as error:
            fault = setting_error(error) if isinstance(error, ValidationError) else error
            if fault.place:
                raise
            if fault.agent:
                raise self.file.error(("agents", fault.agent), fault) from error
            if not only_if:
                raise fault from None
            raise self.file.error((*where, *getattr(fault, "where", ())), fault) from error.__cause__

    def agent(self, name: str) -> Agent:
        check_nesting(self._building, name)
        if name not in self.spec.agents:
            hint = f" Write a list in brackets: [{name}]" if "," in name else ""
            raise ConfigError(unknown("agent", name, self.spec.agents) + hint)
        if name not in self._agents:
            self._building.append(name)
            with self.at("agents", name):
                self._agents[name] = self._make_agent(name, ("agents", name))
            self._building.pop()
        return self._agents[name]

    def component(self, kind: str, given: Any, where: Where, members: Sequence[str] = ()) -> Any:
        with self.at(*where):
            settings = Component.model_validate({"type": given} if isinstance(given, str) else given).given()
            with self.at(*where, "type"):
                factory = self.kernel.registry.find(kind, settings.pop("type"), self.folder)
            return call_factory(factory, self._resolved(settings, where, members), self.folder)

    def _make_agent(self, name: str, where: Where) -> Agent:
        spec = self.spec.agents[name]
        given = {key: value for key, value in spec.given().items() if key != "type"}
        with self.at(*where, "type"):
            factory = self.kernel.registry.find("agent", spec.type, self.folder)
            if not (inspect.iscoroutinefunction(factory) or _is_made(factory) or takes(factory, "name")):
                raise ConfigError(
                    f'"{spec.type}" is not an agent. Name an Agent or an "async def", as in file.py:Name.'
                )
        if inspect.isclass(factory) and issubclass(factory, Agent):
            given = factory.file_settings(given)
            check_keys(spec, factory, self.kernel.registry)
            if not is_reference(spec.type) and takes(factory, "kernel"):
                given.setdefault("kernel", self.kernel)  # So it keeps the file's models when it is invoked by itself.
        chosen = self._chosen_members(given, where) if _only_gives_turns(factory) else {}
        given = {key: value for key, value in given.items() if key not in chosen}
        settings = {"name": name, **chosen, **self._resolved(given, where, spec.members or spec.sub_agents or ())}
        for key, field in FIELDS.items():
            if key in settings and not accepts(factory, key) and (key == "members" or accepts(factory, field)):
                settings[field] = settings.pop(key)
        if inspect.iscoroutinefunction(factory):
            factory, settings = FunctionAgent, {"function": factory, "description": inspect.getdoc(factory), **settings}
        elif _is_made(factory):
            made = adopt(factory)
            factory, settings = type(made), {**{it: getattr(made, it) for it in made.model_fields_set}, **settings}
        return adopt(call_factory(factory, settings, self.folder))

    def _chosen_members(self, given: dict[str, Any], where: Where) -> dict[str, Any]:
        """The settings that name one agent each: a map's `member`, and a switch's `cases` and `otherwise`."""

        def named(name: Any, *below: str | int) -> Agent:
            with self.at(*where, *below):
                if isinstance(name, list | dict):
                    raise ConfigError(f"{below[-1]} names one agent. Put several in a sequential agent, and name that.")
                return self.agent(str(name))

        chosen: dict[str, Any] = {key: named(given[key], key) for key in ("member", "otherwise") if key in given}
        if isinstance(cases := given.get("cases"), list):
            chosen["cases"] = [
                {**it, "to": named(it["to"], "cases", index, "to")} if isinstance(it, dict) and "to" in it else it
                for index, it in enumerate(cases)
            ]
        return chosen

    def _resolved(self, settings: dict[str, Any], where: Where, members: Sequence[str]) -> dict[str, Any]:
        """The settings with names and nested descriptions turned into objects, or at least checked."""
        resolved = {}
        for key, value in settings.items():
            with self.at(*where, key):
                resolved[key] = self._value(key, value, (*where, key), members)
        return resolved

    def _value(self, key: str, value: Any, where: Where, members: Sequence[str]) -> Any:
        if key in _COMPONENTS:
            return self.component(_COMPONENTS[key], value, where, members)
        if key == "model" and value != "default" and value not in list(services := chat_services(self.kernel)):
            raise ConfigError(unknown("model", str(value), services) + ' Models are declared under "models".')
        if key in ("fallback", "initial_agent"):
            return _member(value, members)
        if key == "instructions_from":
            if not is_reference(value):
                raise ConfigError("instructions_from names a function, as in file.py:name")
            return as_instructions(self.kernel.registry.find("agent", value, self.folder))
        if key in ("retry", "approve") and where[:1] == ("agents",) and len(where) == 3:
            return as_retry(value) if key == "retry" else self._items(key, value, where, members)
        if key not in ("members", "sub_agents", "transfer_to", "tools", "plugins", "agents", "of", "strategies"):
            return value
        return self._items(key, value, where, members)

    def _items(self, key: str, value: Any, where: Where, members: Sequence[str]) -> list[Any]:
        items = []
        for index, item in enumerate(value if isinstance(value, list) else [value]):
            with self.at(*where, index):
                items.append(self._item(key, item, (*where, index), members))
        return items

    def _item(self, key: str, item: Any, where: Where, members: Sequence[str]) -> Any:
        if key in ("of", "strategies"):
            return self.component("termination", item, where, members)
        if key == "agents":
            return self.agent(_member(item, members))
        if key == "approve":
            return ApprovalRule.model_validate(item) if isinstance(item, dict) else item
        if key == "plugins":
            return self._plugin(item)
        if key == "transfer_to" and item in self.spec.agents and (item in self.placed or item in self._building):
            return item  # It has its place in the team. Only a peer with none is taken in here.
        if key == "tools" and item not in self.spec.agents:
            raise ConfigError(unknown("agent", item, self.spec.agents) + ' Functions go under "plugins".')
        return self.agent(item)

    def _plugin(self, reference: str) -> str:
        source, function = self.kernel.split_function(reference)
        if is_reference(source) and not self.kernel.declares(source):
            name = Path(source).stem if source.endswith(".py") else source.rpartition(":")[2]
            if name in self.spec.plugins or name in self.kernel.registry.names("plugin"):
                raise ConfigError(
                    f'there is already a plugin "{name}". Declare this one under "plugins", by another name.'
                )
            self.kernel.configure_plugin(name, {"type": source}, self.folder)
            try:
                self.kernel.named_plugin(name)
            except SettingError as error:
                fix = f'Give its settings under "plugins", as in {name}: {{type: {source}, ...}}, and name it "{name}"'
                raise ConfigError(f"{source} takes settings, and {error}. {fix}.") from None
            reference = f"{name}.{function}".rstrip(".")
        name, function = self.kernel.split_function(reference)
        if name not in self.kernel.plugins:
            declared = name in self.spec.plugins
            if not declared and not self.kernel.declares(name) and name not in self.kernel.registry.names("plugin"):
                raise ConfigError(
                    self.kernel.registry.missing("plugin", name, [*self.spec.plugins, *self.kernel.plugins])
                )
            with self.at("plugins", name, only_if=declared):
                tools = self.kernel.named_plugin(name).known
            if tools is not None:
                pick(tools, name, function)
        return reference


def _is_made(factory: Any) -> bool:
    return is_agent(factory) and not inspect.isclass(factory)


def _only_gives_turns(factory: Any) -> bool:
    return inspect.isclass(factory) and issubclass(factory, Agent) and not factory.traits.speaks


def _member(name: Any, members: Sequence[str]) -> str:
    if str(name) not in members:
        raise ConfigError(unknown("member", str(name), members))
    return str(name)
