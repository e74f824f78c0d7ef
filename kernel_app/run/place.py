"""A place in a running team, and how what happens there gets into the log, or comes from it."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from kernel_app import events as ev
from kernel_app.log.merge import MISSING
from kernel_app.log.paths import CALL, in_tree_order
from kernel_app.log.state import Stored, Values
from kernel_app.log.state_mapping import State
from kernel_app.log.transcript import Transcript
from kernel_app.run.guardrails import Guardrail, guarded
from kernel_app.run.pause import Decision, Pause
from kernel_app.run.scope import Scope, Speaker
from kernel_app.run.steps import Step, Steps
from kernel_app.values import digest


@dataclass(frozen=True, slots=True)
class ParentContext:
    """The enclosing loop and the transfer targets that an agent inherits."""

    loop: ev.Path = ()
    exit_loop: bool = False
    """Whether a model is offered the function that ends the loop."""
    targets: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """Whom each agent may transfer to."""
    transfers_at: ev.Path = ()
    """Where those transfers began. They are open only to an agent that has been handed the request from there."""


@dataclass(slots=True)
class Branch:
    """The conversation and state of work that may run beside other work. It is joined by its `events`."""

    transcript: Transcript
    values: Values
    parent: Branch | None = None
    events: list[ev.Event] = field(default_factory=list)
    start: Values = field(default_factory=Values)

    def start_from(self, key: str, value: Stored, *, alone: bool = False) -> None:
        """Give a fork another value for the key, which is not a write of its own. See `Values.rebase`."""
        self.values.rebase(key, value, alone=alone)
        self.start.rebase(key, value)


@dataclass(eq=False)
class Place:
    scope: Scope
    agent: Speaker
    path: ev.Path
    branch: Branch
    parents: ParentContext = ParentContext()
    capped: str = ""
    """Which limit of its own stopped the agent, if one did."""
    gathered: Any = MISSING
    """The replies of a map, or of the map that was the last of its members to speak."""
    _queued: list[ev.Event] = field(default_factory=list)
    _signals: list[ev.Event] = field(default_factory=list)
    _shown: list[str] = field(default_factory=list)

    @cached_property
    def state(self) -> State:
        return State(self.branch.values, concurrent=bool(self.call))

    @cached_property
    def steps(self) -> Steps:
        return Steps(self.scope.journal, self.path, self.agent.name)

    @property
    def kernels(self) -> Sequence[Any]:
        return self.scope.team.inherited(self.agent).kernels

    @property
    def on_output(self) -> Guardrail | None:
        return self.scope.team.inherited(self.agent).on_output

    @property
    def call(self) -> str:
        """The id of the function call that this place is, if it is one."""
        return self.path[-1].removeprefix(CALL) if self.path and self.path[-1].startswith(CALL) else ""

    def at(self, part: str, agent: Speaker | None = None) -> Place:
        """The place one further down the tree."""
        return Place(self.scope, agent or self.agent, (*self.path, part), self.branch, self.parents)

    def fork(self, part: str, agent: Speaker | None = None) -> Place:
        """The place one further down, with a conversation and state that others do not see until it is joined."""
        below, values = self.at(part, agent), self.branch.values
        logged = list(self.scope.journal.under(below.path))
        own = self.branch.transcript.fork(len(below.path))
        below.branch = Branch(own, values.fork(), self.branch, logged, Values(values))
        return below

    def events_in_branch(self) -> list[ev.Event]:
        """What a fork has to show for itself, logged in this attempt or an earlier one."""
        whole = [event for event in self.branch.events if not getattr(event, "interrupted", False)]
        return in_tree_order(whole, len(self.path))

    def call_id(self, seed: str) -> str:
        """An id for a call that came without one: the same on a resume, and of nine characters, as Mistral demands."""
        return digest(f"{len(self.scope.log.runs)}{self.path}{seed}")[:9]

    def signal(self, event: ev.Event) -> None:
        """Log the event together with this place's next state changes."""
        self._signals.append(event)

    def changes(self, *, hold: bool = False) -> list[ev.Event]:
        """The state changes and signals that are still to be logged. `hold` is as for `State.changes`."""
        events = [*(self.state.changes(hold=hold) if "state" in vars(self) else ()), *self._signals]
        self._signals.clear()
        for event in events:
            event.path = self.path
        return events

    def changes_so_far(self) -> list[ev.Event]:
        """Those that can be logged ahead of a step. Where other work may write too, relative ones wait for the end."""
        return self.changes(hold=bool(self.call) or self.steps.has_tasks)

    def begin(self, kind: str, name: str = "", fingerprint: str = "", *, exact: bool = False) -> Step:
        """Claim a step, and have the state changes that led up to it logged with it."""
        step = self.steps.claim(kind, name, fingerprint, exact=exact)
        if not step.refusal:
            self.queue(self.changes_so_far(), step.key)
        return step

    def queue(self, events: Sequence[ev.E], step: ev.Key | None = None, *, anew: bool = False) -> list[ev.E]:
        """Have the next commit log the events. In a resumed run, one that is logged stands in, unless `anew`."""
        standing = []
        for event in events:
            event.path, event.step = event.path or self.path, event.step or step
            if self.scope.journal and not anew and (logged := self.scope.journal.take(event)):
                self.apply(event := logged)
            else:
                self._queued.append(event)
            standing.append(event)
        return standing

    async def emit(self, *events: ev.E, step: ev.Key | None = None) -> list[ev.E]:
        """Log any state changes and the events, all or none, and return the events as they stand in the log."""
        self.queue(self.changes(), step)
        standing = self.queue(events, step)
        await self.commit()
        return standing

    async def commit(self, *new: ev.Event) -> None:
        """Log what is queued, and events that no earlier attempt can have logged. Only then are they reported."""
        if "steps" in vars(self) and (caught := self.steps.caught):
            self.queue([ev.FailureCaught(self.agent.name, step=key) for key in caught])
            caught.clear()
        events, self._queued = [*self._queued, *new], []
        if not events:
            return
        for event in new:
            event.path = event.path or self.path
        try:
            await self.scope.log.append(self.scope.id, events)
        finally:  # A commit is seen to its end even if this task is cancelled.
            for event in events if self.scope.log.holds(events[0]) else ():
                self._remember(event)
        await self.scope.report(events)

    def recall(self, kind: type[ev.E], slot: str = "") -> ev.E | None:
        """In a resumed run, the next such event here. What led up to it is taken from the log, and not done again."""
        events = self.scope.journal.take_until(self.path, kind, slot) if self.scope.journal else []
        for event in events:
            self.apply(event)
            if event.step:
                self.steps.skip(event.step)
        return events[-1] if events else None  # type: ignore[return-value]

    def replay(self) -> None:
        """Take in all that was logged here and below, in place of doing it again."""
        for event in in_tree_order(self.scope.journal.under(self.path), len(self.path)):
            self.apply(event)

    def apply(self, event: ev.Event) -> None:
        if isinstance(event, ev.StateChanged):
            self.branch.values.apply(event)
        elif not (isinstance(event, ev.AgentMessage) and event.interrupted):
            self.branch.transcript.apply(event)

    def answer(self, id: str, waiting_for: str) -> Decision:
        """What a person has just answered to the logged request with that id. With no answer, the run pauses."""
        if id not in self.scope.answers:
            raise Pause(waiting_for, id)
        return self.scope.answers[id]

    def stay_paused(self) -> None:
        """Raise the pause again if the code here has had no answer since, so that it does not start for nothing."""
        pause, logged = self.scope.journal.pause, self.scope.journal.under(self.path)
        if pause and logged and (logged[-1].seq or 0) < (pause.seq or 0):
            ids = {it.id: None for it in logged if isinstance(it, ev.InputNeeded | ev.ApprovalNeeded)}
            if (own := ids.keys() & (pause.waiting or ())) and own.isdisjoint(self.scope.answers):
                self.replay()
                raise Pause(pause.detail, *(id for id in ids if id in own))

    async def show(self, text: str) -> None:
        """Stream a piece of a reply."""
        self._shown.append(text)
        if (scope := self.scope).on_event:
            name, session = self.agent.name, scope.log.session
            await scope.on_event(
                ev.TextDelta(name, text, session=session, run=scope.id, path=self.path, time=time.time())
            )

    async def report_progress(self, text: str, fraction: float | None, *, guard: bool = True) -> None:
        if (scope := self.scope).on_event:
            event = ev.Progress(
                self.agent.name, await guarded(self.on_output, text) if guard else text, fraction, self.call
            )
            event.session, event.run, event.path, event.time = scope.log.session, scope.id, self.path, time.time()
            await scope.on_event(event)

    async def interrupt(self) -> None:
        """End a reply that broke off, keeping what was shown of it."""
        if self._shown:
            await self.commit(ev.AgentMessage(self.agent.name, "".join(self._shown), incomplete=True, interrupted=True))

    def _remember(self, event: ev.Event) -> None:
        if isinstance(event, ev.AgentMessage):
            self._shown.clear()
        if not (isinstance(event, ev.StateChanged) or (isinstance(event, ev.AgentMessage) and event.step)):
            self.apply(event)  # A write has already been made, and `say` has a position of its own for its message.
        branch = self.branch
        while branch.parent:
            branch.events.append(event)
            branch = branch.parent
