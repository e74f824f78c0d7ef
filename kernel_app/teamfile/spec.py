"""The keys of a team file. `docs/team.schema.json` is generated from these classes."""

from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SkipValidation,
    model_validator,
)

from kernel_app.errors import refuse_unknown


class _Keys(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _known(cls, data: Any) -> Any:
        """A key with nothing after it counts as left out."""
        if not isinstance(data, dict):
            return {} if data is None else data
        if cls.model_config["extra"] == "forbid":
            refuse_unknown("key", data, cls.model_fields)
        return {key: value for key, value in data.items() if value is not None}

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True, warnings=False)


class Component(_Keys):
    """A strategy, reducer or filter. Its other keys are its settings."""

    model_config = ConfigDict(extra="allow")

    type: str
    """A built-in or installed name, `module:Class` or `file.py:Class`."""


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


class PriceSpec(_Keys):
    """US dollars for a million tokens, in place of the listed price."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached: NonNegativeFloat | None = None
    """For input that was read from the cache. By default as `input`."""


class ModelSpec(_Keys):
    """A model. Other keys are settings of its service. A number may be given as text, such as `${VAR}`."""

    model_config = ConfigDict(extra="allow")

    name: str = ""
    """The server's name for it, `anthropic:NAME`, `local`, `local:REPO` or `local:FILE.gguf`."""
    type: str | None = None
    """`openai` (the default), `anthropic`, `google`, `bedrock`, `local`, or one that a package adds."""
    base_url: str | None = None
    """The server. By default the one in the type's variable, such as `OPENAI_BASE_URL`, or else the vendor's."""
    api_key: str | None = None
    """By default the type's variable, such as `OPENAI_API_KEY`, but only for the default address."""
    settings: dict[str, Any] | None = None
    """Sent with every request, such as `temperature`."""
    timeout: float | str | None = None
    """The longest silence, in seconds."""
    max_retries: int | str | None = None
    """How often a call is made again after a passing failure."""
    headers: dict[str, Any] | None = None
    """For `openai`: sent with every request."""
    reads: list[Literal["text", "image", "pdf", "results"]] | None = None
    """For `openai`: the files that it is sent as they are. `results` means those that functions return too."""
    region: str | None = None
    """For `bedrock`: by default `AWS_REGION`."""
    api: Literal["responses", "chat"] | None = None
    """For `openai`: by default `responses` at OpenAI and Azure, and `chat` elsewhere."""
    context: int | str | None = None
    """How many tokens a request and its reply may take."""
    price: PriceSpec | None = None
    fallback: Annotated[list[str], BeforeValidator(_as_list)] | None = None
    """Other keys of `models`, asked in order when this one is down."""


class LimitsSpec(_Keys):
    """The most that one run may use, nested agents and strategies included."""

    model_calls: PositiveInt | None = None
    tokens: PositiveInt | None = None
    seconds: PositiveFloat | None = None
    cost: PositiveFloat | None = None
    """In US dollars."""


