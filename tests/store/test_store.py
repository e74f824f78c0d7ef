import asyncio
import subprocess
import sys
import threading

import pytest
from sqlalchemy.ext.asyncio import create_async_engine

from kernel_app import ConfigError, SessionBusyError, SessionChangedError, SqlStore, StoreError
from kernel_app import events as ev


async def say(store, session, *seqs, text="hello"):
    await store.append(session, [ev.UserMessage(text, seq=seq) for seq in seqs], team="team", source="team.yaml")


async def test_events_come_back_exactly_as_they_went_in(url):
    value = {"big": 2**70, "nested": [1.5, None, {"a": True}], "text": "NUL \0 é 日本 😀 \\u0041 \r\n"}
    events = [ev.UserMessage("a\0b", seq=1), ev.StateChanged("key", value, seq=2, path=("A", "turn:1"))]
    async with SqlStore(url) as store:
        await store.append("s", events, team="team", source="")
        assert await store.load("s") == events
        assert await store.load("s", after=1) == events[1:]
        assert await store.load("other") == await store.load("\0") == []


async def test_an_append_that_does_not_follow_the_last_event_is_refused_whole(url):
    async with SqlStore(url) as store:
        await say(store, "s", 1, 2)
        for seqs in [(1,), (2, 3), (4,)]:
            with pytest.raises(SessionChangedError):
                await say(store, "s", *seqs)
        assert len(await store.load("s")) == 2
        assert await store.delete("s")
        with pytest.raises(SessionChangedError):
            await say(store, "s", 3)
        assert (await store.info("s"), await store.load("s"), await store.delete("s")) == (None, [], False)


async def test_of_writers_that_hold_no_lock_exactly_one_gets_each_place(url):
    stores = [SqlStore(url) for _ in range(4)]
    for seq in (1, 2):
        outcomes = await asyncio.gather(*(say(store, "s", seq) for store in stores), return_exceptions=True)
        assert sorted(type(it).__name__ for it in outcomes) == ["NoneType", *["SessionChangedError"] * 3]


async def test_sessions_are_listed_by_owner_with_the_last_used_first(url):
    async with SqlStore(url) as store:
        await store.create("first", team="team", owner="ann")
        await store.create("empty", team="other", owner="ann")
        await store.create("theirs", team="team", owner="bob")
        await say(store, "first", 1, text="What is\non today?")
        await say(store, "first", 2, text="And tomorrow?")
        assert [(it.id, it.status, it.title) for it in await store.sessions("ann")] == [
            ("first", "unfinished", "What is on today?"),
            ("empty", "new", ""),
        ]
        assert [it.id for it in await store.sessions(limit=1, offset=1)] == ["theirs"]
        assert [it.id for it in await store.sessions(team="other")] == ["empty"]
        assert await store.sessions("") == []
        await store.append("first", [ev.RunEnded("budget", seq=3)], team="team", source="")
        assert (await store.info("first")).status == "budget"
        with pytest.raises(SessionChangedError, match="already exists"):
            await store.create("first", team="team", owner="bob")


async def test_writers_in_one_process_queue_in_order_across_stores(url):
    order = []

    async def write(number):
        async with SqlStore(url) as store, store.lock("s"):
            order.append(number)
            await asyncio.sleep(0.005)
            order.append(number)

    writers = [asyncio.create_task(write(number)) for number in range(4)]
    await asyncio.sleep(0)
    writers[1].cancel()
    await asyncio.gather(*writers, return_exceptions=True)
    assert order == [0, 0, 2, 2, 3, 3]


def test_writers_in_different_threads_queue(url):
    store = SqlStore(url)

    async def write():
        for _ in range(5):
            async with store.lock("s"):
                await say(store, "s", len(await store.load("s")) + 1)

    threads = [threading.Thread(target=asyncio.run, args=(write(),)) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(asyncio.run(store.load("s"))) == 15


async def test_a_running_session_cannot_be_deleted(url):
    async with SqlStore(url) as store, store.lock("s"):
        await say(store, "s", 1)
        with pytest.raises(SessionBusyError):
            await SqlStore(url).delete("s")
        assert await store.load("s")


@pytest.mark.slow
async def test_500_sessions_hold_their_locks_and_write_at_once(url):
    everyone = asyncio.Barrier(500)

    async def write(session):
        async with store.lock(session):
            await everyone.wait()
            await say(store, session, 1)

    async with SqlStore(url) as store:
        await asyncio.gather(*(write(f"s{number}") for number in range(500)))
        assert len(await store.sessions(limit=None)) == 500


async def test_a_hosts_engine_with_a_pool_of_one_serves_many_sessions_and_is_left_open(url):
    address = url.replace("sqlite:", "sqlite+aiosqlite:").replace("postgresql:", "postgresql+asyncpg:")
    engine = create_async_engine(address, pool_size=1, max_overflow=0, isolation_level="AUTOCOMMIT")
    pool = engine.pool

    async def write(session):
        async with store.lock(session):
            await say(store, session, 1)

    async with SqlStore(engine) as store:
        await asyncio.gather(*(write(f"s{number}") for number in range(10)))
        with pytest.raises(StoreError):
            await say(store, "s0", 2, 2)
        await say(store, "s0", 2)
        assert await store.delete("s1")
    assert engine.pool is pool
    assert len(await SqlStore(url).sessions()) == 9
    await engine.dispose()


def test_a_script_that_never_closes_its_store_uses_several_loops_and_exits_silently(url):
    script = f"""
import asyncio, sys
from kernel_app import SqlStore
from kernel_app.concurrency import block_on
async def use(store, id):
    async with store.lock(id):
        await store.create(id, team="team")
    return len(await store.sessions())
store = SqlStore({url!r})
print(asyncio.run(use(store, "a")), block_on(use(store, "b")), asyncio.run(use(store, "c")))
print(asyncio.run(use(SqlStore({url!r}), "d")), "semantic_kernel" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-W", "error", "-c", script], capture_output=True, text=True, timeout=60)
    assert (done.stdout.split(), done.stderr, done.returncode) == (["1", "2", "3", "4", "False"], "", 0)


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ("sessions.db", "cannot be read"),
        ("", "cannot be read"),
        ("postgresql://me:hunter2@127.0.0.1:port/db", "cannot be read"),
        ("postgresql://me:x@hunter2@127.0.0.1/db", "%40"),
        ("mysql://me:hunter2@127.0.0.1/db", '"mysql"'),
        ("sqlite://sessions.db", "sqlite:///"),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(given, complaint):
    with pytest.raises(ConfigError, match=complaint) as raised:
        SqlStore(given)
    assert "hunter2" not in str(raised.value)
