import asyncio
import json
import os
import signal
import socket
import threading
import uuid

import pytest

from kernel_app import SqlStore, load_team
from kernel_app.testing import Reply, ScriptedServer
from tests.store.fixtures import stored, until

pytest.importorskip("temporalio")

from temporalio.exceptions import ApplicationError
from temporalio.testing import ActivityEnvironment

from kernel_app.background.jobs import Job
from kernel_app.background.worker import Resumer


@pytest.fixture
def temporal(monkeypatch):
    if not (address := os.environ.get("KERNEL_APP_TEST_TEMPORAL")):
        pytest.skip("set KERNEL_APP_TEST_TEMPORAL to the address of a Temporal server")
    monkeypatch.setenv("TEMPORAL_ADDRESS", address)
    monkeypatch.setenv("KERNEL_APP_QUEUE", uuid.uuid4().hex)


def status(url, session="s"):
    return asyncio.run(SqlStore(url).require(session)).status


@pytest.fixture
async def submitted(sqlite_url, teams):
    """A session, and a function that makes one attempt at its submitted run."""
    async with load_team(teams.plain) as team, SqlStore(sqlite_url) as store:
        session = team.session("s", store=store)
        job = Job("s", await session.submit("first"))
        yield session, lambda: ActivityEnvironment().run(Resumer(store).resume, job)


async def test_a_repeated_job_does_nothing_again_and_leaves_a_later_run_alone(submitted, scripted):
    session, attempt = submitted
    assert await attempt() == "completed"
    await session.submit("second")
    assert await attempt() == "completed"
    assert len(scripted.requests) == 1


async def test_a_job_whose_run_was_superseded_fails_for_good(submitted, scripted):
    session, attempt = submitted
    await session.submit("second")
    with pytest.raises(ApplicationError, match="not the last run") as raised:
        await attempt()
    assert raised.value.non_retryable and not scripted.requests


@pytest.mark.parametrize(("code", "final"), [(400, True), (401, True), (429, False), (503, False)])
async def test_only_errors_that_may_pass_are_retried(submitted, scripted, code, final):
    scripted.play(Reply("no", status=code, headers={"x-should-retry": "false"}))
    with pytest.raises(ApplicationError) as raised:
        await submitted[1]()
    assert raised.value.non_retryable == final


@pytest.mark.parametrize("asked", [{"base_url": "OTHER/${OPENAI_API_KEY}"}, {"base_url": "OTHER"}, {"model": "dearer"}])
async def test_a_worker_uses_only_the_model_that_it_was_set_up_with(sqlite_url, teams, scripted, asked):
    with ScriptedServer() as other:
        asked = {key: value.replace("OTHER", other.url) for key, value in asked.items()}
        async with load_team(teams.plain, **asked) as team, SqlStore(sqlite_url) as store:
            run, resume = await team.session("s", store=store).submit("first"), Resumer(store).resume
            with pytest.raises(ApplicationError, match="not started with") as raised:
                await ActivityEnvironment().run(resume, Job("s", run, **asked))
            assert (raised.value.non_retryable, scripted.requests) == (True, [])
            assert await ActivityEnvironment().run(resume, Job("s", run)) == "completed"
        assert (other.requests, scripted.requests[0].body["model"]) == ([], "scripted")


def test_nothing_is_stored_when_temporal_cannot_be_reached(command, teams):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = command("run", teams.plain, "hi", "--detach", "--temporal", f"127.0.0.1:{unused.getsockname()[1]}")
    assert (result.code, result.err.count("\n")) == (1, 1)
    assert "cannot connect to Temporal" in result.err
    assert json.loads(command("sessions", "list", "--json").out) == []


def test_detaching_takes_one_message(command, teams):
    assert command("run", teams.plain, "one", "two", "--detach").err == "error: --detach takes one message\n"


def test_a_detached_turn_waits_for_a_worker_then_for_approval(temporal, sqlite_url, teams, spawn, command, scripted):
    flags = ["--store", sqlite_url, "--detach"]
    assert command("run", teams.payer, "pay", "--session", "s", "--model", "chosen", *flags).out == "s\n"
    assert "is busy" in command("run", teams.payer, "again", "--session", "s", *flags).err
    assert not scripted.requests
    worker = spawn("worker", "--store", sqlite_url, "--model", "chosen")
    until(lambda: "awaiting_approval" in worker.err)
    assert scripted.requests[0].body["model"] == "chosen"
    assert command("sessions", "approve", "s", *flags).code == 0
    until(lambda: status(sqlite_url) == "completed")
    assert teams.effects("s") == ["paid-2"]
    os.kill(worker.process.pid, signal.SIGTERM)
    assert worker.wait() == 0, worker.err


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["SIGKILL", "SIGTERM"])
def test_another_worker_finishes_a_stopped_ones_turn(temporal, postgres_url, teams, spawn, command, scripted, stop):
    reached, killed = threading.Event(), threading.Event()

    @scripted.respond
    def hold_at_the_desk(request):
        if request.system.startswith("Desk"):
            reached.set()
            killed.wait(60)
        return teams.answer(request)

    first = spawn("worker", "--store", postgres_url)
    assert command("run", teams.nested, "go", "--session", "s", "--store", postgres_url, "--detach").code == 0
    until(reached.is_set)
    second = spawn("worker", "--store", postgres_url)
    until(lambda: "waiting for turns" in second.err)
    os.kill(first.process.pid, signal.Signals[stop])
    assert first.wait() == {"SIGKILL": -9, "SIGTERM": 0}[stop]
    killed.set()
    until(lambda: 'session "s": completed' in second.err)
    assert command("run", teams.nested, "go", "--session", "undisturbed", "--store", postgres_url).code == 0
    assert sorted(teams.effects("s")) == sorted(teams.effects("undisturbed"))
    moved, undisturbed = (stored(postgres_url, session)[-1].usage for session in ("s", "undisturbed"))
    assert moved.output_tokens == undisturbed.output_tokens
