"""Function calls across a pause or a crash: their policy, and their writes to the state."""

import asyncio
import threading
import time
from functools import partial

import pytest

from kernel_app import ModelError, Run, agent, tool
from kernel_app.testing import call, calls


def pay_with(effects, **policy):
    @tool(**policy)
    def pay() -> str:
        effects.append("paid")
        return "paid"

    return pay


@pytest.mark.parametrize(
    ("then", "now"),
    [({}, {"approval": True}), ({}, {"idempotent": True}), ({"idempotent": True}, {})],
)
async def test_a_call_that_may_have_started_is_not_run_again_under_a_new_policy(
    scripted, chat_agent, list_store, effects, then, now
):
    scripted.play(call("pay"), "ok", "ok")
    await chat_agent(plugins=[pay_with(effects, **then)]).session("s", store=(store := list_store())).run("go")
    crashed = store.crashed_after(lambda it: it["type"] == "tool_call")
    result = await chat_agent(plugins=[pay_with(effects, **now)]).session("s", store=crashed).resume()
    assert (result.reason, effects) == ("completed", ["paid"])
    assert "outcome is unknown" in scripted.requests[-1].last


@pytest.mark.parametrize("idempotent", [True, False])
async def test_a_call_that_waits_still_waits_when_approval_is_no_longer_asked_for(
    scripted, chat_agent, list_store, effects, idempotent
):
    scripted.play(call("pay"), "ok")
    pay, store = pay_with(effects, idempotent=idempotent), list_store()
    await chat_agent(plugins=[pay], approve=["pay"]).session("s", store=store).run("go")
    session = chat_agent(plugins=[pay]).session("s", store=store)
    assert (await session.resume()).reason == "awaiting_approval"
    assert ((await session.deny()).reason, effects) == ("completed", [])


async def test_a_crash_as_a_call_is_logged_leaves_it_waiting_and_not_unknown(scripted, chat_agent, list_store, effects):
    scripted.play(call("pay"), "ok")
    desk, store = chat_agent(plugins=[pay_with(effects, approval=True)]), list_store()
    await desk.session("s", store=store).run("go")
    await desk.session("s", store=store.crashed_after(lambda it: it["type"] == "tool_call")).approve()
    assert effects == ["paid"]


async def take(amount: int, run: Run):
    run.state["balance"] -= amount


async def take_slowly(amount: int, run: Run):
    balance = run.state["balance"]
    await asyncio.sleep(0.001 * amount)
    run.state["balance"] = balance - amount


def take_in_a_thread(amount: int, run: Run):
    balance = run.state["balance"]
    time.sleep(0.001 * amount)
    run.state["balance"] = balance - amount


@pytest.mark.parametrize("function", [take, take_slowly, take_in_a_thread])
@pytest.mark.parametrize("approve", [[], ["small"], ["large"]])
async def test_two_calls_that_take_from_one_balance_both_count(scripted, chat_agent, function, approve):
    scripted.play(calls(call("small", amount=1), call("large", amount=50)), "ok")
    plugins = [tool(name=name)(partial(function)) for name in ("small", "large")]
    session = chat_agent(plugins=plugins, approve=approve).session(state={"balance": 100})
    result = await session.run("go")
    result = await session.approve() if approve else result
    assert result.state == {"balance": 49}


async def test_calls_see_each_others_writes_so_that_a_check_holds(scripted, chat_agent):
    async def withdraw(run: Run):
        if run.state["balance"] >= 60:
            run.state["balance"] -= 60
            await asyncio.sleep(0.01)

    scripted.play(calls(call("withdraw"), call("withdraw")), "ok")
    assert (await chat_agent(plugins=[withdraw]).session().run("go", state={"balance": 100})).state == {"balance": 40}


@pytest.mark.parametrize("start", [{"notes": ["old"]}, {}])
async def test_each_write_is_logged_once_with_its_own_calls_result(scripted, chat_agent, list_store, start):
    @tool(idempotent=True)
    async def note(text: str, run: Run):
        run.state.setdefault("notes", []).append(text)
        await asyncio.sleep(0.02 if text == "slow" else 0)

    scripted.play(calls(call("note", text="slow"), call("note", text="quick")), "ok", "ok")
    desk, store, old = chat_agent(plugins=[note]), list_store(), start.get("notes", [])
    assert (await desk.session("s", store=store).run("go", state=start)).state["notes"] == [*old, "slow", "quick"]
    session = desk.session("s", store=store.crashed_after(lambda it: it["type"] == "tool_result"))
    await session.refresh()
    assert session.state["notes"] == [*old, "quick"]
    assert (await session.resume()).state["notes"] == [*old, "quick", "slow"]


async def test_a_write_after_a_timeout_is_seen_by_nobody(scripted, chat_agent):
    go_on, wrote = threading.Event(), threading.Event()

    @tool(timeout=0.05)
    def late(run: Run):
        notes = run.state["notes"]
        go_on.wait(5)
        notes.append("late")
        run.state["late"] = True
        wrote.set()

    def look(run: Run):
        go_on.set()
        wrote.wait(5)
        return dict(run.state)

    scripted.play(call("late"), call("look"), "ok")
    result = await chat_agent(plugins=[late, look]).session().run("go", state={"notes": []})
    assert (scripted.requests[2].last, result.state) == ('{"notes":[]}', {"notes": []})


async def test_agents_that_are_called_at_once_both_count_in_the_state(scripted, chat_agent, list_store):
    def model(request):
        if request.messages[-1]["role"] == "tool":
            return "ok"
        if "Clerk" in request.tools:
            return calls(call("Clerk", request="1"), call("Clerk", request="50"))
        return call("take", amount=int(request.last))

    scripted.respond(model)
    boss, store = (
        chat_agent("Boss", tools=[chat_agent("Clerk", plugins=[tool(idempotent=True)(partial(take))])]),
        list_store(),
    )
    assert (await boss.session("s", store=store).run("go", state={"balance": 100})).state == {"balance": 49}
    for kept in store.snapshots[:-1]:
        assert (await boss.session("s", store=list_store(kept)).resume()).state == {"balance": 49}


async def test_code_that_sets_a_key_after_a_delegation_sets_exactly_that():
    @agent
    async def counter(run):
        run.state["n"] += 3

    @agent(sub_agents=[counter])
    async def boss(run):
        start, notes = run.state["n"], run.state["notes"]
        await run.delegate(counter)
        notes.append(run.state["n"])
        run.state["n"] = start

    assert (await boss.session().run("go", state={"n": 1, "notes": []})).state == {"n": 1, "notes": [4]}


@pytest.mark.parametrize(
    ("fields", "bad", "good"),
    [
        ({"output_schema": {"type": "object"}}, "words", ["{}"]),
        ({"tool_choice": "required"}, "words", [call("pay"), "{}"]),
        ({"tool_choice": "required"}, call("nothing"), [call("pay"), "{}"]),
        ({}, "", ["{}"]),
    ],
)
async def test_a_resume_asks_again_after_no_usable_reply(scripted, chat_agent, effects, fields, bad, good):
    scripted.play(*[bad] * 8, *good)
    session = chat_agent(plugins=[pay_with(effects)], **fields).session()
    for start in (lambda: session.run("go"), session.resume):
        with pytest.raises(ModelError, match="in 3 tries"):
            await start()
    assert (await session.resume()).text == "{}"
