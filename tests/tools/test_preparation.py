import asyncio
import itertools
import sys
from datetime import date
from functools import partial
from typing import Annotated

import pytest
from semantic_kernel import Kernel

from kernel_app import ConfigError, File, Host, Prepared, Run, SqlStore, Tool, ToolError, tool
from kernel_app.testing import call, calls


class Rooms:
    def __init__(self):
        self.days, self.booked = itertools.count(1), []

    def check(self, room, day, hours):
        if room == "taken":
            raise ToolError("That room is taken.")
        resolved = date(2027, 3, next(self.days))
        return Prepared(f"Book {room} on {resolved} for {hours} h", {"day": resolved})

    @tool(approval=True, prepare=check)
    def book(self, room: str, day: str, hours: int = 1) -> str:
        self.booked.append((room, day))
        return "booked"


def paying(prepare, **options):
    @tool(approval=True, prepare=prepare, **options)
    def pay(amount: int) -> int:
        return amount

    return pay


def preview_of(outcome):
    return next(event.preview for event in outcome.session.events if event.type == "approval_needed")


async def test_the_arguments_that_were_shown_run_in_another_team_and_store(scripted, chat_agent, tmp_path):
    url, first, second = f"sqlite:///{tmp_path}/s.db", Rooms(), Rooms()
    second.days = itertools.count(20)
    scripted.play(call("Rooms-book", room="A", day="tomorrow"), "done")
    async with SqlStore(url) as store:
        [waiting] = (await chat_agent(plugins=[first]).session("s", store=store).run("go")).pending
    assert waiting.preview == "Book A on 2027-03-01 for 1 h"
    assert waiting.arguments == {"room": "A", "day": "2027-03-01"}
    async with SqlStore(url) as store:
        result = await chat_agent(plugins=[second]).session("s", store=store).approve()
    assert (first.booked, second.booked, next(second.days)) == ([], [("A", "2027-03-01")], 20)
    days = [it.arguments["day"] for it in result.events if hasattr(it, "arguments")]
    assert days == ["tomorrow", "2027-03-01", "2027-03-01", "2027-03-01"]


async def test_a_call_that_waited_before_its_function_had_a_check_runs_as_it_was_shown(scripted, chat_agent, tmp_path):
    scripted.play(call("pay", amount=5), "done")
    async with SqlStore(f"sqlite:///{tmp_path}/s.db") as store:
        await chat_agent(plugins=[paying(None)]).session("s", store=store).run("go")
        newer = chat_agent(plugins=[paying(lambda: Prepared("Pay 9", {"amount": 9}))])
        await newer.session("s", store=store).approve()
    assert scripted.requests[-1].last == "5"


async def test_a_refusal_goes_to_the_model_and_its_sibling_still_waits(scripted, chat_agent):
    scripted.play(calls(call("Rooms-book", room="taken", day="x"), call("Rooms-book", room="B", day="x")), "done")
    session = chat_agent(plugins=[Rooms()]).session()
    assert [it.arguments["room"] for it in (await session.run("go")).pending] == ["B"]
    await session.approve()
    assert "That room is taken." in scripted.requests[-1].messages[-2]["content"]


async def hangs():
    await asyncio.Event().wait()


async def cancels_itself():
    raise asyncio.CancelledError


async def exits():
    sys.exit()


async def attaches(run):
    await run.attach(File("draft.txt", "Not approved yet."))


async def asks_a_model(run):
    await run.ask("Is it fine?")


@pytest.mark.parametrize(
    ("prepare", "told"),
    [
        (lambda: 1 / 0, "failed (ZeroDivisionError)"),
        (exits, "failed (RuntimeError)"),
        (hangs, "took over 0.2 s"),
        (cancels_itself, "failed (CancelledError)"),
        (asks_a_model, "failed (ConfigError)"),
        (attaches, "failed (ConfigError)"),
        (lambda: {"amount": 1}, "failed (TypeError)"),
        (lambda: Prepared("", {"amount": "much"}), "failed (ValueError)"),
        (lambda: Prepared("", {"other": 1}), "failed (ValueError)"),
    ],
)
async def test_nobody_is_asked_when_the_check_fails(attempt, prepare, told):
    outcome = await attempt(paying(prepare, timeout=0.2), '{"amount": 5}')
    assert (outcome.waited, outcome.error) == (False, f"Not run: checking the call {told}.")


