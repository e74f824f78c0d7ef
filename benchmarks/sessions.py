"""What a stored turn costs as a session grows, and what opening one costs.

    python benchmarks/sessions.py [STORE_URL]

The model answers at once, in process, so the figures are kernel-app's and the database's alone.
"""

import asyncio
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Awaitable
from dataclasses import replace

from kernel_app import ChatCompletionAgent, ChatService, ModelReply, ModelRequest, OnText, Session, SqlStore, Team
from kernel_app_strategies import Truncate

SIZES = (100, 1_000, 10_000, 20_000)
Cost = tuple[float, float]


class Instant(ChatService):
    async def complete(self, request: ModelRequest, on_text: OnText | None = None) -> ModelReply:
        return ModelReply("A reply of an ordinary length. " * 10)


async def grown(team: Team, store: SqlStore, size: int) -> Session:
    session = team.session(f"benchmark-{uuid.uuid4().hex}", store=store)
    turn = (await session.run("The first message")).events
    copies = [replace(turn[at % len(turn)], run=f"run-{at // len(turn)}", seq=at + 1) for at in range(len(turn), size)]
    await store.append(session.id, copies, team=team.name, source="")
    await session.refresh()
    return session


async def timed(job: Awaitable[object]) -> Cost:
    wall, cpu = time.perf_counter(), time.process_time()
    await job
    return time.perf_counter() - wall, time.process_time() - cpu


def median(costs: list[Cost]) -> str:
    wall, cpu = (statistics.median(each) * 1000 for each in zip(*costs, strict=True))
    return f"{wall:.1f} ({cpu:.1f})"


async def main(url: str) -> None:
    agent = ChatCompletionAgent(name="A", service=Instant(ai_model_id="instant"), reducer=Truncate(keep=10))
    async with SqlStore(url) as store, Team(agent) as team:
        sessions = [await grown(team, store, size) for size in SIZES]
        turns: list[list[Cost]] = [[] for _ in SIZES]
        opens: list[list[Cost]] = [[] for _ in SIZES]
        # The sizes take turns, so that other load on the machine falls on all alike.
        for _ in range(5):
            for session, times in zip(sessions, opens, strict=True):
                times.append(await timed(team.session(session.id, store=store).run("Opened again")))
        for _ in range(15):
            for session, times in zip(sessions, turns, strict=True):
                times.append(await timed(session.run("One more")))
        print("Milliseconds, with this process's CPU time in brackets")
        print(f"{'events':>7} {'turn':>14} {'open and turn':>18} {'delete':>16}")
        for size, session, turn, opening in zip(SIZES, sessions, turns, opens, strict=True):
            deleting = await timed(store.delete(session.id))
            print(f"{size:>7,} {median(turn):>14} {median(opening):>18} {median([deleting]):>16}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(sys.argv[1] if sys.argv[1:] else f"sqlite:///{folder}/sessions.db"))
