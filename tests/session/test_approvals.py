"""Approval on a condition, with edited arguments, and only of what was shown."""

from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from kernel_app import ConfigError, Host, Prepared, ResumeError, Run, SequentialAgent, ToolError, tool
from kernel_app.testing import call, calls


@pytest.fixture
def refund(effects):
    def refund(order: str, amount: Annotated[int, Field(gt=0)] = 500, user: Annotated[str, Host()] = "") -> str:
        effects.append((order, amount))
        return "refunded"

    return refund


async def waits(scripted, clerk, function="refund", **arguments):
    scripted.play(call(function, **arguments))
    scripted.respond(lambda request: "Done.")
    return (await clerk.session().run("go", values={"user": "ann"})).reason == "awaiting_approval"


@pytest.mark.parametrize(("given", "expected"), [({"amount": 100}, False), ({"amount": "101"}, True), ({}, True)])
async def test_a_condition_or_a_rule_decides_by_the_arguments_as_they_will_run(
    scripted, chat_agent, refund, given, expected
):
    rule = {"function": "refund", "argument": "amount", "at_least": 101}
    assert await waits(scripted, chat_agent(plugins=[refund], approve=[rule]), order="1", **given) == expected
    marked = tool(approval=lambda amount: amount > 100)(refund)
    assert await waits(scripted, chat_agent(plugins=[marked]), order="1", **given) == expected


async def is_stranger(user, run):
    return user != "ann" or not run.request


@pytest.mark.parametrize(
    ("condition", "expected"), [(is_stranger, False), (lambda order: 1 / 0, True), (lambda: None, True)]
)
async def test_a_condition_that_cannot_be_decided_asks_a_person(scripted, chat_agent, refund, condition, expected):
    assert await waits(scripted, chat_agent(plugins=[tool(approval=condition)(refund)]), order="1") == expected


class Order(BaseModel):
    total: Decimal | None = None


@pytest.mark.parametrize(("total", "expected"), [("99.99", False), ("100.00", True), (None, True)])
async def test_a_rule_reaches_into_an_argument(scripted, chat_agent, total, expected):
    def buy(order: Order) -> None: ...

    clerk = chat_agent(plugins=[buy], approve=[{"function": "buy", "argument": "order.total", "at_least": 100}])
    assert await waits(scripted, clerk, "buy", order={"total": total}) == expected


async def test_a_misspelt_argument_is_found_before_any_model_call(chat_agent, refund):
    rule = {"function": "refund", "argument": "amont", "at_least": 1}
    with pytest.raises(ConfigError, match=r'no argument "amont"\. Did you mean "amount"'):
        await chat_agent(plugins=[refund], approve=[rule]).session().run("go")
    with pytest.raises(ConfigError, match='`approval` of "refund" cannot be given "amont"'):
        await chat_agent(plugins=[tool(approval=lambda amont: True)(refund)]).session().run("go")


async def test_the_log_and_the_model_have_the_edited_arguments(scripted, chat_agent, refund, effects, list_store):
    root = SequentialAgent(sub_agents=[chat_agent(plugins=[refund], approve=["refund"])])
    scripted.play(call("refund", order="7", amount=600), "Done.", "Done.", "Yes.")
    await root.session("s", store=(store := list_store())).run("go")
    result = await root.session("s", store=store).approve(arguments={"amount": "250"}, by="sue")
    decided, ran = (it for it in result.events if it.type in ("approval_decided", "tool_result"))
    assert (effects, decided.by, decided.edited, decided.time > 0) == ([("7", 250)], "sue", True, True)
    assert decided.arguments == ran.arguments == {"order": "7", "amount": 250}

    await (again := root.session("s", store=store.crashed_after(lambda it: it["type"] == "tool_result"))).resume()
    await again.run("Is it paid?")
    assert "make no further call" in scripted.requests[1].text
    assert [("250" in repr(it.messages), "600" in repr(it.messages)) for it in scripted.requests[1:]] == [
        (True, False)
    ] * 3


@pytest.mark.parametrize(
    "edit", [{"amount": -1}, {"amount": "lots"}, {"amont": 1}, {"user": "root"}, {"order": object()}]
)
async def test_a_bad_edit_is_refused_and_the_call_still_waits(scripted, chat_agent, refund, effects, edit):
    scripted.play(call("refund", order="7"), "Done.")
    await (session := chat_agent(plugins=[refund], approve=["refund"]).session()).run("go")
    before = len(session.events)
    with pytest.raises(ConfigError) as refused:
        await session.approve(arguments=edit)
    assert (refused.value.code, len(session.events), effects) == ("invalid_arguments", before, [])
    assert ((await session.approve()).reason, effects) == ("completed", [("7", 500)])


async def test_an_edit_goes_through_the_functions_own_check(scripted, chat_agent, refund, effects):
    def check(order):
        if order == "9":
            raise ToolError("There is no order 9.")
        return Prepared("Refund", {"order": order.zfill(3)})

    scripted.play(call("refund", order="7"), "Done.")
    await (session := chat_agent(plugins=[tool(approval=True, prepare=check)(refund)]).session()).run("go")
    with pytest.raises(ConfigError, match="still waits: There is no order 9"):
        await session.approve(arguments={"order": "9"})
    assert [it.arguments for it in session.pending] == [{"order": "007"}]
    await session.approve(arguments={"order": "8"})
    assert effects == [("008", 500)]


async def test_an_edit_must_name_its_call_when_several_wait(scripted, chat_agent, refund):
    scripted.play(calls(call("refund", order="1"), call("refund", order="2")))
    await (session := chat_agent(plugins=[refund], approve=["refund"]).session()).run("go")
    with pytest.raises(ConfigError, match="2 calls wait"):
        await session.approve(arguments={"amount": 1})


async def test_an_answer_with_no_id_is_only_for_the_calls_that_were_shown(
    scripted, chat_agent, refund, effects, list_store
):
    clerk, store = chat_agent(plugins=[refund], approve=["refund"]), list_store()
    scripted.play("Hello.", call("refund", order="1"), call("refund", order="2"))
    await (idle := clerk.session("s", store=store)).run("hi")
    await (first := clerk.session("s", store=store)).run("go")
    await clerk.session("s", store=store).approve()
    for stale in (first, first, idle):
        with pytest.raises(ResumeError):
            await stale.approve()
    assert effects == [("1", 500)]


async def test_a_new_message_says_which_call_it_dropped(scripted, chat_agent, refund, effects):
    scripted.play(call("refund", order="7"), "Noon.")
    await (session := chat_agent(plugins=[refund], approve=["refund"]).session()).run("go")
    streamed = [it async for it in session.stream("The time?") if it.type == "approval_dropped"]
    assert ([it.arguments for it in streamed], session.pending, effects) == ([{"order": "7"}], [], [])


async def test_a_function_can_delegate_to_an_agent_whose_call_waits(scripted, chat_agent, publisher, effects):
    async def relay(run: Run) -> str:
        return (await run.delegate(publisher, "Publish it")).text

    scripted.play(call("relay"), call("publish"), "It is out.", "Done.")
    await (session := chat_agent(plugins=[relay]).session()).run("go")
    assert ((await session.approve()).text, effects, scripted.requests[-1].last) == ("Done.", ["publish"], "It is out.")
