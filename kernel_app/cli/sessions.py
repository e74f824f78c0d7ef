"""`kernel-app sessions`."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

import typer
from rich.cells import cell_len, set_cell_size

from kernel_app import events as ev
from kernel_app.cli import options
from kernel_app.cli.background import QUEUE, Detach, Detached, Queue, Temporal
from kernel_app.cli.driver import Driver, announce_model, open_session, repeated_flags
from kernel_app.cli.terminal import as_json, note, one_line
from kernel_app.cli.transcripts import markdown, show_transcript
from kernel_app.cli.typed_lines import forget_lines
from kernel_app.errors import ConfigError, ResumeError, unknown
from kernel_app.run.pause import Decision
from kernel_app.values import well_formed

if TYPE_CHECKING:
    from kernel_app.session.session import Session
    from kernel_app.store.sql import SessionInfo, SqlStore

T = TypeVar("T")

app = typer.Typer(no_args_is_help=True, help="List, read, delete and go on with stored sessions.")

Id = Annotated[str, typer.Argument(metavar="ID", help="A session's id.")]
OtherTeam = Annotated[str | None, typer.Option(help="A team file or sample, in place of the one it remembers.")]
Calls = Annotated[
    list[str] | None, typer.Option("--call", metavar="ID", help="Answer this call alone, not all that wait.")
]


@app.command("list")
def list_sessions(
    store: options.Store = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="The most to list.")] = 100,
    json: options.Json = False,
) -> None:
    """List the sessions, the last used first."""
    found = _with_store(store, lambda it: it.sessions(limit=limit + 1))
    if json:
        print(as_json([asdict(info) for info in found[:limit]], indent=2))
    elif found:
        rows = [["ID", "TEAM", "UPDATED", "STATUS", "FIRST MESSAGE"], *map(_row, found[:limit])]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            print("  ".join(map(set_cell_size, row, widths)).rstrip())
    else:
        note("no sessions yet")
    if len(found) > limit:
        note(f"there are more than {limit}: raise --limit")


@app.command()
def show(id: Id, store: options.Store = None, json: options.Json = False, quiet: options.Quiet = False) -> None:
    """Print a session's conversation, and how it stands."""
    if json:
        return export(id, store)
    info, events = _with_store(store, partial(_read, id))
    note(f"session {info.id}, team {info.team}: {info.status}")
    asyncio.run(show_transcript(events, quiet=quiet))
    return None


@app.command()
def export(
    id: Id,
    store: options.Store = None,
    format: Annotated[Literal["jsonl", "markdown", "md"], typer.Option(help="Every event, or a document.")] = "jsonl",
) -> None:
    """Write a session to standard output, as JSON Lines or Markdown."""
    info, events = _with_store(store, partial(_read, id))
    for line in (as_json(event.to_dict()) for event in events) if format == "jsonl" else markdown(info, events):
        print(line)


@app.command()
def delete(id: Id, store: options.Store = None) -> None:
    """Remove a session for good."""

    async def remove(sessions: SqlStore) -> None:
        await sessions.require(id)
        await sessions.delete(id)

    _with_store(store, remove)
    forget_lines(id)
    note(f"deleted session {id}")


@app.command()
def resume(
    id: Id,
    team: OtherTeam = None,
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
    _go_on(id, None, None, team, model, base_url, store, json, quiet, detach, temporal, queue)


@app.command()
def approve(
    id: Id,
    call: Calls = None,
    team: OtherTeam = None,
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
    _go_on(id, Decision(True), call, team, model, base_url, store, json, quiet, detach, temporal, queue)


@app.command()
def deny(
    id: Id,
    call: Calls = None,
    reason: Annotated[str, typer.Option(help="What the model is told.")] = "",
    team: OtherTeam = None,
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
    refusal = Decision(False, well_formed(reason))
    _go_on(id, refusal, call, team, model, base_url, store, json, quiet, detach, temporal, queue)


def _go_on(
    id: str,
    decision: Decision | None,
    calls: list[str] | None,
    team: str | None,
    model: str | None,
    base_url: str | None,
    store: str | None,
    json: bool,
    quiet: bool,
    detach: bool,
    temporal: str | None,
    queue: str,
) -> None:
    if detach and team:
        raise ConfigError("a worker loads the team that the session remembers, so --team cannot go with --detach")
    with open_session(id, team, model, base_url, store, must_exist=True) as (runner, session):
        decisions = runner.run(_decisions(session, decision, calls)) if decision else {}
        if detach:
            runner.run(Detached(session, temporal, queue, json).resume(decisions))
            return
        announce_model(session.team)
        driver = Driver(runner, session, json=json, quiet=quiet, flags=repeated_flags(model, base_url, store))
        raise typer.Exit(driver.play(partial(session.resume, decisions)))


async def _decisions(session: Session, decision: Decision, calls: list[str] | None) -> dict[str, Decision]:
    waiting = await session.decide(decision)
    for call in calls or ():
        if call not in waiting:
            raise ResumeError(f'session "{session.id}" has {unknown("waiting call", call, waiting)}')
    return dict.fromkeys(calls or waiting, decision)


def _with_store(url: str | None, job: Callable[[SqlStore], Awaitable[T]]) -> T:
    from kernel_app.store.sql import SqlStore

    async def work() -> T:
        async with SqlStore(url) as store:
            return await job(store)

    return asyncio.run(work())


async def _read(id: str, store: SqlStore) -> tuple[SessionInfo, list[ev.Event]]:
    return await store.require(id), await store.load(id)


def _row(info: SessionInfo) -> list[str]:
    updated = datetime.fromtimestamp(info.updated).strftime("%Y-%m-%d %H:%M")
    return [info.id, one_line(info.team, 30), updated, info.status, one_line(info.title, 50)]
