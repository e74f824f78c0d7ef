import asyncio

import pytest

from kernel_app import SqlStore

asyncpg = pytest.importorskip("asyncpg")

KEY = "hashtextextended('kernel_app:public/' || $1, 0)"


async def test_asking_postgres_whether_a_session_runs_never_keeps_another_replica_from_running_it(postgres_url):
    other = await asyncpg.connect(postgres_url)
    async with SqlStore(postgres_url) as store:
        for id in "abcdefgh":  # Their keys have both signs.
            assert not await store.is_busy(id)
            await other.execute(f"SELECT pg_advisory_lock({KEY})", id)
            assert await store.is_busy(id)

        async def ask():
            for _ in range(50):
                await store.is_busy("s")

        asking = asyncio.create_task(ask())
        while not asking.done():
            assert await other.fetchval(f"SELECT pg_try_advisory_lock({KEY})", "s")
            await other.execute(f"SELECT pg_advisory_unlock({KEY})", "s")
        await asking
    await other.close()
