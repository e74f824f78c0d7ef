"""Holds many streamed completions open on `kernel-app serve`: `python benchmarks/serving.py [--streams 500]`.

A mock model, the server and the clients are three processes on loopback. Each client asks again as soon as it has
its answer. The same load is first sent straight to the mock, and the difference is the latency that we add. Each
token carries the time at which the mock sent it.

It also gives the server's CPU time for the reply of 1,000 chunks that `compare.py` has each framework stream.
"""

import argparse
import asyncio
import multiprocessing
import re
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median, quantiles

import aiohttp
import psutil
from side_by_side import work
from side_by_side.rig import mock_server

TOKENS = 100
SAMPLES = 10
REQUEST = {"model": "bench", "stream": True, "messages": [{"role": "user", "content": "Count to a hundred."}]}
STAMP = re.compile(rb'"content":"(\d+) "')
PIECE = re.compile(r'"(?:content|delta)":"([^"]*)"')


def run_mock(listener: socket.socket, rate: float) -> None:
    def event(delta: str, finish: str = "null") -> bytes:
        return chunk(f'{{"choices":[{{"index":0,"delta":{delta},"finish_reason":{finish}}}]}}')

    def chunk(data: str) -> bytes:
        return f"{len(data) + 8:x}\r\ndata: {data}\n\n\r\n".encode()

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                await reader.readexactly(int(re.findall(rb"(?i)content-length: (\d+)", head)[0]))
                writer.write(
                    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
                )
                for _ in range(TOKENS):
                    writer.write(event(f'{{"content":"{time.time_ns()} "}}'))
                    await asyncio.sleep(1 / rate)
                writer.write(event("{}", '"stop"') + chunk("[DONE]") + b"0\r\n\r\n")

    async def serve() -> None:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await (await asyncio.start_server(answer, sock=listener, backlog=2048)).serve_forever()

    asyncio.run(serve())


