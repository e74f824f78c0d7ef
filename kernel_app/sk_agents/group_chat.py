"""Agents that take turns under a selection and a termination strategy."""

from __future__ import annotations

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import aclosing
from typing import Any, Literal, overload

from pydantic import Field, PositiveInt, PrivateAttr, field_validator
from semantic_kernel.agents import Agent as SkAgent
from semantic_kernel.contents import AuthorRole, ChatHistory, ChatMessageContent, StreamingChatMessageContent

from kernel_app import events as ev
from kernel_app.agents.agent import Agent, adopt
from kernel_app.agents.conversation import Conversation
from kernel_app.agents.speculation.guesser import Guesser
from kernel_app.agents.strategy import DefaultTerminationStrategy, RoundRobin, agent_name
from kernel_app.agents.traits import Traits
from kernel_app.errors import ConfigError, unknown
from kernel_app.run.run import Run
from kernel_app.run.scope import OnEvent
from kernel_app.session.inputs import Input, as_contents
from kernel_app.sk.contents import from_contents
from kernel_app.sk_agents.invoke import caller_streams, invoke
from kernel_app.sk_agents.strategies import as_selection, as_termination
from kernel_app.sk_agents.threads import AgentResponseItem, HistorySync, is_tool_traffic, reducer_in, replies
from kernel_app.team.team import Team

_TURNS = 10
_RENAMED = {"selection": "selection_strategy", "termination": "termination_strategy"}


