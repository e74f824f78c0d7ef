import asyncio
import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import fields

import pytest
import sqlalchemy as sa

from kernel_app import Call, SqlStore, StoreError, Usage, load_team
from kernel_app import events as ev
from kernel_app.store import tables
from tests.store.fixtures import DATA, administer

_CALL = "agent id function arguments"
FORMAT_1 = {
    "user_message": "text images agent shape",
    "instruction": "text",
    "message": "agent text incomplete interim interrupted",
    "model_call": "agent purpose model outcome reply calls reasoning usage seconds",
    "selected": "agent by reason",
    "judged": "agent done by reason",
    "tool_call": f"{_CALL} name",
    "approval_needed": _CALL,
    "approval_decided": f"{_CALL} approved reason",
    "tool_result": f"{_CALL} result error rejected final",
    "transfer": "agent to",
    "escalated": "agent loop",
    "state": "key value deleted",
    "summary": "view covers digest summary",
    "turn_ended": "agent",
    "run_ended": "reason error usage detail",
}


def test_the_stored_fields_are_those_of_the_format():
    """A change here needs a migration, a higher `tables.FORMAT` and a database of that format in `data`."""
    kinds = [it for it in vars(ev).values() if ev.Event in getattr(it, "__mro__", ()) and "type" in vars(it)]
    found = {kind.type: " ".join(it.name for it in fields(kind)) for kind in kinds if kind is not ev.TextDelta}
    assert (tables.FORMAT, found) == (1, {type: f"session run path seq time {own}" for type, own in FORMAT_1.items()})
    assert [it.name for kind in (Call, Usage) for it in fields(kind)] == [
        *("opaque", "id", "name", "arguments", "kind"),
        *("model_calls", "input_tokens", "output_tokens"),
    ]


async def test_a_database_of_format_1_is_read_resumed_and_approved(tmp_path, teams):
    shutil.copy(DATA / "format_1.db", tmp_path / "old.db")
    with closing(sqlite3.connect(tmp_path / "old.db")) as database:
        rows = database.execute("SELECT data FROM kernel_app_events WHERE session = 'finished' ORDER BY seq").fetchall()
    async with SqlStore(f"sqlite:///{tmp_path}/old.db") as store:
        assert {it.id: it.status for it in await store.sessions()} == {
            "finished": "completed",
            "failed": "error",
            "waiting": "awaiting_approval",
        }
        written = [json.loads(data) for (data,) in rows if data.strip()]
        for old, event in zip(written, await store.load("finished"), strict=True):
            assert old.items() <= json.loads(json.dumps(event.to_dict())).items()
        async with load_team(teams.nested) as nested, load_team(teams.payer) as payer:
            finished = nested.session("finished", store=store)
            await finished.refresh()
            assert (await nested.session("failed", store=store).resume()).text == finished.messages[-1].content
            assert (await payer.session("waiting", store=store).approve()).reason == "completed"
    assert (teams.effects("waiting"), [it.split("-")[0] for it in teams.effects("failed")]) == (
        ["paid-2"],
        ["Specialist"],
    )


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
