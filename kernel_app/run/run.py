"""What an agent, a strategy or a tool is handed."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby, islice
from typing import Any, TypeVar, overload

from kernel_app import events as ev
from kernel_app.concurrency import on_loop
from kernel_app.errors import ConfigError, ToolError
from kernel_app.files import File, FileInfo, check_size, info_of
from kernel_app.log.paths import BRANCH
from kernel_app.log.state_mapping import State
from kernel_app.log.transcript import Transcript
from kernel_app.messages import Message
from kernel_app.models.request import ModelReply, ModelRequest, OnText, Question, Service, ignore
from kernel_app.run.delegations import Delegations
from kernel_app.run.fan_out import MAX_ITEMS, map_over
from kernel_app.run.guardrails import Lines
from kernel_app.run.model_calls import ModelCall
from kernel_app.run.model_filters import CallContext
from kernel_app.run.once import once
from kernel_app.run.place import Place
from kernel_app.run.questions import ask_user
from kernel_app.run.scope import Speaker
from kernel_app.run.steps import Step
from kernel_app.run.turn import Turn, speak_apart, take_turn
from kernel_app.schemas.answers import Form
from kernel_app.values import as_text, digest, jsonable, well_formed

T = TypeVar("T")


class Run:
    """Speak with `say`, ask a model with `ask`, let another agent speak with `delegate`, and share data in `state`.

    A tool gets one by having a parameter of this type. If the run is interrupted, the code starts again, and each of
    these steps that had ended comes to the same result or failure, without being done again.
    """

    def __init__(self, place: Place) -> None:
        self.place = place
        """Its position in the team and in the log, for the code that runs agents."""
        self._lines: Lines | None = None
        self._loop = asyncio.get_running_loop()

    @property
    def agent(self) -> Any:
        """The `Agent` whose turn it is."""
        return self.place.agent

    @property
    def path(self) -> ev.Path:
        """Where this is in the run: the agents from the root down, with the turns and calls between them."""
        return self.place.path

    @property
    def session(self) -> str:
        """The session's id."""
        return self.place.scope.log.session

    @property
    def state(self) -> State:
        """A dictionary of JSON values, kept for the session."""
        return self.place.state

    @property
    def transcript(self) -> Transcript:
        """The conversation as it stands here. `transcript.spoken()` gives all that has been said."""
        return self.place.branch.transcript

    @property
    def request(self) -> str:
        """What the user last asked."""
        return self.transcript.request.text if self.transcript.request else ""

    @property
    def values(self) -> Mapping[str, Any]:
        """What the host supplied. Never shown to a model, and never stored."""
        own, given = self.place.agent.arguments, self.place.scope.values
        return {**own, **given} if own else given

    @property
    def idempotency_key(self) -> str:
        """In a tool, a key that is unique to this call and is the same if the call is run again after a crash."""
        return f"{self.place.scope.id}-{self.place.call}"

    @property
    def kernel(self) -> Any:
        """The team's `Kernel`."""
        return self.place.scope.team.kernel

    @property
    def kernels(self) -> Sequence[Any]:
        """The agent's kernel, then those of the agents above it, then the team's."""
        return self.place.kernels

    @property
    def escalated(self) -> bool:
        """True once the nearest loop has been told to end."""
        return bool(loop := self.place.parents.loop) and loop in self.transcript.exits

    @property
    def files(self) -> list[FileInfo]:
        """What has been attached or returned in this session, the latest last. `file` reads one."""
        return list(self.place.scope.log.files.infos)

    async def file(self, name: str) -> File:
        """The session's latest file with that name. If it has none, the `ToolError` names those that it has."""
        files = self.place.scope.log.files
        try:
            info = files.find(name)
        except ConfigError as error:
            raise ToolError(str(error), code=error.code) from None
        return await files.get(info)

    async def attach(self, file: File) -> str:
        """Add a file to the session and to this run's `files`, as a function does by returning it. Gives its name."""
        check_size(file.name, len(file.data))
        scope, info = self.place.scope, await asyncio.to_thread(info_of, file)
        await scope.log.files.save({file.id: file.data})
        self.place.signal(ev.FilesAttached(self.agent.name, (info := scope.log.files.claim(scope.id, info),)))
        return info.name

    def model(self, name: str | None = None, kernel: Any = None) -> Service:
        """The service with that id, or the default one."""
        return self.place.scope.team.model(name, (kernel, *self.kernels) if kernel else self.kernels)

    def say(self, text: Any, *, guarded: bool = False) -> Coroutine[Any, Any, None]:
        """Reply as this agent. Anything but text is said as JSON. Text that is `guarded` skips `on_output`."""
        words = well_formed(as_text(text))
        return self._say(self.place.begin("say", "", digest(words)), words, self.transcript.reserve(), guarded)

    async def show(self, text: str) -> None:
        """Stream a piece of a reply that is still being written. A function has no reply, so there it is progress."""
        if self.place.call:
            return await self.progress(text)
        if (guardrail := self.place.on_output) and not self._lines:
            self._lines = Lines(guardrail, self.place.show)
        return await (self._lines or self.place.show)(text)

    async def guarded(self, text: str) -> str:
        """The text as `on_output` has it, for words that a `once` would otherwise store before they are said."""
        return await Lines(guardrail).finish(text) if (guardrail := self.place.on_output) else text

    def ask(self, question: str | Question, on_text: OnText = ignore) -> Coroutine[Any, Any, ModelReply]:
        """Make one model call. It counts toward the run's limits."""
        if isinstance(question, str):
            question = Question(self.model(), ModelRequest([Message("user", well_formed(question))], purpose="prompt"))
        asked = question.request
        fingerprint = digest(
            repr([[(it.role, it.text, it.images, *it.files) for it in asked.messages], asked.choices, asked.schema])
        )
        step = self.place.steps.claim("ask", asked.purpose, fingerprint, exact=True)
        return ModelCall(self.place, step, question, partial(ModelCallContext, run=self), on_text).make()

    @overload
    def ask_user(
        self, question: str, *, choices: Sequence[str] = (), guarded: bool = False
    ) -> Coroutine[Any, Any, str]: ...
    @overload
    def ask_user(self, question: str, *, schema: type[T]) -> Coroutine[Any, Any, T]: ...
    @overload
    def ask_user(self, question: str, *, schema: Mapping[str, Any]) -> Coroutine[Any, Any, Any]: ...
    @overload
    def ask_user(
        self, question: str, *, choices: Sequence[str] = (), schema: Any = None, may_decline: bool
    ) -> Coroutine[Any, Any, Any]: ...
    def ask_user(
        self,
        question: str,
        *,
        choices: Sequence[str] = (),
        schema: Any = None,
        may_decline: bool = False,
        guarded: bool = False,
    ) -> Coroutine[Any, Any, Any]:
        """Pause the run until a person answers: with any text, one of `choices`, or data that fits `schema`.

        `schema` is a pydantic class, a type such as `int`, or a JSON Schema. A wrong answer is asked for again.
        With `may_decline`, the answer "decline" gives None. `guarded` is as for `say`.
        The code starts again when the answer comes, so put a side effect ahead of the question in `once`.
        """
        return ask_user(self.place, question, Form(choices or (), schema, may_decline), guard=not guarded)

    def delegate(self, agent: Speaker, input: Any = None) -> Coroutine[Any, Any, Turn]:
        """Let another agent speak, and return what it said. It sees the state as it is now.

        It also sees the conversation or, if there is an `input`, that alone as its request. Data is given as JSON.
        """
        given = None if input is None else as_text(_as_data(input, "delegate"))

        async def speak(below: Place) -> Any:
            turn = await (take_turn(below, agent) if given is None else speak_apart(below, agent, [given]))
            return jsonable(turn.to_log)

        read = partial(Turn.from_log, agent, depth=len(self.path))
        return self._delegations.start("delegate", agent.name, "" if given is None else repr(given), speak, read)

    def map(
        self, agent: Speaker, items: Iterable[Any], *, concurrency: int = 4, key: str = "item"
    ) -> Coroutine[Any, Any, list[Any]]:
        """Give each item to the agent, that many at a time, and return the replies in the order of the items.

        An item is the agent's whole request, and is in its state under `key`. A reply with a schema comes as data.
        """
        if isinstance(items, str | Mapping) or concurrency < 1:
            raise ConfigError("run.map takes a list of items, and a concurrency of at least 1")
        data, depth = _as_data(list(islice(items, MAX_ITEMS + 1)), "map"), len(self.path) + 1

        async def speak(below: Place) -> Any:
            return jsonable([turn.to_log for turn in await map_over(below, agent, data, key, concurrency)])

        def read(logged: list[dict[str, Any]], events: list[ev.Event]) -> list[Any]:
            by_item = {part: list(own) for part, own in groupby(events, lambda it: it.path[depth : depth + 1])}
            turns = [
                Turn.from_log(agent, it, by_item.get((f"{BRANCH}{n}",), ()), depth) for n, it in enumerate(logged, 1)
            ]
            return [turn.last_output for turn in turns]

        return self._delegations.start("map", agent.name, repr([key, data]), speak, read)

    def progress(self, text: str, fraction: float | None = None) -> Awaitable[None]:
        """Say how far a long piece of work is. It is not part of any reply. A blocking function just calls this."""
        return on_loop(self._loop, self.place.report_progress(well_formed(text), fraction))

    def once(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        """Call a function that has a side effect, or whose result varies, and return that result as JSON data.

        It never runs a second time. If a crash leaves its outcome unknown, the resumed run gets an `AgentError` with
        the code `outcome_unknown` here, unless the function is marked `@tool(idempotent=True)`.
        """
        return once(self.place, function, args, kwargs)

    def will_replay(self, name: str) -> bool:
        """True if the log has, as this code's next step, a `once` of the function with that name."""
        return self.place.steps.is_next("once", name)

    def emit(self, event: ev.Event) -> Coroutine[Any, Any, None]:
        """Log an event of your own. A resumed run does not log it again."""
        own = "." in event.type
        return self._emit(self.place.begin("emit", event.type, digest(repr(event))) if own else None, event)

    def untimed(self) -> AbstractContextManager[None]:
        """A block whose time does not count toward the run's limit, for one-off work such as a download."""
        return self.place.scope.clock.paused()

    def escalate(self) -> None:
        """End the nearest loop once this turn is over."""
        self.place.signal(ev.Escalated(self.agent.name, self.place.parents.loop))

    @cached_property
    def _delegations(self) -> Delegations:
        return Delegations(self.place)

    async def _emit(self, step: Step | None, event: ev.Event) -> None:
        if step is None:
            await self.place.emit(event)
            return
        async with self.place.steps.taking(step):
            if step.outcome:
                self.place.apply(step.outcome)
            else:
                event.step = step.key
                await self.place.commit(event)

    async def _say(self, step: Step, text: str, position: int, guarded: bool) -> None:
        place = self.place
        async with place.steps.taking(step):
            if not (said := step.outcome):
                if not guarded and (guardrail := place.on_output):
                    text = await (self._lines or Lines(guardrail)).finish(text)
                await place.commit(said := ev.AgentMessage(self.agent.name, text, step=step.key))
            self._lines = None
            self.transcript.join([said], position)


@dataclass(slots=True)
class ModelCallContext(CallContext):
    """What a `model_call` filter gets.

    It may replace `service` and `request` before `await next(context)`, and `reply` after it. A filter that sets
    `reply` and does not call `next` answers in the model's place. One that will leave the reply's text as it is sets
    `stream` before `next`, and the text is then shown as it is written.
    """

    run: Run = field(kw_only=True)


def _as_data(value: Any, step: str) -> Any:
    try:
        return jsonable(value)
    except ValueError as error:
        raise ConfigError(f"what run.{step} is given must be JSON data or a pydantic model: {error}") from None
