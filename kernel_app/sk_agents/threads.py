"""Semantic Kernel's way of holding a conversation, a thread or a `ChatHistory`, on top of a session."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing
from functools import cache, partial
from operator import is_
from typing import Any
from weakref import WeakKeyDictionary

from semantic_kernel.agents import AgentResponseItem as AgentResponseItem
from semantic_kernel.agents import AgentThread as AgentThread
from semantic_kernel.agents import ChatHistoryAgentThread as SkThread
from semantic_kernel.contents import ChatHistory, ChatMessageContent

from kernel_app import events as ev
from kernel_app.agents.chat.agent import ChatCompletionAgent
from kernel_app.agents.reducer import Reducer, as_reducer
from kernel_app.errors import AgentError, ConfigError
from kernel_app.log.paths import in_call
from kernel_app.log.runs import is_reply
from kernel_app.log.transcript import Transcript
from kernel_app.messages import CUT_OFF
from kernel_app.run.scope import OnEvent, TeamLike
from kernel_app.session.inputs import Input, as_contents
from kernel_app.session.session import Session
from kernel_app.session.stream import Streams
from kernel_app.sk.contents import (
    as_piece,
    described,
    from_contents,
    lasting_content,
    reply_content,
    results_content,
    usage_of,
)
from kernel_app.team.team import Team

Keep = Callable[[ChatMessageContent], Awaitable[None]]


class ChatHistoryAgentThread(SkThread):
    """Semantic Kernel's thread. If its history is a reducer, that shapes each request, and no message is lost."""

    def __init__(self, chat_history: ChatHistory | None = None, thread_id: str | None = None) -> None:
        self.history = ChatHistory() if chat_history is None else chat_history
        super().__init__(self.history, thread_id)


class AddedMessages:
    """What a run adds to a history, as Semantic Kernel would have it there."""

    def __init__(self) -> None:
        self._transcript, self._given = Transcript(), 0
        self._calls: dict[str, ev.ModelCalled] = {}
        self._ended_by_filter: set[ev.Path] = set()

    def after(self, event: ev.Event) -> Iterator[ChatMessageContent]:
        if isinstance(event, ev.ToolResult) and event.final:
            self._ended_by_filter.add(event.path)
        elif isinstance(event, ev.ModelCalled) and event.answered:
            self._calls[event.agent] = event
        left_out = isinstance(event, ev.AgentMessage) and (event.interrupted or event.path in self._ended_by_filter)
        if isinstance(event, ev.RunEnded):
            if event.reason != "awaiting_input":  # Otherwise its open calls get their results after the answer.
                self._transcript.settle()
        elif event.path and not (left_out or isinstance(event, ev.InputAccepted)):
            self._transcript.apply(event)
        for message in self._transcript.entries[self._given :]:
            self._given += 1
            if message.role != "user":
                content, call = lasting_content(message), self._calls.pop(message.name, None)
                yield described(content, call.model, call.usage, message.incomplete) if call else content


class HistorySync:
    """Keeps a session in step with a list of messages that the host owns and may edit."""

    def __init__(self) -> None:
        self.streams = Streams()
        self.session: Session | None = None
        self._known: list[ChatMessageContent] = []
        self._added = AddedMessages()

    async def run(self, team: Team, messages: Sequence[ChatMessageContent], keep: Keep, on_event: OnEvent) -> None:
        """Run the team on `messages`, and hand what it adds to `keep`.

        A question is the run's last reply, and the user's next message answers it. Any other message gives it up.
        """
        edited = len(messages) < len(self._known) or not all(map(is_, self._known, messages))
        answers = [it.role for it in messages[len(self._known) :]] in ([], ["user"])
        if self.session is None or edited or (self.session.questions and not answers):
            self.session, self._known = team.session(), []
            self.session.copies = None  # The host has this one conversation, and may look into its own strategies.
        self.session.team = team
        new = list(messages[len(self._known) :])
        added = self._added = self._added if self.session.questions else AddedMessages()

        async def follow(event: ev.AnyEvent) -> None:
            if not event.path or isinstance(event, ev.InputGiven):  # The session has logged the new messages.
                self._known += new
                new.clear()
            for content in added.after(event) if event.seq else ():
                self._known.append(content)
                await keep(content)
            await on_event(event)

        result = await self.session.run(list(new), on_event=follow)
        if result.reason == "awaiting_input":
            asker = result.questions[0].agent
            asked = ev.AgentMessage(asker, result.text, path=(asker,))
            self._known.append(content := reply_content(asked, None))
            await keep(content)
            await on_event(asked)
        elif result.reason in ("budget", "awaiting_approval"):
            error = AgentError(
                f"{result.detail}. To set limits or approve calls, use a session of a Team.", code=result.reason
            )
            error.result = result
            raise error


