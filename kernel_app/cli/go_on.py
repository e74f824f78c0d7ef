"""The `kernel-app sessions` commands that go on with a run: `resume`, `approve`, `deny` and `answer`."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from kernel_app import events as ev
from kernel_app.cli import options
from kernel_app.cli.approvals import read_edit
from kernel_app.cli.background import QUEUE, Detach, Detached, Queue, Temporal
from kernel_app.cli.display import call_text
from kernel_app.cli.driver import Driver, announce_model, open_session, repeated_flags, with_store
from kernel_app.cli.files import Attach, attached
from kernel_app.cli.terminal import tell
from kernel_app.errors import ConfigError, ResumeError, unknown
from kernel_app.log.runs import awaiting_approval, awaiting_input
from kernel_app.run.pause import Decision
from kernel_app.values import well_formed

if TYPE_CHECKING:
    from kernel_app.session.session import Session
    from kernel_app.store.sql import SqlStore

Waiting = TypeVar("Waiting", ev.ApprovalNeeded, ev.InputNeeded)

Calls = Annotated[
    list[str] | None, typer.Option("--call", metavar="ID", help="Answer this call alone, not all that wait.")
]
Edits = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Run the call with this argument changed.")
]
By = Annotated[str, typer.Option(metavar="NAME", help="Who answers, for the log.")]


def resume(
    id: options.SessionId,
    team: options.OtherTeam = None,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    store: options.Store = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
    detach: Detach = False,
    temporal: Temporal = None,
    queue: Queue = QUEUE,
) -> None:
    """Go on with a run that crashed, failed or was cancelled."""
    how = _Command(id, team, model, base_url, store, json, quiet, detach, temporal, queue)
    with how.session() as (runner, session):
        how.resume(runner, session, {})


def approve(
    id: options.SessionId,
    call: Calls = None,
    edits: Edits = None,
    by: By = "",
    team: options.OtherTeam = None,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    store: options.Store = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
    detach: Detach = False,
    temporal: Temporal = None,
    queue: Queue = QUEUE,
) -> None:
    """Run the calls that wait for approval, and go on."""
    how = _Command(id, team, model, base_url, store, json, quiet, detach, temporal, queue, well_formed(by))
    how.decide(Decision(True, by=how.by), call or (), options.pairs(edits))


def deny(
    id: options.SessionId,
    call: Calls = None,
    reason: Annotated[str, typer.Option(help="What the model is told.")] = "",
    by: By = "",
    team: options.OtherTeam = None,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    store: options.Store = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
    detach: Detach = False,
    temporal: Temporal = None,
    queue: Queue = QUEUE,
) -> None:
    """Refuse the calls that wait for approval, and go on."""
    how = _Command(id, team, model, base_url, store, json, quiet, detach, temporal, queue, well_formed(by))
    how.decide(Decision(False, well_formed(reason), by=how.by), call or (), {})


def answer(
    id: options.SessionId,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The answer.")],
    question: Annotated[str | None, typer.Option(metavar="ID", help="Answer this one, not the first.")] = None,
    attach: Attach = None,
    by: By = "",
    team: options.OtherTeam = None,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    store: options.Store = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
    detach: Detach = False,
    temporal: Temporal = None,
    queue: Queue = QUEUE,
) -> None:
    """Answer a question that waits, and go on."""
    how = _Command(id, team, model, base_url, store, json, quiet, detach, temporal, queue, well_formed(by))
    if not (waiting := awaiting_input(how.last_run())):
        raise ResumeError(f'session "{id}" has no question that waits for an answer')
    (asked,) = how.named("question", [waiting[0].id if question is None else question], waiting)
    with how.session() as (runner, session):
        tell(f"Answering {asked.agent}: {asked.question} [{asked.id}]")
        if detach:
            runner.run(Detached(session, temporal, queue, json).submit(text, asked.id, how.by, attached(attach)))
        else:
            raise typer.Exit(
                how.driver(runner, session).play(
                    partial(session.answer, asked.id, text, files=attached(attach), by=how.by)
                )
            )


@dataclass(frozen=True)
class _Command:
    """The options that these commands share."""

    id: str
    team: str | None
    model: str | None
    base_url: str | None
    store: str | None
    json: bool
    quiet: bool
    detach: bool
    temporal: str | None
    queue: str
    by: str = ""

    def last_run(self) -> list[ev.Event]:
        """Read before the team is loaded. That takes a while, and an answer is not for what comes to wait meanwhile."""

        async def read(store: SqlStore) -> list[ev.Event]:
            await store.require(self.id)
            events = await store.load(self.id)
            return [event for event in events if event.run == events[-1].run]

        return with_store(self.store, read)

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