class AgentGroupChat(Agent):
    """By default the members speak in turn, five times. It is an agent itself, so it nests and has sessions.

    `add_chat_message`, `invoke` and `history` hold one conversation on the object, as in Semantic Kernel.
    """

    kind = "group_chat"
    traits = Traits(speaks=False, selects=True, shares_members=True)
    replays = True

    name: str = "GroupChat"
    selection_strategy: Any = Field(default_factory=RoundRobin)
    termination_strategy: Any = Field(default_factory=DefaultTerminationStrategy)
    max_iterations: PositiveInt | None = None
    """Turns for one request. By default the termination strategy's `maximum_iterations`."""
    initial_agent: SkAgent | str | None = None
    on_exhausted: Literal["continue", "fail"] = "continue"
    """What reaching `max_iterations` does to the run."""
    allow_repeat: bool = True
    speculate: bool = False
    history: ChatHistory = Field(default_factory=ChatHistory, repr=False)
    is_complete: bool = False

    _sync: HistorySync = PrivateAttr(default_factory=HistorySync)
    _guesser: Guesser = PrivateAttr(default_factory=Guesser)

    def __init__(
        self,
        agents: Sequence[SkAgent] | None = None,
        termination_strategy: Any = None,
        selection_strategy: Any = None,
        chat_history: ChatHistory | None = None,
        **fields: Any,
    ) -> None:
        given = {"termination_strategy": termination_strategy, "selection_strategy": selection_strategy}
        renamed = {_RENAMED.get(name, name): value for name, value in fields.items()}
        super().__init__(**{"sub_agents": agents, "history": chat_history, **given, **renamed})

    @classmethod
    def file_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        capped = isinstance(judge := given.get("termination"), dict) and "maximum_iterations" in judge
        return {
            "selection": "moderator",
            **({} if capped else {"max_iterations": _TURNS}),
            **super().file_settings(given),
        }

    @property
    def agent_ids(self) -> set[str]:
        """The members' ids."""
        return {member.id for member in self.agents}

    @property
    def agents(self) -> Sequence[Agent]:
        """The members: Semantic Kernel's name for `sub_agents`."""
        return self.sub_agents

    def reads_at_end(self) -> Collection[str]:
        strategies = self.selection_strategy, self.termination_strategy
        return [key for it in strategies for key in getattr(it, "state_keys", ())]

    async def speak(self, run: Run) -> None:
        selection, termination = as_selection(self.selection_strategy), as_termination(self.termination_strategy)
        if self.initial_agent:
            selection = selection.model_copy(update={"initial_agent": self.initial_agent})
        turns = self.max_iterations or termination.maximum_iterations
        at_limit = f'"{self.name}" stopped after {turns} turns'
        guesser = self._guesser if self.speculate else None
        fails = self.on_exhausted == "fail"
        await Conversation(
            self.agents, selection, termination, turns, at_limit, self.allow_repeat, guesser, fails_at_limit=fails
        ).converse(run)

    async def prepare(self, team: Any) -> None:
        if not self.agents:
            raise ConfigError(f'group chat "{self.name}" has no members', agent=self.name)
        names = [member.name for member in self.agents]
        first = self.initial_agent or self.selection_strategy.initial_agent
        fallback = getattr(self.selection_strategy, "fallback", None)
        judged = getattr(self.termination_strategy, "agents", ())
        for name in map(agent_name, filter(None, (first, fallback, *judged))):
            if name not in names:
                raise ConfigError(f'"{self.name}" has {unknown("member", name, names)}', agent=self.name)

    def add_agent(self, agent: SkAgent) -> None:
        """Add a member, unless it is one already."""
        if all(member.id != agent.id for member in self.agents):
            members = [*self.agents, adopt(agent)]
            self._claim(members)
            self.sub_agents = members

    async def add_chat_message(self, message: str | ChatMessageContent) -> None:
        """Add a message to `history`, for the next `invoke` to answer."""
        await self.add_chat_messages([message])

    async def add_chat_messages(self, messages: Input) -> None:
        """Add messages to `history`, for the next `invoke` to answer. A system message is refused."""
        from_contents(contents := as_contents(messages))
        if any(content.role == AuthorRole.SYSTEM for content in contents):
            raise ConfigError("a system message cannot be added to a chat; put it in an agent's instructions")
        async with self._sync.streams.exclusive():
            self.history.messages.extend(contents)

    async def get_chat_messages(self, agent: SkAgent | None = None) -> AsyncIterator[ChatMessageContent]:
        """Newest first. With `agent`, that agent's tool traffic is included."""
        for content in self.history.messages[::-1]:
            if not is_tool_traffic(content) or (agent and content.name == agent.name):
                yield content

    @overload  # type: ignore[override]
    def invoke(self, agent: SkAgent | None = None, is_joining: bool = True) -> AsyncIterator[ChatMessageContent]: ...
    @overload
    def invoke(self, agent: Input, **options: Any) -> AsyncIterator[AgentResponseItem[ChatMessageContent]]: ...
    def invoke(self, agent: Any = None, is_joining: Any = True, **options: Any) -> AsyncIterator[Any]:
        """Yield each reply until the chat is complete or out of turns. With `agent`, that agent speaks once.

        Given messages or a thread, as by an orchestration, it is invoked like any other agent.
        """
        return self._invoke(agent, is_joining, options, streaming=False)

    @overload  # type: ignore[override]
    def invoke_stream(
        self, agent: SkAgent | None = None, is_joining: bool = True
    ) -> AsyncIterator[StreamingChatMessageContent]: ...
    @overload
    def invoke_stream(
        self, agent: Input, **options: Any
    ) -> AsyncIterator[AgentResponseItem[StreamingChatMessageContent]]: ...
    def invoke_stream(self, agent: Any = None, is_joining: Any = True, **options: Any) -> AsyncIterator[Any]:
        """`invoke`, piece by piece."""
        return self._invoke(agent, is_joining, options, streaming=True)

    invoke_single_turn, invoke_stream_single_turn = invoke, invoke_stream

    async def reduce_history(self) -> bool:
        """If `history` is a reducer, shorten it for good. The latest request stays."""
        async with self._sync.streams.exclusive():
            asked = [content for content in self.history.messages if content.role == AuthorRole.USER]
            if not hasattr(self.history, "reduce") or await self.history.reduce() is None:
                return False
            if asked and all(content is not asked[-1] for content in self.history.messages):
                self.history.messages.insert(0, asked[-1])
            return True

    async def reset(self) -> None:
        """Forget the conversation."""
        async with self._sync.streams.exclusive():
            self.history.messages.clear()
            self._sync.session, self.is_complete = None, False

    def _invoke(self, agent: Any, is_joining: bool, options: dict[str, Any], *, streaming: bool) -> AsyncIterator[Any]:
        if options or not isinstance(agent, SkAgent | None):
            messages, thread = options.pop("messages", agent), options.pop("thread", None)
            return invoke(self, messages, thread, streaming=streaming, **options)
        return self._on_own_history(agent, is_joining, streaming=streaming)

    async def _on_own_history(self, agent: SkAgent | None, is_joining: bool, *, streaming: bool) -> AsyncIterator[Any]:
        chat = (self._for_one_turn(agent, is_joining) if agent else self).model_copy()
        chat._invoked, team = True, Team(chat)

        async def keep(content: ChatMessageContent) -> None:
            self.history.messages.append(content)

        async def work(on_event: OnEvent) -> None:
            async def follow(event: ev.AnyEvent) -> None:
                if isinstance(event, ev.RunEnded):
                    self.is_complete = event.reason == "completed"
                await on_event(event)

            caller_streams.set(streaming)
            async with self._sync.streams.exclusive():
                if agent is None:
                    self._reopen()
                if not self.history.messages:
                    raise ConfigError("there is nothing to reply to: add a message first")
                team.reducer = reducer_in(self.history)
                await self._sync.run(team, self.history.messages, keep, follow)

        async with aclosing(replies(self._sync.streams.stream(work), team, streaming=streaming)) as contents:
            async for content in contents:
                yield content

    def _reopen(self) -> None:
        if self.is_complete and not as_termination(self.termination_strategy).automatic_reset:
            raise ConfigError("the chat is already complete: set is_complete to False, or use automatic_reset=True")
        self.is_complete = False

    def _for_one_turn(self, agent: SkAgent, is_joining: bool) -> AgentGroupChat:
        if is_joining:
            self.add_agent(agent)
        # An agent whose turns are to be judged may not have joined yet.
        judged = [it for it in getattr(self.termination_strategy, "agents", ()) if isinstance(it, SkAgent)]
        guests = {it.id: adopt(it) for it in (agent, *judged) if all(member.id != it.id for member in self.agents)}
        once = {"max_iterations": 1, "initial_agent": agent.name, "selection_strategy": RoundRobin()}
        return self.model_copy(update={"sub_agents": [*self.agents, *guests.values()], **once})

    @field_validator("selection_strategy")
    @classmethod
    def _is_selection(cls, given: Any) -> Any:
        return as_selection(given) and given

    @field_validator("termination_strategy")
    @classmethod
    def _is_termination(cls, given: Any) -> Any:
        return as_termination(given) and given
