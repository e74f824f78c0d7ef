"""The `kernel-app sessions` commands that go on with a run: `resume`, `approve`, `deny` and `answer`."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from kernel_app import events as ev
from kernel_app.cli import options
from kernel_app.cli.approvals import read_edit
from kernel_app.cli.background import QUEUE, Detach, Detached, Queue, Temporal
from kernel_app.cli.display import call_text
from kernel_app.cli.driver import Driver, announce_model, open_session, read_session, repeated_flags
from kernel_app.cli.files import Attach, attached
from kernel_app.cli.terminal import tell
from kernel_app.errors import ConfigError, ResumeError, unknown
from kernel_app.log.runs import awaiting_approval, awaiting_input
from kernel_app.run.pause import Decision
from kernel_app.values import well_formed

if TYPE_CHECKING:
    from kernel_app.session.session import Session

Waiting = TypeVar("Waiting", ev.ApprovalNeeded, ev.InputNeeded)

Calls = Annotated[
    list[str] | None, typer.Option("--call", metavar="ID", help="Answer this call alone, not all that wait.")
]
Edits = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Run the call with this argument changed.")
]
By = Annotated[str, typer.Option(metavar="NAME", help="Who answers, for the log.", callback=well_formed)]


@dataclass(frozen=True)
class _Command:
    """The argument and the options that these commands share."""

    id: options.SessionId
    by: By = ""
    team: options.OtherTeam = None
    model: options.Model = None
    base_url: options.BaseUrl = None
    store: options.Store = None
    json: options.Json = False
    quiet: options.Quiet = False
    detach: Detach = False
    temporal: Temporal = None
    queue: Queue = QUEUE

    def last_run(self) -> list[ev.Event]:
        """Read before the team is loaded. That takes a while, and an answer is not for what comes to wait meanwhile."""
        _, events = read_session(self.store, self.id)
        return [event for event in events if event.run == events[-1].run]

    def named(self, kind: str, ids: Sequence[str], waiting: Sequence[Waiting]) -> list[Waiting]:
        known = {it.id: it for it in waiting}
        for id in ids:
            if id not in known:
                raise ResumeError(f'session "{self.id}" has {unknown(f"waiting {kind}", id, known)}')
        return [known[id] for id in dict.fromkeys(ids)]

    def decide(self, decision: Decision, ids: Sequence[str], typed: Mapping[str, str]) -> None:
        run = self.last_run()
        if not (waiting := awaiting_approval(run)):
            hint = '. It waits for an answer: use "sessions answer".' if awaiting_input(run) else ""
            raise ResumeError(f'session "{self.id}" has no call that waits for approval{hint}')
        if typed and not ids and len(waiting) > 1:
            listed = ", ".join(it.id for it in waiting)
            raise ConfigError(f"{len(waiting)} calls wait, so name the one to change with --call: {listed}")
        calls, decisions = self.named("call", ids, waiting) or waiting, {}
        with self.session() as (runner, session):
            for call in calls:
                changes = runner.run(read_edit(session.team, call, typed)) if typed else None
                decisions[call.id] = replace(decision, arguments=changes)
                shown = replace(call, arguments=call.arguments | changes, preview="") if changes else call
                tell(f"{'Approving' if decision.approved else 'Denying'} {call_text(shown)} [{call.id}]")
            self.resume(runner, session, decisions)

    @contextmanager
    def session(self) -> Iterator[tuple[asyncio.Runner, Session]]:
        if self.detach and self.team:
            raise ConfigError("a worker loads the team that the session remembers, so --team cannot go with --detach")
        with open_session(self.id, self.team, self.model, self.base_url, self.store, must_exist=True) as opened:
            yield opened

    def resume(self, runner: asyncio.Runner, session: Session, decisions: Mapping[str, Decision]) -> None:
        if self.detach:
            runner.run(Detached(session, self.temporal, self.queue, self.json).resume(decisions))
        else:
            raise typer.Exit(self.driver(runner, session).play(partial(session.resume, decisions)))

    def driver(self, runner: asyncio.Runner, session: Session) -> Driver:
        announce_model(session.team)
        flags = repeated_flags(self.model, self.base_url, self.store)
        return Driver(runner, session, json=self.json, quiet=self.quiet, flags=flags, by=self.by)


def _with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Typer reads a command's signature, so the fields of `_Command` take the place of its first parameter there."""
    shared = inspect.signature(_Command, eval_str=True).parameters
    _, *own = inspect.signature(command, eval_str=True).parameters.values()

    @wraps(command)
    def run(**given: Any) -> None:
        command(_Command(**{name: given.pop(name) for name in shared}), **given)

    id, *others = shared.values()
    vars(run)["__signature__"] = inspect.Signature([id, *own, *others])
    return run


@_with_shared_options
def resume(how: _Command) -> None:
    """Go on with a run that crashed, failed or was cancelled."""
    with how.session() as (runner, session):
        how.resume(runner, session, {})


@_with_shared_options
def approve(how: _Command, call: Calls = None, edits: Edits = None) -> None:
    """Run the calls that wait for approval, and go on."""
    how.decide(Decision(True, by=how.by), call or (), options.pairs(edits))


@_with_shared_options
def deny(
    how: _Command, call: Calls = None, reason: Annotated[str, typer.Option(help="What the model is told.")] = ""
) -> None:
    """Refuse the calls that wait for approval, and go on."""
    how.decide(Decision(False, well_formed(reason), by=how.by), call or (), {})


@_with_shared_options
def answer(
    how: _Command,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The answer.")],
    question: Annotated[str | None, typer.Option(metavar="ID", help="Answer this one, not the first.")] = None,
    attach: Attach = None,
) -> None:
    """Answer a question that waits, and go on."""
    if not (waiting := awaiting_input(how.last_run())):
        raise ResumeError(f'session "{how.id}" has no question that waits for an answer')
    (asked,) = how.named("question", [waiting[0].id if question is None else question], waiting)
    files = attached(attach)
    with how.session() as (runner, session):
        tell(f"Answering {asked.agent}: {asked.question} [{asked.id}]")
        if how.detach:
            runner.run(Detached(session, how.temporal, how.queue, how.json).submit(text, asked.id, how.by, files))
        else:
            send = partial(session.answer, asked.id, text, files=files, by=how.by)
            raise typer.Exit(how.driver(runner, session).play(send))
