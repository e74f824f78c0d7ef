"""Working out which functions a chat agent has: those it was given, and no others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from inspect import getclosurevars
from itertools import repeat
from typing import Any, Protocol

from kernel_app.agents.chat.agent_tool import AgentPlugin, AgentTool
from kernel_app.agents.chat.large_toolbox import LargeToolbox
from kernel_app.agents.chat.transfer import transfer_tool
from kernel_app.errors import ConfigError, ToolError, unknown
from kernel_app.kernel import Kernel
from kernel_app.run import questions
from kernel_app.run.run import Run
from kernel_app.run.scope import TeamLike
from kernel_app.schemas.answers import Form
from kernel_app.sk.functions import plugin_name, tools_of
from kernel_app.tools.tool import Tool, tool
from kernel_app.tools.toolbox import Toolbox, label_of

Source = tuple[str, Any, str]
"""A plugin's name, the plugin, and the one function wanted from it, if only one is."""


@tool(idempotent=True, guard_result=False)
async def exit_loop(run: Run) -> str:
    """End the loop that you are part of. Call this only when the work is finished and needs no further pass."""
    run.escalate()
    return "The loop ends."


@tool(idempotent=True, timeout=None, guard_result=False)
async def ask_user(run: Run, question: str) -> str:
    """Ask the user one question, and get their answer. Use it when you need something that only they know."""
    if not question.strip():
        raise ToolError("The question is empty.")
    return str(await questions.ask_user(run.place, question, Form(), "others", guard=False))


class ToolOwner(Protocol):
    """A `ChatCompletionAgent`."""

    name: str
    kernel: Any
    tools: list[Any]
    approve: Sequence[Any]
    ask_user: bool
    max_tools: int
    tool_embeddings: bool | str

    @property
    def plugins(self) -> list[Any] | dict[str, Any] | None: ...

    @property
    def model_fields_set(self) -> set[str]: ...

    def choice_behavior(self) -> Any: ...


class ChatTools:
    """Keeps an agent's toolbox, and builds it again when a plugin or the agent's place changes."""

    def __init__(self) -> None:
        self._key: object = None
        self._held: object = None
        self._toolbox = Toolbox(())

    async def toolbox(self, agent: ToolOwner, team: TeamLike, targets: Sequence[Any], exits: bool) -> Toolbox:
        sources, behavior = await _sources(agent, team), agent.choice_behavior()
        key = (
            [(name, id(plugin), len(getattr(plugin, "functions", ())), wanted) for name, plugin, wanted in sources],
            [(target.name, target.description) for target in targets],
            (exits, agent.ask_user, list(agent.approve), behavior and repr(behavior)),
            (agent.max_tools, agent.tool_embeddings),
        )
        if key != self._key:
            tools = [it for it in _tools(sources, team) if _allowed(*it, behavior)]
            approve = list(agent.approve)
            if behavior and not behavior.auto_invoke_kernel_functions:
                approve += [label_of(*it) for it in tools]  # The host asked that nothing run on the model's word.
            controls = [("", transfer_tool(agent.name, targets))] if targets else []
            controls += [("", Tool.from_function(exit_loop))] if exits else []
            controls += [("", Tool.from_function(ask_user))] if agent.ask_user else []
            if len({label_of(*it) for it in tools}) > agent.max_tools:
                self._toolbox = LargeToolbox(tools, controls, approve, agent.max_tools, agent.tool_embeddings)
            else:
                self._toolbox = Toolbox([*tools, *controls], approve)
            self._key, self._held = key, sources  # Holding the plugins keeps their ids from being used again.
        return self._toolbox


def agent_behind(function: Any) -> Any:
    """The agent that `kernel.add_plugin(agent)` made this function of, if it is such a function."""
    method: Any = getattr(function, "method", None)
    return (
        getclosurevars(method).nonlocals.get("self")
        if getattr(method, "__name__", "") == "_as_kernel_function"
        else None
    )


def pick(tools: Sequence[Tool], plugin: str, wanted: str) -> Sequence[Tool]:
    picked = [it for it in tools if wanted in ("", it.title, it.name)]
    if wanted and not picked:
        raise ConfigError(unknown("function", f"{plugin}.{wanted}", [label_of(plugin, it) for it in tools]))
    return picked


async def _sources(agent: ToolOwner, team: TeamLike) -> list[Source]:
    """As in Semantic Kernel, an agent has its kernel's plugins, unless `plugins` is empty or names the ones to have."""
    given = agent.plugins
    named = [*given.items()] if isinstance(given, dict) else [*zip(repeat(""), given or ())]
    if given is None or (given and not any(isinstance(it, str) for _, it in named)):
        named[:0] = agent.kernel.plugins.items()
    named += zip(repeat(""), agent.tools)
    return [await _by_name(it, agent, team) if isinstance(it, str) else (name, it, "") for name, it in named]


async def _by_name(reference: str, agent: ToolOwner, team: TeamLike) -> Source:
    kernels = team.inherited(agent).kernels
    unset = None if "kernel" in agent.model_fields_set else agent.kernel
    ours = [it for it in kernels if isinstance(it, Kernel) and (it is not unset or it is team.kernel)]
    kernel = next((it for it in ours if it.declares(it.split_function(reference)[0])), ours[0])
    name, wanted = kernel.split_function(reference)
    plugin = next((it.plugins[name] for it in kernels if name in it.plugins), None)
    return name, await kernel.named_plugin(name).open() if plugin is None else plugin, wanted


def _tools(sources: Sequence[Source], team: TeamLike) -> Iterator[tuple[str, Tool]]:
    for name, plugin, wanted in sources:
        if isinstance(plugin, AgentTool):
            yield (name or plugin.plugin) if plugin.plugin else "", plugin.tool
            continue
        key = id(plugin), len(getattr(plugin, "functions", ()))
        if key not in team.tools:
            agent = (
                agent_behind(*plugin.functions.values()) if key[1] == 1 and isinstance(plugin.functions, dict) else None
            )
            team.tools[key] = plugin, tools_of(plugin) if agent is None else [AgentPlugin(agent).tool]
        name = name or plugin_name(plugin)
        yield from ((name, it) for it in pick(team.tools[key][1], name, wanted))


def _allowed(plugin: str, function: Tool, behavior: Any) -> bool:
    """Semantic Kernel's filters, except that an empty list of what to include means nothing."""
    if behavior is None:
        return True
    lists: Any = behavior.filters or {}
    names = {"plugins": {plugin}, "functions": {f"{plugin}-{function.name}", label_of(plugin, function)}}
    return behavior.enable_kernel_functions and all(
        not own.isdisjoint(lists.get(f"included_{kind}", own)) and own.isdisjoint(lists.get(f"excluded_{kind}", ()))
        for kind, own in names.items()
    )
