"""kernel-app small and ten times larger, through each interface: `python benchmarks/width.py`.

Each figure is the wall time of one request, or of all the sessions together, against a mock that answers at once.
Python and completions keep their sessions in memory, and the others in SQLite. The command's time includes starting
its process; its many sessions are `kernel-app eval`'s. Answers and model calls are checked.
"""

import argparse
import asyncio
import gc
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from statistics import median
from time import perf_counter

import aiohttp
from side_by_side.guarded import load_guarded
from side_by_side.interfaces import COMMAND, INTERFACES, Command, Rig, Talk, output
from side_by_side.rig import FOLDER, check, expecting, isolate, mock_server, table
from side_by_side.wide_teams import LOADS, Load

from kernel_app import load_team

TOKEN = secrets.token_hex(16)
ENOUGH = 0.7
"""The seconds after which a measurement is not repeated again."""


@asynccontextmanager
async def served(files: Sequence[Path], store: str, *, guarded: bool) -> AsyncIterator[aiohttp.ClientSession]:
    log = files[0].with_suffix(".log")
    flags = ["--port", "0", "--store", store, "--max-runs", "2000", "--max-messages", "20000"]
    start = [sys.executable, "-m", "side_by_side.guarded", store, TOKEN] if guarded else [*COMMAND, "serve", *flags]
    environment = {**os.environ, "KERNEL_APP_TOKENS": TOKEN}
    with (
        log.open("w") as sink,
        subprocess.Popen([*start, *files], stdout=sink, stderr=sink, cwd=FOLDER, env=environment) as server,
    ):
        try:
            while not (address := re.search(r"serving .* at (\S+)\s", log.read_text())):
                check(server.poll() and log.read_text(), None)
                await asyncio.sleep(0.1)
            # The server drops idle connections, and one that is reused at that moment fails its request.
            connector = aiohttp.TCPConnector(limit=0, force_close=True)
            headers = {"Authorization": f"Bearer {TOKEN}"}
            async with aiohttp.ClientSession(address[1], connector=connector, headers=headers) as http:
                yield http
        finally:
            server.terminate()


async def converse(talk: Talk) -> str:
    load = talk.load
    if load.forks:
        await talk.fork()
    reply = await talk.say(load.request, load.files)
    return await talk.approve() if load.approves else reply


async def evaluate(rig: Rig) -> list[str]:
    load, cases = rig.load, Path(rig.team.source).with_suffix(".jsonl")
    cases.write_text(f"{json.dumps({'text': load.request, 'contains': load.reply})}\n" * load.sessions)
    report = await output("eval", rig.team.source, str(cases), "--json", "--concurrency", str(load.sessions))
    return [result["reply"] for result in json.loads(report)["results"]]


async def timed(interface: type[Talk], rig: Rig, url: str, repeats: int) -> float | None:
    """Milliseconds, or None if the interface cannot do that work."""
    load, times = rig.load, list[float]()
    if any(getattr(load, it) for it in interface.lacks):
        return None
    while len(times) < repeats and sum(times) < ENOUGH:
        talks = [interface(rig) for _ in range(load.sessions)]
        await talks[0].open()
        await asyncio.gather(*(it.open() for it in talks[1:]))
        if load.history or load.sessions > 1:
            gc.collect()  # Or the collection that setting up has made due would be timed.
        with expecting(url, load.calls * load.sessions):
            started = perf_counter()
            replies = await (
                evaluate(rig) if talks[1:] and interface is Command else asyncio.gather(*map(converse, talks))
            )
            times.append(perf_counter() - started)
        check([reply for reply in replies if load.reply not in reply] or len(replies), load.sessions)
    return median(times) * 1000


async def measure(options: argparse.Namespace, url: str, folder: Path) -> None:
    sizes = [(kind, LOADS[kind][1] * times) for kind in options.only for times in (1, 10)]
    loads: Mapping[tuple[str, int], Load] = {(kind, size): LOADS[kind][0](size) for kind, size in sizes}
    files = {key: load.write(folder / f"{key[0]}-{key[1]}.yaml", url) for key, load in loads.items()}
    store, figures = f"sqlite:///{folder}/sessions.db", []
    async with AsyncExitStack() as servers:
        http = {}
        for guarded in {load.guarded for load in loads.values()}:
            own = [files[key] for key, load in loads.items() if load.guarded == guarded]
            http[guarded] = await servers.enter_async_context(served(own, store, guarded=guarded))
        for key, load in loads.items():
            print(*key, file=sys.stderr)
            async with (load_guarded if load.guarded else load_team)(files[key]) as team:
                rig = Rig(load, team, store, http[load.guarded])
                figures.append([await timed(INTERFACES[it], rig, url, options.repeats) for it in options.through])
    rows = [
        [f"{size:,} → {10 * size:,} {kind}", *map(_growth, small, large)]
        for (kind, size), small, large in zip(sizes[::2], figures[::2], figures[1::2], strict=True)
    ]
    print(table(["Milliseconds", *options.through], *rows))


def _growth(small: float | None, large: float | None) -> str:
    return f"{small:,.1f} → {large:,.1f} (×{large / small:.1f})" if small and large else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=LOADS, default=list(LOADS))
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    parser.add_argument("--repeats", type=int, default=3, help=f"the median of this many, or of all in {ENOUGH} s")
    options = parser.parse_args()
    isolate()
    with mock_server() as url, tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(options, url, Path(folder)))


if __name__ == "__main__":
    main()
