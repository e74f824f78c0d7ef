"""Adapters that let Semantic Kernel's own agents join our teams."""

from collections.abc import Sequence
from typing import Any

from kernel_app.agents.agent import Agent, AnyAgent, overrides
from kernel_app.agents.chat.agent import ChatCompletionAgent
from kernel_app.agents.chat.tools import agent_behind
from kernel_app.errors import ConfigError
from kernel_app.run.run import Run
from kernel_app.run.scope import TeamLike
from kernel_app.sk_agents.invoke import speak_by_invoking
from kernel_app.tools.tool import policy_of

_SHARED = ("id", "name", "description", "kernel")
_CHAT = (*_SHARED, "instructions", "arguments", "service", "function_choice_behavior", "prompt_template")


class OpaqueAgent(Agent):
    """Runs an agent's own Semantic Kernel methods. Only a subclass of ours has approval, limits and resume there."""

    kind = "stock"
    origin: AnyAgent
    as_plugin: bool = False

    @property
    def writes_freely(self) -> bool:
        return isinstance(self.origin, Agent)

    @property
    def children(self) -> Sequence[Agent]:
        return self.origin.children if isinstance(self.origin, Agent) else ()

    async def speak(self, run: Run) -> None:
        await speak_by_invoking(self.origin, run, as_plugin=self.as_plugin)

    async def prepare(self, team: TeamLike) -> None:
        if isinstance(self.origin, Agent):
            await self.origin.prepare(team)
        else:
            _refuse_approval(self.origin, self.name, set())


def stand_in(agent: AnyAgent, *, as_plugin: bool) -> Agent:
    """A chat agent is rebuilt as ours, unless a subclass changed how it is invoked."""
    if not any(overrides(agent, method) for method in ("invoke", "invoke_stream", "get_response")):
        return ChatCompletionAgent(origin=agent, **{name: getattr(agent, name) for name in _CHAT})
    if not isinstance(agent, Agent):
        _refuse_approval(agent, agent.name, set())
    as_plugin = as_plugin and overrides(agent, "get_response")
    return OpaqueAgent(origin=agent, as_plugin=as_plugin, **{name: getattr(agent, name) for name in _SHARED})


def _refuse_approval(agent: Any, name: str, seen: set[int]) -> None:
    """Also in the agents that it has as plugins, since Semantic Kernel would run those too."""
    seen.add(id(agent))
    for function in (it for plugin in agent.kernel.plugins.values() for it in plugin.functions.values()):
        if policy_of(function).approval:
            raise ConfigError(
                f'"{name}" runs its own turn, so it cannot wait for the approval that {function.fully_qualified_name} '
                "needs. Make it a subclass of kernel_app.ChatCompletionAgent.",
                agent=name,
            )
        if (inner := agent_behind(function)) is not None and id(inner) not in seen:
            _refuse_approval(inner, name, seen)