_syncs: WeakKeyDictionary[AgentThread, dict[str, HistorySync]] = WeakKeyDictionary()
"""For each thread, by agent."""


def usable_thread(thread: AgentThread | None) -> SkThread:
    if not isinstance(thread, SkThread | None):
        raise ConfigError(f"the thread must be a ChatHistoryAgentThread, not {type(thread).__name__}")
    return ChatHistoryAgentThread() if thread is None else thread


def talk_in_thread(
    team: Team, thread: SkThread, given: Input | None, on_step: Keep | None
) -> AsyncGenerator[ev.AnyEvent, None]:
    from_contents(contents := as_contents(given))
    team.reducer = reducer_in(getattr(thread, "history", None))
    sync = _syncs.setdefault(thread, {}).setdefault(team.root.id, HistorySync())

    async def work(on_event: OnEvent) -> None:
        async with sync.streams.exclusive():
            earlier = [message async for message in thread.get_messages()]
            # After a failed call the thread already ends in this message. So it does in Semantic Kernel's group chat.
            repeated = len(contents) == 1 and any(_same(it, contents[0]) for it in earlier[-1:])
            new = [] if repeated else contents
            for content in new:
                await thread.on_new_message(content)
            await sync.run(team, earlier + new, partial(keep_in, thread, on_step), on_event)

    return sync.streams.stream(work)


async def keep_in(thread: AgentThread, on_step: Keep | None, content: ChatMessageContent) -> None:
    await thread.on_new_message(content)
    if on_step and is_tool_traffic(content):
        await on_step(content)


def _same(first: ChatMessageContent, second: ChatMessageContent) -> bool:
    return first.name == second.name and from_contents([first]) == from_contents([second])


async def replies(
    events: AsyncGenerator[ev.Event, None], team: TeamLike, *, streaming: bool
) -> AsyncGenerator[Any, None]:
    """The replies among the events, whole or in pieces. A turn that a filter ended gives its function's result."""
    streamed: set[ev.Path] = set()
    sources: dict[str, ev.ModelCalled] = {}
    rounds: defaultdict[ev.Path, dict[str, ev.ToolEvent]] = defaultdict(dict)

    @cache
    def model_of(name: str) -> str | None:
        """Pieces can be added up only if all name one model, and the first is sent before it is known who answers."""
        agent = team.agents.get(name)
        return agent.service_in(team).ai_model_id if isinstance(agent, ChatCompletionAgent) else None

    async with aclosing(events):
        async for event in events:
            live = streaming and not in_call(event.path)
            if isinstance(event, ev.TextDelta) and live:
                streamed.add(event.path)
                yield as_piece(event.agent, event.text, model_of(event.agent))
            elif isinstance(event, ev.ToolEvent):
                rounds[event.path][event.id] = event
            elif isinstance(event, ev.ModelCalled):
                sources[event.agent], rounds[event.path] = event, {}
                if event.calls and event.answered and live:
                    piece = as_piece(event.agent, "", model_of(event.agent))
                    piece.metadata["usage"] = usage_of(event.usage)
                    yield piece
            elif isinstance(event, ev.AgentMessage):
                shown = event.path in streamed
                streamed.discard(event.path)
                if event.interrupted and shown:
                    yield as_piece(event.agent, f"\n{CUT_OFF}\n", model_of(event.agent))
                if event.interrupted or not is_reply(event):
                    continue
                source = sources.pop(event.agent, None)
                results = [it for it in rounds.pop(event.path, {}).values() if isinstance(it, ev.ToolResult)]
                if any(it.final for it in results):
                    if not streaming:
                        yield results_content(event, results)
                elif not streaming:
                    yield reply_content(event, source)
                elif source or not shown:
                    text = "" if shown else event.text
                    yield as_piece(event.agent, text, model_of(event.agent), reply_content(event, source))


def is_tool_traffic(content: ChatMessageContent) -> bool:
    return any(item.content_type in ("function_call", "function_result") for item in content.items)


def reducer_in(history: ChatHistory | None) -> Reducer | None:
    """The history as a reducer of views, if it is one that Semantic Kernel would apply unasked."""
    return as_reducer(history) if getattr(history, "auto_reduce", False) else None
