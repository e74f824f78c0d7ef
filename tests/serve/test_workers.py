"""`kernel-app serve --workers 2`, with each request sent to the worker that makes it hardest."""

import asyncio
import json
import os
import signal
from dataclasses import replace

import httpx
import psutil
import pytest
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client

from kernel_app.testing import Reply, call
from tests.serve.test_mcp_http import filling
from tests.store.fixtures import postgres_url as postgres_url

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

TEAM = """
name: A
agents:
  A: {instructions: Help., plugins: [MemoryPlugin], approve: [MemoryPlugin.Remember]}
"""
TOKEN = {"Authorization": "Bearer " + "t" * 16}
STUCK = Reply(deltas=[{"content": "Half"}, {"content": " a thought"}], pause=600)


class Workers:
    def __init__(self, server):
        self.server, self.process = server, server.app

    @property
    def all(self):
        children = psutil.Process(self.process.pid).children()
        return sorted(
            (it for it in children if "spawn_main" in " ".join(it.cmdline())), key=lambda it: it.create_time()
        )

    async def at(self, number):
        """A client whose one connection is to that worker, since the others were stopped while it was made."""
        others = [it for at, it in enumerate(self.all) if at != number]
        http = httpx.AsyncClient(base_url=self.server.url, headers=TOKEN, verify=False, trust_env=False, timeout=90)
        await self.server.closing.enter_async_context(http)
        for other in others:
            other.suspend()
        try:
            while any(it.status() != psutil.STATUS_STOPPED for it in others):
                await asyncio.sleep(0.005)
            await http.get("/page/icon.svg")
        finally:
            for other in others:
                other.resume()
        return replace(self.server, http=http)

    async def rpc(self, number, method, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return (await (await self.at(number)).http.post("/a2a/A", json=body, headers={"A2A-Version": "1.0"})).json()


@pytest.fixture
def start(serve_command, team_file, store_url, tmp_path_factory):
    async def started(*flags, store=store_url):
        env = {"KERNEL_APP_TOKENS": "t" * 16, "TMPDIR": str(started.temporary)}
        return Workers(await serve_command(team_file(TEAM), "--workers", 2, *flags, store=store, env=env))

    started.temporary = tmp_path_factory.mktemp("t")
    return started


async def data_of(response):
    async for line in response.aiter_lines():
        if line.startswith("data: "):
            yield json.loads(line[6:])


async def until(events, wanted):
    return await anext(it async for it in events if wanted(it))


@pytest.fixture(params=["store_url", "postgres_url"])
def store(request):
    return request.getfixturevalue(request.param)


async def test_all_works_whichever_worker_is_asked(store, start, scripted):
    workers = await start(store=store)
    for check in (follow_and_cancel, approve, go_on_from_a_response, follow_and_cancel_a_task, use_mcp):
        await check(workers, scripted)


async def follow_and_cancel(workers, scripted):
    """One stream, opened before any turn, gets the live text of turns at either worker, and no event twice."""
    scripted.play(STUCK, STUCK, STUCK)
    session, seen = await (await workers.at(0)).session(), []
    async with (await workers.at(1)).http.stream("GET", f"{session}/events") as response:
        events = (seen.append(it) or it async for it in data_of(response))
        for runner in (0, 1, 0):
            assert (await (await workers.at(runner)).say(session, wait=False)).status_code == 202
            assert (await until(events, lambda it: it["type"] == "text_delta"))["text"] == "Half"
            assert (await (await workers.at(1 - runner)).say(session)).status_code == 409
            cancelled = await (await workers.at(1 - runner)).post(session, "cancel")
            assert cancelled.json()["status"] == "cancelled"
            assert cancelled.headers["x-content-type-options"] == "nosniff"
            assert (await until(events, lambda it: it["type"] == "run_ended"))["reason"] == "cancelled"
    stored = [it["seq"] for it in seen if "seq" in it]
    assert (stored, len(seen) - len(stored)) == ([*range(1, len(stored) + 1)], 3)


async def approve(workers, scripted):
    scripted.play(call("MemoryPlugin-Remember", fact="Tea."), "Noted.")
    session = await (await workers.at(0)).session()
    [waiting] = (await (await workers.at(0)).say(session)).json()["pending"]
    done = await (await workers.at(1)).post(session, "approve", call=waiting["id"])
    assert done.json()["messages"][-1]["text"] == "Noted."
    assert (await (await workers.at(0)).post(session, "approve", call=waiting["id"])).status_code == 409


async def go_on_from_a_response(workers, scripted):
    scripted.play(*["Yes."] * 3)
    previous = None
    for number, text in enumerate("abc"):
        body = {"model": "A", "input": text, "previous_response_id": previous}
        previous = (await (await workers.at(number % 2)).http.post("/v1/responses", json=body)).json()["id"]
    assert [it["content"] for it in scripted.requests[-1].messages if it["role"] == "user"] == [*"abc"]


async def follow_and_cancel_a_task(workers, scripted):
    scripted.play(STUCK)
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "Go"}]}
    begun = await workers.rpc(0, "SendMessage", message=message, configuration={"returnImmediately": True})
    id = begun["result"]["task"]["id"]
    body = {"jsonrpc": "2.0", "id": 1, "method": "SubscribeToTask", "params": {"id": id}}
    async with (await workers.at(1)).http.stream("POST", "/a2a/A", json=body, headers={"A2A-Version": "1.0"}) as stream:
        await until(updates := data_of(stream), lambda it: "Half" in str(it))
        assert (await workers.rpc(1, "CancelTask", id=id))["result"]["status"]["state"] == "TASK_STATE_CANCELED"
        await until(updates, lambda it: "TASK_STATE_CANCELED" in str(it))


