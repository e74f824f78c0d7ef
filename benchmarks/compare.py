"""kernel-app beside six other frameworks, on one mock model: `python benchmarks/compare.py`.

Each peer gets an environment of its own from PyPI, kept in the user's cache folder. Each measurement is a new process,
and fails unless the answers and the number of model calls are right. Prints Markdown. Runs on Linux and macOS.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from platformdirs import user_cache_path
from side_by_side.rig import FOLDER, check, isolate, mock_server, reset, table
from side_by_side.routes import SETS
from side_by_side.wide_teams import tools
from side_by_side.work import QUESTION

OURS, PLAIN, LIBRARY, BARE = "kernel-app", "no-guessing", "library", "bare-http"
CLIENT = "openai[aiohttp]==3.77.0"
PEERS = {
    "semantic-kernel": ["semantic-kernel==1.45.0"],
    "agent-framework": [
        "agent-framework-core==1.26.0",
        "agent-framework-openai==1.18.2",
        "agent-framework-orchestrations==1.4.2",
    ],
    "openai-agents": ["openai-agents==0.30.0"],
    "google-adk": ["google-adk[openai]==2.17.1"],
    "pydantic-ai": ["pydantic-ai-slim[openai]==2.85.0"],
    "langgraph": [
        "langgraph==1.3.6",
        "langchain==1.7.1",
        "langchain-openai==1.8.11",
        "langgraph-checkpoint-sqlite==3.2.0",
    ],
}
HEADINGS = {PLAIN: "kernel-app, `speculate` off", LIBRARY: "kernel-app as a library", BARE: "bare HTTP"}
Figures = dict[str, float]


@dataclass(frozen=True)
class Work:
    title: str
    frameworks: Sequence[str]
    rows: dict[str, str]
    rounds: int = 3
    """The frameworks take turns, and the median of each one's rounds counts."""


WORKS = {
    "waiting": Work(
        "Waiting, at 300 ms a model call, with `speculate` on",
        [OURS, PLAIN, *PEERS],
        {"review": "writer and reviewer, 6 turns (ms)"},
        rounds=1,
    ),
    "routing": Work(
        "The first word of a routed request, at 300 ms a model call, with `speculate` on",
        [OURS, PLAIN, *PEERS],
        {"routing-clinc": "100 requests of CLINC150 (ms)", "routing-xsid": "100 requests of xSID (ms)"},
        rounds=1,
    ),
    "cpu": Work(
        "CPU for one turn of one agent with ten tools",
        [OURS, *PEERS, BARE],
        {
            "turn": "one tool call and the answer (ms)",
            "history": "the same after 200 messages (ms)",
            "stream": "a stream of 1,000 chunks (ms)",
            "guarded": "the same, with `on_output` for kernel-app (ms)",
        },
    ),
    "responses": Work(
        "CPU for the same turns on the Responses API",
        [OURS, *PEERS],
        {"turn": "one tool call and the answer (ms)", "history": "the same after 200 messages (ms)"},
    ),
    "sessions": Work(
        "1,000 sessions at once, each one tool call and the answer, at 300 ms a model call, all on aiohttp",
        [OURS, *PEERS, BARE],
        {"throughput": "sessions a second (more is better)", "memory": "peak memory (MB)"},
    ),
    "stored": Work(
        "500 sessions stored in SQLite, 50 at once, each one tool call and the answer",
        [OURS, "openai-agents", "google-adk", "langgraph"],
        {"throughput": "sessions a second (more is better)"},
    ),
    "start": Work(
        "Starting",
        [OURS, LIBRARY, "semantic-kernel", "agent-framework", "langgraph"],
        {"start": "process to first request (ms)"},
        rounds=5,
    ),
}


def python_for(framework: str) -> Path:
    if framework not in PEERS:
        return Path(sys.executable)
    folder = user_cache_path("kernel-app") / "benchmarks" / framework
    python, stamp, wanted = folder / "bin/python", folder / "installed", [*PEERS[framework], CLIENT]
    if not stamp.exists() or stamp.read_text() != repr([sys.version, wanted]):
        print(f"installing {' '.join(wanted)} in {folder}", file=sys.stderr)
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True, stdout=sys.stderr)
        stamp.write_text(repr([sys.version, wanted]))
    return python


