"""Whom a request went to."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager

from kernel_app import events as ev
from kernel_app.agents.agent import Agent
from kernel_app.log.paths import effective_events, in_call
from kernel_app.log.runs import is_reply
from kernel_app.run.limits import Stop
from kernel_app.run.run import ModelCallContext
from kernel_app.run.scope import OnEvent
from kernel_app.team.team import Team


def routes(agent: Agent) -> bool:
    return agent.traits.selects or (agent.traits.transfers and bool(agent.sub_agents))


def receiver(team: Team, events: Sequence[ev.Event], expected: str | None) -> str | None:
    """Who was first to reply once the request had been routed or, with no such reply, who last held it.

    A member's reply counts for the group, sequence, loop or fan-out around it, if that is what is `expected`.
    """
    events = [event for event in effective_events(events) if not _in_function(event)]
    first = next((number for number, event in enumerate(events) if _destination(event)), 0)
    holder = None
    for event in events[first:]:
        if isinstance(event, ev.AgentMessage) and is_reply(event):
            within = expected in event.path and not team.agents[expected or ""].traits.transfers
            return expected if within else event.agent
        holder = _destination(event) or (event.agent if isinstance(event, ev.ToolCall | ev.InputNeeded) else holder)
    return holder


def stop_when_routed(team: Team, expected: str) -> OnEvent:
    """Ends a run at its first selection or transfer, unless that leads to another on the way to `expected`."""

    async def watch(event: ev.Event) -> None:
        if (name := _destination(event)) and not _in_function(event):
            agent = team.agents[name]
            if name == expected or agent is team.root or not (routes(agent) and agent.find_agent(expected)):
                raise Stop("cancelled", f'routed to "{name}"')

    return watch


@contextmanager
def no_guessing(team: Team) -> Iterator[None]:
    """`speculate` sends nothing while a filter watches the model calls."""

    async def watch(context: ModelCallContext, next: Callable[[ModelCallContext], Awaitable[None]]) -> None:
        await next(context)

    team.kernel.add_filter("model_call", watch)
    try:
        yield
    finally:
        team.kernel.model_call_filters.remove(watch)


def _destination(event: ev.Event) -> str | None:
    return event.agent if isinstance(event, ev.Selected) else event.to if isinstance(event, ev.Transfer) else None


def _in_function(event: ev.Event) -> bool:
    """A transfer is itself logged one step down, inside its own call."""
    return in_call(event.path[:-1] if isinstance(event, ev.Transfer) else event.path)