async def test_invalid_arguments_never_reach_the_check(attempt):
    outcome = await attempt(paying(lambda: 1 / 0), '{"amount": "much"}')
    assert outcome.error.startswith("Invalid arguments. amount")


async def test_a_cancel_during_the_check_leaves_no_call_in_doubt(scripted, chat_agent):
    entered, sent = asyncio.Event(), []

    async def check():
        if not entered.is_set():
            entered.set()
            await hangs()

    def send() -> None:
        sent.append(1)

    scripted.play(calls(call("send"), call("pay", amount=5)), "done")
    session = chat_agent(plugins=[send, paying(check)]).session()
    running = asyncio.create_task(session.run("go"))
    await entered.wait()
    assert "tool_call" not in [it.type for it in session.events]  # All that a crash would leave.
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)
    assert (await session.resume()).reason == "awaiting_approval"
    errors = [it.error for it in (await session.approve()).events if it.type == "tool_result"]
    assert (errors, sent, len(scripted.requests)) == ([None, None], [1], 2)


@pytest.mark.parametrize(("approve", "previews"), [(["pay"], ["Pay 5"]), ([], [])])
async def test_the_check_runs_only_where_a_person_is_asked(scripted, chat_agent, approve, previews):
    checked = []
    pay = tool(approval=False)(paying(lambda amount: checked.append(amount) or f"Pay {amount}"))
    scripted.play(call("pay", amount=5), "done")
    result = await chat_agent(plugins=[pay], approve=approve).session().run("go")
    assert ([it.preview for it in result.pending], len(checked)) == (previews, len(previews))


async def test_the_check_gets_bound_and_host_values_and_reads_the_state(attempt):
    def check(account, user, tier, region: Annotated[str, Host()], run: Run):
        run.state["cart"].append("dropped")
        return Prepared(f"{account} {user} {tier} {region} {run.state['cart'][0]}", {"user": user})

    @tool(approval=True, prepare=check)
    def refund(account: str, user: Annotated[str, Host()], tier: Annotated[str, Host()] = "basic") -> str:
        return user

    outcome = await attempt(partial(refund, "acc"), values={"user": "ann", "region": "eu"}, state={"cart": ["tea"]})
    assert (preview_of(outcome), outcome.result, any(outcome.logged)) == ("acc ann basic eu tea", "ann", False)
    assert outcome.session.state == {"cart": ["tea"]}
    unsupplied = await attempt(partial(refund, "acc"), values={"region": "eu"})
    assert (unsupplied.waited, unsupplied.error) == (False, 'The host application has not supplied "user".')


async def test_a_subclass_overrides_the_check_also_through_a_kernel_plugin(attempt):
    class Suites(Rooms):
        async def check(self, room):
            return f"Suite {room}"

    plugin = Kernel().add_plugin(Suites(), "Suites")
    assert preview_of(await attempt(plugin, '{"room": "A", "day": "x"}')) == "Suite A"


async def test_a_function_from_a_schema_is_prepared(attempt):
    async def send(arguments, run):
        return arguments

    def check(cc, urgent=False, **rest):
        return Prepared(f"{cc} {urgent}", {"to-address": rest["to-address"].lower()})

    schema = {"properties": {"to-address": {"type": "string"}, "cc": {}, "urgent": {"type": "boolean"}}}
    outcome = await attempt(
        Tool.from_schema("send", "", schema, send, approval=True, prepare=check), '{"to-address": "A"}'
    )
    assert (preview_of(outcome), outcome.result) == ("None False", {"to-address": "a"})


async def test_a_preview_is_one_short_line_that_cannot_act_on_a_screen(attempt):
    outcome = await attempt(paying(lambda: "Pay\n\n5 \x1b[2J\u202e" + "x" * 2000), '{"amount": 5}')
    assert (preview_of(outcome)[:20], len(preview_of(outcome))) == ("Pay 5 \\x1b[2J\\u202ex", 1000)


@pytest.mark.parametrize(("prepare", "said"), [(lambda amont: "", 'given "amont"'), ("check", "must be a function")])
def test_a_check_that_cannot_be_called_is_refused_at_load(prepare, said):
    with pytest.raises(ConfigError, match=said):
        Tool.from_function(paying(prepare))