class AgentSpec(_Keys):
    """An agent. Which keys apply depends on its type."""

    model_config = ConfigDict(extra="allow")

    type: str = "chat"
    """`chat`, `group_chat`, `sequential`, `parallel`, `loop`, `map`, `switch`, `human`, an installed name, or
    `file.py:Name`."""
    description: str | None = None
    """What it is for. Selectors and transferring agents read this."""
    examples: list[str] | None = None
    """Requests that it should get."""
    global_instructions: str | None = None
    """Given to every chat agent from this one down."""
    output_key: str | None = None
    """The state key that its reply is written to."""
    retry: SkipValidation[int | dict[str, Any] | None] = None
    """How often it takes its turn again after a failure, or `{times: 2, backoff: 0.5}`."""
    members: list[str] | None = None
    instructions: str | None = None
    """May read state as `{key}`, `{key?}` or `{{$key}}`."""
    instructions_from: str | None = None
    """In place of `instructions`: `file.py:name` or `module:name` of a function of the run that returns them."""
    model: str | None = None
    """A key of `models`."""
    settings: dict[str, Any] | None = None
    plugins: list[str] | None = None
    """`Plugin`, or `Plugin.Function`."""
    tools: list[str] | None = None
    """Agents that it calls as functions."""
    sub_agents: list[str] | None = None
    """Agents that it may transfer the request to."""
    transfer_to: list[str] | None = None
    """Peers that it may transfer the request to."""
    ask_user: bool | None = None
    """Lets the model ask the user a question, and wait for the answer."""
    tool_choice: Literal["auto", "required", "none"] | None = None
    max_tool_rounds: PositiveInt | None = None
    max_tools: PositiveInt | None = None
    """With more functions than this (64), a request carries those that fit it best, and `find_tools`."""
    tool_embeddings: bool | str | None = None
    """False chooses those by words alone. Or name an embedder."""
    approve: list[str | dict[str, Any]] | None = None
    """Plugins or functions that need a person's yes, or `{function: Shop.Refund, argument: amount, at_least: 100}`."""
    reducer: Component | str | None = None
    output_schema: dict[str, Any] | None = None
    """A JSON Schema that its reply must fit."""
    sticky: bool | None = None
    hand_back: bool | None = None
    selection: Component | str | None = None
    """`moderator` (the default), `round_robin`, `prompt` or `router`."""
    termination: Component | str | None = None
    """`prompt`, `keyword`, `answered`, `state`, `any` or `all`."""
    max_iterations: PositiveInt | None = None
    """Turns of a group chat, or passes of a loop."""
    initial_agent: str | None = None
    allow_repeat: bool | None = None
    speculate: bool | None = None
    until: dict[str, Any] | None = None
    """`{state: review.score, at_least: 8}`, or with `at_most` or `equals`."""
    exit_loop: bool | None = None
    on_exhausted: Literal["continue", "fail"] | None = None
    """What reaching `max_iterations` does to the run."""
    # A custom agent may have a setting of its own by one of these names, so it is the agent that checks them.
    over: SkipValidation[str | None] = None
    """For a map: the state key of a list. `as` names the key under which its member finds each item."""
    member: SkipValidation[str | None] = None
    concurrency: SkipValidation[PositiveInt | None] = None
    """How many items, branches, or agents called as functions run at a time."""
    cases: SkipValidation[list[dict[str, Any]] | None] = None
    """For a switch: conditions as for `until`, each with the agent to go `to`."""
    otherwise: SkipValidation[str | None] = None
    question: SkipValidation[str | None] = None
    """For a human: what they are asked."""
    choices: SkipValidation[list[str] | None] = None

    @property
    def placed(self) -> list[Any]:
        """The agents that it names as its own."""
        cases = [it.get("to") for it in self.cases if isinstance(it, dict)] if isinstance(self.cases, list) else []
        return [
            *(self.members or ()),
            *(self.sub_agents or ()),
            *(self.tools or ()),
            self.member,
            self.otherwise,
            *cases,
        ]

    @model_validator(mode="before")
    @classmethod
    def _one_name_for_a_list(cls, data: Any) -> Any:
        lists = ("members", "plugins", "tools", "sub_agents", "transfer_to", "approve", "examples")
        if not isinstance(data, dict):
            return data
        return {key: _as_list(value) if key in lists else value for key, value in data.items()}


class TeamSpec(_Keys):
    """A kernel-app team."""

    name: str | None = None
    description: str | None = None
    root: str | None = None
    """May be left out when only one agent is nobody's member."""
    global_instructions: str = ""
    """Given to every chat agent, ahead of its own."""
    models: dict[str, ModelSpec | str] = Field(default_factory=dict)
    plugins: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    """Settings by plugin name. With a `type` (`mcp`, `openapi`, `prompts`, `file.py:Class`), declares a plugin."""
    filters: list[Component | str] = Field(default_factory=list)
    limits: LimitsSpec = Field(default_factory=LimitsSpec)
    state: dict[str, Any] = Field(default_factory=dict)
    """What each session starts with."""
    inputs: list[str] = Field(default_factory=list)
    """State keys that the host or `--state` will supply."""
    agents: dict[str, AgentSpec] = Field(min_length=1)