async def use_mcp(workers, scripted):
    class InTurn(httpx.AsyncBaseTransport):
        count, choosing = 0, asyncio.Lock()

        async def handle_async_request(self, request):
            async with self.choosing:
                self.count += 1
                server = await workers.at(self.count % 2)
            return await server.http.send(request, stream=True)

    scripted.play(call("MemoryPlugin-Remember", fact="Coffee."), "Noted too.")
    async with (
        httpx.AsyncClient(headers=TOKEN, transport=InTurn(), timeout=90) as http,
        streamable_http_client(f"{workers.server.url}/mcp", http_client=http) as (read, write, _),
        ClientSession(read, write, elicitation_callback=filling({"approve": True})) as client,
    ):
        await client.initialize()
        assert (await client.call_tool("A", {"message": "Remember"})).content[0].text == "Noted too."


async def test_a_killed_worker_frees_its_runs_and_is_replaced(start, scripted):
    scripted.play(STUCK, "Finished.", "Hello.")
    workers = await start("--max-runs", 1)
    session = await (await workers.at(0)).session()
    await (await workers.at(0)).say(session, wait=False)
    assert (await (await workers.at(1)).complete()).status_code == 429
    survivor, lost = await workers.at(1), workers.all[0]
    async with (await workers.at(1)).http.stream("GET", f"{session}/events") as response:
        await until(events := data_of(response), lambda it: it["type"] == "text_delta")
        lost.kill()
        assert [it async for it in events] == []
    while (await survivor.http.get(session)).json()["status"] != "interrupted":
        await asyncio.sleep(0.05)
    assert (await survivor.post(session, "resume")).json()["messages"][-1]["text"] == "Finished."
    while len(workers.all) < 2:
        await asyncio.sleep(0.05)
    assert (await (await workers.at(1)).complete()).json()["choices"][0]["message"]["content"] == "Hello."


@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM", "the supervisor is killed"])
async def test_stopping_ends_the_streams_and_every_worker(start, scripted, how):
    scripted.play(STUCK)
    workers = await start()
    session, processes = await (await workers.at(0)).session(), workers.all
    await (await workers.at(0)).say(session, wait=False)
    async with (await workers.at(1)).http.stream("GET", f"{session}/events") as response:
        await until(events := data_of(response), lambda it: it["type"] == "text_delta")
        if how == "Ctrl-C":
            os.killpg(workers.process.pid, signal.SIGINT)
        else:
            workers.process.send_signal(signal.SIGTERM if how == "SIGTERM" else signal.SIGKILL)
        assert [it async for it in events][-1]["reason"] == "cancelled"
    _, log = await workers.process.communicate()  # Its workers hold the pipe too.
    assert b"Traceback" not in log
    if how != "the supervisor is killed":
        assert (workers.process.returncode, [*start.temporary.iterdir()]) == (0, [])
        assert not any(it.is_running() for it in processes)
