"""A place in a running team: what an agent, a strategy or a tool is handed."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from semantic_kernel import Kernel as StockKernel
from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase

from kernel_app import events as ev
from kernel_app.errors import AgentError, KernelAppError
from kernel_app.log.state import State, Values
from kernel_app.log.transcript import Transcript
from kernel_app.messages import Message
from kernel_app.models.request import ModelReply, ModelRequest, OnText
from kernel_app.run.model_calls import ModelFilter, Question, ask, ignore
from kernel_app.run.scope import Scope
from kernel_app.sk.prompts import Prompt
from kernel_app.values import as_text, well_formed

if TYPE_CHECKING:
    from kernel_app.agents.agent import Agent
    from kernel_app.kernel import Kernel

E = TypeVar("E", bound=ev.Event)


@dataclass(frozen=True, slots=True)
class Turn:
    """What came of letting one agent speak."""

    agent: Agent
    reply: ev.AgentMessage | None
    transferred_to: str | None = None
    capped: str = ""
    """Which limit of its own stopped the agent, if one did."""

    @property
    def text(self) -> str:
        return self.reply.text if self.reply else ""


@dataclass(frozen=True, slots=True)
class Around:
    """What the agents above a place let it do."""

    loop: ev.Path = ()
    """The nearest loop."""
    exit_loop: bool = False
    """Whether a model is offered the function that ends it."""
    targets: Mapping[str, Sequence[Agent]] = field(default_factory=dict)
    """Whom each agent may transfer to."""


_NOTHING = Around()


class Run:
    """Speak with `say`, ask a model with `ask`, let another agent speak with `delegate`, and share data in `state`.

    A tool gets one by having a parameter of this type.
    """

    def __init__(self, scope: Scope, agent: Agent, path: ev.Path, transcript: Transcript, values: Values) -> None:
        self.scope, self.agent, self.path, self.transcript, self.state_values = scope, agent, path, transcript, values
        self.state = State(values)
        self.around = _NOTHING
        self.capped = ""
        self._escalating = False
        self._delegated = 0

    @property
    def session(self) -> str:
        return self.scope.log.session

    @property
    def request(self) -> str:
        """What the user last asked."""
        return self.transcript.request.text if self.transcript.request else ""

    @property
    def values(self) -> Mapping[str, Any]:
        """What the host supplied. Never shown to a model, and never stored."""
        return {**self.agent.arguments, **self.scope.values} if self.agent.arguments else self.scope.values

    @property
    def idempotency_key(self) -> str:
        """In a tool, a key that is unique to this call and is the same if the call is run again after a crash."""
        return f"{self.scope.id}-{self.path[-1].partition(':')[2]}"

    @property
    def kernel(self) -> Kernel:
        """The team's kernel."""
        return self.scope.team.kernel

    @property
    def kernels(self) -> Sequence[StockKernel]:
        """The agent's kernel, then those of the agents above it, then the team's."""
        return self.scope.team.heritage(self.agent).kernels

    @property
    def model_filters(self) -> list[ModelFilter]:
        return [each for kernel in reversed(self.kernels) for each in getattr(kernel, "model_call_filters", ())]

    @property
    def escalated(self) -> bool:
        return bool(self.around.loop) and self.around.loop in self.transcript.exits

    def model(self, name: str | None = None, kernel: StockKernel | None = None) -> ChatCompletionClientBase:
        """The service with that id, or the default one."""
        return self.scope.team.model(name, (kernel, *self.kernels) if kernel else self.kernels)

    async def say(self, text: Any) -> None:
        """Reply as this agent. Anything but text is said as JSON."""
        await self.emit(ev.AgentMessage(self.agent.name, well_formed(as_text(text))))

    async def ask(self, question: str | Question, on_text: OnText = ignore) -> ModelReply:
        """Make one model call. It counts toward the run's limits, and is not repeated when the run is resumed."""
        if isinstance(question, str):
            question = Question(self.model(), ModelRequest([Message("user", well_formed(question))], purpose="prompt"))
        return await ask(self, question, on_text)

    async def prompt(self, prompt: Prompt, values: Mapping[str, Any]) -> str:
        """Render a prompt function and return the model's answer."""
        messages = await prompt.render(self.kernels, values)
        if isinstance(messages, str):
            return messages
        model, settings = prompt.choose(self.kernels)
        request = ModelRequest(messages, settings=settings, purpose="prompt")
        return (await self.ask(Question(self.model(model), request))).text

    async def delegate(self, agent: Agent) -> Turn:
        """Let another agent speak, and return what it said."""
        await self.emit()
        self._delegated += 1
        return await self.at(f"turn:{self._delegated}").enter(agent)

    def escalate(self) -> None:
        """End the nearest loop once this turn is over."""
        self._escalating = True

    async def show(self, text: str) -> None:
        """Stream a piece of a reply that is still being written."""
        scope = self.scope
        if scope.on_event:
            name, session = self.agent.name, scope.log.session
            await scope.on_event(
                ev.TextDelta(name, text, session=session, run=scope.id, path=self.path, time=time.time())
            )

    def call_id(self, seed: str) -> str:
        """An id for a call that came without one: the same on a resume, and of nine characters, as Mistral demands."""
        return hashlib.sha256(f"{len(self.scope.log.runs)}{self.path}{seed}".encode()).hexdigest()[:9]

    def at(self, step: str, agent: Agent | None = None) -> Run:
        """The place one step further down the tree."""
        below = Run(self.scope, agent or self.agent, (*self.path, step), self.transcript, self.state_values)
        below.around = self.around
        return below

    def apart(self, transcript: Transcript, values: Values) -> Run:
        """This place, with a transcript and state that others do not see."""
        twin = Run(self.scope, self.agent, self.path, transcript, values)
        twin.around = self.around
        return twin

    async def enter(self, agent: Agent) -> Turn:
        """Give `agent` a turn at this place."""
        run, replies = self.at(agent.name, agent), self.transcript.replies
        before = len(replies)
        if not agent.replays and run.recall(ev.TurnEnded):
            run.replay()
        else:
            try:
                await agent.speak(run)
            except KernelAppError:
                raise
            except Exception as error:
                raise AgentError(f'agent "{agent.name}" failed: {type(error).__name__}: {error}') from error
            if agent.output_key and len(replies) > before:
                run.state[agent.output_key] = agent.output_of(replies[-1].text)
            await run.emit(*([] if agent.replays else [ev.TurnEnded(agent.name)]))
        reply = replies[-1] if len(replies) > before else None
        return Turn(agent, reply, self.transcript.transfers.get(run.path), run.capped)

    async def emit(self, *events: ev.Event) -> list[ev.Event]:
        """Log the events, after any state changes, and return them as logged.

        In a resumed run, an event that is already in the log stands in for the new one.
        """
        batch = [*self.pending(), *events]
        fresh = []
        for index, event in enumerate(batch):
            if logged := self.scope.journal.take(event.path or self.path, event.type, event.slot):
                self._apply(logged)
                batch[index] = logged
            else:
                fresh.append(event)
        if fresh:
            await self.record(*fresh)
        return batch[len(batch) - len(events) :]

    async def record(self, *events: ev.Event) -> None:
        """Commit new events, and only then report them."""
        for event in events:
            event.path = event.path or self.path
        await self.scope.log.append(self.scope.id, events)
        for event in events:
            self.transcript.apply(event)
        await self.scope.report(events)

    def pending(self) -> list[ev.Event]:
        """The state changes and the escalation that are still to be logged."""
        events: list[ev.Event] = [*self.state.changes()]
        if self._escalating:
            self._escalating = False
            events.append(ev.Escalated(self.agent.name, self.around.loop))
        for event in events:
            event.path = self.path
        return events

    def recall(self, kind: type[E], slot: str = "") -> E | None:
        """In a resumed run, the event that the next piece of work here produced before."""
        logged = self.scope.journal.take(self.path, kind.type, slot)
        if isinstance(logged, kind):
            self._apply(logged)
            return logged
        return None

    def replay(self) -> None:
        """Take in all that was logged here and below, in place of doing it again."""
        for event in self.scope.journal.under(self.path):
            self._apply(event)

    def _apply(self, logged: ev.Event) -> None:
        if isinstance(logged, ev.StateChanged):
            self.state_values.apply(logged)
        else:
            self.transcript.apply(logged)
