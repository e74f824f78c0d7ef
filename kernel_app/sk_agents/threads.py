"""Semantic Kernel's way of holding a conversation, a thread or a `ChatHistory`, on top of a session."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from semantic_kernel.agents import AgentResponseItem as AgentResponseItem
from semantic_kernel.agents import AgentThread as AgentThread
from semantic_kernel.agents import ChatHistoryAgentThread as StockThread
from semantic_kernel.contents import AuthorRole, ChatHistory, ChatMessageContent, StreamingChatMessageContent

from kernel_app import events as ev
from kernel_app.errors import AgentError, ConfigError
from kernel_app.log.paths import in_call
from kernel_app.log.transcript import Transcript
from kernel_app.run.scope import OnEvent
from kernel_app.session.inputs import Input, as_contents
from kernel_app.session.result import is_reply, reply_content
from kernel_app.session.stream import Relay
from kernel_app.sk.contents import from_contents, to_content

if TYPE_CHECKING:
    from kernel_app.session.session import Session
    from kernel_app.team.team import Team

Keep = Callable[[ChatMessageContent], Awaitable[None]]


class ChatHistoryAgentThread(StockThread):
    """Semantic Kernel's thread. If its history is a reducer, that shapes each request, and no message is lost."""

    def __init__(self, chat_history: ChatHistory | None = None, thread_id: str | None = None) -> None:
        self.history = ChatHistory() if chat_history is None else chat_history
        super().__init__(self.history, thread_id)


class Mirror:
    """Keeps a session in step with a list of messages that the host owns and may edit."""

    def __init__(self) -> None:
        self.relay = Relay()
        self.session: Session | None = None
        self._known: list[ChatMessageContent] = []

    async def run(self, team: Team, messages: Sequence[ChatMessageContent], keep: Keep, on_event: OnEvent) -> None:
        """Run the team on `messages`, and hand what it adds to `keep`."""
        if not messages:
            raise ConfigError("there is nothing to reply to: add a message first")
        edited = len(messages) < len(self._known) or any(
            a is not b for a, b in zip(self._known, messages, strict=False)
        )
        if self.session is None or edited:
            self.session, self._known = team.session(), []
            self.session.copies = None  # The host has this one conversation, and may look into its own strategies.
        self.session.team = team
        new, added = list(messages[len(self._known) :]), Transcript()

        async def follow(event: ev.Event) -> None:
            if not event.path and new:
                self._known += new
                new.clear()
            if event.path and event.seq:
                added.apply(event)
            elif isinstance(event, ev.RunEnded):
                added.settle()
            while added.entries:
                if (entry := added.entries.pop(0)).role != "user":
                    self._known.append(content := to_content(entry))
                    await keep(content)
            await on_event(event)

        result = await self.session.run(list(new), on_event=follow)
        if result.reason in ("budget", "awaiting_approval"):
            error = AgentError(f"{result.detail}. To set limits or approve calls, use a session of a Team.")
            error.result = result
            raise error


def talk_in_thread(
    mirror: Mirror, team: Team, thread: AgentThread, given: Input | None, on_step: Keep | None
) -> AsyncGenerator[ev.Event, None]:
    if not isinstance(thread, StockThread):
        raise ConfigError(f"the thread must be a ChatHistoryAgentThread, not {type(thread).__name__}")
    from_contents(contents := as_contents(given))
    team.reducer = reducer_in(getattr(thread, "history", None))

    async def keep(content: ChatMessageContent) -> None:
        await thread.on_new_message(content)
        if on_step and is_tool_traffic(content):
            await on_step(content)

    async def work(on_event: OnEvent) -> None:
        async with mirror.relay.exclusive():
            earlier = [message async for message in thread.get_messages()]
            # After a failed call, the thread already ends in the request that is now sent again.
            retried = len(contents) == 1 and earlier[-1:] == contents and contents[0].role == AuthorRole.USER
            new = [] if retried else contents
            for content in new:
                await thread.on_new_message(content)
            await mirror.run(team, earlier + new, keep, on_event)

    return mirror.relay.stream(work)


async def replies(events: AsyncGenerator[ev.Event, None], *, streaming: bool) -> AsyncIterator[Any]:
    """The replies among the events, whole or in pieces."""
    streamed: set[ev.Path] = set()
    async with aclosing(events):
        async for event in events:
            if isinstance(event, ev.TextDelta) and streaming and not in_call(event.path):
                streamed.add(event.path)
                yield _piece(event.agent, event.text)
            elif isinstance(event, ev.AgentMessage):
                if is_reply(event) and event.path not in streamed:
                    yield _piece(event.agent, event.text) if streaming else reply_content(event)
                streamed.discard(event.path)


def is_tool_traffic(content: ChatMessageContent) -> bool:
    return any(item.content_type in ("function_call", "function_result") for item in content.items)


def reducer_in(history: ChatHistory | None) -> Any:
    """The history as a reducer of views, if it is one that Semantic Kernel would apply unasked."""
    from kernel_app.sk_agents.strategies import as_reducer

    return as_reducer(history) if getattr(history, "auto_reduce", False) else None


def _piece(agent: str, text: str) -> StreamingChatMessageContent:
    return StreamingChatMessageContent(AuthorRole.ASSISTANT, choice_index=0, content=text, name=agent)
