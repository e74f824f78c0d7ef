"""Real databases, real processes and a team with side effects, for the tests of stored sessions."""

import asyncio
import json
import multiprocessing
import os
import runpy
import shutil
import time
import uuid
from pathlib import Path

import pytest
import sqlalchemy as sa

from kernel_app import SqlStore
from kernel_app.testing import Reply, call

DATA = Path(__file__).parent / "data"
_PRELOADED = """
    pytest kernel_app.cli kernel_app.store.teams kernel_app.builtins kernel_app.sk.openai_service
    openai.resources.chat aiohttp httpcore2 anyio._backends._asyncio alembic.command asyncpg
    sqlalchemy.dialects.sqlite sqlalchemy.dialects.postgresql
"""  # For speed alone: one that is missing is skipped.


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)
    return found


def stored(url, session):
    return asyncio.run(SqlStore(url).load(session))


async def administer(statement, database=None):
    import asyncpg

    connection = await asyncpg.connect(os.environ["KERNEL_APP_TEST_POSTGRES"], database=database)
    try:
        return await connection.fetch(statement)
    finally:
        await connection.close()


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/sessions.db"


@pytest.fixture
def postgres_url():
    """An empty database of the test's own."""
    if not (server := os.environ.get("KERNEL_APP_TEST_POSTGRES")):
        pytest.skip("set KERNEL_APP_TEST_POSTGRES to the URL of a PostgreSQL server")
    name = f"test_{uuid.uuid4().hex}"
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(administer(f"CREATE DATABASE {name}"))
        yield sa.make_url(server).set(database=name).render_as_string(hide_password=False)
        runner.run(administer(f"DROP DATABASE {name} WITH (FORCE)"))


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


class Command:
    def __init__(self, process, out, err):
        self.process, self._out, self._err = process, out, err

    @property
    def err(self):
        return self._err.read_text()

    @property
    def out(self):
        return self._out.read_text()

    @property
    def events(self):
        return [json.loads(line) for line in self.out.split("\n")[:-1]]

    def wait(self):
        self.process.join(120)
        return self.process.exitcode

    def kill(self):
        self.process.kill()
        return self.wait()


@pytest.fixture
def spawn(tmp_path):
    """Starts `kernel-app` as a process of its own, forked from one that has paid for the imports."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs fork")
    context, started = multiprocessing.get_context("forkserver"), []
    context.set_forkserver_preload(_PRELOADED.split())

    def start(*words, terminal=None, max_file_size=None):
        out, err = (tmp_path / f"{len(started)}.{name}" for name in ("out", "err"))
        out.touch(), err.touch()
        plan = {
            "words": [str(word) for word in words],
            "environment": dict(os.environ),
            "streams": [terminal] * 3 if terminal else [os.devnull, out, err],
            "max_file_size": max_file_size,
        }
        process = context.Process(target=runpy.run_path, args=(str(DATA.parent / "child.py"), {"plan": plan}))
        process.start()
        started.append(Command(process, out, err))
        return started[-1]

    yield start
    for command in started:
        command.kill()


class Teams:
    """The team files of `data`, on a model whose replies depend on the request alone."""

    def __init__(self, folder, scripted):
        self.nested, self.payer, self.plain = (folder / f"{name}.yaml" for name in ("nested", "payer", "plain"))
        self._ledger = folder / "ledger.txt"
        scripted.respond(self.answer)

    def effects(self, session):
        lines = self._ledger.read_text().splitlines() if self._ledger.exists() else []
        return [line.partition(" ")[2] for line in lines if line.startswith(f"{session} ")]

    @staticmethod
    def answer(request):
        agent, size = request.system.split()[0], len(request.messages)
        if request.messages[-1]["role"] == "tool" or not request.tools:
            return Reply(f"{agent} has read {size} messages", pause=0.001)
        if "Ledger-pay" in request.tools:
            return call("Ledger-pay", amount=size)
        if "Ledger-write" in request.tools:
            return call("Ledger-write", entry=f"{agent}-{size}")
        if "transfer_to_agent" in request.tools:
            return call("transfer_to_agent", agent_name="Specialist")
        return call(request.tools[0], request="help")


@pytest.fixture
def teams(tmp_path, scripted, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", scripted.url)
    monkeypatch.setenv("OPENAI_CHAT_MODEL_ID", "scripted")
    return Teams(shutil.copytree(DATA, tmp_path / "teams"), scripted)
