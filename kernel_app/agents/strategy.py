"""The two decisions of a conversation: who speaks next, and whether it is over."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from pydantic import ConfigDict, Field, PrivateAttr
from semantic_kernel.agents import Agent as SkAgent
from semantic_kernel.agents.strategies import SelectionStrategy, TerminationStrategy
from semantic_kernel.contents import ChatMessageContent

from kernel_app.agents.agent import Agent, adopt
from kernel_app.agents.custom import FunctionAgent
from kernel_app.errors import ConfigError, unknown
from kernel_app.messages import Message
from kernel_app.models.request import Question, Service
from kernel_app.run.run import Run
from kernel_app.run.turn import Turn

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Floor:
    """A conversation between two turns, as a strategy sees it. `turns` are those of the current request."""

    run: Run
    members: Sequence[Agent]
    turns: tuple[Turn, ...] = ()
    allow_repeat: bool = True

    @property
    def last(self) -> Turn | None:
        """The latest turn, or None if no member has spoken yet."""
        return self.turns[-1] if self.turns else None

    @property
    def candidates(self) -> Sequence[Agent]:
        """The members who may speak now."""
        if self.allow_repeat or not self.turns:
            return self.members
        return [member for member in self.members if member is not self.turns[-1].agent]

    @property
    def history(self) -> list[Message]:
        """What the user and the agents have said, in the whole session."""
        return self.run.transcript.spoken()

    def member(self, agent: SkAgent | str) -> Agent:
        """The member with that name. Raises `ConfigError` if there is none."""
        name = agent_name(agent)
        for member in self.members:
            if member.name == name:
                return member
        raise ConfigError(f'"{self.run.agent.name}" has {unknown("member", name, (it.name for it in self.members))}')


@dataclass(frozen=True, slots=True)
class Choice:
    """Who speaks next, or None if the conversation is over."""

    agent: Agent | None
    by: str
    reason: str = ""


@dataclass(frozen=True, slots=True)
class Verdict:
    """Whether the conversation is over."""

    done: bool
    by: str
    reason: str = ""


@dataclass(frozen=True, slots=True)
class Forecast:
    """How a choice that is worth guessing will be made: by which service, among whom, and how many turns from now."""

    service: Service
    among: Sequence[Agent]
    question: Question | None = None
    distance: int = 0
    embeddings: bool | str = True
    """The embedding model that the guess may use if it is on disk already, as for `Kernel.embedder`."""


class Selection(SelectionStrategy):
    """Write `choose`. One object serves all sessions, so read the position from `floor` and keep none."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    finishes: ClassVar[bool] = False
    """True if it can choose nobody. It is then asked once more at the limit of turns, to learn whether all is done."""
    announces: ClassVar[bool] = True
    """False if its choices follow from the log alone, and need no `selected` event."""

    initial_agent: SkAgent | str | None = None  # type: ignore[assignment]

    _last: str = PrivateAttr(default="")

    @abstractmethod
    async def choose(self, floor: Floor) -> Choice:
        """Pick one of `floor.candidates`."""

    async def foresee(self, floor: Floor) -> Forecast | None:
        """For `speculate`: how the next choice will be made, if it takes a model call. Must have no effects."""
        return None

    async def select_agent(self, agents: list[SkAgent], history: list[ChatMessageContent]) -> SkAgent:
        """Semantic Kernel's form of `choose`. Outside a session, the strategy itself remembers whom it chose last."""
        started = self.has_selected and self.initial_agent and agent_name(self.initial_agent) == agents[0].name
        chosen = (
            await _on_floor(self.choose, agents, history, self._last or (agents[0].name if started else ""))
        ).agent or agents[0]
        self._last = chosen.name
        return next(agent for agent in agents if agent.name == chosen.name)


class Termination(TerminationStrategy):
    """Write `judge`. It is asked after each turn of the members in `agents`, or of all if that is empty."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    agents: list[SkAgent | str] = Field(default_factory=list)  # type: ignore[assignment]

    @property
    def pure(self) -> bool:
        """True if the verdict follows from the log alone, at no cost. Only its yes is then logged."""
        return False

    @abstractmethod
    async def judge(self, floor: Floor) -> Verdict:
        """Say whether the conversation is over after `floor.last`."""

    def covers(self, floor: Floor) -> bool:
        """True if the last speaker is one of `agents`, or if `agents` is empty."""
        return not self.agents or floor.turns[-1].agent.name in map(agent_name, self.agents)

    async def should_agent_terminate(self, agent: SkAgent, history: list[ChatMessageContent]) -> bool:
        """Semantic Kernel's form of `judge`."""
        return (await _on_floor(self.judge, [agent], history)).done

    async def should_terminate_async(self, agent: SkAgent, history: list[ChatMessageContent]) -> bool:
        """What Semantic Kernel's aggregator calls `should_terminate`."""
        return await self.should_terminate(agent, history)

    async def should_terminate(self, agent: SkAgent, history: list[ChatMessageContent]) -> bool:
        """Semantic Kernel's way to ask: true if the chat should end after that agent's turn."""
        covered = not self.agents or agent.name in map(agent_name, self.agents)
        return covered and await self.should_agent_terminate(agent, history)


class RoundRobin(Selection):
    """Each member in turn, going on from whoever spoke last in the session."""

    _restart: bool = PrivateAttr(default=False)

    def reset(self) -> None:
        """As in Semantic Kernel: the next request starts with the first member."""
        self._restart, self._last = True, ""

    async def choose(self, floor: Floor) -> Choice:
        names = [member.name for member in floor.members]
        last = floor.run.transcript.speakers.get(floor.run.agent.name, "")
        if not floor.turns and self._restart:
            last, self._restart = last if self.has_selected else "", False
        position = names.index(last) + 1 if last in names else 0
        return Choice(floor.members[position % len(names)], "round_robin", "next in order")


class DefaultTerminationStrategy(Termination):
    """Never ends the chat, which then stops after five turns."""

    maximum_iterations: int = 5

    @property
    def pure(self) -> bool:
        return True

    async def judge(self, floor: Floor) -> Verdict:
        return Verdict(False, "default")


def agent_name(agent: SkAgent | str) -> str:
    return agent if isinstance(agent, str) else agent.name


current_floor: ContextVar[Floor] = ContextVar("floor")
"""Set while a subclass's Semantic Kernel method runs, so that its `super()` call can reach our method."""


async def _on_floor(
    decide: Callable[[Floor], Awaitable[T]],
    agents: Sequence[SkAgent],
    history: list[ChatMessageContent],
    last: str = "",
) -> T:
    if floor := current_floor.get(None):
        names = [agent.name for agent in agents]
        return await decide(Floor(floor.run, [it for it in floor.members if it.name in names], floor.turns))
    decided: list[Any] = []
    members = [adopt(agent) for agent in agents]

    async def outside_a_chat(run: Run) -> None:
        said = run.transcript.last_reply if history and history[-1].role == "assistant" else None
        run.transcript.speakers[run.agent.name] = last
        decided.append(await decide(Floor(run, members, (Turn(members[0], said),) if len(members) == 1 else ())))

    await FunctionAgent(function=outside_a_chat).session().run(history)
    return decided[0]  # type: ignore[no-any-return]
