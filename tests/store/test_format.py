import asyncio
import json
import runpy
import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from dataclasses import fields
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

from kernel_app import Call, SqlStore, StoreError, Usage, load_team
from kernel_app import events as ev
from kernel_app.store import tables
from kernel_app.testing import Recording, ReplayError
from tests.store.fixtures import DATA, administer

_CALL = "agent id function arguments"
FORMAT_2 = {
    "user_message": "text images agent shape model files user",
    "instruction": "text once",
    "message": "agent text incomplete interim interrupted parts",
    "model_call": "agent purpose model outcome reply calls reasoning usage seconds code parts failure",
    "selected": "agent by reason",
    "judged": "agent done by reason",
    "tool_call": f"{_CALL} name idempotent",
    "approval_needed": f"{_CALL} preview problem",
    "approval_decided": f"{_CALL} approved reason by edited",
    "approval_dropped": f"{_CALL} preview",
    "input_needed": "agent id question choices schema problem may_decline",
    "input_given": "agent id text by files",
    "input_accepted": "agent id question text audience files",
    "retried": "agent attempt error code seconds",
    "tool_result": f"{_CALL} result error rejected final files outcome_unknown",
    "branch_failed": "agent code",
    "transfer": "agent to",
    "tools_offered": "agent functions",
    "escalated": "agent loop",
    "state": "key value deleted relative loaded computed",
    "summary": "view covers digest summary",
    "context_reduced": "agent tokens summary covers digest clipped without_images capped max_chars model limit"
    " file_limits",
    "strategy_state": "strategy fields",
    "step_started": "agent turn state",
    "files_attached": "agent files",
    "step_ended": "agent result failure",
    "failure_caught": "agent",
    "turn_ended": "agent",
    "run_ended": "reason error usage detail code agent status model waiting user state",
}
KILLED_IN_MIGRATION = """
import asyncio, os, signal, sys
from kernel_app import SqlStore
from kernel_app.store import tables

def migrate_and_die(connection, migrate=tables.migrate):
    migrate(connection)
    os.kill(os.getpid(), signal.SIGKILL)

tables.migrate = migrate_and_die
asyncio.run(SqlStore(sys.argv[1]).sessions())
"""
OLD = SimpleNamespace(**runpy.run_path(str(DATA / "format_1_teams.py")))


def test_the_stored_fields_are_those_of_the_format():
    """A change here needs a migration, a higher `tables.FORMAT` and a database of that format in `data`."""
    kinds = [it for it in vars(ev).values() if ev.Event in getattr(it, "__mro__", ()) and "type" in vars(it)]
    found = {
        kind.type: " ".join(it.name for it in fields(kind) if it.init)
        for kind in kinds
        if kind not in (ev.TextDelta, ev.Progress, ev.Unknown)
    }
    assert (tables.FORMAT, found) == (
        2,
        {type: f"session run path seq time step {own}" for type, own in FORMAT_2.items()},
    )
    assert [it.name for kind in (Call, Usage) for it in fields(kind)] == [
        *("opaque", "id", "name", "arguments", "kind"),
        *("model_calls", "input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens", "cost"),
    ]


def test_the_tables_are_those_of_the_format():
    found = {it.name: " ".join(it.columns.keys()) for it in tables.sessions.metadata.sorted_tables}
    assert found == {
        "kernel_app_format": "version_num",
        "kernel_app_sessions": "id team source owner created updated status last_seq",
        "kernel_app_events": "session seq data",
        "kernel_app_titles": "session number title",
        "kernel_app_shared": "owner team key value",
        "kernel_app_session_files": "session file",
        "kernel_app_file_chunks": "file number data",
    }


