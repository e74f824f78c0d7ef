"""The base of everything that speaks."""

from __future__ import annotations

import uuid
from collections.abc import AsyncIterator, Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Protocol, TypeAlias

from pydantic import BeforeValidator, ConfigDict, Field, PrivateAttr, ValidationError, field_validator
from semantic_kernel import Kernel as SkKernel
from semantic_kernel.agents import Agent as SkAgent
from semantic_kernel.agents import AgentResponseItem, AgentThread
from semantic_kernel.agents import ChatCompletionAgent as SkChatAgent
from semantic_kernel.agents.channels.agent_channel import AgentChannel
from semantic_kernel.contents import ChatMessageContent, StreamingChatMessageContent

from kernel_app.agents.traits import Traits
from kernel_app.agents.tree import second_parent, walk
from kernel_app.errors import AgentError, ConfigError, SettingError
from kernel_app.kernel import Kernel
from kernel_app.log.paths import MARKERS
from kernel_app.log.shared import SharedInMemory
from kernel_app.models.request import Question
from kernel_app.registry.factories import setting_error
from kernel_app.run.guardrails import Guardrail
from kernel_app.run.place import Place
from kernel_app.run.retry import Retry
from kernel_app.run.run import Run
from kernel_app.run.scope import TeamLike
from kernel_app.session.inputs import Input
from kernel_app.session.session import Session
from kernel_app.sk.service import Connector, chat_services
from kernel_app.wiring import wired

AnyAgent: TypeAlias = SkAgent
"""One of ours, or one of Semantic Kernel's own."""

# Under its own name, Semantic Kernel would add `plugins` to the kernel, and so give them to every agent on it.
_FIELDS = {"plugins": "own_plugins", "members": "sub_agents"}


class Bridge(Protocol):
    """What an agent needs from the layers that are built on agents."""

    def session(self, agent: Agent, id: str | None, **options: Any) -> Session: ...

    def stand_in(self, agent: SkAgent, *, as_plugin: bool) -> Agent: ...

    def invoke(
        self, agent: Agent, messages: Input | None, thread: AgentThread | None, *, streaming: bool, **options: Any
    ) -> AsyncIterator[AgentResponseItem[Any]]: ...

    async def speak_by_invoking(self, agent: SkAgent, run: Run) -> None: ...


def _bridge() -> Bridge:
    bridge: Bridge = wired("bridge")
    return bridge


