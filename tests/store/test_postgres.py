import asyncio
import socket

import pytest
import sqlalchemy as sa

from kernel_app import SqlStore, StoreError, load_team
from tests.store.fixtures import administer


async def disconnect_all(url):
    name = sa.make_url(url).database
    await administer(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'")


async def locks_held(url):
    name = sa.make_url(url).database
    return len(
        await administer(
            f"SELECT 1 FROM pg_locks JOIN pg_database d ON d.oid = database WHERE locktype = 'advisory' "
            f"AND datname = '{name}'"
        )
    )


async def test_a_lost_database_stops_the_run_and_leaves_the_session_whole(postgres_url, teams):
    name = sa.make_url(postgres_url).database

    async def lose_it(event):
        if event.type == "tool_result":
            await administer(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            await disconnect_all(postgres_url)

    async with load_team(teams.nested) as team:
        session = team.session("s", store=postgres_url)
        with pytest.raises(StoreError, match="not currently accepting connections"):
            await session.run("go", on_event=lose_it)
        await administer(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        resumed, undisturbed = await session.resume(), await team.session("other").run("go")
    assert [str(it) for it in resumed.messages] == [str(it) for it in undisturbed.messages]
    assert sorted(teams.effects("s")) == sorted(teams.effects("other"))


async def test_connections_that_died_while_idle_are_replaced(postgres_url):
    async with SqlStore(postgres_url) as store:
        for session in ("a", "b", "c"):
            async with store.lock(session):
                await asyncio.gather(store.create(session, team="team"), store.sessions(), store.sessions())
                assert await locks_held(postgres_url) == 1
            await disconnect_all(postgres_url)


async def test_cancelling_at_any_point_frees_that_lock_and_no_other(postgres_url):
    async def hold():
        async with store.lock("cancelled"):
            pass

    async with SqlStore(postgres_url) as store, store.lock("kept"):
        for steps in range(40):
            task = asyncio.create_task(hold())
            for _ in range(steps):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
        assert await locks_held(postgres_url) == 1


async def test_a_server_that_is_down_is_named_without_the_password():
    pytest.importorskip("asyncpg")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(StoreError, match=address) as raised:
            await SqlStore(f"postgres://me:hunter2@{address}/db?password=hunter2&sslmode=disable").sessions()
    assert "hunter2" not in str(raised.value)
