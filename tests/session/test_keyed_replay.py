"""Custom agents across a pause or a crash: each step comes to its own outcome, once."""

import asyncio
from dataclasses import dataclass
from functools import partial

import pytest

from kernel_app import (
    AgentError,
    ConfigError,
    Kernel,
    Limits,
    ModelError,
    ModelRateLimitError,
    ParallelAgent,
    ResumeError,
    Team,
    agent,
    events,
)
from kernel_app.run import order
from kernel_app.testing import Reply, call

CAPITALS = {"France?": Reply("Paris", delay=0.05), "Japan?": "Tokyo", "Peru?": "Lima"}


def model(request):
    if request.tools and request.messages[-1]["role"] != "tool":
        return call(request.tools[0])
    return CAPITALS.get(request.last) or CAPITALS.get(request.system) or f"{request.system} Done."


@pytest.fixture(autouse=True)
def _model(scripted):
    scripted.respond(model)


async def approved(root, **options):
    session = Team(root, **options).session()
    assert (await session.run("go")).reason == "awaiting_approval"
    return await session.approve()


async def test_concurrent_questions_each_get_their_own_answer(scripted, publisher):
    async def boss(run):
        france, japan = await asyncio.gather(run.ask("France?"), run.ask("Japan?"))
        await run.delegate(publisher)
        return f"{france.text} {japan.text}"

    assert (await approved(agent(boss, sub_agents=[publisher]))).text == "Paris Tokyo"
    assert len(scripted.requests) == 4


async def test_concurrent_delegations_each_get_their_own_reply_and_are_heard_in_the_order_asked(chat_agent, publisher):
    slow, quick = chat_agent("Slow", instructions="France?"), chat_agent("Quick", instructions="Japan?")

    async def boss(run):
        turns = await asyncio.gather(run.delegate(slow), run.delegate(quick))
        await run.delegate(publisher)
        return [*(it.text for it in turns), *(it.text for it in run.transcript.spoken()[1:3])]

    result = await approved(agent(boss, sub_agents=[slow, quick, publisher]))
    assert result.text == '["Paris","Tokyo","Paris","Tokyo"]'
    assert [it.name for it in result.messages] == ["Slow", "Quick", "Publisher", "boss"]


async def test_one_agent_delegated_to_twice_at_once_sees_the_state_of_each_moment(chat_agent, publisher):
    worker = chat_agent("Worker", instructions="{topic}")

    async def boss(run):
        async def about(topic, wait):
            await asyncio.sleep(wait)
            run.state["topic"] = topic
            return (await run.delegate(worker)).text

        waits.reverse()  # So the resumed run asks in the other order.
        answers = await asyncio.gather(*map(about, ["France?", "Japan?"], waits))
        await run.delegate(publisher)
        return answers

    waits = [0.01, 0]
    assert (await approved(agent(boss, sub_agents=[worker, publisher]))).text == '["Paris","Tokyo"]'


async def test_results_come_back_in_the_order_in_which_they_first_came(publisher):
    async def boss(run):
        order = [(await it).text for it in asyncio.as_completed([run.ask("France?"), run.ask("Japan?")])]
        done, pending = await asyncio.wait(
            [asyncio.create_task(run.ask(it)) for it in ("France?", "Peru?")], return_when=asyncio.FIRST_COMPLETED
        )
        pending.pop().cancel()
        await run.delegate(publisher)
        return [*order, done.pop().result().text]

    assert (await approved(agent(boss, sub_agents=[publisher]))).text == '["Tokyo","Paris","Lima"]'


@pytest.mark.parametrize("status", [503, 429])
async def test_a_caught_failure_is_met_again_and_its_retry_is_not_repeated(
    scripted, chat_agent, publisher, effects, status
):
    def send_email() -> str:
        effects.append("email")
        return "sent"

    worker, caught = chat_agent("Worker", plugins=[send_email]), []

    async def boss(run):
        try:
            await run.delegate(worker)
        except ModelError as error:
            caught.append((isinstance(error, ModelRateLimitError), error.status, error.agent, str(error)))
            await run.delegate(worker)
        await run.delegate(publisher)

    scripted.play(Reply("down", status=status))
    await approved(agent(boss, sub_agents=[worker, publisher]))
    assert effects == ["email", "publish"]
    assert caught[0] == caught[1]
    assert caught[0][:3] == (status == 429, status, "Worker")


async def test_a_resume_tries_again_only_the_failure_that_ended_the_run(scripted):
    async def boss(run):
        try:
            return (await run.ask("Japan?")).text
        except ModelError:
            return (await run.ask("Peru?")).text

    scripted.play(Reply("down", status=503), Reply("down", status=503))
    session = Team(agent(boss), kernel=kernel_on(scripted)).session()
    with pytest.raises(ModelError):
        await session.run("go")
    assert (await session.resume()).text == "Lima"