class Agent(SkAgent):
    """Subclass this and write `speak` to make an agent of your own."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    kind: ClassVar[str] = "custom"
    """What people call it. Code asks its `traits`."""
    traits: ClassVar[Traits] = Traits()
    replays: ClassVar[bool] = False
    """True if `speak` acts only through the log, so that it can be played again to resume a run."""
    overrides_invoke: ClassVar[bool] = False
    """True for a subclass that is written the Semantic Kernel way, whose `invoke` then takes its turns."""
    channel_type: ClassVar[type[AgentChannel] | None] = SkChatAgent.channel_type

    name: str = Field(default_factory=lambda: f"agent_{uuid.uuid4().hex[:8]}")
    kernel: SkKernel = Field(default_factory=Kernel, repr=False)
    sub_agents: Sequence[Agent] = Field(default_factory=list)
    examples: list[str] = Field(default_factory=list)
    """Requests that this agent should get. They guide selection."""
    output_key: str | None = None
    """The state key that its reply is written to."""
    global_instructions: str = ""
    """Given to every chat agent from this one down, ahead of its own."""
    retry: Annotated[int, Field(ge=0, le=100, strict=True)] | Retry | None = None
    """How often it takes its turn again after a failure. The calls that had succeeded are not repeated."""
    origin: SkAgent | None = Field(default=None, exclude=True, repr=False)
    """The Semantic Kernel agent that this one stands for."""
    team_on_output: Guardrail | None = Field(default=None, exclude=True, repr=False)
    """Set by `Team.as_agent`: the guardrail of the nested team whose root this is."""

    _parent: Agent | None = PrivateAttr(default=None)
    _invoked: bool = PrivateAttr(default=False)

    if not TYPE_CHECKING:  # An editor is to go on seeing the fields as the parameters.

        def __init__(self, **fields: Any) -> None:
            try:
                super().__init__(**{_FIELDS.get(key, key): it for key, it in fields.items() if it is not None})
            except ValidationError as error:
                raise setting_error(error, type(self).model_fields) from None

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        """The nearest class that changes how it takes a turn, which may be a mixin, decides."""
        classes, ways = [vars(it) for it in cls.__mro__], {"speak", "invoke", "invoke_stream"}
        cls.overrides_invoke = next("speak" not in own for own in classes if own.keys() & ways)
        cls.replays = next(own.get("replays", False) for own in classes if own.keys() & {*ways, "replays"})

    @classmethod
    def file_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """The settings that a team file gives it, with the defaults that hold there."""
        if not (cls.traits.speaks or given.get("members") or given.get("sub_agents")):
            raise ConfigError('"members" is missing')
        return given

    async def speak(self, run: Run) -> None:
        """Take one turn."""
        raise ConfigError(f'{type(self).__name__} needs a method "async def speak(self, run)"')

    async def take_turn(self, place: Place) -> None:
        """Called by the run to give the agent its turn. Override `speak` instead."""
        run = Run(place)
        if self.overrides_invoke and not self._invoked:
            await _bridge().speak_by_invoking(self, run)
        else:
            await self.speak(run)

    @property
    def parent_agent(self) -> Agent | None:
        """The agent that has this one among its `sub_agents`, or None for the root."""
        return self._parent

    @property
    def children(self) -> Sequence[Agent]:
        """Its sub-agents, and the agents that it calls as functions."""
        return self.sub_agents

    def find_agent(self, name: str) -> Agent | None:
        """This agent, or the one of that name anywhere below it."""
        return walk(self).get(name)

    def session(self, id: str | None = None, **options: Any) -> Session:
        """A conversation with this agent at the root. Short for `Team(agent).session()`."""
        return _bridge().session(self, id, **options)

    @cached_property
    def shared_state(self) -> SharedInMemory:
        """What the sessions that `session()` makes with no store have in common."""
        return SharedInMemory()

    def own_model(self) -> Connector | None:
        """The model that was given to this very agent, if any, as against one that it inherits."""
        return next(iter(chat_services(self.kernel).values()), None)

    def output_of(self, text: str) -> Any:
        """A reply as it goes into state, or back to the agent that called this one."""
        return text

    def reads(self, global_instructions: str) -> Collection[str]:
        """The state keys that must be set when its turn starts."""
        return ()

    @property
    def provides(self) -> Collection[str]:
        """The state keys that it sets for its members alone."""
        return ()

    def condition_for(self, member: Agent) -> str:
        """When that member gets a turn, in words, if that depends on the state: a switch's case, or a map's item."""
        return ""

    def reads_at_end(self) -> Collection[str]:
        """The state keys that something must be able to write before its turn ends."""
        return ()

    @property
    def writes_freely(self) -> bool:
        """True if it runs code that could write any state key."""
        return not self.replays

    async def prepare(self, team: TeamLike) -> None:
        """Called before a team's first run, to find mistakes ahead of any model call."""

    async def first_question(self, run: Run) -> Question | None:
        """For `speculate`: the request that its turn would start with, if that can be known with no effects."""
        return None

    async def get_response(
        self, messages: Input | None = None, *, thread: AgentThread | None = None, **options: Any
    ) -> AgentResponseItem[ChatMessageContent]:
        """As in Semantic Kernel: the last reply, and the thread to go on with."""
        items = [item async for item in _bridge().invoke(self, messages, thread, streaming=False, **options)]
        if not items:
            raise AgentError(f'agent "{self.name}" gave no reply', agent=self.name)
        return items[-1]

    def invoke(
        self, messages: Input | None = None, *, thread: AgentThread | None = None, **options: Any
    ) -> AsyncIterator[AgentResponseItem[ChatMessageContent]]:
        """As in Semantic Kernel: each reply. `arguments`, `kernel` and other keywords hold for this call alone."""
        return _bridge().invoke(self, messages, thread, streaming=False, **options)

    def invoke_stream(
        self, messages: Input | None = None, *, thread: AgentThread | None = None, **options: Any
    ) -> AsyncIterator[AgentResponseItem[StreamingChatMessageContent]]:
        """As in Semantic Kernel: each piece of each reply."""
        return _bridge().invoke(self, messages, thread, streaming=True, **options)

    async def create_channel(self) -> AgentChannel:
        """For Semantic Kernel's own group chat."""
        return await SkChatAgent().create_channel()

    def model_post_init(self, context: Any, /) -> None:
        super().model_post_init(context)
        self._claim(self.sub_agents)

    def _claim(self, children: Sequence[Agent]) -> None:
        names: set[str] = set()
        for child in children:
            if child.name in names:
                raise ConfigError(f'"{self.name}" has two members called "{child.name}"')
            names.add(child.name)
            parent = child._parent
            if parent and parent is not self and not (parent.traits.shares_members or self.traits.shares_members):
                raise second_parent(child, parent, self)
        for child in children:
            if not self.traits.shares_members or child._parent is None:
                child._parent = self

    @field_validator("name")
    @classmethod
    def _usable_name(cls, name: str) -> str:
        if not name.strip() or not name.isprintable() or name.startswith(MARKERS):
            raise ConfigError(f"{name!r} cannot name an agent: use printable text, not starting with {MARKERS}")
        return name

    @field_validator("sub_agents", mode="before")
    @classmethod
    def _adopted(cls, agents: Any) -> Any:
        return [adopt(agent) for agent in agents] if isinstance(agents, list | tuple) else agents


def refuse_keys(given: dict[str, Any], instead: str, *others: str) -> None:
    """For a team file's agent that has no use for `members`, or for those other keys of every agent."""
    for key in given.keys() & {"members", "sub_agents", *others}:
        raise SettingError(f'{instead}, and no "{key}"', [key])


def is_agent(given: object) -> bool:
    """True for what `adopt` takes."""
    return isinstance(given, SkAgent) or hasattr(given, "as_agent")


def overrides(agent: SkAgent, method: str) -> bool:
    """True if that method of Semantic Kernel's is neither ours nor that of its own chat agent."""
    return all(getattr(type(agent), method) is not getattr(base, method) for base in (Agent, SkChatAgent))


def adopt(agent: Any, *, as_plugin: bool = False) -> Agent:
    """The agent itself, a team's root, or our stand-in for an agent that is written the Semantic Kernel way."""
    if isinstance(agent, Agent) and not (as_plugin and overrides(agent, "get_response")):
        return agent
    if not is_agent(agent):
        raise ConfigError(f"expected an agent, not {type(agent).__name__}")
    return _bridge().stand_in(agent, as_plugin=as_plugin) if isinstance(agent, SkAgent) else adopt(agent.as_agent())


Member: TypeAlias = Annotated[Agent, BeforeValidator(adopt)]
"""A field that takes whatever `adopt` does."""
