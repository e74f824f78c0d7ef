"""What an agent, a strategy or a tool is handed."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from kernel_app import events as ev
from kernel_app.errors import AgentError, KernelAppError
from kernel_app.log.paths import in_call
from kernel_app.log.state import State
from kernel_app.log.transcript import Transcript
from kernel_app.messages import Message, marked_text
from kernel_app.models.request import ModelReply, ModelRequest, OnText, Question, Service, ignore
from kernel_app.run.delegations import Delegations
from kernel_app.run.guardrails import Lines
from kernel_app.run.model_calls import ModelCall
from kernel_app.run.model_filters import CallContext
from kernel_app.run.once import once
from kernel_app.run.place import Place
from kernel_app.run.scope import Speaker
from kernel_app.run.steps import Step
from kernel_app.values import as_text, digest, well_formed


@dataclass(frozen=True, slots=True)
class Turn:
    """What came of letting one agent speak."""

    agent: Any
    reply: ev.AgentMessage | None
    transferred_to: str | None = None
    capped: str = ""
    """Which limit of its own stopped the agent, if one did."""

    @property
    def text(self) -> str:
        return self.reply.text if self.reply else ""

    @property
    def output(self) -> Any:
        """The reply as state or a calling agent gets it: data if it has a schema, and marked if it was cut off."""
        if self.reply and self.reply.incomplete:
            return marked_text(self.text, incomplete=True)
        return self.agent.output_of(self.text)


class Run:
    """Speak with `say`, ask a model with `ask`, let another agent speak with `delegate`, and share data in `state`.

    A tool gets one by having a parameter of this type. If the run is interrupted, the code starts again, and each of
    `say`, `ask`, `delegate` and `once` that had ended comes to the same result or failure, without being done again.
    """

    def __init__(self, place: Place) -> None:
        self.place = place
        """Its position in the team and in the log, for the code that runs agents."""
        self._lines: Lines | None = None

    @property
    def agent(self) -> Any:
        """The `Agent` whose turn it is."""
        return self.place.agent

    @property
    def path(self) -> ev.Path:
        return self.place.path

    @property
    def session(self) -> str:
        return self.place.scope.log.session

    @property
    def state(self) -> State:
        """A dictionary of JSON values, kept for the session."""
        return self.place.state

    @property
    def transcript(self) -> Transcript:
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
        return f"{self.place.scope.id}-{self.path[-1].partition(':')[2]}"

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
        return bool(loop := self.place.parents.loop) and loop in self.transcript.exits

    def model(self, name: str | None = None, kernel: Any = None) -> Service:
        """The service with that id, or the default one."""
        return self.place.scope.team.model(name, (kernel, *self.kernels) if kernel else self.kernels)

    def say(self, text: Any) -> Coroutine[Any, Any, None]:
        """Reply as this agent. Anything but text is said as JSON."""
        words = well_formed(as_text(text))
        return self._say(self.place.begin("say", "", digest(words)), words, self.transcript.reserve())

    async def show(self, text: str) -> None:
        """Stream a piece of a reply that is still being written."""
        if (guardrail := self.place.on_output) and not self._lines:
            self._lines = Lines(guardrail, self.place.show)
        await (self._lines or self.place.show)(text)

    def ask(self, question: str | Question, on_text: OnText = ignore) -> Coroutine[Any, Any, ModelReply]:
        """Make one model call. It counts toward the run's limits."""
        if isinstance(question, str):
            question = Question(self.model(), ModelRequest([Message("user", well_formed(question))], purpose="prompt"))
        asked = question.request
        fingerprint = digest(
            repr([[(it.role, it.text, it.images) for it in asked.messages], asked.choices, asked.schema])
        )
        step = self.place.steps.claim("ask", asked.purpose, fingerprint, exact=True)
        return ModelCall(self.place, step, question, partial(ModelCallContext, run=self), on_text).make()

    def delegate(self, agent: Speaker) -> Coroutine[Any, Any, Turn]:
        """Let another agent speak, and return what it said. It sees the conversation and the state as they are now."""

        async def speak(below: Place) -> str:
            return (await take_turn(below, agent)).capped

        def turn(capped: str, events: list[ev.Event]) -> Turn:
            said = [it for it in events if isinstance(it, ev.AgentMessage) and not it.interim]
            replies = [it for it in said if not in_call(it.path[len(self.path) :])]
            return Turn(agent, replies[-1] if replies else None, capped=capped)

        return self._delegations.start("delegate", agent.name, "", speak, turn)

    def once(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        """Call a function that has a side effect, or whose result varies, and return that result as JSON data.

        It never runs a second time. If a crash leaves its outcome unknown, the resumed run gets an `AgentError` with
        the code `outcome_unknown` here, unless the function is marked `@tool(idempotent=True)`.
        """
        return once(self.place, function, args, kwargs)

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
            if not step.outcome:
                event.step = step.key
                await self.place.commit(event)

    async def _say(self, step: Step, text: str, position: int) -> None:
        place = self.place
        async with place.steps.taking(step):
            if not (said := step.outcome):
                if guardrail := place.on_output:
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


async def take_turn(above: Place, agent: Speaker) -> Turn:
    """Let `agent` speak just below that place."""
    place, transcript = above.at(agent.name, agent), above.branch.transcript
    before, ending = transcript.last_reply, list[ev.Event]()
    if not agent.replays and place.scope.journal.peek(place.path, ev.TurnEnded):
        place.replay()
        return Turn(agent, None if transcript.last_reply is before else transcript.last_reply)
    try:
        if agent.replays:
            await agent.take_turn(Run(place))
        else:
            await place.steps.supervisor.run(agent.take_turn(Run(place)))
            ending.append(ev.TurnEnded(agent.name))
    except (Exception, SystemExit) as error:
        ours = _as_ours(error, agent.name)
        raise ours from ours.__cause__
    reply = None if transcript.last_reply is before else transcript.last_reply
    turn = Turn(agent, reply, transcript.transfers.get(place.path), place.capped)
    changes = place.changes()
    if agent.output_key and reply:
        (written := State(place.branch.values))[agent.output_key] = turn.output
        changes += written.changes()
    await place.emit(*changes, *ending)
    return turn


def _as_ours(error: BaseException, agent: str) -> KernelAppError:
    if isinstance(error, ExceptionGroup) and (ours := error.subgroup(KernelAppError)):
        return _as_ours(ours.exceptions[0], agent)
    if isinstance(error, KernelAppError):
        error.agent = error.agent or agent
        return error
    failure = AgentError(f'agent "{agent}" failed: {type(error).__name__}: {error}', agent=agent)
    failure.__cause__ = error
    return failure