def in_process(python: Path, framework: str, work: str, *arguments: str) -> Figures:
    command = [str(python), "-m", "side_by_side.measure", f"with_{framework.replace('-', '_')}", work, *arguments]
    done = subprocess.run(command, cwd=FOLDER, capture_output=True, text=True, timeout=300, check=True)
    figures: Figures = json.loads(done.stdout.splitlines()[-1])
    return figures


def start_up(python: Path, framework: str, url: str) -> float:
    """kernel-app is started as its command, with a database that is there already. The others are programs."""
    with tempfile.TemporaryDirectory() as folder:
        team, store = tools(10).write(Path(folder, "team.yaml"), url), f"sqlite:///{folder}/sessions.db"
        command = [str(python), "-m", "kernel_app", "run", str(team), QUESTION, "--store", store]
        start: Callable[[], object] = partial(subprocess.run, command, capture_output=True, text=True, check=True)
        if framework == OURS:
            start()
        else:
            start = partial(in_process, python, OURS if framework == LIBRARY else framework, "start", url)
        reset(url)
        started = time.time()
        start()
    seen = reset(url)
    check(seen["calls"], 2)
    return float(seen["first"] - started) * 1000


def measure(python: Path, framework: str, work: str, url: str, data: Path | None) -> Figures:
    """Empty if it failed, which is reported."""
    print(f"{work}: {framework}", file=sys.stderr)
    try:
        if work == "start":
            return {"start": start_up(python, framework, url)}
        return in_process(python, framework, work, url, *([str(data)] if work == "routing" else []))
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        print(error, str(error.stderr or "")[-3000:], sep="\n", file=sys.stderr)
        return {}


def medians(rounds: Sequence[Figures]) -> Figures:
    return {key: median(figures[key] for figures in rounds) for key in rounds[0]} if all(rounds) else {}


def row(key: str, figures: dict[str, Figures]) -> list[str]:
    values = {name: it[key] for name, it in figures.items() if it}
    cells = [f"{values[name]:,.{1 if values[name] < 100 else 0}f}" if name in values else "failed" for name in figures]
    peers = [name for name in values if name in PEERS]
    if OURS not in values or not peers:
        return [*cells, ""]
    best = (max if key == "throughput" else min)(peers, key=values.__getitem__)
    return [*cells, f"{values[OURS] / values[best]:.2f} ({best})"]


def main() -> None:
    everyone = [OURS, PLAIN, LIBRARY, *PEERS, BARE]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKS, default=list(WORKS))
    parser.add_argument("--frameworks", nargs="+", choices=everyone, default=everyone)
    parser.add_argument(
        "--data", type=lambda it: Path(it).resolve(), help=f"the folder that holds {' and '.join(SETS)}"
    )
    options = parser.parse_args()
    if options.data and (absent := [name for name in SETS if not (options.data / name).is_dir()]):
        parser.error(f"{options.data} holds no {absent[0]}")
    if "routing" in options.only and not options.data:
        print("Routing is left out: it needs the public routing sets, whose folder is given with --data.")
        options.only.remove("routing")
    plan = {name: [it for it in WORKS[name].frameworks if it in options.frameworks] for name in options.only}
    pythons = {name: python_for(name) for names in plan.values() for name in names}
    isolate()
    print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, {os.cpu_count()} cores.")
    print("Peers:", ", ".join(it for name in pythons for it in PEERS.get(name, ())) or "none")
    failed = False
    with mock_server() as url:
        for name in filter(plan.get, plan):
            rounds = [
                {it: measure(pythons[it], it, name, url, options.data) for it in plan[name]}
                for _ in range(WORKS[name].rounds)
            ]
            figures = {framework: medians([each[framework] for each in rounds]) for framework in plan[name]}
            failed = failed or not all(figures.values())
            header = ["Work", *(HEADINGS.get(it, it) for it in figures), "kernel-app ÷ best peer"]
            rows = [[label, *row(key, figures)] for key, label in WORKS[name].rows.items()]
            print(f"\n### {WORKS[name].title}\n\n{table(header, *rows)}", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
