"""A tree of agents that is ready to hold conversations."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Generic, Protocol, Self

from kernel_app.agents.agent import Agent, AnyAgent, adopt
from kernel_app.agents.chat.agent import ChatCompletionAgent
from kernel_app.agents.reducer import Reducer
from kernel_app.agents.tree import walk
from kernel_app.concurrency import close_all
from kernel_app.errors import ConfigError, unknown
from kernel_app.events import ToolEvent
from kernel_app.files import File
from kernel_app.kernel import Kernel
from kernel_app.log.shared import SharedInMemory, SharedStore
from kernel_app.log.store import Store
from kernel_app.run.guardrails import Guardrail
from kernel_app.run.limits import Limits
from kernel_app.run.scope import Inherited, Scope
from kernel_app.session.inputs import Input
from kernel_app.session.result import Output, RunResult
from kernel_app.session.session import Session
from kernel_app.session.writer import Data
from kernel_app.sk.connectors import as_service
from kernel_app.sk.service import ChatService, Connector, chat_services, services_of
from kernel_app.team.data_flow import DataFlow
from kernel_app.team.inherited import inherited_by_name, within
from kernel_app.tools.approval import edited
from kernel_app.tools.tool import Tool
from kernel_app.values import digest
from kernel_app.wiring import wired


class Tracer(Protocol):
    def __call__(self, scope: Scope, *, resumed: bool) -> AbstractContextManager[None]: ...


class Root(Protocol[Output]):
    """An agent of ours or a team, as a type checker needs it to follow an `output_schema` to the result."""

    def session(self) -> Session[Output]: ...


class Team(Generic[Output]):
    """Holds no conversation, so any number of sessions can share it. Closing it closes its kernels and stores.

    `kernel` serves the agents that have no model or plugins of their own; its filters run around all of them.
    `state` holds the values that each session starts with. `on_input` gets each message of the user's and each
    function's result, and `on_output` each line that an agent writes and each function's arguments, before anything
    is stored, shown or sent.
    """

    def __init__(
        self,
        root: Root[Output] | AnyAgent,
        *,
        kernel: Kernel | None = None,
        name: str | None = None,
        description: str | None = None,
        limits: Limits | None = None,
        global_instructions: str = "",
        state: Data | None = None,
        on_input: Guardrail | None = None,
        on_output: Guardrail | None = None,
    ) -> None:
        self.root = adopt(root)
        self.agents: Mapping[str, Agent] = walk(self.root)
        self.kernel = Kernel.around(kernel or self.root.kernel)
        self.name, self.description = name or self.root.name, description or self.root.description or ""
        self.limits, self.state, self.on_input = limits or Limits(), state or {}, on_input
        # A stock kernel stays beside the one that is made around it, for its plugins and filters.
        kernels = (self.kernel,) if kernel is None or kernel is self.kernel else (kernel, self.kernel)
        self._hand_down(Inherited(kernels, (global_instructions,) if global_instructions else (), on_output))
        self.source = ""
        """What `load_team` needs to load it again: a file's full path, or a sample's name."""
        self.model_choice: dict[str, Any] | None = None
        """The default model that `load_team` settled on, for its sessions to remember."""
        self.inputs: Sequence[str] = ()
        """State keys that the host has said it will supply."""
        self.places: Mapping[str, str] = {}
        """Each agent's `file:line`."""
        self.reducer: Reducer | None = None
        """For the chat agents that have none of their own."""
        tree = [(it.name, it.kind, [member.name for member in it.children]) for it in self.agents.values()]
        self.shape = digest(repr(tree))
        self.shared: SharedStore = SharedInMemory()
        """The `user:` and `app:` state of its sessions that have no store."""
        self._stores: dict[str, Store] = {}
        self._models: dict[int, tuple[object, ChatService]] = {}
        self._prepared = False
        self._takes_files: bool | None = None
        self.tools: dict[tuple[int, int], tuple[object, list[Tool]]] = {}
        """Each plugin object's tools, by its id, so that agents that share it describe it once."""

    @property
    def on_output(self) -> Guardrail | None:
        """Like `on_input`, it may be set on a team that was loaded from a file."""
        return self._given.on_output

    @on_output.setter
    def on_output(self, guardrail: Guardrail | None) -> None:
        self._hand_down(replace(self._given, on_output=guardrail))

    @property
    def global_instructions(self) -> str:
        """What every chat agent is given ahead of its own instructions. It may be set later too."""
        return "".join(self._given.instructions)

    @global_instructions.setter
    def global_instructions(self, text: str) -> None:
        self._hand_down(replace(self._given, instructions=(text,) if text else ()))

    def _hand_down(self, given: Inherited) -> None:
        self._given, self._inherited = given, inherited_by_name(self.root, given)
        self.data_flow = DataFlow(self.root, self._inherited)

    def session(
        self,
        id: str | None = None,
        *,
        store: Store | str | None = None,
        state: Data | None = None,
        values: Data | None = None,
        user: str | None = None,
    ) -> Session[Output]:
        """A conversation: in memory, or durable in `store`, which may be a SQLAlchemy URL.

        It shares its `app:` state with the team's other sessions there, and its `user:` state with those of the `user`.
        """
        if isinstance(store, str):
            store = self._stores.get(store) or self._stores.setdefault(store, wired("store")(store))
        if user and store is not None and not isinstance(store, SharedStore):
            raise ConfigError(f"{type(store).__name__} cannot keep what a user's sessions share. Use a SqlStore.")
        shared = store if store is not None and isinstance(store, SharedStore) else self.shared
        return Session(self, id, store, state or {}, values or {}, user, shared)

    async def run(
        self, message: Input, *, files: Iterable[File] = (), state: Data | None = None, values: Data | None = None
    ) -> RunResult[Output]:
        """One request, in a session of its own."""
        return await self.session().run(message, files=files, state=state, values=values)

    def run_sync(
        self, message: Input, *, files: Iterable[File] = (), state: Data | None = None, values: Data | None = None
    ) -> RunResult[Output]:
        """`run`, for scripts and notebooks."""
        return self.session().run_sync(message, files=files, state=state, values=values)

    def inherited(self, agent: Agent) -> Inherited:
        """An agent from outside the tree, which a custom agent lets speak, counts as being just below the root."""
        return self._inherited.get(agent.name) or within(self._inherited[self.root.name], agent)

    def model(self, name: str | None = None, kernels: Sequence[Any] = ()) -> Connector:
        """The service with that id or else the default: that of `kernels`, the team, any agent or the environment."""
        offered = [services for kernel in (*kernels, self.kernel) if (services := chat_services(kernel))]
        if name and name != "default":
            if found := next((services[name] for services in offered if name in services), None):
                return found
            raise ConfigError(unknown("model", name, (id for services in offered for id in services)))
        if offered:
            return offered[0].get("default") or next(iter(offered[0].values()))
        return next(filter(None, (agent.own_model() for agent in self.agents.values())), None) or self.kernel.model()

    def as_model(self, service: Any) -> ChatService:
        """The service, or a Semantic Kernel connector behind our interface."""
        if isinstance(service, ChatService):
            return service
        if id(service) not in self._models:
            self._models[id(service)] = service, as_service(service)  # Holding it keeps its id from being used again.
        return self._models[id(service)][1]

    async def tool_of(self, call: ToolEvent) -> Tool | None:
        """The call's function, where it can be found outside a run."""
        agent = self.agents.get(call.agent)
        offered = (await agent.toolbox(self)).find(call.function) if isinstance(agent, ChatCompletionAgent) else None
        return offered.tool if offered else None

    async def check_arguments(self, call: ToolEvent, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The call's arguments after that edit. Raises `ToolError` if its function is known not to take them."""
        tool = await self.tool_of(call)
        return edited(tool, call.arguments, arguments) if tool else {**call.arguments, **arguments}

    async def takes_files(self, *, by_any_code: bool = False) -> bool:
        """True if a function has a `File` parameter or, `by_any_code`, if a custom agent could read one."""
        if self._takes_files is None:
            chat = [it for it in self.agents.values() if isinstance(it, ChatCompletionAgent)]
            self._takes_files = any([(await agent.toolbox(self)).takes_files for agent in chat])
        return self._takes_files or (by_any_code and not all(it.replays for it in self.agents.values()))

    def formats_read(self) -> list[str]:
        """The kinds of file that any of its chat agents' models reads."""
        chat = [it for it in self.agents.values() if isinstance(it, ChatCompletionAgent)]
        return [kind for agent in chat for kind in self.as_model(agent.service_in(self)).reads]

    def traced(self, scope: Scope, *, resumed: bool) -> AbstractContextManager[None]:
        """Called by a session, to report one run as OpenTelemetry spans."""
        tracer: Tracer = wired("tracer")
        return tracer(scope, resumed=resumed)

    def as_agent(self) -> Agent:
        """The root, carrying this team's kernel, global instructions and `on_output`, to be part of another team."""
        if self.on_input:
            raise ConfigError(
                f'team "{self.name}" has on_input, but the outer team stores each message first. Give it to that team.'
            )
        own = self.inherited(self.root)
        kernel = self.root.kernel if "kernel" in self.root.model_fields_set else self.kernel
        carried = {"global_instructions": "\n\n".join(own.instructions), "team_on_output": own.on_output}
        return self.root.model_copy(update={"kernel": kernel, **carried})

    def require(self, known: Iterable[str]) -> None:
        """Refuse to start if an agent would read a state key that is not known and that nothing can have written."""
        for read in self.data_flow.unmet(known):
            raise self.placed(read.error)

    async def prepare(self) -> None:
        """Open the agents' plugins, so that a mistake in them shows before any model call."""
        if not self._prepared:
            try:
                for agent in self.agents.values():
                    await agent.prepare(self)
            except ConfigError as error:
                self.placed(error)
                raise
            self._prepared = True

    def placed(self, error: ConfigError) -> ConfigError:
        """The error, with the file and line of the agent at fault if the team came from a file."""
        error.place = error.place or self.places.get(error.agent, "")
        return error

    async def aclose(self) -> None:
        """Close its plugins, its models and the stores that it opened. `async with team` does this at its end."""
        self._prepared = False
        kernels = {id(it): it for it in (self.kernel, *(agent.kernel for agent in self.agents.values()))}
        await close_all([*kernels.values(), *services_of(self), *self._stores.values()])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: Any) -> None:
        await self.aclose()
