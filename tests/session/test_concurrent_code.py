"""Custom agents whose own tasks sleep, time out, fail and share state, across a pause, a cancel or a crash."""

import asyncio
import random
import time
from dataclasses import dataclass

import pytest

from kernel_app import (
    ChatService,
    Kernel,
    Limits,
    ModelError,
    ModelReply,
    ResumeError,
    Run,
    Team,
    agent,
    events,
    tool,
)
from kernel_app.run import order
from kernel_app.testing import call


class Echo(ChatService):
    """Repeats the question, which may start with "slow" or be among those that are `down`."""

    asked: list[str]
    down: list[str]

    async def complete(self, request, on_text=None):
        self.asked.append(text := request.messages[-1].text)
        await asyncio.sleep(0.03 if text.startswith("slow") else 0)
        if text in self.down:
            self.down.remove(text)
            raise ModelError("down", 503)
        return ModelReply(text)


@pytest.fixture(autouse=True)
def _quick(monkeypatch, scripted):
    monkeypatch.setattr(order, "_PATIENCE", 0.1)
    scripted.respond(lambda request: "ok" if request.messages[-1]["role"] == "tool" else call(request.tools[0]))


@pytest.fixture
def echo():
    return Echo(ai_model_id="echo", asked=[], down=[])


@pytest.fixture
def team(echo, publisher):
    def make(speak, *members):
        root = agent(speak, sub_agents=[publisher, *members])
        return Team(root, kernel=Kernel(services=[echo]), limits=Limits(model_calls=10_000))

    return make


async def approved(session, **state):
    assert (await session.run("go", state=state)).reason == "awaiting_approval"
    return await session.approve()


async def failed(start):
    with pytest.raises(ModelError):
        await start


async def in_group(*jobs):
    async with asyncio.TaskGroup() as group:
        for job in jobs:
            group.create_task(job)


@pytest.mark.parametrize("kind", ["ask", "once", "delegate"])
async def test_a_step_that_was_given_up_just_before_a_pause_is_not_begun_again(team, publisher, echo, effects, kind):
    async def hang(_=None):
        effects.append("began")
        await asyncio.sleep(5 if len(effects) == 1 else 0)

    hanging = agent(hang)

    async def boss(run):
        step = run.ask("slow") if kind == "ask" else run.once(hang) if kind == "once" else run.delegate(hanging)
        try:
            await asyncio.wait_for(step, 0.02)
        except TimeoutError:
            await run.delegate(publisher)

    await approved(team(boss, hanging).session())
    assert (len(effects + echo.asked), effects[-1]) == (2, "publish")


async def test_a_task_may_ask_between_two_of_the_codes_own_steps(team, publisher, echo):
    async def boss(run):
        async def beside():
            await asyncio.sleep(0.01)
            return await run.ask("slow beside")

        first, task = run.ask("first"), asyncio.create_task(beside())
        await first
        await asyncio.sleep(waits.pop())
        replies = await run.ask("second"), await task
        await run.delegate(publisher)
        return [it.text for it in replies]

    waits = [0, 0.02]
    assert (await approved(team(boss).session())).text == '["second","slow beside"]'
    assert len(echo.asked) == 3


async def test_a_task_may_sleep_through_many_steps_of_another(team, publisher):
    async def boss(run):
        async def sleeper():
            await asyncio.sleep(0.3)
            await run.ask("awake")

        async def busy():
            for number in range(12):
                await run.ask(f"slow {number}")

        await asyncio.gather(sleeper(), busy())
        await run.delegate(publisher)

    assert (await approved(team(boss).session())).reason == "completed"


@pytest.mark.parametrize("end", ["pause", "cancel"])
async def test_a_failure_that_was_caught_around_a_task_group_leaves_no_cancel_behind(team, publisher, echo, end):
    async def boss(run):
        try:
            await in_group(run.ask("slow"), run.ask("broken"))
        except* ModelError:
            if end == "cancel":
                session.cancel()
        await run.delegate(publisher)

    echo.down.append("broken")
    session = team(boss).session()
    assert (await session.run("go")).reason == {"pause": "awaiting_approval", "cancel": "cancelled"}[end]
    assert asyncio.current_task().cancelling() == 0


async def test_nor_does_one_in_a_tool(chat_agent):
    async def fail():
        raise ValueError

    async def look():
        await in_group(fail())

    await chat_agent(plugins=[look]).session().run("go")
    assert asyncio.current_task().cancelling() == 0


@pytest.mark.parametrize("by", ["session", "task"])
async def test_a_run_that_cleaned_up_as_it_was_cancelled_can_be_resumed(team, echo, effects, by):
    async def boss(run):
        try:
            return [(await run.ask(it)).text for it in ("slow", "next")]
        finally:
            await run.once(effects.append, "released")

    session = team(boss).session()
    task = asyncio.create_task(session.run("go"))
    while not echo.asked:
        await asyncio.sleep(0)
    (session if by == "session" else task).cancel()
    await asyncio.wait([task])
    assert effects == ["released"]
    assert ((await session.resume()).text, effects) == ('["slow","next"]', ["released"])


async def test_a_filter_may_ask_a_model_while_a_question_passes(team, publisher, echo):
    async def boss(run):
        reply = await run.ask("question")
        await run.delegate(publisher)
        return reply.text

    checked = team(boss)

    @checked.kernel.filter("model_call")
    async def check(context, next):
        if context.request.messages[-1].text == "question":
            await context.run.ask("is it safe?")
        await next(context)

    assert ((await approved(checked.session())).text, echo.asked) == ("question", ["is it safe?", "question"])


