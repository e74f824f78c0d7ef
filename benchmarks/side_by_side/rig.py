"""Starting the mock, and checking a piece of work against what it saw."""

import json
import os
import resource
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

FOLDER = Path(__file__).parents[1]


def isolate() -> None:
    """For this process and its children: no keys, proxies or telemetry, and enough sockets for 1,000 sessions."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "OTEL_", "LOGFIRE_", "KERNEL_APP_")) or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or a start would be timed compiling its imports.
    os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", PYDANTIC_AI_NO_BANNER="1")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 10_000 if hard < 0 else min(hard, 10_000)), hard))


@contextmanager
def mock_server() -> Iterator[str]:
    """The base URL of a mock that runs in a process of its own."""
    with subprocess.Popen([sys.executable, "-m", "side_by_side.mock"], cwd=FOLDER, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().decode().strip()
        finally:
            process.kill()


def reset(url: str, latency: float = 0) -> dict[str, Any]:
    return post(url, f"reset?latency={latency}")


def post(url: str, path: str, body: object = None) -> dict[str, Any]:
    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("POST", f"/v1/{path}", json.dumps(body))
        seen: dict[str, Any] = json.load(connection.getresponse())
    return seen


@contextmanager
def expecting(url: str, calls: int, *, spare: int = 0, latency: float = 0) -> Iterator[None]:
    """Fails unless the block makes that many model calls, or up to `spare` more."""
    reset(url, latency)
    yield
    if not calls <= (made := reset(url)["calls"]) <= calls + spare:
        raise AssertionError(f"expected {calls} model calls, but {made} were made")


def check(got: object, expected: object) -> None:
    if got != expected:
        raise AssertionError(f"expected {expected!r:.200}, but got {got!r:.200}")


def table(*rows: list[str]) -> str:
    """Markdown, with the first row as its header."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))
