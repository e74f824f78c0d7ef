"""The agent that asks a model."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic

from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field, PositiveInt, PrivateAttr, ValidationInfo, field_validator, model_validator
from semantic_kernel.connectors.ai import FunctionChoiceBehavior, PromptExecutionSettings
from semantic_kernel.functions import KernelFunctionFromPrompt
from semantic_kernel.prompt_template import PromptTemplateConfig

from kernel_app.agents.agent import Agent, adopt, is_agent
from kernel_app.agents.chat.agent_tool import AgentPlugin, AgentTool
from kernel_app.agents.chat.instructions import render, required_keys, written_by
from kernel_app.agents.chat.tools import ChatTools
from kernel_app.agents.chat.transfer import check_peers, converse_by_transfer, targets_at
from kernel_app.agents.chat.turn import ChatTurn
from kernel_app.agents.reducer import as_reducer
from kernel_app.agents.speculation.guesser import Guesser
from kernel_app.agents.traits import Traits
from kernel_app.errors import ConfigError, SettingError, ToolError
from kernel_app.kernel import Kernel
from kernel_app.messages import Message
from kernel_app.models.request import Question, Service, ToolChoice
from kernel_app.run.run import Run
from kernel_app.run.scope import TeamLike
from kernel_app.schemas.arguments import parse_json
from kernel_app.schemas.shape import Shape, shape_of
from kernel_app.session.result import Output
from kernel_app.session.session import Session
from kernel_app.sk.contents import settings_of
from kernel_app.sk.prompts import Prompt
from kernel_app.sk.service import Connector
from kernel_app.tools.toolbox import ApprovalRule, Toolbox
from kernel_app.values import as_text


class ChatCompletionAgent(Agent, Generic[Output]):
    """Answers with a model, calling functions as it needs. With `sub_agents`, it can transfer the request to them."""

    kind = "chat"
    traits = Traits(transfers=True)
    replays = True

    if TYPE_CHECKING:
        instructions: str | Callable[[Run], str | Awaitable[str]] | None = None  # type: ignore[assignment]
    instructions_from: Callable[[Run], str | Awaitable[str]] | None = Field(default=None, exclude=True, repr=False)
    """A function of the run that returns the instructions. One that is given as `instructions` is kept here."""
    service: Connector | None = Field(default=None, exclude=True, repr=False)
    model: str | None = None
    """The id of one of the kernel's services or, where it has none, a model's name such as `gpt-5.6-luna`."""
    settings: dict[str, Any] | PromptExecutionSettings = Field(default_factory=dict)
    own_plugins: list[Any] | dict[str, Any] | None = Field(
        default=None, alias="plugins", validation_alias="own_plugins"
    )
    """Plugin objects, plain functions, or names such as `"OfficePlugin.GetSchedule"`. They are this agent's alone."""
    tools: list[Any] = Field(default_factory=list)
    """More of the same, and agents to call as functions."""
    tool_choice: ToolChoice | None = None
    """`required` means that each turn starts with a call."""
    function_choice_behavior: FunctionChoiceBehavior | None = None
    max_tool_rounds: PositiveInt | None = None
    """Rounds of calls in one turn, after which the model must answer. Ten by default."""
    max_tools: PositiveInt = 64
    """With more functions than this, it is offered those that best fit the request, and `find_tools` for the rest."""
    tool_embeddings: bool | str = True
    """True chooses those by meaning too, where `local` is installed, and false by words alone. Or name an embedder."""
    concurrency: PositiveInt = 8
    """How many of the agents that it calls as functions run at a time."""
    approve: Sequence[str | ApprovalRule | Mapping[str, Any]] = Field(default_factory=list)
    """Plugins or functions that need a person's yes, always or by a rule, besides those that declare it."""
    ask_user: bool = False
    """Offers the model `ask_user(question)`, which pauses the run until the user answers."""
    transfer_to: Sequence[Any] = Field(default_factory=list)
    """Peers that it may hand the request to: agents, or the names of agents elsewhere in the team."""
    reducer: Any = None
    output_schema: type[Output] | dict[str, Any] | None = None
    prompt_template_config: PromptTemplateConfig | None = None
    sticky: bool = False
    """Follow-up requests stay with the sub-agent that was last transferred to."""
    hand_back: bool = True
    """As a sub-agent, it may transfer back to its parent."""
    speculate: bool = False

    _shape: tuple[object, Shape | None] = PrivateAttr(default=(None, None))
    _guesser: Guesser = PrivateAttr(default_factory=Guesser)

    if TYPE_CHECKING:

        def session(self, id: str | None = None, **options: Any) -> Session[Output]: ...

    @classmethod
    def file_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        if "members" in given:
            raise SettingError('a chat agent has no members. Did you mean "type: group_chat"?', ["members"])
        for key in given.keys() & {"temperature", "top_p", "max_tokens"} - cls.model_fields.keys():
            raise SettingError(f'"{key}" goes under "settings"', [key])
        return {"plugins": [], **given}

    @property
    def plugins(self) -> list[Any] | dict[str, Any] | None:
        """The plugins that it was given."""
        return self.own_plugins

    @property
    def children(self) -> Sequence[Agent]:
        peers = [it for it in self.transfer_to if not isinstance(it, str)]
        return [*self.sub_agents, *peers, *(it.agent for it in self._given if isinstance(it, AgentTool))]

    @property
    def writes_freely(self) -> bool:
        inherited = self.plugins is None and bool(self.kernel.plugins)
        return inherited or any(not isinstance(it, AgentTool) for it in self._given)

    def reads(self, global_instructions: str) -> Collection[str]:
        own = "" if self._foreign_template else self._instructions
        given = self._arguments
        keys = required_keys(global_instructions) + required_keys(own, sk=self.origin is not None)
        return [key for key in keys if key.split(".")[0] not in given]

    def own_model(self) -> Connector | None:
        return self.service or super().own_model()

    async def speak(self, run: Run) -> None:
        if self._starts_transfers(run):
            await converse_by_transfer(self, run, self._guesser if self.speculate else None, sticky=self.sticky)
        else:
            await (await self._turn(run)).take()

    async def first_question(self, run: Run) -> Question | None:
        turn = await self._turn(run)
        plain = self.replays and not (self._starts_transfers(run) or self._foreign_template or self.instructions_from)
        return await turn.question() if plain and (turn.reducer is None or turn.reducer.pure) else None

    async def prepare(self, team: TeamLike) -> None:
        try:
            kernels = team.inherited(self).kernels
            if self.model and not self.service:
                if not any(kernel.services for kernel in kernels):
                    self.service = Kernel().add_model(self.model)
                else:
                    team.model(self.model, kernels)
            toolbox = await self.toolbox(team)
            check_peers(self, team)
            above = self.parent_agent.traits if self.parent_agent else Traits()
            steers = self.sub_agents or self.transfer_to or above.transfers or above.repeats
            if self.tool_choice == "required" and not (toolbox.specs or steers):
                raise ConfigError("tool_choice is required, but it has no function to call. Give it plugins or tools.")
        except ConfigError as error:
            raise ConfigError(f'agent "{self.name}": {error}', agent=self.name) from error

    def service_in(self, team: TeamLike) -> Service:
        """The model that it talks to in that team."""
        chosen = self._execution_settings()
        named = chosen.service_id if chosen and chosen.service_id in self.kernel.services else None
        return self.service or team.model(self.model or named, team.inherited(self).kernels)

    async def toolbox(self, team: TeamLike, targets: Sequence[Agent] = (), exit_loop: bool = False) -> Toolbox:
        """The functions that it can call in that team, with transfers to `targets` and perhaps `exit_loop`."""
        return await self._tools.toolbox(self, team, targets, exit_loop)

    def choice_behavior(self) -> FunctionChoiceBehavior | None:
        """Semantic Kernel's rule on function calls: that of its execution settings, or else its own."""
        chosen = self._execution_settings()
        return (chosen and chosen.function_choice_behavior) or self.function_choice_behavior

    def output_of(self, text: str) -> Any:
        try:
            return self.output_shape.check(parse_json(text, self.output_shape.schema)) if self.output_shape else text
        except (ValueError, ToolError):
            return text  # A reply that was cut off, or that a filter gave.

    @property
    def output_shape(self) -> Shape | None:
        """Its `output_schema`, ready to check a reply against."""
        schema: Any = self.output_schema
        if schema is not None and self._shape[0] is not schema:  # It may have been assigned, or changed in a copy.
            self._shape = schema, shape_of(schema)
        return None if schema is None else self._shape[1]

    async def system_message(self, run: Run) -> list[Message]:
        """Its instructions and the global ones, filled in for this run."""
        values = ChainMap(run.state, given) if (given := self._arguments) else run.state
        if self.instructions_from:
            own = await written_by(self.instructions_from, run)
        elif prompt := self._foreign_template:
            rendered = await prompt.render([self.kernel], values)
            own = rendered if isinstance(rendered, str) else "\n".join(message.text for message in rendered)
        else:
            own = render(self._instructions, values, self.name, sk=self.origin is not None)
        parts = [render(text, values, self.name) for text in run.place.scope.team.inherited(self).instructions]
        parts += own, *run.transcript.instructions
        if shape := self._shape_in(run):
            parts.append(f"Give your final reply as JSON alone, fitting this schema: {as_text(shape.schema)}")
        text = "\n\n".join(filter(str.strip, parts))
        return [self._as_given if text == self._as_given.text else Message("system", text)] if text else []

    def _shape_in(self, run: Run) -> Shape | None:
        wanted = run.place.scope.reply_format
        return self.output_shape or (wanted.shape_for(self) if wanted else None)

    def _starts_transfers(self, run: Run) -> bool:
        return bool(self.sub_agents or self.transfer_to) and targets_at(run.place) is None

    async def _turn(self, run: Run) -> ChatTurn:
        team, behavior, chosen = run.place.scope.team, self.choice_behavior(), self._execution_settings()
        toolbox = partial(self.toolbox, team, targets_at(run.place) or (), run.place.parents.exit_loop)
        return ChatTurn(
            run,
            self.system_message,
            fixed=["\n\n".join(filter(str.strip, [*team.inherited(self).instructions, self._instructions]))],
            service=self.service_in(team),
            settings=(self.settings if isinstance(self.settings, dict) else {}) | settings_of(chosen),
            toolbox=await toolbox(),
            current_toolbox=toolbox,
            concurrency=self.concurrency,
            tool_choice=self.tool_choice or (behavior.type_.value if behavior and behavior.type_ else "auto"),
            max_rounds=self.max_tool_rounds or (behavior.maximum_auto_invoke_attempts if behavior else 0) or 10,
            reducer=self.reducer or team.reducer,
            shape=self._shape_in(run),
        )

    def _execution_settings(self) -> PromptExecutionSettings | None:
        """Those of `arguments`, where a later entry is an override, or else the agent's own."""
        if by_service := self.arguments and self.arguments.execution_settings:
            usable = [it for id, it in by_service.items() if id in ("default", *self.kernel.services)]
            return (usable or [*by_service.values()])[-1]
        return None if isinstance(self.settings, dict) else self.settings

    @cached_property
    def _as_given(self) -> Message:
        """Instructions with nothing filled in are one message for all requests, and so are encoded once."""
        return Message("system", self._instructions)

    @cached_property
    def _tools(self) -> ChatTools:
        return ChatTools()

    @property
    def _given(self) -> list[Any]:
        return [*(self.plugins.values() if isinstance(self.plugins, dict) else self.plugins or ()), *self.tools]

    @property
    def _config(self) -> PromptTemplateConfig | None:
        return self.prompt_template.prompt_template_config if self.prompt_template else self.prompt_template_config

    @property
    def _arguments(self) -> dict[str, Any]:
        """Its `arguments`, over the defaults that its template declares."""
        given: dict[str, Any] = {**self.arguments} if self.arguments else {}
        if config := self._config:
            return {it.name: it.default for it in config.input_variables if it.default or not it.is_required} | given
        return given

    @property
    def _instructions(self) -> str:
        return (self.prompt_template_config and self.prompt_template_config.template) or str(self.instructions or "")

    @cached_property
    def _foreign_template(self) -> Prompt | None:
        """Instructions in Jinja or Handlebars."""
        if self._config is None or self._config.template_format == "semantic-kernel":
            return None
        config = self._config
        return Prompt(
            KernelFunctionFromPrompt(
                "instructions", template_format=config.template_format, prompt_template_config=config
            )
        )

    @model_validator(mode="before")
    @classmethod
    def _instructions_as_text(cls, given: Any) -> Any:
        if isinstance(given, dict) and callable(function := given.get("instructions")):
            return {**given, "instructions": None, "instructions_from": function}
        if isinstance(given, dict) and given.get("instructions") and given.get("instructions_from"):
            raise ConfigError("give instructions or instructions_from, not both")
        return given

    @field_validator("approve", mode="plain")
    @classmethod
    def _as_rules(cls, given: Any) -> list[str | ApprovalRule]:
        if not isinstance(given, list | tuple):
            raise ConfigError("approve is a list of names and rules")
        return [it if isinstance(it, str) else ApprovalRule.model_validate(it) for it in given]

    @field_validator("transfer_to")
    @classmethod
    def _adopted_peers(cls, given: Sequence[Any]) -> list[Any]:
        return [it if isinstance(it, str) else adopt(it) for it in given]

    @field_validator("own_plugins", "tools")
    @classmethod
    def _agents_as_tools(cls, given: Any, about: ValidationInfo) -> Any:
        def wrapped(item: Any) -> Any:
            return (AgentTool if about.field_name == "tools" else AgentPlugin)(item) if is_agent(item) else item

        return (
            {name: wrapped(it) for name, it in given.items()}
            if isinstance(given, dict)
            else [*map(wrapped, given or ())]
        )

    @field_validator("reducer")
    @classmethod
    def _as_reducer(cls, given: Any) -> Any:
        return None if given is None else as_reducer(given)

    @field_validator("output_schema")
    @classmethod
    def _is_schema(cls, given: Any) -> Any:
        if isinstance(given, type) and not issubclass(given, BaseModel):
            raise ConfigError(f"output_schema takes a pydantic model or a JSON Schema, and {given.__name__} is neither")
        if isinstance(given, dict) and given and given.keys().isdisjoint(Draft202012Validator.VALIDATORS):
            raise ConfigError(
                "this output_schema checks nothing. Write {type: object, properties: {NAME: {type: ...}}}"
            )
        return given if given is None or shape_of(given) else None
