"""One framework at one kind of work: `python -m side_by_side.measure MODULE WORK URL [DATA]` prints JSON figures."""

import asyncio
import importlib
import json
import os
import resource
import sys
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from statistics import mean, median
from time import perf_counter, process_time
from typing import cast

from side_by_side import routes, work
from side_by_side.rig import check, expecting, post
from side_by_side.work import Framework

Figures = dict[str, float]
LATENCY, SESSIONS, HISTORY = 0.3, 1000, 200
STORED, AT_ONCE = 500, 50
ROUTED, GAP = 100, 0.1
"""The requests taken from each routing set, and the seconds from the start of one to the next."""
LEARNING = 10
"""Seconds for the guess to embed the examples, which it does in the background if the model is on disk."""


async def routing(framework: Framework, url: str, data: str) -> Figures:
    return {name: await _first_word(framework, url, Path(data, name)) for name in routes.SETS}


async def _first_word(framework: Framework, url: str, folder: Path) -> float:
    """The mean, so that wrong guesses count. The first requests, which open connections, are not timed."""
    team, requests = routes.members(folder), routes.sample(folder, ROUTED)
    desk, calls = framework.desk(url, team), framework.ROUTE_CALLS * len(requests)
    post(url, "label", {work.WARM_UP: next(iter(team)), **requests})

    async def wait(number: int, request: str) -> float:
        await asyncio.sleep(number * GAP)
        started = perf_counter()
        pieces = [(perf_counter(), piece) async for piece in desk(request) if piece]
        check("".join(piece for _, piece in pieces), work.speech(1, requests[request]))
        return pieces[0][0] - started

    guesses = getattr(framework, "GUESSES", False)
    for _ in range(2):
        async for _ in desk(work.WARM_UP):
            pass
    await asyncio.sleep(guesses * LEARNING)
    with expecting(url, calls, spare=guesses * len(requests), latency=LATENCY):
        return mean(await asyncio.gather(*(wait(*each) for each in enumerate(requests)))) * 1000


async def waiting(framework: Framework, url: str) -> Figures:
    """The mean, so that wrong guesses count. The first conversation, which opens connections, is not timed."""
    studio, guesses, wholes = framework.studio(url), getattr(framework, "GUESSES", False), []
    await studio(work.BRIEF)
    for _ in range(2):
        with expecting(url, framework.REVIEW_CALLS, spare=guesses * work.TURNS, latency=LATENCY):
            started = perf_counter()
            check(await studio(work.BRIEF), work.speech(work.TURNS, "Reviewer"))
            wholes.append(perf_counter() - started)
    return {"review": mean(wholes) * 1000}


async def cpu(framework: Framework, url: str) -> Figures:
    """A framework with no guardrails on streamed text streams without one in that row too."""
    talk, guarded = framework.talker(url), getattr(framework, "guarded_talker", None)
    stream = await _streaming(talk, url)
    streams = {"stream": stream, "guarded": await _streaming(guarded(url), url) if guarded else stream}
    return await _turns(framework.assistant(url), url) | streams


async def responses(framework: Framework, url: str) -> Figures:
    return await _turns(framework.assistant(url, model=work.RESPONDER), url)


async def _turns(start: Callable[[], work.Say], url: str) -> Figures:
    """The median of several batches, so that each figure includes its share of garbage collection."""

    async def first_turn() -> None:
        check(await start()(work.QUESTION), work.answer(3))

    async def after_history() -> float:
        say, sizes = start(), iter(range(3, 10 * HISTORY, 4))  # A turn adds four messages.

        async def turn() -> None:
            check(await say(work.QUESTION), work.answer(next(sizes)))

        await _batch(url, turn, HISTORY // 4, 2)
        return await _batch(url, turn, 5, 2)

    await first_turn()
    turns = [await _batch(url, first_turn, 20, 2) for _ in range(5)]
    return {"turn": median(turns), "history": await after_history()}


async def _streaming(talk: work.Stream, url: str) -> float:
    async def long_stream() -> None:
        check("".join([piece async for piece in talk(work.QUESTION)]), "word " * work.CHUNKS)

    await long_stream()
    return median([await _batch(url, long_stream, 2, 1) for _ in range(3)])


async def _batch(url: str, turn: Callable[[], Awaitable[None]], turns: int, calls: int) -> float:
    with expecting(url, turns * calls):
        started = process_time()
        for _ in range(turns):
            await turn()
        return (process_time() - started) / turns * 1000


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


async def stored(framework: Framework, url: str) -> Figures:
    """The model answers at once. Every answer must be in the database's files by the end."""
    with tempfile.TemporaryDirectory() as folder:
        start = framework.stored(url, f"{folder}/sessions.db")

        async def one_after_another() -> None:
            for _ in range(STORED // AT_ONCE):
                check(await start()(work.QUESTION), work.answer(3))

        await start()(work.QUESTION)
        with expecting(url, 2 * STORED):
            started = perf_counter()
            await asyncio.gather(*(one_after_another() for _ in range(AT_ONCE)))
            seconds = perf_counter() - started
        check(_times_in(folder, work.answer(3)) > STORED, True)
    return {"throughput": STORED / seconds}


def _times_in(folder: str, text: str) -> int:
    return sum(file.read_bytes().count(text.encode()) for file in Path(folder).iterdir() if file.is_file())


async def start(framework: Framework, url: str) -> Figures:
    """The figure is taken outside, from this process's start to the mock's first request."""
    check(await framework.assistant(url)()(work.QUESTION), work.answer(3))
    return {}


async def main(module: str, kind: str, *arguments: str) -> None:
    kinds: list[Callable[..., Awaitable[Figures]]] = [routing, waiting, cpu, responses, sessions, stored, start]
    measure = {it.__name__: it for it in kinds}[kind]
    figures = await measure(cast(Framework, importlib.import_module(f"side_by_side.{module}")), *arguments)
    print(json.dumps(figures), flush=True)
    os._exit(0)  # Some peers leave a database's thread running.


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