def holds(new, old):
    """True if nothing of the old data is lost or changed."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


def rows_of_format_1(table):
    with closing(sqlite3.connect(f"file:{DATA / 'format_1.db'}?immutable=1", uri=True)) as database:
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute(f"SELECT * FROM {table.name}")]


async def on_database(url, work):
    engine = create_async_engine(
        url.replace("sqlite:", "sqlite+aiosqlite:").replace("postgresql:", "postgresql+asyncpg:")
    )
    async with engine.begin() as connection:
        result = await connection.run_sync(work)
    await engine.dispose()
    return result


@pytest.fixture
async def old_url(url, tmp_path, monkeypatch):
    """The sessions that version 0.1.0 wrote: its own file, or the same rows in format 1 on PostgreSQL."""
    if url.startswith("sqlite"):
        shutil.copy(DATA / "format_1.db", tmp_path / "sessions.db")
        return url

    def fill(connection):
        with monkeypatch.context() as patch:
            patch.setattr(tables, "FORMAT", 1)
            tables.migrate(connection)
        for table in (tables.sessions, tables.events):
            rows = rows_of_format_1(table)
            connection.execute(sa.table(table.name, *map(sa.column, rows[0])).insert(), rows)

    await on_database(url, fill)
    return url


@pytest.mark.slow
async def test_a_migration_that_is_killed_leaves_the_old_data_as_it_was(old_url):
    def dump(connection):
        return [connection.execute(it.select()).all() for it in (tables.version, tables.sessions, tables.events)]

    before = await on_database(old_url, dump)
    child = await asyncio.create_subprocess_exec(sys.executable, "-c", KILLED_IN_MIGRATION, old_url)
    assert await child.wait() == -signal.SIGKILL
    assert (await on_database(old_url, dump), before[0]) == (before, [("1",)])
    async with SqlStore(old_url) as store:
        assert len(await store.sessions()) == 3
    assert await on_database(old_url, dump) == [[("2",)], *before[1:]]


async def test_a_database_of_format_1_is_read_resumed_and_approved(old_url, teams):
    rows = sorted((it["seq"], it["data"]) for it in rows_of_format_1(tables.events) if it["session"] == "finished")
    async with SqlStore(old_url) as store:
        assert {it.id: it.status for it in await store.sessions()} == {
            "finished": "completed",
            "failed": "error",
            "waiting": "awaiting_approval",
        }
        assert {it.id: it.title for it in await store.sessions()} == {
            it["id"]: it["title"] for it in rows_of_format_1(tables.sessions)
        }
        written = [json.loads(data) for _, data in rows if data.strip()]
        for old, event in zip(written, await store.load("finished"), strict=True):
            assert holds(event.to_dict(), old)
        async with load_team(teams.nested) as nested, load_team(teams.payer) as payer:
            finished = nested.session("finished", store=store)
            await finished.refresh()
            assert (await nested.session("failed", store=store).resume()).text == finished.messages[-1].content
            assert (await payer.session("waiting", store=store).approve()).reason == "completed"
    assert (teams.effects("waiting"), [it.split("-")[0] for it in teams.effects("failed")]) == (
        ["paid-2"],
        ["Specialist"],
    )


@pytest.mark.parametrize(
    ("name", "text", "effects", "requests"),
    [
        ("retries", "2 tries", ["publish", "publish"], 3),
        ("gathers", "Paris Tokyo Lima", ["publish", "publish"], 5),  # Which reply was whose cannot be known.
        ("plugin", "Done.", ["publish"], 2),
    ],
)
async def test_a_waiting_run_of_format_1_goes_on_without_repeating_anything(
    scripted, sqlite_url, name, text, effects, requests
):
    scripted.respond(OLD.model)
    team = OLD.teams(scripted.service(), done := [])[name]
    stored = json.loads((DATA / "format_1_runs.json").read_text())[name]
    async with SqlStore(sqlite_url) as store:
        await store.append(name, [ev.event_from_dict(it) for it in stored], team=name, source="")
        for _ in effects:
            result = await team.session(name, store=store).approve()
    assert (result.reason, result.text, done, len(scripted.requests)) == ("completed", text, effects, requests)


async def test_a_recording_of_format_1_replays(scripted):
    with Recording(DATA / "format_1_recording.json", "none") as recording:
        session = recording.attach(OLD.teams(scripted.service(), done := [])["recorded"]).session()
        assert [(await session.run(it)).text for it in ("first", "second")] == ["Done.", "Done."]
    assert (done, scripted.requests) == (["email", "email"], [])


async def test_a_samples_recording_of_format_1_replays_though_our_prompts_have_changed():
    with Recording(DATA / "format_1_office_recording.json", "none") as recording:
        session = recording.load_team("office").session()
        for text in ("Write a slogan for tea", "Shorter"):
            assert [(it.name, it.content) for it in (await session.run(text)).messages] == [
                ("CopyWriterAgent", "A reply. APPROVED")
            ]
    with pytest.raises(ReplayError, match="coffee"), Recording(recording.path, "none") as again:
        await again.load_team("office").run("Write a slogan for coffee")


async def test_a_file_in_a_newer_format_is_refused_untouched(sqlite_url, tmp_path):
    with closing(sqlite3.connect(tmp_path / "sessions.db")) as database:
        database.executescript(
            "CREATE TABLE kernel_app_format (version_num); INSERT INTO kernel_app_format VALUES ('99')"
        )
    before = (tmp_path / "sessions.db").read_bytes()
    with pytest.raises(StoreError, match=r"format 99.*Upgrade"):
        await SqlStore(sqlite_url).delete("s")
    assert [path.read_bytes() for path in tmp_path.glob("sessions.db*")] == [before]


async def test_a_server_in_a_newer_format_is_refused(postgres_url):
    await SqlStore(postgres_url).sessions()
    await administer("UPDATE kernel_app_format SET version_num = '99'", sa.make_url(postgres_url).database)
    with pytest.raises(StoreError, match="format 99"):
        await SqlStore(postgres_url).sessions()


async def test_a_hosts_own_migrations_are_left_alone(sqlite_url, tmp_path):
    with closing(sqlite3.connect(tmp_path / "sessions.db")) as database:
        database.executescript("CREATE TABLE alembic_version (version_num); INSERT INTO alembic_version VALUES ('abc')")
        assert await asyncio.gather(*(SqlStore(sqlite_url).sessions() for _ in range(3))) == [[]] * 3
        assert database.execute("SELECT * FROM alembic_version").fetchall() == [("abc",)]