def kernel_on(scripted):
    return Kernel(services=[scripted.service()])


async def test_a_failure_in_one_of_two_chains_is_tried_again_though_the_other_went_on(scripted):
    async def boss(run):
        async def chain(*questions):
            return [(await run.ask(it)).text for it in questions]

        outcomes = await asyncio.gather(chain("Japan?"), chain("France?", "Peru?"), return_exceptions=True)
        if isinstance(outcomes[0], Exception):
            raise outcomes[0]
        return outcomes

    failures = [Reply("down", status=503)]
    scripted.respond(lambda request: failures.pop() if failures and request.last == "Japan?" else model(request))
    session = Team(agent(boss), kernel=kernel_on(scripted)).session()
    with pytest.raises(ModelError):
        await session.run("go")
    assert (await session.resume()).text == '[["Tokyo"],["Paris","Lima"]]'
    assert len(scripted.requests) == 4


async def test_a_delegation_that_timed_out_is_not_run_again(scripted, chat_agent, publisher):
    hanging = chat_agent("Hanging")

    async def boss(run):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(run.delegate(hanging), 0.2)
        await run.ask("Japan?")
        await run.delegate(publisher)

    scripted.play(Reply("late", delay=5))
    await approved(agent(boss, sub_agents=[hanging, publisher]))
    assert sum("Hanging" in it.system for it in scripted.requests) == 1


@pytest.mark.parametrize("blocking", [True, False])
async def test_a_side_effect_happens_once(publisher, effects, blocking):
    def charge(amount, *, card):
        effects.append(f"charge {amount} {card}")
        return {"receipt": len(effects)}

    async def charge_async(amount, *, card):
        return charge(amount, card=card)

    async def boss(run):
        receipt = await run.once(charge if blocking else charge_async, 10, card="visa")
        await run.once(lambda: run.state.update(charged=True))
        await run.delegate(publisher)
        return [receipt, run.state["charged"]]

    assert (await approved(agent(boss, sub_agents=[publisher]))).text == '[{"receipt":1},true]'
    assert effects == ["charge 10 visa", "publish"]


async def test_a_side_effect_that_raised_raises_the_same_again(publisher, effects):
    class DeclinedError(ValueError):
        def __init__(self, card, *, code):
            super().__init__(f"{card} was declined")
            self.code = code

    def charge():
        effects.append("charge")
        raise DeclinedError("visa", code=51)

    async def boss(run):
        try:
            await run.once(charge)
        except DeclinedError as error:
            await run.delegate(publisher)
            return f"{error} ({error.code})"

    assert (await approved(agent(boss, sub_agents=[publisher]))).text == "visa was declined (51)"
    assert effects == ["charge", "publish"]


async def test_a_side_effect_that_a_crash_interrupted_is_not_risked_again(list_store, effects):
    async def boss(run):
        await run.once(effects.append, "charge")

    await agent(boss).session("s", store=(store := list_store())).run("go")
    session = agent(boss).session("s", store=store.crashed_after(lambda it: it["type"] == "step_started"))
    for _ in range(2):
        with pytest.raises(AgentError, match="outcome is unknown") as failure:
            await session.resume()
    assert (failure.value.code, effects) == ("outcome_unknown", ["charge"])


@pytest.mark.parametrize(
    "then",
    [
        lambda run: run.ask("Peru?"),
        lambda run: run.once(print, "Japan?"),
        lambda run: run.delegate(run.agent.sub_agents[0]),
        lambda run: asyncio.create_task(in_a_task(run)),
    ],
    ids=["question", "side effect", "delegation", "in a task"],
)
async def test_another_request_under_a_logged_key_stops_the_run_and_cannot_be_caught(
    scripted, publisher, effects, monkeypatch, then
):
    monkeypatch.setattr(order, "_PATIENCE", 0.05)
    first = [lambda run: run.ask("Japan?")]

    async def boss(run):
        try:
            await first[-1](run)
        except Exception:
            effects.append("caught")
        await run.delegate(publisher)

    session = agent(boss, sub_agents=[publisher]).session()
    await session.run("go")
    first.append(then)
    with pytest.raises(ResumeError, match='step 1 of "boss" was "ask prompt"'):
        await session.approve()
    assert (effects, len(scripted.requests)) == ([], 2)
    first.pop()
    assert (await session.approve()).reason == "completed"


async def in_a_task(run):
    await run.ask("Peru?")


