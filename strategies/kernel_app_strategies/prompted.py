"""What the strategies that ask a model have in common."""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, field_validator, model_validator
from semantic_kernel import Kernel
from semantic_kernel.functions import (
    FunctionResult,
    KernelArguments,
    KernelFunction,
    KernelFunctionFromPrompt,
    KernelFunctionMetadata,
)

from kernel_app import (
    Floor,
    Message,
    ModelContextError,
    ModelRequest,
    Prompt,
    Question,
    as_lines,
    as_reducer,
    is_filtered,
    settings_of,
    shortened,
    to_content,
)
from kernel_app.events import ContextReduced

T = TypeVar("T")

_VARIABLES = ("agents", "agent", "history", "request", "lastmessage")
_LEAST_TOKENS = 100
_RECENT = 20
"""How many messages a built-in prompt shows when the strategy has no reducer."""


class Prompted(BaseModel):
    """`prompt` (a template) or `function` replaces the built-in prompt. `model` is the id of the service to ask."""

    model_config = ConfigDict(arbitrary_types_allowed=True, populate_by_name=True)

    purpose: ClassVar[str]
    ending: ClassVar[str] = ""
    """What the built-in prompt says after the conversation."""
    DEFAULT_AGENT_VARIABLE_NAME: ClassVar[str] = "_agent_"
    DEFAULT_HISTORY_VARIABLE_NAME: ClassVar[str] = "_history_"

    prompt: str | None = None
    function: KernelFunction | None = None
    kernel: Kernel | None = None
    model: str | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    arguments: KernelArguments | None = None
    reducer: Any = Field(default=None, validation_alias="history_reducer")
    result_parser: Callable[..., Any] | None = None
    """Given the `FunctionResult`, as in Semantic Kernel. The model's answer is then left unconstrained."""
    agent_variable_name: str | None = DEFAULT_AGENT_VARIABLE_NAME
    history_variable_name: str | None = DEFAULT_HISTORY_VARIABLE_NAME

    _template: Prompt | None = PrivateAttr(default=None)

    @abstractmethod
    def choices(self, floor: Floor) -> Sequence[str]: ...

    @abstractmethod
    def preamble(self, floor: Floor) -> list[Message]:
        """The built-in prompt up to the conversation. It must hold nothing that was said: a model may save it."""

    @abstractmethod
    def agent_variable(self, floor: Floor) -> str: ...

    @property
    def state_keys(self) -> list[str]:
        """What the prompt reads beyond its own variables, which must be in the state."""
        own = (*_VARIABLES, self.agent_variable_name, self.history_variable_name, *(self.arguments or ()))
        return [name for name in self._template.required if name not in own] if self._template else []

    @property
    def foreseeable(self) -> bool:
        """True if making the question has no effects, and no filter of the strategy's own kernel would see it."""
        runs_code = self._template.calls_functions if self._template else self.function is not None
        return not (
            runs_code or (self.kernel and is_filtered([self.kernel])) or (self.reducer and not self.reducer.pure)
        )

    async def decide(
        self, floor: Floor, read: Callable[[Any], T | None], tokens: int | None = None
    ) -> tuple[T | None, str]:
        """What `read` makes of the model's answer, and that answer. An unreadable one is asked for once more.

        If the question is too long for the model, it is asked again with fewer `tokens` of the conversation.
        """
        question = await self.question(floor, tokens)
        for _ in range(2):
            try:
                given = (await floor.run.ask(question)).text if isinstance(question, Question) else question
            except ModelContextError as error:
                size = sum(it.size for it in question.request.messages) // 3 if isinstance(question, Question) else 0
                if (smaller := min(size, error.limit or size, tokens or size) // 2) < _LEAST_TOKENS:
                    raise
                await floor.run.emit(ContextReduced(floor.run.agent.name, smaller))
                return await self.decide(floor, read, smaller)
            decision, answer = read(await self._parsed(given)), str(given)
            if decision is not None or not isinstance(question, Question):
                break
            again = Message(
                "user", f"Answer with exactly one of these, and nothing else: {', '.join(self.choices(floor))}"
            )
            messages = [*question.request.messages, Message("assistant", answer or "(nothing)"), again]
            question = replace(question, request=replace(question.request, messages=messages))
        return decision, answer

    async def question(self, floor: Floor, tokens: int | None = None) -> Question | FunctionResult | str:
        """The request to send, or the answer itself where a filter or a native function gave it."""
        run, template = floor.run, self._template
        history: Sequence[Message] = floor.history
        if self.reducer:
            history = await self.reducer.apply(history, run, f"{run.agent.name} {self.purpose}")
        history = history if template or self.function else self._recent(floor, history)
        if tokens:
            history = _within(history, tokens, run.transcript.request)
        kernels = [self.kernel, *(it for it in run.kernels if it is not self.kernel)] if self.kernel else run.kernels
        fixed: list[str] = []
        if template:
            messages = await template.render(kernels, self._variables(floor, history))
        elif self.function:
            return await self.function.invoke(kernels[0], KernelArguments() | self._variables(floor, history)) or ""
        else:
            preamble = self.preamble(floor)
            messages = await Prompt.filter(kernels, [*preamble, Message("user", lines(floor, history) + self.ending)])
            fixed = [message.text for message in preamble]
        if isinstance(messages, str):
            return messages
        model, settings = self._model_and_settings(kernels)
        choices = () if self.result_parser else self.choices(floor)
        request = ModelRequest(messages, settings=settings, choices=choices, purpose=self.purpose, fixed=fixed)
        return Question(run.model(model, self.kernel), request, self.kernel)

    def _recent(self, floor: Floor, history: Sequence[Message]) -> Sequence[Message]:
        recent, request = history if self.reducer else history[-_RECENT:], floor.run.transcript.request
        return recent if request is None or request in recent else [request, *recent]

    def _variables(self, floor: Floor, history: Sequence[Message]) -> dict[str, Any]:
        said, last = lines(floor, history), floor.last
        values = (
            describe(floor),
            last.agent.name if last else "",
            said,
            floor.run.request,
            history[-1].text if history else "",
        )
        variables = {
            **dict(zip(_VARIABLES, values, strict=True)),
            self.agent_variable_name or self.DEFAULT_AGENT_VARIABLE_NAME: self.agent_variable(floor),
            self.history_variable_name or self.DEFAULT_HISTORY_VARIABLE_NAME: said,
        }
        return {**floor.run.state, **variables, **(self.arguments or {})}

    def _model_and_settings(self, kernels: Sequence[Kernel]) -> tuple[str | None, dict[str, Any]]:
        model, settings = self._template.choose(kernels) if self._template else (None, {})
        id, given = next(iter(((self.arguments and self.arguments.execution_settings) or {}).items()), (None, None))
        known = id if any(id in kernel.services for kernel in kernels) else model
        return self.model or known, {**settings, **settings_of(given), **self.settings}

    async def _parsed(self, answer: FunctionResult | str) -> Any:
        if self.result_parser is None:
            return str(answer)
        if isinstance(answer, str):
            about = self.function.metadata if self.function else KernelFunctionMetadata(name="prompt", is_prompt=True)
            answer = FunctionResult(function=about, value=[to_content(Message("assistant", answer))])
        parsed = self.result_parser(answer)
        return await parsed if inspect.isawaitable(parsed) else parsed

    @field_validator("reducer")
    @classmethod
    def _as_reducer(cls, given: Any) -> Any:
        return None if given is None else as_reducer(given)

    @model_validator(mode="after")
    def _compile(self) -> Self:
        source = self.function if isinstance(self.function, KernelFunctionFromPrompt) else self.prompt
        self._template = Prompt(source) if source else None
        return self


def _within(history: Sequence[Message], tokens: int, request: Message | None) -> Sequence[Message]:
    """A decision needs only the gist, so a long request is clipped too."""
    kept = shortened(history, tokens // 2)
    return kept if request is None or any(it.from_user for it in kept) else [*shortened([request], tokens // 2), *kept]


def lines(floor: Floor, history: Sequence[Message]) -> str:
    return as_lines(history, (member.name for member in floor.members))


def describe(floor: Floor) -> str:
    """The members who may speak, one a line."""
    about = ((it.name, " ".join((it.description or (it.instructions or "")[:200]).split())) for it in floor.candidates)
    return "\n".join(f"- {name}: {text}" if text else f"- {name}" for name, text in about)


def quoted(answer: str) -> str:
    return repr(" ".join(answer.split())[:120])
