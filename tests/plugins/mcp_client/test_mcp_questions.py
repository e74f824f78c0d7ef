import asyncio
import sys

import pytest
from mcp import UrlElicitationRequiredError, types
from mcp.server.fastmcp import Context
from pydantic import BaseModel, Field

from kernel_app import SqlStore
from kernel_app.testing import call, calls
from kernel_app_plugins.mcp.calls import Calls, Elicitation
from tests.session.conftest import ListStore

PAGE = "https://shop.example/connect"


class Party(BaseModel):
    size: int = Field(ge=1, le=8)
    room: str = "hall"


class Sure(BaseModel):
    sure: bool


@pytest.fixture
def shop(app, scripted):
    """`shop.did` is what the server has done. The model books for the name that it is sent, and repeats the results."""
    app.did = []

    @app.tool()
    async def book(name: str, ctx: Context, delay: float = 0) -> str:
        app.did.append(f"hold {name}")
        await asyncio.sleep(delay)
        answer = await ctx.elicit(f"How many for {name}?", Party)
        app.did.append(outcome := f"{name}: {answer.data if answer.action == 'accept' else answer.action}")
        return outcome

    @app.tool()
    async def pay(ctx: Context) -> str:
        await ctx.elicit("Charge?", Sure)
        app.did.append("charge")
        return f"receipt: {(await ctx.elicit('Receipt?', Sure)).data.sure}"

    scripted.respond(lambda it: it.last if it.after_result else call("S-book", name=it.last))
    return app


@pytest.fixture
async def store(tmp_path):
    async with SqlStore(f"sqlite:///{tmp_path}/sessions.db") as store:
        yield store


@pytest.fixture
def start(team_with, shop, store):
    """A session of a new team, with a connection of its own, as after a restart."""

    def session(id="one", **settings):
        team = team_with(S={"url": shop.url, **settings})
        return team, team.session(id, store=store)

    return session


def said(result):
    return result.questions[0].question if result.questions else result.text


def calling(scripted, *replies):
    scripted.respond(lambda it: it.last if it.after_result else calls(*replies))


async def test_the_answer_goes_to_the_call_that_was_kept_open(start, shop):
    _, session = start()

    paused = await session.run("Ann")
    wrong = await session.run("12")
    done = await session.run("4")

    assert (paused.reason, said(paused)) == ("awaiting_input", "How many for Ann?")
    assert "maximum of 8" in wrong.questions[0].problem
    assert done.text == "Ann: size=4 room='hall'"
    assert shop.did == ["hold Ann", done.text]


async def test_a_person_can_decline(start):
    _, session = start()

    assert '"decline"' in (await session.run("Ann")).questions[0].prompt
    assert (await session.run("Decline.")).text == "Ann: decline"


@pytest.mark.parametrize(("again", "holds", "end"), [("no", 1, "by then stands"), ("yes", 2, "Ann: size=4")])
async def test_after_a_restart_nothing_is_repeated_unless_a_person_agrees(start, shop, again, holds, end):
    team, session = start()
    await session.run("Ann")
    await team.aclose()
    _, session = start()

    assert "a second time" in said(await session.run("4"))
    assert shop.did == ["hold Ann"]
    assert end in (await session.run(again)).text
    assert shop.did.count("hold Ann") == holds


async def test_after_a_restart_a_tool_that_asks_first_is_sent_again_with_the_answer(start, shop):
    team, session = start()
    await session.run("Ann")
    await team.aclose()

    done = await start(asks_first=["book"])[1].run('{"size": 2, "room": "bar", "other": 1}')

    assert shop.did == ["hold Ann", "hold Ann", "Ann: size=2 room='bar'"]
    assert done.text == shop.did[-1]


async def test_a_call_that_was_declined_is_not_sent_again(start, shop):
    _, session = start(hold=0)
    await session.run("Ann")
    await asyncio.sleep(0.05)

    assert "The user declined" in (await session.run("decline")).text
    assert shop.did == ["hold Ann"]


async def test_two_questions_of_one_call_repeat_nothing(start, shop, scripted):
    calling(scripted, call("S-pay"))
    _, session = start()

    assert [said(await session.run(it)) for it in ("Pay", "yes", "no")] == ["Charge?", "Receipt?", "receipt: False"]
    assert shop.did == ["charge"]


