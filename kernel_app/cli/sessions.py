"""`kernel-app sessions`."""

from __future__ import annotations

import asyncio
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from kernel_app.cli import files, go_on, options
from kernel_app.cli.driver import open_session, read_session, with_store
from kernel_app.cli.options import SessionId as Id
from kernel_app.cli.terminal import as_json, note, table
from kernel_app.cli.transcripts import markdown, show_transcript
from kernel_app.cli.typed_lines import forget_lines
from kernel_app.errors import ResumeError
from kernel_app.inert import one_line

if TYPE_CHECKING:
    from kernel_app.store.sql import SessionInfo, SqlStore

app = typer.Typer(no_args_is_help=True, help="List, read, fork, delete and go on with stored sessions.")


@app.command("list")
def list_sessions(
    store: options.Store = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="The most to list.")] = 100,
    json: options.Json = False,
) -> None:
    """List the sessions, the last used first."""
    found = with_store(store, lambda it: it.sessions(limit=limit + 1))
    if json:
        print(as_json([asdict(info) for info in found[:limit]], indent=2))
    elif found:
        print(table(["ID", "TEAM", "UPDATED", "STATUS", "FIRST MESSAGE"], *map(_row, found[:limit])))
    else:
        note("no sessions yet")
    if len(found) > limit:
        note(f"there are more than {limit}: raise --limit")


@app.command()
def show(id: Id, store: options.Store = None, json: options.Json = False, quiet: options.Quiet = False) -> None:
    """Print a session's conversation, and how it stands."""
    if json:
        export(id, store)
        return
    info, events = read_session(store, id)
    note(f"session {info.id}, team {info.team}: {info.status}")
    asyncio.run(show_transcript(events, quiet=quiet))


@app.command()
def export(
    id: Id,
    store: options.Store = None,
    format: Annotated[Literal["jsonl", "markdown", "md"], typer.Option(help="Every event, or a document.")] = "jsonl",
) -> None:
    """Write a session to standard output, as JSON Lines or Markdown."""
    info, events = read_session(store, id)
    for line in (as_json(event.to_dict()) for event in events) if format == "jsonl" else markdown(info, events):
        print(line)


@app.command()
def delete(id: Id, store: options.Store = None) -> None:
    """Remove a session for good."""

    async def remove(sessions: SqlStore) -> None:
        await sessions.require(id)
        await sessions.delete(id)

    with_store(store, remove)
    forget_lines(id)
    note(f"deleted session {id}")


@app.command()
def fork(
    id: Id,
    before: Annotated[str | None, typer.Option(metavar="RUN", help="Leave out this run and all after it.")] = None,
    new: Annotated[str | None, typer.Option("--id", metavar="ID", help="The new session's id.")] = None,
    team: options.OtherTeam = None,
    store: options.Store = None,
) -> None:
    """Copy a session, and print the copy's id. "sessions show" gives the ids of its runs."""
    with open_session(id, team, None, None, store, must_exist=True) as (runner, session):
        print(runner.run(session.fork(before, id=new)).id)


@app.command()
def dismiss(id: Id, team: options.OtherTeam = None, store: options.Store = None) -> None:
    """Leave the waiting questions unanswered, so that the next message is a new request."""
    with open_session(id, team, None, None, store, must_exist=True) as (runner, session):
        runner.run(session.refresh())
        if not session.questions:
            raise ResumeError(f'session "{id}" has no question that waits for an answer')
        runner.run(session.dismiss())
    note("dismissed. The next message is a new request.")


for _command in (files.files, go_on.resume, go_on.approve, go_on.deny, go_on.answer):
    app.command()(_command)


def _row(info: SessionInfo) -> list[str]:
    updated = datetime.fromtimestamp(info.updated).strftime("%Y-%m-%d %H:%M")
    return [info.id, one_line(info.team, 30), updated, info.status, one_line(info.title, 50)]
