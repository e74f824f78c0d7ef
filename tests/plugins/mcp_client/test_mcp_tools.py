import asyncio
import sys
import threading
from base64 import b64encode
from pathlib import Path

import pytest
from mcp.server.fastmcp import Context
from mcp.types import ToolAnnotations

from kernel_app import ConfigError, File, Secrets, ToolError
from kernel_app.testing import call
from kernel_app_plugins.mcp import McpPlugin
from kernel_app_plugins.mcp.results import tool_result

CHILD = {"command": sys.executable, "args": ["-S", str(Path(__file__).with_name("mcp_server.py"))]}


@pytest.mark.parametrize(
    ("texts", "data", "result"),
    [
        (["2 items"], {"items": ["a", "é"]}, '2 items\n{"items": ["a", "é"]}'),
        (['{\n "n": 1}'], {"n": 1}, '{\n "n": 1}'),
        (["Found:", '{"n": 1}'], {"n": 1}, 'Found:\n{"n": 1}'),
        (["5"], {"result": "5"}, "5"),
        (["1", "2"], {"result": [1, 2]}, "1\n2"),
        (["1"], {"result": [1, 2]}, '1\n{"result": [1, 2]}'),
        ([""], {"result": []}, {"result": []}),
        ([], None, ""),
    ],
)
def test_structured_content_is_given_beside_the_text_but_not_twice(texts, data, result):
    answer = {"content": [{"type": "text", "text": it} for it in texts], "structuredContent": data}

    assert tool_result(answer, Secrets()) == result


def test_images_audio_and_blobs_are_files():
    blob = {"uri": "file:///reports/q%201.csv", "blob": b64encode(b"key,tok-123456").decode()}
    media = [{"type": kind, "data": "AAE", "mimeType": f"{kind}/x"} for kind in ("image", "audio")]

    image, audio, report = tool_result(
        {"content": [*media, {"type": "resource", "resource": blob}]}, Secrets("tok-123456")
    )

    assert [(it.media_type, it.data) for it in (image, audio)] == [("image/x", b"\0\1"), ("audio/x", b"\0\1")]
    assert report == File("q 1.csv", "key,[hidden]")


def test_an_error_keeps_its_structured_content():
    with pytest.raises(ToolError, match="retry_after"):
        tool_result({"content": [], "structuredContent": {"retry_after": 3}, "isError": True}, Secrets())


async def test_a_result_that_does_not_fit_its_schema_or_the_protocol_is_still_a_result(team_with, use):
    assert (await use(team_with(S=CHILD), "S-create")).result == 'Created T-9\n{"type": "ticket"}'


async def test_a_message_past_the_limit_fails_its_call_alone(team_with, use):
    team = team_with(S=CHILD)

    assert "limit of 20,000,000 bytes" in (await use(team, "S-flood")).error
    assert (await use(team, "S-echo", text="back")).result == "back"


@pytest.mark.parametrize(("skip", "waiting"), [(False, ["wipe", "drop"]), (["wipe"], ["drop"]), (True, [])])
async def test_only_a_tool_that_says_it_is_destructive_needs_approval(app, skip, waiting):
    hints = {
        "wipe": ToolAnnotations(destructiveHint=True),
        "drop": ToolAnnotations(destructiveHint=True, readOnlyHint=False),
        "write": ToolAnnotations(readOnlyHint=False),
        "read": ToolAnnotations(destructiveHint=True, readOnlyHint=True),
        "plain": None,
    }
    for name, annotations in hints.items():
        app.add_tool(lambda: "Done", name, annotations=annotations)

    async with McpPlugin(url=app.url, skip_approval=skip) as tools:
        assert [it.title for it in tools if it.policy.approval] == waiting


async def test_a_destructive_tool_runs_after_a_yes(app, team_with, scripted):
    wiped = []
    app.add_tool(lambda: wiped.append(1), "wipe", annotations=ToolAnnotations(destructiveHint=True))
    scripted.play(call("S-wipe"), "Done.")
    session = team_with(S={"url": app.url}).session()

    assert ((await session.run("Go.")).reason, wiped) == ("awaiting_approval", [])
    await session.approve()
    assert wiped == [1]
    with pytest.raises(ConfigError, match='Did you mean "wipe"'):
        await team_with(S={"url": app.url, "skip_approval": ["wip"]}).prepare()


async def test_progress_notifications_are_progress_events(app, team_with, scripted):
    @app.tool()
    async def count(ctx: Context) -> str:
        await ctx.report_progress(1, 4, "Reading")
        await ctx.report_progress(2, 4)
        await ctx.report_progress(7)
        return "Counted"

    scripted.play(call("S-count"), "Done.")
    events = [it async for it in team_with(S={"url": app.url}).session().stream("Go.")]

    assert [(it.text, it.fraction) for it in events if it.type == "progress"] == [
        ("Reading", 0.25),
        ("2 of 4", 0.5),
        ("7", None),
    ]


async def test_a_call_that_times_out_is_cancelled_at_the_server(app, team_with, use):
    stopped = threading.Event()

    @app.tool()
    async def wait(seconds: float) -> str:
        try:
            return await asyncio.sleep(seconds, "Waited")
        finally:
            stopped.set()

    team = team_with(S={"url": app.url, "timeout": 0.5, "startup_timeout": 30})

    assert "No result within" in (await use(team, "S-wait", seconds=60)).error
    assert await asyncio.to_thread(stopped.wait, 5)
    assert (await use(team, "S-wait", seconds=0)).result == "Waited"


async def test_tools_are_listed_again_when_the_server_says_that_they_changed(team_with, use, scripted):
    team = team_with(S=CHILD)

    await use(team, "S-grow")

    assert "S-grown" not in scripted.requests[0].tools
    assert "S-grown" in scripted.requests[1].tools
    assert (await use(team, "S-grown")).result == "new"


async def test_resources_are_listed_and_read_unless_the_team_says_not(app, team_with, use):
    app.resource("notes://today", name="Today", description="What is\nplanned")(lambda: "Lunch at one.")
    app.resource("people://{name}", name="Person")(lambda name: f"{name} is in.")
    team = team_with(S={"url": app.url})

    assert (await use(team, "S-list_resources")).result.splitlines() == [
        "people://{name} | Person",
        "notes://today | Today | What is planned",
    ]
    assert (await use(team, "S-list_resources", containing="PERSON")).result == "people://{name} | Person"
    assert (await use(team, "S-read_resource", uri="notes://today")).result == "Lunch at one."
    assert (await use(team, "S-read_resource", uri="people://ann")).result == "ann is in."
    assert "Unknown resource" in (await use(team, "S-read_resource", uri="notes://never")).error
    with pytest.raises(ConfigError, match="offers no tools"):
        await team_with(S={"url": app.url, "resources": False}).prepare()
