"""Semantic Kernel's `invoke` in both directions: calling it on our agents, and calling an agent's own for its turn."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from kernel_app import events as ev
from kernel_app.agents.agent import Agent, overrides
from kernel_app.agents.chat.agent import ChatCompletionAgent
from kernel_app.log.paths import CALL
from kernel_app.models.media import for_model
from kernel_app.run.run import Run
from kernel_app.run.shown_files import with_files_read
from kernel_app.run.turn import speak_apart
from kernel_app.session.inputs import Input, as_contents
from kernel_app.sk.connectors import sk_contents
from kernel_app.sk.contents import from_contents, with_arguments
from kernel_app.sk_agents.threads import (
    AddedMessages,
    AgentResponseItem,
    AgentThread,
    Keep,
    keep_in,
    replies,
    talk_in_thread,
    usable_thread,
)
from kernel_app.team.team import Team


@dataclass(frozen=True, slots=True)
class _Turn:
    """A turn that an overridden `invoke` is taking. Its calls of `super().invoke` are part of the same run."""

    run: Run
    numbers: Iterator[int]


_turn: ContextVar[_Turn | None] = ContextVar("turn", default=None)
caller_streams: ContextVar[bool] = ContextVar("caller_streams", default=False)
"""True under a chat's `invoke_stream`."""


async def speak_by_invoking(agent: Any, run: Run, *, as_plugin: bool = False) -> None:
    """Take a turn through the agent's own `invoke` or `invoke_stream` or, for a plugin, its `get_response`."""
    view = run.transcript.view(agent.name)
    if run.files:
        read = await with_files_read(view, run.place.scope)
        view = await asyncio.to_thread(for_model, read, ("text", "image"), lambda _: False)
    messages = sk_contents(view)
    token = _turn.set(_Turn(run, count(1)))
    try:
        if as_plugin:
            await run.say(str((await agent.get_response(messages=messages)).message))
        elif _speaks_by_stream(agent):
            pieces = []
            async for item in agent.invoke_stream(messages=messages):
                pieces.append(item.message.content)
                await run.show(item.message.content)
            await run.say("".join(pieces))
        else:
            async for item in agent.invoke(messages=messages):
                if item.message.role == "assistant" and item.message.content:
                    await run.say(item.message.content)
    finally:
        _turn.reset(token)


def _speaks_by_stream(agent: Any) -> bool:
    """An override is never skipped. Where both methods have one, the caller's own way decides."""
    return overrides(agent, "invoke_stream") and (caller_streams.get() or not overrides(agent, "invoke"))


async def invoke(
    agent: Agent,
    messages: Input | None,
    thread: AgentThread | None,
    *,
    streaming: bool,
    on_intermediate_message: Keep | None = None,
    arguments: Any = None,
    kernel: Any = None,
    **values: Any,
) -> AsyncIterator[AgentResponseItem[Any]]:
    changed: dict[str, Any] = (
        {"arguments": with_arguments(agent.arguments, arguments, values)} if arguments or values else {}
    )
    if kernel is not None:
        changed["kernel"] = kernel
        if isinstance(agent, ChatCompletionAgent) and agent.plugins is not None:  # Its list may shut out the kernel's.
            added = [plugin for name, plugin in kernel.plugins.items() if name not in agent.kernel.plugins]
            changed["tools"] = [*agent.tools, *added]
    speaker = agent.model_copy(update=changed) if changed or agent.overrides_invoke else agent
    speaker._invoked = speaker is not agent  # So the copy speaks, and does not come back to the override.
    thread = usable_thread(thread)
    turn = _turn.get()
    if turn and turn.run.agent.id == agent.id:
        team, events = turn.run.place.scope.team, _within(turn, speaker, thread, messages, on_intermediate_message)
    else:
        events = talk_in_thread(team := Team(speaker), thread, messages, on_intermediate_message)
    async for message in replies(events, team, streaming=streaming):
        yield AgentResponseItem(message=message, thread=thread)


async def _within(
    turn: _Turn, agent: Agent, thread: Any, messages: Input | None, on_step: Keep | None
) -> AsyncGenerator[ev.Event, None]:
    """Run the `super().invoke` of an override inside the same run. Its events get paths as if it had run alone."""
    above = turn.run.place
    place = above.fork(f"{CALL}invoke-{next(turn.numbers)}")
    for content in as_contents(messages):
        await thread.on_new_message(content)
    await speak_apart(place, agent, from_contents([content async for content in thread.get_messages()]))
    above.queue(above.branch.values.join((place.branch.start, place.branch.events)))
    added = AddedMessages()
    for event in [replace(it, path=it.path[len(place.path) :]) for it in place.events_in_branch()]:
        for content in added.after(event):
            await keep_in(thread, on_step, content)
        yield event