@contextmanager
def mock_model(rate: float) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        process = multiprocessing.Process(target=run_mock, args=(listener, rate), daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            process.terminate()


@contextmanager
def server(model_url: str, streams: int, workers: int = 1) -> Iterator[tuple[str, int]]:
    with tempfile.TemporaryDirectory() as folder:
        (team := Path(folder) / "bench.yaml").write_text("agents: {Counter: {instructions: Count.}}")
        flags = ["--port=0", "--model=mock", f"--base-url={model_url}", f"--store=sqlite:///{folder}/sessions.db"]
        command = [sys.executable, "-m", "kernel_app", "serve", str(team), f"--max-runs={max(streams, 512)}", *flags]
        command.append(f"--workers={workers}")
        log = Path(folder) / "log"
        with log.open("w") as errors, subprocess.Popen(command, stderr=errors) as process:
            try:
                while not (found := re.search(r"base URL: (\S+)\)", log.read_text())):
                    if process.poll() is not None:
                        sys.exit(log.read_text())
                    time.sleep(0.1)
                yield found[1], process.pid
            finally:
                process.terminate()


@dataclass
class Load:
    first_ms: list[float] = field(default_factory=list)
    token_ms: list[float] = field(default_factory=list)
    errors: Counter[str] = field(default_factory=Counter)
    memory_mb: list[float] = field(default_factory=list)
    work: list[tuple[float, int]] = field(default_factory=list)
    """The server's processor seconds and the tokens received, at each sample."""
    done: int = 0
    open: int = 0
    most_open: int = 0

    async def ask(self, http: aiohttp.ClientSession, url: str) -> None:
        asked, tokens, line = time.time_ns(), 0, b""
        async with http.post(f"{url}/chat/completions", json=REQUEST, raise_for_status=True) as response:
            self.open += 1
            self.most_open = max(self.most_open, self.open)
            try:
                async for read in response.content:
                    line = read.strip() or line
                    if stamp := STAMP.search(read):
                        times, since = (self.token_ms, int(stamp[1])) if tokens else (self.first_ms, asked)
                        times.append((time.time_ns() - since) / 1e6)
                        tokens += 1
            finally:
                self.open -= 1
        if tokens != TOKENS or line != b"data: [DONE]":
            raise ValueError("a stream was incomplete")
        self.done += 1


async def measure(url: str, streams: int, seconds: float, rate: float, pid: int | None = None) -> Load:
    """The clients start one by one over the length of an answer, so that requests arrive evenly."""
    load, ramp = Load(), TOKENS / rate if streams > 1 else 0
    end = time.monotonic() + ramp + seconds

    async def client(number: int) -> None:
        await asyncio.sleep(ramp * number / streams)
        while time.monotonic() < end:
            try:
                await load.ask(http, url)
            except (aiohttp.ClientError, TimeoutError, ValueError) as error:
                load.errors[f"{type(error).__name__}: {error}"[:100]] += 1
                await asyncio.sleep(1)

    async def watch() -> None:
        await asyncio.sleep(ramp)
        for _ in range(SAMPLES if pid else 0):
            await asyncio.sleep(seconds / SAMPLES)
            processes = [parent := psutil.Process(pid), *parent.children()]
            load.memory_mb.append(sum(it.memory_info().rss for it in processes) / 2**20)
            load.work.append((sum(map(cpu_seconds, processes)), len(load.token_ms)))

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        await asyncio.gather(watch(), *map(client, range(streams)))
    return load


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return float(times.user + times.system)


def serve_talkers(listener: socket.socket, model_url: str, store: str) -> None:
    """As the command serves, since only Python can give a team an `on_output`."""
    from kernel_app import ChatCompletionAgent, OpenAIChatService, Team, create_app
    from kernel_app.serve.listener import run_server
    from kernel_app.serve.pacing import new_event_loop

    def talker(name: str, on_output: Callable[[str], str] | None = None) -> Team:
        service = OpenAIChatService(work.TALKER, model_url, "unused")
        return Team(ChatCompletionAgent(name=name, instructions="Talk.", service=service), on_output=on_output)

    teams = [talker("plain"), talker("guarded", lambda text: text.replace("secret", "[hidden]"))]
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(run_server(create_app(teams, store=store), listener, lambda: None))


async def long_reply_ms(url: str, process: psutil.Process, path: str, team: str) -> float:
    """The median of five batches of twenty replies."""
    body = {"model": team, "stream": True, "input" if path == "responses" else "messages": REQUEST["messages"]}

    async def batch(count: int) -> float:
        before = cpu_seconds(process)
        for _ in range(count):
            async with http.post(f"{url}/v1/{path}", json=body, raise_for_status=True) as response:
                if "".join(PIECE.findall(await response.text())) != "word " * work.CHUNKS:
                    sys.exit("a long reply was incomplete")
        return (cpu_seconds(process) - before) / count * 1000

    async with aiohttp.ClientSession() as http:
        await batch(1)
        return median([await batch(20) for _ in range(5)])


def report_long_replies() -> None:
    from kernel_app.serve.listener import listen

    with (
        mock_server() as model,
        tempfile.TemporaryDirectory() as folder,
        listen("127.0.0.1", 0, protected=False) as (listener, url),
    ):
        process = multiprocessing.Process(target=serve_talkers, args=(listener, model, f"sqlite:///{folder}/s.db"))
        process.start()
        try:
            print(f"\n{f'CPU for {work.CHUNKS:,} chunks, ms':<26}{'plain':>8}{'on_output':>12}")
            for path in ("chat/completions", "responses"):
                runs = (long_reply_ms(url, psutil.Process(process.pid), path, it) for it in ("plain", "guarded"))
                plain, guarded = map(asyncio.run, runs)
                print(f"  {path:<24}{plain:8.1f}{guarded:12.1f}")
        finally:
            process.terminate()
            process.join()


def report(title: str, direct: Load, served: Load) -> None:
    print(f"\n{title}: {served.done:,} answers, {served.most_open} open at once, {served.errors.total()} errors")
    for error, times in (direct.errors + served.errors).items():
        print(f"  {times} x {error}")
    print(f"  {'ms':<24}{'direct':>8}{'served':>8}{'added':>8}")
    for name, field_name in (("first token", "first_ms"), ("each later token", "token_ms")):
        for percent in (50, 99):
            before, after = (
                quantiles(getattr(it, field_name), n=100, method="inclusive")[percent - 1] for it in (direct, served)
            )
            print(f"  {f'{name}, p{percent}':<24}{before:8.1f}{after:8.1f}{after - before:8.1f}")
    if served.memory_mb:
        print("  server memory over the run, MB:", " ".join(f"{it:.0f}" for it in served.memory_mb))
        seconds, tokens = (last - first for first, last in zip(served.work[0], served.work[-1], strict=True))
        print(f"  server processor time for each token: {seconds / tokens * 1e6:.0f} microseconds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=500)
    parser.add_argument("--seconds", type=float, default=60, help="how long the full load lasts")
    parser.add_argument("--rate", type=float, default=10, help="tokens a second in each stream")
    parser.add_argument("--workers", type=int, default=1, help="the server's processes under the full load")
    given = parser.parse_args()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(4 * given.streams + 100, hard % 2**63)), hard))
    with mock_model(1000) as model, server(model, 1) as (url, _):
        asyncio.run(measure(url, 1, 0.5, 1000))  # The first request imports and connects.
        report("1 stream", *(asyncio.run(measure(it, 1, 3, 1000)) for it in (model, url)))
    with mock_model(given.rate) as model, server(model, given.streams, given.workers) as (url, pid):
        asyncio.run(measure(url, 1, 0.1, given.rate))
        direct = asyncio.run(measure(model, given.streams, 1, given.rate))
        served = asyncio.run(measure(url, given.streams, given.seconds, given.rate, pid))
    report(f"{given.streams} streams of {given.rate:g} tokens a second, for {given.seconds:g} s", direct, served)
    report_long_replies()
    sys.exit(bool(served.errors))


if __name__ == "__main__":
    main()
