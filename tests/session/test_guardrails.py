"""A team's `on_input` and `on_output`."""

import json
import re

import pytest
from semantic_kernel.functions import FunctionResult

from kernel_app import (
    AgentError,
    AgentGroupChat,
    ConfigError,
    Kernel,
    ModelError,
    SequentialAgent,
    SqlStore,
    Team,
    agent,
    load_team,
)
from kernel_app.testing import Reply, call
from kernel_app_strategies import Answered, KernelFunctionSelectionStrategy


def redact(text):
    return re.sub(r"\d{4} \d{4}", "[card]", text)


async def test_guardrails_run_before_anything_is_stored_titled_shown_or_sent(scripted, chat_agent, tmp_path):
    async def teller(run):
        for piece in ("Mine is 5555", " 6666\nok"):
            await run.show(piece)
        return "Mine is 5555 6666\nok"

    scripted.play("Yours is 3333 4444 I think.\nBye now", "fine")
    root = SequentialAgent(sub_agents=[chat_agent("A", output_key="k"), agent(teller), chat_agent("B")])
    async with SqlStore(f"sqlite:///{tmp_path}/s.db") as store:
        session = Team(root, on_input=redact, on_output=redact).session(store=store)
        events = [it async for it in session.stream("My card is 1111 2222")]
        assert (await store.info(session.id)).title == "My card is [card]"
    deltas = [it.text for it in events if it.type == "text_delta"]
    assert deltas == ["Yours is [card] I think.\n", "Bye now", "Mine is [card]\n", "ok", "fine"]
    everything = repr(
        [events, [it.body for it in scripted.requests], [it.read_bytes() for it in tmp_path.glob("s.db*")]]
    )
    assert not re.search("1111 2222|3333 4444|5555 6666", everything)


async def test_each_line_goes_through_the_guardrail_once_and_a_strategys_choice_not_at_all(scripted, chat_agent):
    async def quote(line):
        return f"> {line}"

    scripted.play("B", "one\n\ntwo")
    chat = AgentGroupChat([chat_agent("A"), chat_agent("B")], Answered(), KernelFunctionSelectionStrategy())
    [reply] = (await Team(chat, on_output=quote).run("go")).messages
    assert (reply.name, reply.content) == ("B", "> one\n\n> two")


async def test_what_was_held_back_when_a_reply_broke_off_is_not_stored(scripted, chat_agent):
    scripted.play(Reply("Hello\nYours is 3333", drop=True))
    session = Team(chat_agent(), on_output=redact).session()
    with pytest.raises(ModelError):
        await session.run("go")
    assert "3333" not in repr([getattr(it, name, "") for it in session.events for name in ("text", "reply")])


@pytest.mark.parametrize("which", ["on_input", "on_output"])
async def test_a_guardrail_that_raises_stops_the_text(scripted, chat_agent, which):
    def refuse(text):
        raise ValueError(text)

    scripted.play("a secret")
    session = Team(chat_agent(), **{which: refuse}).session()
    with pytest.raises(AgentError, match='guardrail "refuse" raised ValueError'):
        await session.run("a secret" if which == "on_input" else "go")
    assert "secret" not in repr(session.events)


def stored(session):
    return str([it.to_dict() for it in session.events])


async def test_what_a_strategy_says_beyond_its_choice_is_guarded(scripted, chat_agent):
    scripted.play("B, since the card is 1111 2222", "ok")
    chat = AgentGroupChat([chat_agent("A"), chat_agent("B")], Answered(), KernelFunctionSelectionStrategy())
    session = Team(chat, on_output=redact).session()
    assert [it.name for it in (await session.run("go")).messages] == ["B"]
    assert ("1111 2222" in stored(session), "the card is [card]" in stored(session)) == (False, True)


@pytest.mark.parametrize(
    "delta",
    [
        {"reasoning_content": "THOUGHT"},
        {"content": "<think>THOUGHT</think>"},
        {"reasoning_details": [{"type": "reasoning.text", "text": "THOUGHT", "signature": "s"}]},
    ],
)
@pytest.mark.parametrize(("thought", "kept"), [("It is 1111 2222", False), ("Look it up", True)])
async def test_a_thought_is_guarded_and_goes_back_only_unchanged(scripted, chat_agent, delta, thought, kept):
    def look() -> str:
        return "found"

    delta = json.loads(json.dumps(delta).replace("THOUGHT", thought))
    scripted.play(Reply(deltas=[delta, *call("look").stream(1)]), "ok")
    session = Team(chat_agent(plugins=[look]), on_output=redact).session()
    assert (await session.run("go")).text == "ok"
    assert (thought in stored(session), thought in str(scripted.requests[1].body)) == (kept, kept)
    assert redact(thought) in stored(session)


async def test_a_functions_result_is_guarded_by_a_filter_and_its_arguments_run_as_written(scripted, chat_agent):
    kernel, charged = Kernel(), []

    def charge(card: str) -> str:
        charged.append(card)
        return "Refunded to 3333 4444"

    @kernel.filter("function_invocation")
    async def hide(context, next):
        await next(context)
        context.result = FunctionResult(function=context.function.metadata, value=redact(str(context.result)))

    scripted.play(call("charge", card="1111 2222"), "ok")
    session = Team(chat_agent(plugins=[charge]), kernel=kernel, on_output=redact).session()
    await session.run("go")
    assert (charged, scripted.requests[1].last) == (["1111 2222"], "Refunded to [card]")
    assert "3333 4444" not in stored(session)


async def test_a_nested_teams_on_output_holds_for_its_agents_inside_the_outer_ones(scripted, chat_agent):
    scripted.respond(lambda request: "card 1111 2222")
    inner = Team(SequentialAgent(sub_agents=[chat_agent("In")]), on_output=redact)
    outer = Team(SequentialAgent(sub_agents=[inner, chat_agent("Out")]), on_output=str.upper)
    assert [it.content for it in (await outer.run("go")).messages] == ["CARD [CARD]", "CARD 1111 2222"]


async def test_also_when_that_team_is_called_as_a_function(scripted, chat_agent):
    scripted.play(call("In", request="go"), "card 1111 2222", "ok")
    session = chat_agent("Out", tools=[Team(chat_agent("In"), on_output=redact)]).session()
    await session.run("go")
    assert (scripted.requests[2].last, "1111 2222" in stored(session)) == ("card [card]", False)


def test_a_nested_team_cannot_lose_its_on_input(chat_agent):
    with pytest.raises(ConfigError, match="the outer team stores each message first"):
        SequentialAgent(sub_agents=[Team(chat_agent(), on_input=redact)])


async def test_a_team_from_a_file_can_be_given_guardrails(scripted, team_file):
    scripted.play("Yours is 3333 4444")
    team = load_team(team_file("agents: {A: {}}"), "m", scripted.url)
    team.on_input = team.on_output = redact
    assert ((await team.run("1111 2222")).text, scripted.requests[0].last) == ("Yours is [card]", "[card]")
