"""The base of everything that speaks, and the tree that agents form."""

from __future__ import annotations

import uuid
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar
from weakref import WeakKeyDictionary

from pydantic import ConfigDict, Field, PrivateAttr, ValidationError, field_validator
from semantic_kernel import Kernel as StockKernel
from semantic_kernel.agents import Agent as StockAgent
from semantic_kernel.agents import AgentResponseItem, AgentThread
from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase
from semantic_kernel.contents import ChatMessageContent, StreamingChatMessageContent
from semantic_kernel.functions import KernelArguments, kernel_function

from kernel_app.errors import AgentError, ConfigError
from kernel_app.kernel import Kernel, chat_services
from kernel_app.log.paths import MARKERS
from kernel_app.registry.factories import setting_error
from kernel_app.run.model_calls import Question
from kernel_app.run.run import Run
from kernel_app.session.inputs import Input
from kernel_app.sk_agents.threads import ChatHistoryAgentThread, Mirror, replies, talk_in_thread

if TYPE_CHECKING:
    from kernel_app.session.session import Session
    from kernel_app.team.team import Team

MAX_DEPTH = 100
# Under its own name, Semantic Kernel would add `plugins` to the kernel, and so give them to every agent on it.
_FIELDS = {"plugins": "own_plugins", "members": "sub_agents"}
OnMessage = Callable[[ChatMessageContent], Awaitable[None]]


class Agent(StockAgent):
    """Subclass this and write `speak` to make an agent of your own."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    kind: ClassVar[str] = "custom"
    replays: ClassVar[bool] = False
    """True if `speak` acts only through the log, so that it can be played again to resume a run."""
    in_order: ClassVar[bool] = False
    """True if its sub-agents speak in the order given."""
    at_once: ClassVar[bool] = False
    """True if its sub-agents run at the same time."""

    name: str = Field(default_factory=lambda: f"agent_{uuid.uuid4().hex[:8]}")
    kernel: StockKernel = Field(default_factory=Kernel, repr=False)
    sub_agents: list[Agent] = Field(default_factory=list)
    examples: list[str] = Field(default_factory=list)
    """Requests that this agent should get. They guide selection."""
    output_key: str | None = None
    """The state key that its reply is written to."""
    global_instructions: str = ""
    """Given to every chat agent from this one down, ahead of its own."""
    origin: StockAgent | None = Field(default=None, exclude=True, repr=False)
    """The stock Semantic Kernel agent that this one stands for."""

    _parent: Agent | None = PrivateAttr(default=None)
    _mirrors: WeakKeyDictionary[AgentThread, Mirror] = PrivateAttr(default_factory=WeakKeyDictionary)

    if not TYPE_CHECKING:  # An editor is to go on seeing the fields as the parameters.

        def __init__(self, **fields: Any) -> None:
            try:
                super().__init__(**{_FIELDS.get(key, key): it for key, it in fields.items() if it is not None})
            except ValidationError as error:
                raise setting_error(error, type(self).model_fields) from None

    @abstractmethod
    async def speak(self, run: Run) -> None:
        """Take one turn."""

    @property
    def parent_agent(self) -> Agent | None:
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
        return self._team().session(id, **options)

    def own_model(self) -> ChatCompletionClientBase | None:
        return next(iter(chat_services(self.kernel).values()), None)

    def output_of(self, text: str) -> Any:
        """A reply as it goes into state, or back to the agent that called this one."""
        return text

    def reads(self, global_instructions: str) -> Collection[str]:
        """The state keys that must be set when its turn starts."""
        return ()

    def reads_at_end(self) -> Collection[str]:
        """The state keys that something must be able to write before its turn ends."""
        return ()

    @property
    def writes_freely(self) -> bool:
        """True if it runs code that could write any state key."""
        return not self.replays

    async def prepare(self, team: Team) -> None:
        """Called before a team's first run, to find mistakes ahead of any model call."""

    async def first_question(self, run: Run) -> Question | None:
        """For `speculate`: the request that its turn would start with, if that can be known with no effects."""
        return None

    async def get_response(
        self, messages: Input | None = None, *, thread: AgentThread | None = None, **options: Any
    ) -> AgentResponseItem[ChatMessageContent]:
        """As in Semantic Kernel: the last reply, and the thread to go on with."""
        items = [item async for item in self._in_thread(messages, thread, streaming=False, **options)]
        if not items:
            raise AgentError(f'agent "{self.name}" gave no reply')
        return items[-1]

    def invoke(
        self, messages: Input | None = None, *, thread: AgentThread | None = None, **options: Any
    ) -> AsyncIterator[AgentResponseItem[ChatMessageContent]]:
        """As in Semantic Kernel: each reply. `arguments`, `kernel` and other keywords hold for this call alone."""
        return self._in_thread(messages, thread, streaming=False, **options)

    def invoke_stream(
        self, messages: Input | None = None, *, thread: AgentThread | None = None, **options: Any
    ) -> AsyncIterator[AgentResponseItem[StreamingChatMessageContent]]:
        """As in Semantic Kernel: each piece of each reply."""
        return self._in_thread(messages, thread, streaming=True, **options)

    async def _in_thread(
        self,
        messages: Input | None,
        thread: AgentThread | None,
        *,
        streaming: bool,
        on_intermediate_message: OnMessage | None = None,
        arguments: KernelArguments | None = None,
        kernel: StockKernel | None = None,
        **values: Any,
    ) -> AsyncIterator[AgentResponseItem[Any]]:
        agent = self
        if arguments or kernel or values:
            merged = (self.arguments or KernelArguments()) | (arguments or {}) | values
            agent = self.model_copy(update={"arguments": merged, "kernel": kernel or self.kernel})
        thread = ChatHistoryAgentThread() if thread is None else thread
        mirror = self._mirrors.get(thread) or self._mirrors.setdefault(thread, Mirror())
        events = talk_in_thread(mirror, agent._team(), thread, messages, on_intermediate_message)
        async for message in replies(events, streaming=streaming):
            yield AgentResponseItem(message=message, thread=thread)

    def _team(self) -> Team:
        from kernel_app.team.team import Team

        return Team(self)

    def model_post_init(self, context: Any, /) -> None:
        self._claim(self.sub_agents)

    @kernel_function(name="ask", description="Hand a task to this agent, and get its reply.")
    async def as_function(self, request: Annotated[str, "The task, with all that is needed to do it."]) -> str:
        """What `kernel.add_plugin(agent)` offers. It runs apart from the caller; `AgentTool` runs within its run."""
        return str(await self.get_response(request))

    def _claim(self, children: Sequence[Agent]) -> None:
        """A group chat's claim is loose, since Semantic Kernel programs put one agent in chat after chat."""
        names: set[str] = set()
        for child in children:
            if child.name in names:
                raise ConfigError(f'"{self.name}" has two members called "{child.name}"')
            names.add(child.name)
            parent = child._parent
            if parent and parent is not self and parent.kind != "group_chat" and self.kind != "group_chat":
                raise _second_parent(child, parent, self)
        for child in children:
            if self.kind != "group_chat" or child._parent is None:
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