async def test_what_a_step_came_to_when_it_was_tried_again_is_logged(team, publisher, effects):
    @tool(idempotent=True)
    def draw():
        effects.append("draw")
        if len(effects) == 1:
            raise ModelError("down", 503)
        return len(effects)

    async def boss(run):
        number = await run.once(draw)
        await run.delegate(publisher)
        return number

    await failed((session := team(boss).session()).run("go"))
    await session.resume()
    assert ((await session.approve()).text, effects) == ("2", ["draw", "draw", "publish"])


async def test_a_retry_under_a_timeout_in_a_task_counts_as_catching_the_failure(team, echo):
    async def boss(run):
        async def chain():
            try:
                return await asyncio.wait_for(run.ask("first"), 5)
            except ModelError:
                return await run.ask("fallback")

        async def last():
            await asyncio.sleep(0.02)
            await run.ask("last")

        return (await asyncio.gather(chain(), last()))[0].text

    echo.down += ["first", "last"]
    await failed((session := team(boss).session()).run("go"))
    assert (await session.resume()).text == "fallback"


@pytest.mark.parametrize("return_exceptions", [False, True])
async def test_failures_behind_a_semaphore_are_tried_again(team, publisher, echo, return_exceptions):
    async def boss(run):
        gate = asyncio.Semaphore(1)

        async def one(question):
            async with gate:
                return (await run.ask(question)).text

        outcomes = await asyncio.gather(*map(one, "abcd"), return_exceptions=return_exceptions)
        if errors := [it for it in outcomes if isinstance(it, Exception)]:
            raise errors[0]
        await run.delegate(publisher)
        return "".join(outcomes)

    echo.down += "ab"
    await failed((session := team(boss).session()).run("go"))
    await session.resume()
    assert ((await session.approve()).text, sorted(echo.asked)) == ("abcd", list("aabbcd"))


@dataclass
class Packed(events.Event):
    type = "shop.packed"
    item: str


async def test_each_task_logs_its_own_event_once(team, list_store):
    async def boss(run):
        async def pack(item, wait):
            await asyncio.sleep(wait)
            await run.emit(Packed(item))

        waits.reverse()
        await asyncio.gather(*map(pack, "ab", waits))

    waits, packers = [0.01, 0], team(boss)
    await packers.session("s", store=(store := list_store())).run("go")
    session = packers.session("s", store=store.crashed_after(lambda it: it["type"] == Packed.type))
    assert [it.item for it in (await session.resume()).events if isinstance(it, Packed)] == ["a", "b"]


async def test_a_task_that_says_what_varies_is_told_to_use_once(team, publisher, echo):
    async def boss(run):
        async def chain():
            await run.say(time.time())
            await run.ask("next")

        await asyncio.gather(chain())
        await run.delegate(publisher)

    with pytest.raises(ResumeError, match=r"a step in a task .* from run\.once"):
        await approved(team(boss).session())
    assert echo.asked == ["next"]


async def test_the_writes_of_a_delegation_that_waits_count_beside_its_siblings(team, publisher):
    @agent
    async def small(run):
        run.state["balance"] -= 1

    async def large(run):
        run.state["balance"] -= 50
        await run.ask("slow")
        await run.delegate(publisher)

    async def boss(run):
        await asyncio.gather(run.delegate(small), run.delegate(waiting))

    session = team(boss, small, waiting := agent(large)).session()
    await session.run("go", state={"balance": 100})
    assert (await session.approve()).state == {"balance": 49}


@pytest.mark.parametrize("seed", [pytest.param(it, marks=[pytest.mark.slow] * (it >= 2)) for it in range(30)])
async def test_every_write_of_tasks_and_their_steps_counts_once_after_any_crashes(team, list_store, monkeypatch, seed):
    monkeypatch.setattr(order, "_PATIENCE", 2)
    dice = random.Random(seed)
    chains = [dice.choices(["ask", "once", "delegate", "say", "nothing"], k=3) for _ in range(3)]

    async def jitter():
        for _ in range(random.choice([0, 1, 5, 60])):
            await asyncio.sleep(0)

    @tool(idempotent=True)
    async def count(run: Run, note):
        run.state["n"] += 1
        run.state["notes"].append(note)
        await jitter()

    @agent
    async def worker(run):
        await count(run, f"worker {run.state['topic']}")
        await run.say("counted")
        await jitter()
        return run.state["topic"]

    async def chain(run, name, kinds):
        for number, kind in enumerate(kinds):
            await count(run, topic := f"{name}{number}")
            if kind == "delegate":
                run.state["topic"] = topic
                assert (await run.delegate(worker)).text == topic
            elif kind != "nothing":
                await (run.once(count, run, f"once {topic}") if kind == "once" else getattr(run, kind)(topic))

    async def boss(run):
        await asyncio.gather(*(chain(run, *it) for it in zip("abc", chains, strict=True)))
        return run.state["n"]

    counters, store = team(boss, worker), list_store()
    whole = await counters.session("s", store=store).run("go", state={"n": 0, "notes": []})
    assert (
        whole.state["n"] == len(whole.state["notes"]) == 9 + sum(it in ("once", "delegate") for c in chains for it in c)
    )
    for kept in store.snapshots[:-1]:
        for _ in range(3):
            result = await counters.session("s", store=(again := list_store(kept))).resume()
            assert (result.text, result.state["n"]) == (whole.text, whole.state["n"])
            assert sorted(result.state["notes"]) == sorted(whole.state["notes"])
            kept = random.choice([kept, *again.snapshots[:-1]])
