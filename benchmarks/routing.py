"""How many requests the `router` selection decides by itself, how many of those rightly, and how fast.

    python benchmarks/routing.py [DATA]

DATA holds `routing-clinc` and `routing-xsid`. Each team gets only `examples.jsonl`; the requests are `test.jsonl`.
"""

import asyncio
import json
import statistics
import sys
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from kernel_app import AgentGroupChat, ChatCompletionAgent, Choice, Floor, Selection
from kernel_app_strategies import Router


class Nobody(Selection):
    async def choose(self, floor: Floor) -> Choice:
        return Choice(None, "nobody")


@dataclass(frozen=True)
class Trial:
    language: str
    decided: bool
    right: bool
    seconds: float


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


def read(path: Path) -> list[dict[str, str]]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


async def measure(folder: Path, *, embeddings: bool) -> list[Trial]:
    examples: dict[str, list[str]] = {}
    for row in read(folder / "examples.jsonl"):
        examples.setdefault(row["agent"], []).append(row["text"])
    watched = Watched(router=Router(otherwise=Nobody(), embeddings=embeddings))
    members = [ChatCompletionAgent(name=name, examples=texts) for name, texts in examples.items()]
    team = AgentGroupChat(agents=members, selection_strategy=watched)
    await team.session().run("The first request waits for the examples to be learnt.")
    trials = []
    for row in read(folder / "test.jsonl"):
        await team.session().run(row["text"])
        trials.append(Trial(row["lang"], bool(watched.chosen), watched.chosen == row["agent"], watched.seconds))
    return trials


def figures(trials: list[Trial]) -> str:
    decided, right = sum(it.decided for it in trials), sum(it.right for it in trials)
    cuts = statistics.quantiles((it.seconds * 1000 for it in trials), n=20)
    return (
        f"{len(trials)} | {decided / len(trials):.1%} | {right / max(decided, 1):.1%} | {cuts[9]:.1f} | {cuts[18]:.1f}"
    )


async def main(data: Path) -> None:
    print("| Data | Compares | Requests | Decided | Precision | Median ms | 95th percentile ms |\n" + "|---" * 7 + "|")
    for embeddings in (True, False) if find_spec("xllamacpp") else (False,):
        compares = "meaning and wording" if embeddings else "wording"
        for name in ("routing-clinc", "routing-xsid"):
            trials = await measure(data / name, embeddings=embeddings)
            for language in sorted({it.language for it in trials}):
                own = [it for it in trials if it.language == language]
                print(f"| {name}, {language} | {compares} | {figures(own)} |", flush=True)


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[2] / "shared" / "data"
    if not (folder / "routing-clinc").is_dir():
        sys.exit(f"{folder} holds no routing-clinc. Give the data's folder.")
    asyncio.run(main(folder))