def adopt(agent: Any) -> Agent:
    """The agent itself, a team's root, or our stand-in for a stock Semantic Kernel agent."""
    if isinstance(agent, Agent):
        return agent
    if hasattr(agent, "as_agent"):
        return adopt(agent.as_agent())
    if not isinstance(agent, StockAgent):
        raise ConfigError(f"expected an agent, not {type(agent).__name__}")
    from kernel_app.sk_agents.stand_ins import stand_in

    return stand_in(agent)


def walk(root: Agent) -> dict[str, Agent]:
    """Every agent in the tree, by name. Refuses a cycle, a second parent and two agents with one name."""
    found: dict[str, Agent] = {}
    parents: dict[str, Agent] = {}

    def visit(agent: Agent, above: tuple[str, ...]) -> None:
        known = found.get(agent.name)
        if known is not None and known.id != agent.id:
            raise ConfigError(f'two agents are called "{agent.name}"', agent=agent.name)
        if agent.name in above:
            raise ConfigError(f"agents form a cycle: {' -> '.join((*above[above.index(agent.name) :], agent.name))}")
        if len(above) > MAX_DEPTH:
            raise ConfigError(f"agents are nested deeper than the limit of {MAX_DEPTH}")
        if known is None:
            found[agent.name] = agent
            for child in agent.children:
                visit(child, (*above, agent.name))
            for member in agent.sub_agents:
                if (parent := parents.setdefault(member.name, agent)) is not agent:
                    raise _second_parent(member, parent, agent)

    visit(root, ())
    return found


def _second_parent(child: Agent, first: Agent, second: Agent) -> ConfigError:
    return ConfigError(
        f'"{child.name}" has two parents, "{first.name}" and "{second.name}". An agent can have one.', agent=second.name
    )
