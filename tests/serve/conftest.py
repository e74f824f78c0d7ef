import asyncio
import json
import os
import re
import signal
import socket
import sys
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

import httpx
import openai
import pytest
import uvicorn

from kernel_app import SequentialAgent, Team, agent, create_app, tool
from kernel_app.run.retry import Retry


@dataclass
class Served:
    """An application on a loopback port, and a client of it."""

    app: object
    url: str
    http: httpx.AsyncClient
    closing: AsyncExitStack

    def openai(self, key="none"):
        client = openai.AsyncOpenAI(base_url=f"{self.url}/v1", api_key=key, http_client=openai.DefaultAioHttpClient())
        self.closing.push_async_callback(client.close)
        return client

    async def complete(self, text="Hi", *, headers=None, **fields):
        body = {"model": "A", "messages": [{"role": "user", "content": text}], **fields}
        return await self.http.post("/v1/chat/completions", json=body, headers=headers)

    async def session(self, **options):
        """The path of a new session."""
        return "/v1/sessions/" + (await self.http.post("/v1/sessions", **options)).json()["id"]

    async def say(self, session, text="Hi", *, wait=True, **fields):
        return await self.http.post(f"{session}/messages", json={"text": text, **fields}, params={"wait": wait})

    async def post(self, session, verb, *, wait=True, headers=None, **body):
        return await self.http.post(f"{session}/{verb}", json=body, params={"wait": wait}, headers=headers)

    async def events(self, session, until="run_ended", **options):
        """The events of one connection, up to the first of that type."""
        events, id = [], None
        async with self.http.stream("GET", f"{session}/events", **options) as response:
            async for line in response.aiter_lines():
                if line.startswith("id: "):
                    id = int(line[4:])
                elif line.startswith("data: "):
                    events.append(json.loads(line[6:]))
                    assert events[-1].get("seq") == id
                    if events[-1]["type"] == until:
                        break
                else:
                    id = None
        return events


@asynccontextmanager
async def _listening(app):
    with socket.create_server(("127.0.0.1", 0)) as bound:
        bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(app, log_config=None, lifespan="off", ws="none")
        config.load()
        server = uvicorn.Server(config)
        server.lifespan = config.lifespan_class(config)
        await server.startup([bound])
        try:
            yield f"http://127.0.0.1:{bound.getsockname()[1]}"
        finally:  # By hand, since uvicorn's own shutdown sleeps.
            server.servers[0].close()
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            await asyncio.gather(*server.server_state.tasks, return_exceptions=True)


@pytest.fixture
def store_url(tmp_path):
    return f"sqlite:///{tmp_path}/sessions.db"


@pytest.fixture
async def serve(store_url):
    """Serves agents or teams with no lifespan events, as when mounted. `wrap` makes a host application around them."""
    async with AsyncExitStack() as stack:

        async def start(*teams, wrap=lambda app: app, prefix="", **options):
            teams = [stack.push_async_exit(it if isinstance(it, Team) else Team(it)) for it in teams]
            app = create_app(teams, **{"store": store_url, **options})
            stack.push_async_callback(app.aclose)
            url = await stack.enter_async_context(_listening(wrap(app))) + prefix
            http = await stack.enter_async_context(
                httpx.AsyncClient(base_url=url, verify=False, trust_env=False, timeout=30)
            )
            return Served(app, url, http, stack)

        yield start


@pytest.fixture
def pair(chat_agent):
    return Team(SequentialAgent(name="pair", sub_agents=[chat_agent("Writer"), chat_agent("Critic")]))


@pytest.fixture
def payments():
    return []


@pytest.fixture
def payer(chat_agent, payments):
    """An agent whose one function, `pay`, needs approval."""

    @tool(prepare=lambda to, amount: f"Pay <b>{amount}</b> to {to}")
    def pay(to: str, amount: int) -> str:
        """Send money."""
        payments.append((to, amount))
        return "paid"

    return chat_agent(plugins=[pay], approve=["pay"])


@pytest.fixture
def two_questions():
    @agent
    async def A(run):
        return f"{await run.ask_user('Keep the backup?')}, {await run.ask_user('Delete the account?')}"

    return A


@pytest.fixture
def linguist(chat_agent, scripted):
    """Its one input is `language`, and it answers with its instructions."""
    scripted.respond(lambda request: request.system)
    return chat_agent(instructions="Speak {language}.")


@pytest.fixture
def flaky():
    """An agent that reports progress, and fails on its first try with a secret in the error."""
    tries = []

    @agent
    async def Flaky(run):
        await run.progress("Half way", 0.5)
        tries.append(1)
        if len(tries) == 1:
            raise RuntimeError("password=hunter2")
        await run.say("Done.")

    return Flaky.model_copy(update={"retry": Retry(times=1, backoff=0)})


@pytest.fixture
def eventually():
    async def wait_for(condition):
        async with asyncio.timeout(30):
            while not condition():
                await asyncio.sleep(0.005)

    return wait_for


@pytest.fixture
async def serve_command(scripted, store_url):
    """Starts `kernel-app serve` in a process of its own."""
    async with AsyncExitStack() as stack:

        async def end(process):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.communicate()

        async def start(*words, store=store_url, env=None):
            flags = ["--port", "0", "--model", "scripted", "--base-url", scripted.url, "--store", store]
            command = [sys.executable, "-m", "kernel_app", "serve", *map(str, words), *flags]
            process = await asyncio.create_subprocess_exec(
                *command, stderr=-1, env={**os.environ, **(env or {})}, start_new_session=True
            )
            stack.push_async_callback(end, process)
            said = await process.stderr.readuntil(b"OpenAI base URL")
            url = re.search(r"serving .* at (\S+)", said.decode())[1]
            http = await stack.enter_async_context(httpx.AsyncClient(base_url=url, trust_env=False, timeout=30))
            return Served(process, url, http, stack)

        yield start
