import os
import sys
from contextlib import asynccontextmanager

import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client, types
from mcp.shared.memory import create_connected_server_and_client_session

from kernel_app import SqlStore, Team
from kernel_app.serve.mcp_server import TeamTool
from kernel_app.testing import Reply, call


@pytest.fixture
def connect(store_url):
    @asynccontextmanager
    async def connected(team, **options):
        async with (
            team,
            SqlStore(store_url) as store,
            create_connected_server_and_client_session(TeamTool(team, store).server, **options) as client,
        ):
            yield client

    return connected


async def test_the_command_speaks_mcp_over_stdio_without_the_serve_extra(scripted, team_file, store_url, tmp_path):
    (tmp_path / "noisy.py").write_text(
        "from semantic_kernel.functions import kernel_function\n"
        "class Noisy:\n"
        "    @kernel_function\n"
        "    def shout(self) -> str:\n"
        "        print('noise', end='', flush=True)\n"
        "        return 'done'\n"
    )
    team = team_file("""
        name: front desk
        description: Greets people.
        plugins: {Noisy: {type: "noisy.py:Noisy"}}
        agents: {A: {instructions: Help., plugins: [Noisy]}}
    """)
    scripted.play(call("Noisy-shout"), "Hello, Ann.", "Ann.")
    start = "import sys; sys.modules['fastapi'] = None; from kernel_app.cli import main; main()"
    words = ["-c", start, "mcp", str(team), "--model", "m", "--base-url", scripted.url, "--store", store_url]
    server = StdioServerParameters(command=sys.executable, args=words, env=dict(os.environ))
    with (tmp_path / "log").open("w") as log:
        async with stdio_client(server, log) as streams, ClientSession(*streams) as client:
            await client.initialize()
            (tool,) = (await client.list_tools()).tools
            first = await client.call_tool(tool.name, {"message": "I am Ann."})
            await client.call_tool(tool.name, {"message": "Who?", "session": first.structuredContent["session"]})
    assert (tool.name, tool.description, first.content[0].text) == ("front_desk", "Greets people.", "Hello, Ann.")
    assert "I am Ann." in scripted.requests[2].text
    assert "noise" in (tmp_path / "log").read_text()


async def test_speakers_are_named_and_progress_is_reported(connect, scripted, pair):
    scripted.play("A draft.", "Too short.")
    steps = []

    async def progress(done, total, message):
        steps.append(message)

    async with connect(pair) as client:
        result = await client.call_tool("pair", {"message": "Hi"}, progress_callback=progress)
    assert result.content[0].text == "**Writer:**\nA draft.\n\n**Critic:**\nToo short."
    assert steps == ["Writer asked the model", "Critic asked the model"]


async def test_mistakes_and_failures_are_tool_errors(connect, scripted, chat_agent, store_url):
    scripted.play("Private.", Reply("account 4711", status=500))
    team = Team(chat_agent())
    await team.session("mine", store=store_url).run("Hi")
    async with connect(team) as client:
        for name, arguments, said in [
            ("B", {"message": "Hi"}, 'no tool "B"'),
            ("A", {}, "'message' is a required"),
            ("A", {"message": " "}, "empty"),
            ("A", {"message": "Hi", "session": "mine"}, 'no session "mine"'),
            ("A", {"message": "Hi"}, "HTTP 500. The server's log"),
        ]:
            result = await client.call_tool(name, arguments)
            assert result.isError
            assert said in result.content[0].text


@pytest.mark.parametrize(
    ("action", "approve", "paid", "reason"),
    [
        ("accept", True, [("Bob", 5)], "completed"),
        ("accept", False, [], "completed"),
        ("decline", True, [], "completed"),
        ("cancel", True, [], "awaiting_approval"),
    ],
)
async def test_approval_is_asked_of_the_person(connect, scripted, payer, payments, action, approve, paid, reason):
    async def ask(context, request):
        assert '"amount": 5' in request.message
        return types.ElicitResult(action=action, content={"approve": approve})

    scripted.play(call("pay", to="Bob", amount=5), "Over.")
    async with connect(Team(payer), elicitation_callback=ask) as client:
        result = await client.call_tool("A", {"message": "Pay Bob"})
    assert (payments, result.structuredContent["reason"]) == (paid, reason)


async def test_a_client_that_cannot_ask_is_given_the_command(connect, scripted, payer, payments):
    scripted.play(call("pay", to="Bob", amount=5))
    async with connect(Team(payer)) as client:
        result = await client.call_tool("A", {"message": "Pay Bob"})
    assert f"kernel-app sessions approve {result.structuredContent['session']}" in result.content[0].text
    assert payments == []
