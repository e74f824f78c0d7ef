"""One framework at one kind of work: `python -m side_by_side.measure MODULE WORK URL` prints its figures as JSON."""

import asyncio
import importlib
import json
import resource
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from statistics import mean, median
from time import perf_counter, process_time
from typing import cast

from side_by_side import work
from side_by_side.rig import check, expecting
from side_by_side.work import Framework

Figures = dict[str, float]
LATENCY, SESSIONS, HISTORY = 0.3, 1000, 200


async def waiting(framework: Framework, url: str) -> Figures:
    """Means, so that wrong guesses count. The first request, which opens connections, is not timed."""
    desk, studio, guesses = framework.desk(url), framework.studio(url), getattr(framework, "GUESSES", False)
    firsts, wholes = [], []
    async for _ in desk(work.WARM_UP):
        pass
    for request, name in work.ROUTES.items():
        with expecting(url, framework.ROUTE_CALLS, spare=guesses, latency=LATENCY):
            started = perf_counter()
            pieces = [(perf_counter(), piece) async for piece in desk(request) if piece]
        check("".join(piece for _, piece in pieces), work.speech(1, name))
        firsts.append(pieces[0][0] - started)
    await studio(work.BRIEF)
    for _ in range(2):
        with expecting(url, framework.REVIEW_CALLS, spare=guesses * work.TURNS, latency=LATENCY):
            started = perf_counter()
            check(await studio(work.BRIEF), work.speech(work.TURNS, "Reviewer"))
            wholes.append(perf_counter() - started)
    return {"route": mean(firsts) * 1000, "review": mean(wholes) * 1000}


async def cpu(framework: Framework, url: str) -> Figures:
    """The median of several batches, so that each figure includes its share of garbage collection."""
    start, talk = framework.assistant(url), framework.talker(url)

    async def first_turn() -> None:
        check(await start()(work.QUESTION), work.answer(3))

    async def long_stream() -> None:
        check("".join([piece async for piece in talk(work.QUESTION)]), "word " * work.CHUNKS)

    async def after_history() -> float:
        say, sizes = start(), iter(range(3, 10 * HISTORY, 4))  # A turn adds four messages.

        async def turn() -> None:
            check(await say(work.QUESTION), work.answer(next(sizes)))

        await batch(turn, HISTORY // 4, 2)
        return await batch(turn, 5, 2)

    async def batch(turn: Callable[[], Awaitable[None]], turns: int, calls: int) -> float:
        with expecting(url, turns * calls):
            started = process_time()
            for _ in range(turns):
                await turn()
            return (process_time() - started) / turns * 1000

    await first_turn()
    await long_stream()
    kinds: dict[str, tuple[int, Callable[[], Awaitable[float]]]] = {
        "turn": (5, partial(batch, first_turn, 20, 2)),
        "history": (3, after_history),
        "stream": (3, partial(batch, long_stream, 2, 1)),
    }
    return {name: median([await one() for _ in range(batches)]) for name, (batches, one) in kinds.items()}


async def sessions(framework: Framework, url: str) -> Figures:
    start = framework.assistant(url, crowded=True)
    await start()(work.QUESTION)
    with expecting(url, 2 * SESSIONS, latency=LATENCY):
        started = perf_counter()
        answers = await asyncio.gather(*(start()(work.QUESTION) for _ in range(SESSIONS)))
        seconds = perf_counter() - started
    check(set(answers), {work.answer(3)})
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"throughput": SESSIONS / seconds, "memory": peak / 1e6}


async def start(framework: Framework, url: str) -> Figures:
    """The figure is taken outside, from this process's start to the mock's first request."""
    check(await framework.assistant(url)()(work.QUESTION), work.answer(3))
    return {}


if __name__ == "__main__":
    module, kind, url = sys.argv[1:]
    measure = {"waiting": waiting, "cpu": cpu, "sessions": sessions, "start": start}[kind]
    print(json.dumps(asyncio.run(measure(cast(Framework, importlib.import_module(f"side_by_side.{module}")), url))))
