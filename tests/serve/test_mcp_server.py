import os
import sys
from contextlib import asynccontextmanager

import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client, types
from mcp.shared.memory import create_connected_server_and_client_session

from kernel_app import HumanAgent, LoopAgent, ParallelAgent, SqlStore, Team, agent
from kernel_app.serve.mcp.tool import TeamTool
from kernel_app.serve.outcomes import SEE_LOG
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


@pytest.mark.slow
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


def person(*replies):
    """An elicitation callback that gives these replies in turn, and keeps what it was `asked`."""

    async def ask(context, request):
        ask.asked.append(request)
        reply = replies[min(len(ask.asked), len(replies)) - 1]
        return types.ElicitResult(
            **({"action": reply} if isinstance(reply, str) else {"action": "accept", "content": reply})
        )

    ask.asked = []
    return ask


def asker(**form):
    @agent
    async def A(run):
        await run.say(f"Got {await run.ask_user('Which?', **form)!r}.")

    return Team(A)


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


@pytest.mark.parametrize(
    ("form", "fields", "reply", "got"),
    [
        ({}, {"answer": "string"}, {"answer": "Red"}, "'Red'"),
        ({"schema": bool}, {"answer": "boolean"}, {"answer": False}, "False"),
        ({"schema": record(n={"type": "integer"})}, {"n": "integer"}, {"n": 0}, "{'n': 0}"),
        ({"schema": list[int]}, {"answer": "string"}, {"answer": "[1, 2]"}, "[1, 2]"),
    ],
)
async def test_a_question_is_a_form_of_plain_fields(connect, form, fields, reply, got):
    async with connect(asker(**form), elicitation_callback=(ask := person(reply))) as client:
        result = await client.call_tool("A", {"message": "Go"})
    assert {name: it["type"] for name, it in ask.asked[0].requestedSchema["properties"].items()} == fields
    assert result.content[0].text == f"Got {got}."


@pytest.mark.parametrize(
    ("replies", "forms", "reason"),
    [
        ([{"answer": "green"}, {"answer": "red"}], 2, "completed"),
        ([{"answer": "green"}], 3, "awaiting_input"),
        ([{}], 3, "awaiting_input"),
        (["cancel"], 1, "awaiting_input"),
        (["decline"], 1, "cancelled"),
    ],
)
async def test_a_question_is_put_again_left_or_declined(connect, replies, forms, reason):
    async with connect(asker(choices=["red", "blue"]), elicitation_callback=(ask := person(*replies))) as client:
        result = (await client.call_tool("A", {"message": "Go"})).structuredContent
    assert ask.asked[0].requestedSchema["properties"]["answer"]["enum"] == ["red", "blue"]
    assert (len(ask.asked), result["reason"], bool(result["questions"])) == (forms, reason, reason == "awaiting_input")


async def test_without_elicitation_the_next_call_answers_names_or_dismisses_a_question(connect):
    people = [HumanAgent(name=name, question=f"{name}?") for name in "LR"]
    async with connect(Team(ParallelAgent(name="A", sub_agents=people))) as client:

        async def send(message, **more):
            return (await client.call_tool("A", {"message": message, **more})).structuredContent

        first = await send("Go")
        assert "L asks: L?" in first["text"]
        session, right = first["session"], first["questions"][1]["id"]
        assert [it["agent"] for it in (await send("r", session=session, question=right))["questions"]] == ["L"]
        assert (await send("l", session=session))["text"] == "**L:**\nl\n\n**R:**\nr"
        waiting = await send("Again", session=session)
        fresh = await send("Something else", session=session, dismiss=True)
        assert (len(fresh["questions"]), fresh["run"] != waiting["run"]) == (2, True)
        assert (await client.call_tool("A", {"message": "r", "session": session, "question": right})).isError
        assert (await client.call_tool("A", {"message": "r", "dismiss": True})).isError


async def test_the_person_edits_a_call_and_is_told_of_a_bad_edit(connect, scripted, payer, payments, store_url):
    scripted.play(call("pay", to="Bob", amount=600), "Paid.")
    ask = person(*({"approve": True, "changes": it} for it in ("250", '{"amount": "lots"}', '{"amount": 250}')))
    async with connect(Team(payer), elicitation_callback=ask) as client:
        result = await client.call_tool("A", {"message": "Pay Bob"})
    assert ("JSON object" in ask.asked[1].message, "still waits" in ask.asked[2].message) == (True, True)
    assert payments == [("Bob", 250)]
    async with SqlStore(store_url) as store:
        events = await store.load(result.structuredContent["session"])
    assert [it.by for it in events if it.type == "approval_decided"] == ["mcp:mcp"]


async def test_a_dropped_call_is_told_and_a_fork_leaves_its_run_out(connect, scripted, payer):
    scripted.play(call("pay", to="Bob", amount=5), "Fine.", "Hello.", "Again.")
    async with connect(Team(payer)) as client:
        first = (await client.call_tool("A", {"message": "Pay Bob"})).structuredContent
        second = await client.call_tool("A", {"message": "Well?", "session": first["session"]})
        assert (second.structuredContent["dropped"], "dropped it" in second.content[0].text) == (["pay"], True)
        fork = await client.call_tool("A", {"message": "Hi", "session": first["session"], "fork_before": first["run"]})
        again = await client.call_tool("A", {"message": "More", "session": fork.structuredContent["session"]})
    assert again.structuredContent["session"] != first["session"]
    assert ("Hello." in scripted.requests[3].text, "Pay Bob" in scripted.requests[3].text) == (True, False)


async def test_progress_a_retry_and_a_loop_that_gave_up_are_reported(connect, flaky):
    steps = []

    async def progress(done, total, message):
        steps.append(message)

    loop = LoopAgent(name="A", sub_agents=[flaky], max_iterations=1, until={"state": "ok", "equals": True})
    async with connect(Team(loop, state={"ok": False})) as client:
        result = await client.call_tool("A", {"message": "Go"}, progress_callback=progress)
    assert steps[:2] == ["Flaky: Half way (50%)", 'Flaky tries again. The agent "Flaky" failed. ' + SEE_LOG]
    assert (result.structuredContent["exhausted"], "A gave up" in result.content[-1].text) == (["A"], True)


@pytest.mark.parametrize("arguments", [{}, {"message": 5}])
async def test_arguments_that_do_not_fit_are_refused_before_a_session_is_made(chat_agent, arguments):
    tool = TeamTool(Team(chat_agent()), store := SqlStore("sqlite://"))
    async with create_connected_server_and_client_session(tool.server) as client:
        result = await client.call_tool("A", arguments)
    assert result.isError and "Input validation error" in result.content[0].text
    assert not await store.sessions()