async def test_a_side_effect_with_other_arguments_is_refused(publisher, effects):
    amounts = [11, 10]

    async def boss(run):
        await run.once(partial(effects.append, amounts.pop()))
        await run.delegate(publisher)

    with pytest.raises(ResumeError, match="its input differs"):
        await approved(agent(boss, sub_agents=[publisher]))
    assert effects == [10]


async def test_a_side_effect_cannot_hold_steps_of_its_own():
    async def boss(run):
        await run.once(run.say, "hello")

    with pytest.raises(ConfigError, match=r"cannot itself use run\.say"):
        await agent(boss).session().run("go")


async def by_gather(*jobs):
    return await asyncio.gather(*jobs)


async def by_gather_with_exceptions(*jobs):
    return await asyncio.gather(*jobs, return_exceptions=True)


async def by_task_group(*jobs):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(job) for job in jobs]
    return [task.result() for task in tasks]


@pytest.mark.parametrize("together", [by_gather, by_gather_with_exceptions, by_task_group])
async def test_a_pause_passes_through_and_lets_what_runs_beside_it_finish(chat_agent, publisher, effects, together):
    async def send_email() -> str:
        await asyncio.sleep(0.05)
        effects.append("email")
        return "sent"

    mailer = chat_agent("Mailer", plugins=[send_email])

    async def boss(run):
        turns = await together(run.delegate(publisher), run.delegate(mailer), run.delegate(publisher))
        effects.append("went on")
        return [it.agent.name for it in turns]

    session, tasks = agent(boss, sub_agents=[publisher, mailer]).session(), asyncio.all_tasks()
    waiting = await session.run("go")
    assert (waiting.reason, len(waiting.pending), effects) == ("awaiting_approval", 2, ["email"])
    assert asyncio.all_tasks() == tasks
    assert len((await session.approve(waiting.pending[1].id)).pending) == 1
    assert (await session.approve()).text == '["Publisher","Mailer","Publisher"]'
    assert effects == ["email", "publish", "publish", "went on"]


@pytest.mark.parametrize("together", [by_gather, by_gather_with_exceptions, by_task_group])
async def test_a_limit_ends_the_run_from_inside_concurrent_steps(scripted, together):
    async def boss(run):
        return await together(*(run.ask("Japan?") for _ in range(5)))

    result = await Team(agent(boss), kernel=kernel_on(scripted), limits=Limits(model_calls=2)).run("go")
    assert (result.reason, len(scripted.requests)) == ("budget", 2)


async def test_a_failure_inside_a_task_group_is_the_runs_error(scripted):
    async def boss(run):
        await by_task_group(run.ask("Japan?"))

    scripted.play(Reply("down", status=503))
    with pytest.raises(ModelError) as failure:
        await Team(agent(boss), kernel=kernel_on(scripted)).run("go")
    end = failure.value.result.events[-1]
    assert (end.reason, end.status, end.agent) == ("error", 503, "boss")


async def test_a_pause_in_one_branch_does_not_interrupt_a_custom_agent_in_another(publisher, effects):
    async def worker(run):
        effects.append("began")
        await asyncio.sleep(0.1)
        return "finished"

    await approved(ParallelAgent(sub_agents=[publisher, agent(worker)]))
    assert effects == ["began", "publish"]


async def test_system_exit_in_a_tool_is_its_error_and_in_an_agent_the_runs(scripted, chat_agent):
    async def leave():
        raise SystemExit(3)

    assert (await chat_agent(plugins=[leave]).session().run("go")).reason == "completed"
    assert "The function failed" in scripted.requests[1].last

    async def boss(run):
        raise SystemExit(3)

    with pytest.raises(AgentError, match="SystemExit"):
        await agent(boss).session().run("go")


@dataclass
class Sold(events.Event):
    type = "shop.sold"
    item: str
    prices: tuple[int, ...] = ()


async def test_a_plugins_event_is_logged_once_and_opens_without_the_plugin(list_store, publisher):
    async def boss(run):
        await run.emit(Sold("tea", (3, 4)))
        await run.delegate(publisher)

    root, store = agent(boss, sub_agents=[publisher]), list_store()
    await root.session("s", store=store).run("go")
    await root.session("s", store=store).approve()
    [sold] = [it for it in await store.load("s") if isinstance(it, Sold)]
    assert (sold.item, sold.prices, sold.path) == ("tea", (3, 4), ("boss",))
    foreign = {**sold.to_dict(), "type": "other.thing"}
    assert (events.event_from_dict(foreign).type, events.event_from_dict(foreign).to_dict()) == ("other.thing", foreign)


def test_a_plugins_event_cannot_take_a_built_in_type():
    with pytest.raises(ConfigError, match="prefix of your own"):
        type("Fake", (events.Event,), {"type": "message"})