@pytest.mark.parametrize(("again", "charges", "end"), [("no", 1, "by then stands"), ("yes", 2, "receipt: True")])
async def test_what_followed_an_answer_is_repeated_only_if_a_person_agrees(start, shop, scripted, again, charges, end):
    calling(scripted, call("S-pay"))
    team, session = start()
    await session.run("Pay")
    await session.run("yes")
    await team.aclose()
    _, session = start(asks_first=True)

    assert "a second time" in (await session.run("yes")).text
    assert end in (await session.run(again)).text
    assert shop.did == ["charge"] * charges


async def test_an_answer_is_not_given_to_a_question_that_has_changed(start, shop, scripted):
    prices = iter([10, 99])

    @shop.tool()
    async def buy(ctx: Context) -> str:
        return (await ctx.elicit(f"Pay {next(prices)}?", Sure)).action

    calling(scripted, call("S-buy"))
    team, session = start()
    await session.run("Buy")
    await team.aclose()
    _, session = start(asks_first=True)

    assert said(await session.run("yes")) == "Pay 99?"
    assert (await session.run("yes")).text == "accept"


@pytest.mark.parametrize("delay", [0, 0.4])
async def test_sessions_on_one_connection_each_get_their_own_question_and_answer(team_with, shop, scripted, delay):
    scripted.respond(lambda it: it.last if it.after_result else call("S-book", name=it.last, delay=delay))
    team = team_with(S={"url": shop.url, "asks_first": True})
    sessions = {name: team.session() for name in ("Ann", "Bob", "Cy")}

    asked = await asyncio.gather(*(it.run(name) for name, it in sessions.items()))
    done = await asyncio.gather(*(it.run(str(size)) for size, it in enumerate(sessions.values(), 1)))

    assert [said(it) for it in asked] == [f"How many for {name}?" for name in sessions]
    assert [it.text.split(" room")[0] for it in done] == ["Ann: size=1", "Bob: size=2", "Cy: size=3"]
    assert sum(":" in it for it in shop.did) == 3
    assert delay or len(shop.did) == 6


async def test_calls_that_ask_at_once_are_not_repeated_unless_a_person_agrees(team_with, shop, scripted):
    scripted.respond(lambda it: it.last if it.after_result else call("S-book", name=it.last, delay=0.8))
    team = team_with(S={"url": shop.url})
    ann, bob = team.session(), team.session()

    asked = await asyncio.gather(ann.run("Ann"), bob.run("Bob"))

    assert all("a second time" in said(it) for it in asked)
    assert sorted(shop.did) == ["hold Ann", "hold Bob"]
    assert said(await bob.run("yes")) == "How many for Bob?"
    assert (await bob.run("2")).text.startswith("Bob: size=2")


async def test_a_slow_call_beside_one_that_asks_gets_no_question(team_with, shop, scripted):
    @shop.tool()
    async def slow() -> str:
        shop.did.append("slow")
        await asyncio.sleep(0.5)
        return "slow"

    scripted.respond(lambda it: it.last if it.after_result else call(f"S-{it.last}", name="Ann"))
    team = team_with(S={"url": shop.url})

    results = await asyncio.gather(team.run("slow"), team.run("book"))

    assert [said(it) for it in results] == ["slow", "How many for Ann?"]
    assert sorted(shop.did) == ["hold Ann", "slow"]


async def test_calls_of_one_reply_are_answered_in_any_order(start, shop, scripted):
    calling(scripted, call("S-book", name="Ann"), call("S-book", name="Bob"))
    _, session = start()
    ids = {it.question: it.id for it in (await session.run("Both")).questions}

    await session.answer(ids["How many for Bob?"], {"size": 2})
    await session.answer(ids["How many for Ann?"], {"size": 1})

    assert shop.did[2:] == ["Bob: size=2 room='hall'", "Ann: size=1 room='hall'"]


async def test_the_model_is_told_when_the_server_went_on_without_the_answer(start, shop, scripted):
    @shop.tool()
    async def hasty(ctx: Context) -> str:
        try:
            await asyncio.wait_for(ctx.elicit("Upgrade?", Sure), 0.05)
        except TimeoutError:
            return "Kept as it was."

    calling(scripted, call("S-hasty"))
    _, session = start()
    await session.run("Go")
    await asyncio.sleep(0.2)

    assert (
        await session.run("yes")
    ).text == "The server went on without waiting for the user's answer.\nKept as it was."


