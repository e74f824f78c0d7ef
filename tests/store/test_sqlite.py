import random
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import pytest
from sqlalchemy import event
from sqlalchemy.ext.asyncio import create_async_engine

from kernel_app import SqlStore, StoreError, Team
from kernel_app import events as ev


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.glob("sessions.db*"))


@pytest.mark.skipif(sys.platform != "linux", reason="only there can the data folder be moved")
async def test_the_default_store_is_made_on_first_use_for_its_owner_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    async with SqlStore() as store:
        assert not list(tmp_path.iterdir())
        async with store.lock("s"):
            await store.create("s", team="team")
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert modes == {"kernel-app": 0o700} | {f"sessions.db{end}": 0o600 for end in ("", "-wal", "-shm", "-lock")}


async def test_temporary_state_leaves_no_trace_once_its_run_has_ended(sqlite_url, tmp_path, scripted, chat_agent):
    scripted.play("ok")
    async with SqlStore(sqlite_url) as store:
        session = Team(chat_agent()).session("s", store=store)
        await session.submit("hi", state={"temp:code": "秘密 swordfish " * 900, "kept": "marlin"})
        assert b"swordfish" in on_disk(tmp_path)
        await session.resume()
        assert b"swordfish" not in on_disk(tmp_path)
        assert [it.key for it in await store.load("s") if it.type == "state"] == ["kept"]


@pytest.mark.slow
async def test_rows_that_lay_among_others_leave_no_trace(sqlite_url, tmp_path):
    chance, seqs = random.Random(1), dict.fromkeys(range(30), 0)

    async def add(number, texts, erase=()):
        events = [ev.StateChanged("key", text, seq=seq) for seq, text in enumerate(texts, seqs[number] + 1)]
        await store.append(f"id{number}.", events, team="team", source="", erase=erase)
        seqs[number] += len(events)

    async with SqlStore(sqlite_url) as store:
        for number in chance.choices(list(seqs), k=600):
            await add(number, [f"{kind}{number}." * chance.choice([3, 9, 30, 120]) for kind in ("temp", "said")])
        for number in seqs:
            await add(number, [""], erase=range(1, seqs[number], 2))
            assert f"temp{number}.".encode() not in on_disk(tmp_path)
        for number in seqs:
            await store.delete(f"id{number}.")
            assert not [kind for kind in ("id", "said") if f"{kind}{number}.".encode() in on_disk(tmp_path)]


async def test_a_file_that_is_no_database_is_named_and_left_alone(sqlite_url, tmp_path):
    (tmp_path / "sessions.db").write_text("my notes " * 100)
    with pytest.raises(StoreError, match=r"sessions\.db.*not a database"):
        await SqlStore(sqlite_url).sessions()
    assert on_disk(tmp_path) == b"my notes " * 100


async def test_a_damaged_event_is_reported_with_its_session(sqlite_url, tmp_path):
    async with SqlStore(sqlite_url) as store:
        await store.append("s", [ev.UserMessage("hi", seq=1)], team="team", source="")
        with closing(sqlite3.connect(tmp_path / "sessions.db")) as database, database:
            database.execute("UPDATE kernel_app_events SET data = '{'")
        with pytest.raises(StoreError, match='"s" holds a damaged event'):
            await store.load("s")


async def test_a_run_stops_when_its_file_is_removed(sqlite_url, tmp_path, scripted, chat_agent):
    def remove_and_answer(request):
        for path in tmp_path.glob("sessions.db*"):
            path.unlink()
        return "nobody could read this again"

    scripted.respond(remove_and_answer)
    async with Team(chat_agent()) as team:
        with pytest.raises(StoreError, match="removed or replaced"):
            await team.session("s", store=sqlite_url).run("hi")


async def test_a_full_database_stops_the_run_and_the_session_goes_on_later(sqlite_url, tmp_path, scripted, chat_agent):
    engine = create_async_engine(sqlite_url.replace("sqlite:", "sqlite+aiosqlite:"))
    event.listen(engine.sync_engine, "connect", lambda it, _: it.cursor().execute("PRAGMA max_page_count = 24"))
    scripted.play("long" * 20_000, "short")
    async with Team(chat_agent()) as team:
        with pytest.raises(StoreError, match="disk is full") as raised:
            await team.session("s", store=SqlStore(engine)).run("hi")
        assert "longlong" not in str(raised.value)
        await engine.dispose()
        assert (await team.session("s", store=sqlite_url).resume()).text == "short"


async def test_stores_in_memory_are_apart():
    first, second = SqlStore("sqlite://"), SqlStore("sqlite:///:memory:")
    async with first.lock("s"), second.lock("s"):
        await first.create("s", team="team")
    assert (len(await first.sessions()), await second.sessions()) == (1, [])


async def test_another_process_that_asks_whether_a_session_runs_does_not_keep_it_from_running(sqlite_url, tmp_path):
    look = f"""
import time
from kernel_app.store.file_locks import try_lock
with try_lock({str((tmp_path / "sessions.db-lock").resolve())!r}, "s", to_look=True) as free:
    print(free, flush=True)
    time.sleep(0.05)
"""
    async with SqlStore(sqlite_url) as store:
        assert not await store.is_busy("s")
        with subprocess.Popen([sys.executable, "-c", look], stdout=subprocess.PIPE) as looking:
            assert looking.stdout.readline() == b"True\n"
            assert not await store.is_busy("s")
            async with store.lock("s"):
                assert subprocess.check_output([sys.executable, "-c", look]) == b"False\n"
