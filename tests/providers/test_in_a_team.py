"""Anthropic, Gemini and Bedrock as a user meets them: through the command, a fallback and a saved history."""

import json
import re
from pathlib import Path

import pytest
from semantic_kernel.agents import ChatCompletionAgent as StockAgent
from semantic_kernel.contents import ChatHistory
from semantic_kernel.functions import kernel_function

from kernel_app import ChatCompletionAgent, ChatHistoryAgentThread, File, Team, tool
from kernel_app.testing import Reply, call

pytest.importorskip("pydantic_ai", reason="needs the anthropic, google and bedrock extras")

VARIABLES = {
    "anthropic": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    "google": ("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY"),
    "bedrock": ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_BEARER_TOKEN_BEDROCK"),
}
TOOLS = """
from kernel_app import tool

@tool(approval=True)
def pay() -> str:
    return "paid"
"""


class Shop:
    @kernel_function
    def stock(self) -> str:
        return "3 left"


@pytest.fixture
def payer(server, team_file, tmp_path, scripted, monkeypatch):
    """A file whose own model, like the environment's, is on the scripted server, which is to get nothing."""
    (tmp_path / "tools.py").write_text(TOOLS)
    server.respond(lambda asked: "Paid." if asked.after_result else call("tools-pay"))
    monkeypatch.setenv("OPENAI_BASE_URL", scripted.url)
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    model = {"name": "m", "api": "chat", "api_key": "file-key-0123456789", "settings": {"logprobs": True}}
    yield team_file(json.dumps({"models": {"default": model}, "agents": {"A": {"plugins": ["tools.py"]}}}))
    assert (scripted.requests, "file-key" in str(server.requests)) == ([], False)


@pytest.fixture
def variables(server, stand_ins, monkeypatch):
    for variable, value in zip(VARIABLES[server.type], (server.url, stand_ins.KEY), strict=True):
        monkeypatch.setenv(variable, value)


def test_the_manuals_example_runs(command, server, variables, team_file):
    page = (Path(__file__).parents[2] / "docs/models.md").read_text("utf-8")
    [example] = [it for it in re.findall(r"```yaml\n(.*?)```", page, re.S) if f"type: {server.type}," in it]
    server.play("Hello.")
    assert "Hello." in command("run", team_file(example), "Hi").out
    assert "8000" in str(server.requests[0].body)


@pytest.mark.parametrize("provider", ["anthropic", "bedrock"])
async def test_the_mark_for_the_cache_can_be_turned_off(start, connect, provider):
    server = start(provider, "Hello.")
    await ChatCompletionAgent(
        instructions="Be brief.", service=connect(server, settings={"cache": False})
    ).get_response("Hi")
    assert "cache" not in str(server.requests[0].body)


def test_a_typed_model_takes_its_own_variables_and_is_remembered(command, server, payer, stand_ins, variables):
    assert command("run", payer, "pay", "--session", "s", "--model", f"{server.type}:{server.name}").code == 3
    assert "Paid." in command("sessions", "approve", "s").out
    assert [stand_ins.KEY in str(it.headers) for it in server.requests] == [True, True]


def test_a_typed_model_at_an_address_keeps_both_when_only_the_name_changes(command, server, payer):
    flags = "--model", f"{server.type}:{server.name}", "--base-url", server.url
    assert command("run", payer, "pay", "--session", "s", *flags).code == 3
    assert command("sessions", "deny", "s").code == 0
    server.strict = False  # Its signatures are the first model's.
    assert command("run", payer, "again", "--session", "s", "--model", f"{server.name}-next").code == 3
    assert f"{server.name}-next" in server.requests[-1].path + str(server.requests[-1].body)


def test_a_typed_model_with_no_name_says_so(command, server, payer):
    refused = command("run", payer, "pay", "--model", f"{server.type}:")
    assert (refused.code, "name" in refused.err) == (2, True)


async def test_a_fallback_in_mid_turn_gets_no_reasoning(server, connect, scripted, stand_ins):
    server.play(call("Shop-stock"), Reply("down", status=503))
    scripted.play("There are 3.")
    clerk = ChatCompletionAgent(service=connect(server, fallback=[scripted.service()]), plugins=[Shop()])
    assert (await clerk.session().run("Tea?")).text == "There are 3."
    assert stand_ins.THOUGHT not in str(scripted.requests[0].body)


@pytest.mark.parametrize("kind", [ChatCompletionAgent, StockAgent])
@pytest.mark.parametrize("method", ["invoke", "invoke_stream"])
async def test_a_saved_history_keeps_the_signatures(server, connect, kind, method):
    """The stand-in refuses a call that comes back without its own."""
    server.play(call("Shop-stock"), "There are 3.", "Bye.")
    history = ChatHistory()
    for text in ("Tea?", "Thanks"):
        clerk = kind(name="Clerk", service=connect(server), plugins=[Shop()])
        history = ChatHistory.restore_chat_history(history.serialize())
        async for _ in getattr(clerk, method)(messages=text, thread=ChatHistoryAgentThread(history)):
            pass
    assert ("ignature" in str(server.requests[-1].body), "skip_thought" in str(server.requests[-1].body)) == (
        True,
        False,
    )
    assert history.messages[-1].content == "Bye."


@pytest.mark.filterwarnings("ignore:Model .* is deprecated")  # Its price is settled.
async def test_writing_to_claudes_cache_is_billed_at_its_own_price(start, connect):
    service = connect(start("anthropic", "Hi", name="claude-sonnet-4-5"))
    usage = (await Team(ChatCompletionAgent(service=service)).run("Hi")).usage
    assert usage.cost == pytest.approx((6 * 3 + 4 * 3.75 + 20 * 0.3 + 12 * 15) / 1e6)


async def test_files_go_in_and_a_returned_image_is_seen(server, connect, pdf):
    photo, chart = (File(f"{name}.png", b"\x89PNG\r\n\x1a\n" + name.encode() * 2) for name in ("photo", "chart"))
    files = [File("a.txt", "needle"), photo, File("a.pdf", pdf("Total: 42"))]
    server.play(call("draw"), "Done.")
    clerk = ChatCompletionAgent(name="A", service=connect(server), tools=[tool(name="draw")(lambda: chart)])
    result = await Team(clerk).run("Look.", files=files)
    sent = json.dumps(server.requests[-1].body).replace("-", "+").replace("_", "/")  # Google's base64 is for URLs.
    assert result.usage.model_calls == 2 and "needle" in sent and "Total: 42" not in sent
    assert all(it.url.partition(",")[2].rstrip("=") in sent for it in (*files[1:], chart))