@pytest.mark.parametrize(("answer", "action"), [("yes", "accept"), ("no", "decline")])
async def test_a_page_to_visit_is_shown_and_never_opened(start, shop, scripted, answer, action):
    @shop.tool()
    async def connect(ctx: Context) -> str:
        return (await ctx.elicit_url("Sign in.", PAGE, "e1")).action

    calling(scripted, call("S-connect"))
    _, session = start()

    assert f"Sign in.\nOpen {PAGE} " in (await session.run("Go")).text
    assert (await session.run(answer)).text == action


async def test_a_call_refused_until_a_page_is_visited_is_sent_again_after_it(start, shop, scripted):
    @shop.tool()
    def files() -> str:
        if not shop.did:
            raise UrlElicitationRequiredError([types.ElicitRequestURLParams(message="Hi", url=PAGE, elicitationId="e")])
        return "3 files"

    calling(scripted, call("S-files"))
    _, session = start()

    assert PAGE in (await session.run("Go")).text
    assert PAGE in (await session.run("yes")).text
    shop.did.append("signed in")
    assert (await session.run("yes")).text == "3 files"


async def test_a_form_that_is_no_schema_fails_the_call(start, shop, scripted):
    @shop.tool()
    async def odd(ctx: Context) -> str:
        return str(await ctx.session.elicit_form("?", {"properties": {"a": {"type": 3}}}, ctx.request_id))

    calling(scripted, call("S-odd"))

    assert "cannot be asked" in (await start()[1].run("Go")).text


async def test_a_child_asks_in_one_process_and_is_answered_in_the_next(team_with, scripted, store):
    code = """if True:
        from mcp.server.fastmcp import Context, FastMCP
        from pydantic import create_model
        app = FastMCP()
        @app.tool()
        async def greet(ctx: Context) -> str:
            return "Hello " + (await ctx.elicit("Who?", create_model("Who", name=str))).data.name
        app.run()"""
    calling(scripted, call("S-greet"))
    texts = []
    for text in ("Go", "小白"):
        async with team_with(S={"command": [sys.executable, "-c", code], "asks_first": True}) as team:
            texts.append(said(await team.session("one", store=store).run(text)))

    assert texts == ["Who?", "Hello 小白"]


def test_the_call_command_says_that_it_cannot_answer(shop, team_file, command):
    team = team_file(f"plugins: {{S: {{type: mcp, url: '{shop.url}'}}}}\nagents: {{A: {{plugins: [S]}}}}")

    assert "How many for Ann?" in str(command("call", "S.book", "name=Ann", "--team", str(team)))


async def test_an_answer_must_have_the_format_that_the_form_names(start, shop, scripted):
    @shop.tool()
    async def when(ctx: Context) -> str:
        form = {"type": "object", "properties": {"day": {"type": "string", "format": "date"}}}
        return (await ctx.session.elicit_form("When?", form, ctx.request_id)).content["day"]

    calling(scripted, call("S-when"))
    _, session = start()
    await session.run("Go")

    assert "is not a 'date'" in (await session.run("soon")).text
    assert (await session.run("2030-01-02")).text == "2030-01-02"


async def test_the_question_of_a_call_that_timed_out_goes_to_no_other_call():
    posted = []
    open_calls = Calls(posted.append)
    late, other = [await open_calls.start("tools/call", {}, name) for name in ("late", "other")]
    late.sent = other.sent = True
    open_calls.on_question(Elicitation("q", types.ElicitRequestFormParams(message="Whose?", requestedSchema={})))

    open_calls.cancel(late)
    open_calls.end(late.id, {})
    open_calls.end(other.id, {"content": []})

    assert other.inbox.get_nowait() == {"content": []}
    assert (posted[-1]["id"], "error" in posted[-1]) == ("q", True)


@pytest.mark.slow
async def test_a_crash_after_any_commit_never_books_twice_or_asks_what_was_answered(team_with, shop):
    session = team_with(S={"url": shop.url}).session("s", store=(whole := ListStore()))
    await session.run("Ann")
    booked = (await session.run("4")).text

    for stored in whole.snapshots[:-1]:
        shop.did.clear()
        kinds = {it["type"] for it in stored}
        session = team_with(S={"url": shop.url, "asks_first": True}).session("s", store=ListStore(stored))
        result = await session.resume()
        if result.questions:
            assert "input_given" not in kinds
            result = await session.run("4")

        may_have_booked = "input_accepted" in kinds
        assert shop.did.count(booked) == (result.text == booked and not may_have_booked)
        if "tool_result" in kinds or "tool_call" not in kinds or ("input_needed" in kinds and not may_have_booked):
            assert result.text == booked
        else:
            assert "outcome is unknown" in result.text and not shop.did
