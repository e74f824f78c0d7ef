"""What erasing costs in SQLite, and what it leaves behind."""

import asyncio
import random
import sqlite3
from contextlib import closing, suppress

import pytest

from kernel_app import SqlStore, Team, agent
from kernel_app import events as ev
from kernel_app.store import sqlite, wiping
from tests.store.test_sqlite import on_disk


@agent
async def echo(run):
    return "ok"


async def fill(store, sessions, each=20):
    said = [ev.UserMessage("x" * 1000, seq=seq) for seq in range(1, each + 1)]
    await asyncio.gather(*(store.append(f"other{n}", said, team="t", source="") for n in range(sessions)))


async def eventually(condition):
    async with asyncio.timeout(30):
        while True:
            with suppress(FileNotFoundError):  # The log is removed as its last connection closes.
                if condition():
                    return
            await asyncio.sleep(0.02)


async def test_a_delete_writes_no_more_pages_in_a_database_ten_times_as_large(tmp_path, monkeypatch):
    written = []
    for count in (80, 800):
        async with SqlStore(f"sqlite:///{tmp_path}/{count}.db") as store:
            await fill(store, count)
            await Team(echo).session("s", store=store).run("swordfish", state={"temp:empties_the_log": 1})
            with monkeypatch.context() as patch:
                patch.setattr(wiping, "empty_log", lambda *_: True)
                await store.delete("s")
            written.append((tmp_path / f"{count}.db-wal").stat().st_size // 4096)
    assert written[0] > 0 and written[1] < min(2 * written[0], 20)


async def test_what_a_session_said_leaves_no_trace_though_the_file_is_not_rebuilt(sqlite_url, tmp_path, monkeypatch):
    monkeypatch.setattr(wiping, "rebuild", lambda *_, now: True)
    chance, seqs = random.Random(1), dict.fromkeys(range(150), 0)

    def add(number):
        seqs[number] += 1
        said = ev.UserMessage(f"said{number}." * chance.choice([1, 3, 9, 30, 120, 900]), seq=seqs[number])
        return store.append(f"id{number}", [said], team="team", source="")

    async with SqlStore(sqlite_url) as store:
        await asyncio.gather(*(store.create(f"id{number}", team="team") for number in seqs))
        await asyncio.gather(*map(add, chance.choices(list(seqs), k=1000)))
        for number in range(0, 150, 3):
            files = {f"file{number}": f"said{number}.".encode() * chance.choice([5, 300, 3000])}
            await store.save_files(f"id{number}", files, team="team", source="")
        for number in chance.sample(list(seqs), k=100):
            await store.delete(f"id{number}")
            del seqs[number]
            assert f"said{number}.".encode() not in on_disk(tmp_path)
            await asyncio.gather(*map(add, chance.choices(list(seqs), k=3)))
        assert {number: len(await store.load(f"id{number}")) for number in seqs} == seqs


async def test_the_space_of_deleted_sessions_is_given_back_and_their_ids_can_be_used_again(sqlite_url, tmp_path):
    async with SqlStore(sqlite_url) as store:
        await fill(store, 20, each=200)
        await store.delete("other0")
        full = len(on_disk(tmp_path))
        await fill(store, 1, each=3)
        assert len(await store.load("other0")) == 3
        for number in range(16):
            await store.delete(f"other{number}")
        assert len(on_disk(tmp_path)) < full / 2
        assert len(await store.load("other19")) == 200


@pytest.mark.parametrize("closed", [False, True])
async def test_no_run_waits_for_a_backup_and_temporary_state_is_wiped_after_it(
    sqlite_url, tmp_path, monkeypatch, closed
):
    waits, empty_log = [], wiping.empty_log
    monkeypatch.setattr(wiping, "empty_log", lambda it, wait: waits.append(wait) or empty_log(it, wait))
    async with SqlStore(sqlite_url) as store:
        await store.sessions()
        with closing(sqlite3.connect(f"file:{tmp_path}/sessions.db?mode=ro", uri=True)) as backup:
            backup.execute("BEGIN").execute("SELECT * FROM kernel_app_events").fetchall()
            for _ in range(5):
                await Team(echo).session(store=store).run("hi", state={"temp:code": "swordfish"})
            assert sum(waits) == sqlite._READER_WAIT
            assert b"swordfish" in (tmp_path / "sessions.db-wal").read_bytes()
            if closed:
                await store.aclose()
        await eventually(lambda: b"swordfish" not in on_disk(tmp_path))


async def test_the_next_process_wipes_what_one_that_ended_during_a_backup_could_not(sqlite_url, tmp_path, monkeypatch):
    async with SqlStore(sqlite_url) as first, SqlStore(sqlite_url) as second:
        with monkeypatch.context() as patch:
            patch.setattr(wiping, "empty_log", lambda *_: True)
            await Team(echo).session(store=first).run("hi", state={"temp:code": "swordfish"})
        assert b"swordfish" in (tmp_path / "sessions.db-wal").read_bytes()
        await second.sessions()
        assert b"swordfish" not in on_disk(tmp_path)
