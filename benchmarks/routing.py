"""How well the `router` selection routes, and how often `speculate` guesses the first speaker.

    python benchmarks/routing.py [DATA]

DATA holds `routing-clinc` and `routing-xsid`. Each team gets only `examples.jsonl`; the requests are `test.jsonl`.
"""

import asyncio
import random
import re
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import product
from pathlib import Path

from side_by_side.rig import table
from side_by_side.routes import SETS, members, read

from kernel_app import AgentGroupChat, ChatCompletionAgent, Choice, Embedder, Floor, Kernel, Selection, Team
from kernel_app.agents.speculation.first_speaker import FirstSpeaker
from kernel_app_strategies import Router

COMPARES = {True: "meaning and wording", False: "wording"}


class Nobody(Selection):
    async def choose(self, floor: Floor) -> Choice:
        return Choice(None, "nobody")


@dataclass(frozen=True)
class Trial:
    language: str
    decided: bool
    right: bool
    seconds: float = 0


class Watched(Selection):
    """Notes what the router says and how long it takes, and lets nobody speak."""

    router: Router
    chosen: str = ""
    seconds: float = 0

    async def choose(self, floor: Floor) -> Choice:
        started = time.perf_counter()
        choice = await self.router.choose(floor)
        self.chosen, self.seconds = choice.agent.name if choice.agent else "", time.perf_counter() - started
        return Choice(None, "benchmark")


def with_examples(folder: Path) -> list[ChatCompletionAgent]:
    return [ChatCompletionAgent(name=name, examples=texts) for name, texts in members(folder).items()]


def with_descriptions(folder: Path) -> list[ChatCompletionAgent]:
    """An agent's description lists the names of its intents, which are in English."""
    intents: dict[str, dict[str, None]] = {}
    for row in read(folder / "examples.jsonl"):
        intents.setdefault(row["agent"], {})[" ".join(re.findall("[A-Z]?[a-z]+", row["intent"])).lower()] = None
    return [ChatCompletionAgent(name=name, description=", ".join(own)) for name, own in intents.items()]


async def route(folder: Path, kernel: Kernel, *, embeddings: bool) -> list[Trial]:
    watched = Watched(router=Router(otherwise=Nobody(), embeddings=embeddings))
    team = Team(AgentGroupChat(agents=[*with_examples(folder)], selection_strategy=watched), kernel=kernel)
    await team.run("The first request waits for the examples to be learnt.")
    trials = []
    for row in read(folder / "test.jsonl"):
        await team.run(row["text"])
        trials.append(Trial(row["lang"], bool(watched.chosen), watched.chosen == row["agent"], watched.seconds))
    return trials


async def guess(
    folder: Path, agents: list[ChatCompletionAgent], embedder: Embedder | None, learns: bool
) -> list[Trial]:
    """The requests come in a seeded order, each when the learning is done. If it `learns`, it is told each agent."""
    guesser, rows, trials = FirstSpeaker(agents), read(folder / "test.jsonl"), []
    random.Random(0).shuffle(rows)
    guesser.note(agents[0].name, agents[0].name)  # The embedding model starts on the first doubt after a decision.
    await guesser.guess("!", embedder)
    for row in rows:
        if guesser.learning:
            await guesser.learning
        trials.append(Trial(row["lang"], True, await guesser.guess(row["text"], embedder) == row["agent"]))
        if learns:
            guesser.note(row["text"], row["agent"])
    return trials


def by_language(trials: list[Trial]) -> Iterator[tuple[str, list[Trial]]]:
    for language in sorted({it.language for it in trials}):
        yield language, [it for it in trials if it.language == language]


def right(trials: list[Trial]) -> str:
    return f"{sum(it.right for it in trials) / max(sum(it.decided for it in trials), 1):.1%}"


async def router_table(data: Path, kernel: Kernel, settings: list[bool]) -> str:
    rows = [["Data", "Compares", "Requests", "Decided", "Right", "Median ms", "95th percentile ms"]]
    for embeddings, name in product(settings, SETS):
        for language, trials in by_language(await route(data / name, kernel, embeddings=embeddings)):
            cuts = statistics.quantiles((it.seconds * 1000 for it in trials), n=20)
            figures = [f"{statistics.mean(it.decided for it in trials):.1%}", right(trials), f"{cuts[9]:.1f}"]
            rows.append([f"{name}, {language}", COMPARES[embeddings], str(len(trials)), *figures, f"{cuts[18]:.1f}"])
    return table(*rows)


async def guess_table(data: Path, kernel: Kernel, settings: list[bool]) -> str:
    rows = [["Right guesses", "Compares", "From examples", "and decisions", "From descriptions", "and decisions"]]
    for embeddings, name in product(settings, SETS):
        columns = [
            dict(by_language(await guess(data / name, agents(data / name), kernel.embedder(embeddings), learns)))
            for agents, learns in product((with_examples, with_descriptions), (False, True))
        ]
        rows += [[f"{name}, {it}", COMPARES[embeddings], *(right(each[it]) for each in columns)] for it in columns[0]]
    return table(*rows)


async def main(data: Path) -> None:
    settings = [True, False] if find_spec("xllamacpp") else [False]
    async with Kernel() as kernel:
        print(await router_table(data, kernel, settings), end="\n\n", flush=True)
        print(await guess_table(data, kernel, settings))


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[2] / "shared" / "data"
    if absent := [name for name in SETS if not (folder / name).is_dir()]:
        sys.exit(f"{folder} holds no {absent[0]}. Give the data's folder.")
    asyncio.run(main(folder))
