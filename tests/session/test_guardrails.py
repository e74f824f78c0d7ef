"""A team's `on_input` and `on_output`."""

import json
import re
from decimal import Decimal
from typing import Literal

import pytest

from kernel_app import (
    AgentError,
    AgentGroupChat,
    Call,
    ConfigError,
    File,
    Message,
    ModelError,
    SequentialAgent,
    SqlStore,
    Team,
    ToolError,
    agent,
    load_team,
    to_content,
    tool,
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


def hide_numbers(text):
    return re.sub(r"\d{4} ?\d{4}", "[card]", text)


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_arguments_are_guarded_before_they_are_stored_shown_or_run(scripted, chat_agent, api):
    sent = []

    @tool(approval=True, prepare=lambda: "Mail the holder of 5555 6666")
    def mail(lines: list[str], fee: Decimal) -> None:
        sent.append((lines, fee))

    scripted.play(Reply(calls=[("mail", r'{"lines": ["Say \"hi\"\nto 1111\u00202222"], "fee": 19.90}')]), "ok")
    session = Team(chat_agent(plugins=[mail], service=scripted.service(api=api)), on_output=hide_numbers).session()
    assert (await session.run("go")).pending[0].preview == "Mail the holder of [card]"
    await session.approve()
    assert (sent, str(sent[0][1])) == ([(['Say "hi"\nto [card]'], Decimal("19.90"))], "19.90")
    assert not re.search(r"1111.{0,9}2222|5555 6666", stored(session) + str(scripted.requests[1].body))


@pytest.mark.parametrize("arguments", ["{'card': '1111 2222'}", '{"card": "1111 2222', '{"card": 11112222}'])
async def test_also_when_they_are_sloppy_cut_off_or_a_number(scripted, chat_agent, arguments):
    def charge(card: str) -> str:
        return card

    scripted.play(Reply(calls=[("charge", arguments)]), "ok")
    session = Team(chat_agent(plugins=[charge]), on_output=hide_numbers).session()
    await session.run("go")
    assert ("[card]" in stored(session), re.search("1111 ?2222", stored(session))) == (True, None)


async def test_a_guardrail_that_rewrites_everything_spares_names_choices_and_questions(scripted, chat_agent):
    def order(size: Literal["small", "large"], count: int) -> str:
        return f"{count} {size}"

    def quote(text):
        return f"> {text}"

    hand_over, ask = call("transfer_to_agent", agent_name="B"), call("ask_user", question="Size?")
    scripted.play(hand_over, ask, call("order", size="large", count=2), "ok")
    root = chat_agent(sub_agents=[chat_agent("B", plugins=[order], ask_user=True)])
    session = Team(root, on_input=quote, on_output=quote).session()
    assert (await session.run("go")).text == "> Size?"
    await session.run("big")
    assert [it.last for it in scripted.requests[2:]] == ["> big", "> 2 large"]


@pytest.mark.parametrize(
    ("outcome", "told"),
    [
        ("Paid with 3333 4444", "Paid with [card]"),
        ({"cards": ["3333 4444", 33334444], "total": 12.5}, '{"cards":["[card]","[card]"],"total":12.5}'),
        ({"3333 4444": 1, "3333 5555": 2}, '{"[card]":1,"[card]":2}'),
        ("." * 19_994 + "3333 4444", "." * 19_994 + "[card]"),
        (ToolError("3333 4444 has expired"), "[card] has expired"),
        ([File("cards.csv", "ann,3333 4444"), "Also 3333 4444"], "ann,[card]"),
    ],
    ids=["text", "data", "keys", "at the cut", "error", "file"],
)
async def test_what_a_function_gives_is_guarded_before_it_is_stored_or_sent(scripted, chat_agent, outcome, told):
    def look():
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    scripted.play(call("look"), "ok")
    session = Team(chat_agent(plugins=[look]), on_input=hide_numbers).session()
    files = (await session.run("go")).files
    assert told in scripted.requests[1].last
    assert not re.search("3333 ?4444", stored(session) + scripted.requests[1].text + str([it.data for it in files]))


async def test_a_result_that_a_guardrail_refuses_is_withheld_and_the_run_goes_on(scripted, chat_agent):
    def look() -> str:
        return "a secret"

    def refuse(text):
        assert "secret" not in text
        return text

    scripted.play(call("look"), "ok")
    session = Team(chat_agent(plugins=[look]), on_input=refuse).session()
    assert (await session.run("go")).text == "ok"
    assert ("withheld" in scripted.requests[1].last, "secret" in stored(session)) == (True, False)


async def test_history_that_comes_with_a_request_is_guarded(scripted, chat_agent):
    made = Call("c1", "look", '{"card": "1111 2222"}')
    history = [
        Message("system", "Her card is 1111 2222"),
        Message("user", "Look it up"),
        Message("assistant", "Looking for 1111 2222", "A", calls=[made]),
        Message("tool", "1111 2222 is valid", "A", answers=made),
        Message("assistant", "Yours is 1111 2222", "A"),
    ]
    scripted.play("ok")
    session = Team(chat_agent(), on_input=redact).session()
    await session.run([*map(to_content, history), "Thanks"])
    sent = str(scripted.requests[0].body)
    assert (sent.count("[card]"), "1111 2222" in sent + stored(session)) == (5, False)


async def test_a_function_can_be_kept_from_the_guardrails(scripted, chat_agent):
    @tool(guard_arguments=False, guard_result=False)
    def track(parcel: str) -> str:
        return f"{parcel} is in Oslo"

    scripted.play(call("track", parcel="1111 2222"), "ok")
    await Team(chat_agent(plugins=[track]), on_input=redact, on_output=redact).run("go")
    assert scripted.requests[1].last == "1111 2222 is in Oslo"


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
