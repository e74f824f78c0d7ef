"""kernel-app small and ten times larger, through each interface: `python benchmarks/width.py`.

Each figure is the wall time of one request, or of all the sessions together, against a mock that answers at once.
Python keeps its sessions in memory, and the command and the sessions API keep theirs in SQLite. The command's time
includes starting its process; its many sessions are `kernel-app eval`'s. Answers and model calls are checked.
"""

import argparse
import asyncio
import json
import re
import subprocess
import sys
import tempfile
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import aiohttp
from side_by_side.rig import check, expecting, isolate, mock_server, table
from side_by_side.wide_teams import LOADS, Load

from kernel_app import Message, Session, Team, load_team, to_content

COMMAND = [sys.executable, "-m", "kernel_app"]
Job = Callable[[], Awaitable[Sequence[str]]]
"""The timed part, which returns each session's last reply."""


class Interfaces:
    """Each public method sets up one measurement of a load, and returns the part to time."""

    def __init__(self, load: Load, team: Team, store: str, http: aiohttp.ClientSession) -> None:
        self._load, self._team, self._store, self._http = load, team, store, http

    async def python(self) -> Job:
        sessions = [await self._filled(self._team.session()) for _ in range(self._load.sessions)]

        async def say(session: Session) -> str:
            return (await session.run(self._load.request)).text

        return lambda: asyncio.gather(*map(say, sessions))

    async def command(self) -> Job:
        load, source = self._load, self._team.source

        async def run(id: str) -> list[str]:
            lines = await _output("run", source, load.request, "--json", "--session", id, "--store", self._store)
            return [it["text"] for it in map(json.loads, lines.splitlines()) if it["type"] == "message"][-1:]

        async def evaluate(cases: Path) -> list[str]:
            report = await _output("eval", source, str(cases), "--json", "--concurrency", str(load.sessions))
            return [result["reply"] for result in json.loads(report)["results"]]

        if load.sessions == 1:
            return partial(run, (await self._filled(self._team.session(uuid.uuid4().hex, store=self._store))).id)
        cases = Path(source).with_suffix(".jsonl")
        cases.write_text(f"{json.dumps({'text': load.request, 'contains': load.reply})}\n" * load.sessions)
        return partial(evaluate, cases)

    async def sessions_api(self) -> Job:
        ids = [(await self._post("/v1/sessions", {"team": self._team.name}))["id"] for _ in range(self._load.sessions)]
        await self._filled(self._team.session(ids[0], store=self._store))

        async def say(id: str) -> str:
            view = await self._post(f"/v1/sessions/{id}/messages?wait=true", {"text": self._load.request})
            return str(view["messages"][-1]["text"])

        return lambda: asyncio.gather(*map(say, ids))

    async def completions(self) -> Job:
        messages = [{"role": it.role, "content": it.text} for it in self._history(self._load.history)]
        body = {"model": self._team.name, "messages": [*messages, {"role": "user", "content": self._load.request}]}

        async def say() -> str:
            return str((await self._post("/v1/chat/completions", body))["choices"][0]["message"]["content"])

        return lambda: asyncio.gather(*(say() for _ in range(self._load.sessions)))

    async def _filled(self, session: Session) -> Session:
        """The turn that brings the history in is its last four messages."""
        if self._load.history:
            await session.run([*map(to_content, self._history(self._load.history - 4)), self._load.request])
        return session

    def _history(self, size: int) -> list[Message]:
        return [
            Message("assistant", f"Answer {n}.", "Root") if n % 2 else Message("user", f"Ask {n}.") for n in range(size)
        ]

    async def _post(self, path: str, body: object) -> Any:
        async with self._http.post(path, json=body) as response:
            if not response.ok:
                raise AssertionError(f"{path}: HTTP {response.status}: {await response.text()}")
            return await response.json()


async def _output(*words: str) -> str:
    done = await asyncio.to_thread(subprocess.run, [*COMMAND, *words], capture_output=True, text=True)
    check((done.returncode, done.returncode and done.stderr), (0, 0))
    return done.stdout


@asynccontextmanager
async def served(files: Sequence[Path], store: str) -> AsyncIterator[aiohttp.ClientSession]:
    log = files[0].with_name("serve.log")
    flags = ["--port", "0", "--store", store, "--max-runs", "2000", "--max-messages", "20000"]
    with (
        log.open("w") as sink,
        subprocess.Popen([*COMMAND, "serve", *files, *flags], stdout=sink, stderr=sink) as server,
    ):
        try:
            while not (address := re.search(r"serving .* at (\S+) ", log.read_text())):
                check(server.poll() and log.read_text(), None)
                await asyncio.sleep(0.1)
            # The server drops idle connections, and one that is reused at that moment fails its request.
            connector = aiohttp.TCPConnector(limit=0, force_close=True)
            async with aiohttp.ClientSession(address[1], connector=connector) as http:
                yield http
        finally:
            server.terminate()


async def timed(prepare: Callable[[], Awaitable[Job]], load: Load, url: str, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        job = await prepare()
        with expecting(url, load.calls * load.sessions):
            started = perf_counter()
            replies = await job()
            times.append(perf_counter() - started)
        check([load.reply in reply for reply in replies], [True] * load.sessions)
    return median(times) * 1000


async def measure(kinds: Sequence[str], repeats: int, url: str, folder: Path) -> None:
    loads = {(kind, size): LOADS[kind][0](size) for kind in kinds for size in (LOADS[kind][1], 10 * LOADS[kind][1])}
    files = {key: load.write(folder / f"{key[0]}-{key[1]}.yaml", url) for key, load in loads.items()}
    store, figures = f"sqlite:///{folder}/sessions.db", dict[tuple[str, int], list[float]]()
    async with served(list(files.values()), store) as http:
        for key, load in loads.items():
            print(*key, file=sys.stderr)
            async with load_team(files[key]) as team:
                ways = Interfaces(load, team, store, http)
                every = ways.python, ways.command, ways.sessions_api, ways.completions
                figures[key] = [await timed(way, load, url, repeats) for way in every]
    rows = [
        [f"{size:,} → {10 * size:,} {kind}", *map(_growth, figures[kind, size], figures[kind, 10 * size])]
        for kind, size in list(loads)[::2]
    ]
    print(table(["Milliseconds", "Python", "command", "HTTP, sessions", "HTTP, completions"], *rows))


def _growth(small: float, large: float) -> str:
    return f"{small:,.1f} → {large:,.1f} (×{large / small:.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=LOADS, default=list(LOADS))
    parser.add_argument("--repeats", type=int, default=3, help="each figure is the median of this many")
    options = parser.parse_args()
    isolate()
    with mock_server() as url, tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(options.only, options.repeats, url, Path(folder)))


if __name__ == "__main__":
    main()
