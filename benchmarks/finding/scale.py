"""The time and memory that `knowledge` takes as its folder grows, by words alone.

    python benchmarks/finding/scale.py [DOCUMENTS...]

The documents are made up: about 2,000 characters of Markdown each, a tenth of them in Chinese, with words as unevenly
common as a language's. Each start is a process of its own, timed from after the import of kernel_app's core.
"""

import asyncio
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import accumulate
from pathlib import Path

from kernel_app import Team  # noqa: F401

_RANKS = range(30_000)
_WEIGHTS = list(accumulate(1 / (rank + 2.7) for rank in _RANKS))
QUERIES = 200


def sentence(chance: random.Random, chinese: bool) -> str:
    ranks = chance.choices(_RANKS, cum_weights=_WEIGHTS, k=12)
    if chinese:
        return "".join(chr(0x4E00 + it % 3_000) + chr(0x4E00 + it * 7 % 2_999) for it in ranks) + "。"
    return " ".join(f"w{it}" for it in ranks) + ". "


def write(folder: Path, count: int) -> None:
    chance = random.Random(0)
    for number in range(count):
        texts = ["".join(sentence(chance, number % 10 == 0) for _ in range(11)) for _ in range(3)]
        (folder / str(number % 20)).mkdir(parents=True, exist_ok=True)
        article = "".join(f"## Part {at}\n\n{text}\n\n" for at, text in enumerate(texts))
        (folder / f"{number % 20}/{number}.md").write_text(f"# Article {number}\n\n{article}", "utf-8")


async def start(folder: Path) -> dict[str, float]:
    before, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    from kernel_app_plugins.knowledge import KnowledgePlugin

    chance, times = random.Random(1), []
    async with KnowledgePlugin(folder, embeddings=False) as plugin:
        await plugin.search("w1 w500")
        first = time.perf_counter() - began
        for number in range(QUERIES):
            query, began = sentence(chance, number % 10 == 0), time.perf_counter()
            assert "[6]" in await plugin.search(query)
            times.append(1000 * (time.perf_counter() - began))
        await asyncio.sleep(len(list(folder.rglob("*.md"))) / 8_000)
        began = time.perf_counter()
        await plugin.search(query)
        idle = 1000 * (time.perf_counter() - began)
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    high = statistics.quantiles(times, n=20)[-1]
    return {"first": first, "median": statistics.median(times), "high": high, "idle": idle, "megabytes": megabytes}


def measure(count: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write(folder := Path(scratch, "articles"), count)
        command, env = [sys.executable, __file__, "--start", str(folder)], os.environ | {"KERNEL_APP_CACHE": scratch}
        cold, warm = (json.loads(subprocess.check_output(command, env=env)) for _ in range(2))
        size = sum(file.stat().st_size for file in Path(scratch).rglob("*.db")) / 2**20
    print(
        f"{count:6,} documents: indexed in {cold['first']:.1f} s, {cold['megabytes']:.0f} MB of memory, {size:.0f} MB"
        f" on disk; second start {warm['first']:.2f} s; query {warm['median']:.0f} ms, 95th percentile"
        f" {warm['high']:.0f} ms, after a pause {warm['idle']:.0f} ms"
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--start"]:
        print(json.dumps(asyncio.run(start(Path(sys.argv[2])))))
    else:
        for count in sys.argv[1:] or ["2500", "5000", "10000"]:
            measure(int(count))
