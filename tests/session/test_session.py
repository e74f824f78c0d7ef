import asyncio
import json

import pytest

from kernel_app import (
    ChatService,
    ConfigError,
    File,
    Kernel,
    Limits,
    LoopAgent,
    ModelError,
    ParallelAgent,
    ResumeError,
    SequentialAgent,
    SqlStore,
    Team,
    agent,
    events,
    tool,
)
from kernel_app.testing import Reply, call, calls


@pytest.fixture
def bank():
    class Bank:
        def __init__(self):
            self.paid = []

        @tool(approval=True)
        def pay(self, amount: int) -> str:
            self.paid.append(amount)
            return "paid"

        @tool
        def balance(self) -> int:
            return 100

    return Bank()


async def until_asked(scripted, count):
    while len(scripted.requests) < count:
        await asyncio.sleep(0.005)


async def test_events_carry_their_place_and_round_trip_through_json(scripted, chat_agent, bank):
    scripted.play(call("Bank-balance"), "It is 100")
    session = chat_agent(plugins=[bank], output_key="k").session("mine")
    seen = [event async for event in session.stream("go")]
    assert [it.type for it in seen if it.type != "model_call"] == [
        *("user_message", "tool_call", "tool_result", "text_delta", "text_delta", "text_delta"),
        *("message", "state", "run_ended"),
    ]
    assert {(it.session, it.run) for it in seen} == {("mine", seen[0].run)}
    assert [it.seq for it in seen if it.type != "text_delta"] == list(range(1, 9))
    assert [events.event_from_dict(json.loads(json.dumps(it.to_dict()))) for it in seen] == seen


async def test_a_failed_stream_ends_with_its_reason_and_then_raises(scripted, chat_agent):
    scripted.play(Reply("down", status=503))
    seen = []
    with pytest.raises(ModelError):
        async for event in chat_agent().session().stream("go"):
            seen.append(event)
    assert (seen[-1].reason, "HTTP 503" in seen[-1].error) == ("error", True)


@pytest.mark.parametrize("message", ["", "  \n", 42, "x" * 10_000_001], ids=["empty", "blank", "number", "huge"])
async def test_a_bad_message_is_refused_and_not_logged(chat_agent, message):
    session = chat_agent().session()
    with pytest.raises(ConfigError):
        await session.run(message)
    assert session.events == []


@pytest.mark.parametrize(("limits", "calls_made"), [(Limits(model_calls=7), 7), (Limits(tokens=100), 7)])
async def test_limits_hold_over_the_whole_tree(scripted, chat_agent, limits, calls_made):
    scripted.respond(lambda request: call("H", request="more") if "H" in request.tools else "ok")
    loop = LoopAgent(sub_agents=[chat_agent("Boss", tools=[chat_agent("H")])])
    result = await Team(loop, limits=limits).run("go")
    assert (result.reason, result.usage.model_calls, len(scripted.requests)) == ("budget", calls_made, calls_made)
    assert [it.type for it in result.events].count("tool_result") == 4


async def test_parallel_branches_cannot_pass_a_limit_together(scripted, chat_agent):
    scripted.respond(lambda request: "ok")
    fan = ParallelAgent(sub_agents=[chat_agent(f"A{number}") for number in range(9)])
    result = await Team(fan, limits=Limits(model_calls=4)).run("go")
    assert (result.reason, len(result.messages), len(scripted.requests)) == ("budget", 4, 4)


async def test_the_deadline_ends_a_run_that_waits(scripted, chat_agent):
    scripted.play(Reply("late", delay=30))
    result = await Team(chat_agent(), limits=Limits(seconds=0.2)).run("go")
    assert (result.reason, result.detail) == ("budget", "the run reached its limit of seconds: 0.2")


@pytest.mark.parametrize("how", ["task", "session", "stream"])
async def test_cancelling_leaves_no_task_and_marks_the_interrupted_call(scripted, chat_agent, how):
    started = asyncio.Event()

    async def forever():
        started.set()
        await asyncio.Event().wait()

    scripted.respond(lambda request: call("forever") if request.tools else Reply("late", delay=30))
    session = ParallelAgent(sub_agents=[chat_agent("A", plugins=[forever]), chat_agent("B")]).session()
    before = asyncio.all_tasks()
    if how == "stream":
        await anext(stream := session.stream("go"))
    else:
        task = asyncio.create_task(session.run("go"))
    await started.wait()
    await until_asked(scripted, 2)
    if how == "stream":
        await stream.aclose()
    else:
        (task if how == "task" else session).cancel()
        await asyncio.gather(task, return_exceptions=True)
        assert task.cancelled() == (how == "task")
    assert asyncio.all_tasks() == before
    assert session.events[-1].reason == "cancelled"
    assert [it.outcome_unknown for it in session.events if it.type == "tool_result"] == [True]


async def test_a_slow_reader_holds_the_run_back():
    shown = []

    @agent
    async def flood(run):
        for number in range(5000):
            await run.show("x")
            shown.append(number)

    stream = flood.session().stream("go")
    await anext(stream)
    await asyncio.sleep(0.05)
    assert len(shown) < 300
    assert sum([event.type == "text_delta" async for event in stream]) == 5000


async def test_a_call_before_a_model_error_is_remembered_and_not_repeated(scripted, chat_agent, bank):
    scripted.play(call("Bank-balance"), Reply("It", drop=True), "It is 100")
    session = chat_agent(plugins=[bank]).session()
    with pytest.raises(ModelError):
        await session.run("go")
    result = await session.resume()
    assert scripted.requests[2].body == scripted.requests[1].body
    assert [message.content for message in session.messages] == ["go", "It is 100"]
    assert (result.usage.model_calls, session.resumable) == (3, False)


async def test_approval_stops_the_run_from_any_depth_and_runs_the_call_once(scripted, chat_agent, bank):
    scripted.play(call("Clerk", request="pay"), calls(call("Bank-pay", amount=5), call("Bank-balance")), "paid", "done")
    session = chat_agent("Boss", tools=[chat_agent("Clerk", plugins=[bank])]).session()
    waiting = await session.run("go")
    assert (waiting.reason, bank.paid) == ("awaiting_approval", [])
    assert [(it.agent, it.function, it.arguments) for it in waiting.pending] == [("Clerk", "Bank.pay", {"amount": 5})]
    assert (await session.resume()).reason == "awaiting_approval"
    first, second = await asyncio.gather(session.approve(), session.approve(), return_exceptions=True)
    assert (first.text, type(second), bank.paid) == ("done", ResumeError, [5])


async def test_calls_are_approved_and_denied_one_by_one(scripted, chat_agent, bank):
    scripted.play(calls(call("Bank-pay", amount=1), call("Bank-pay", amount=2), call("Bank-pay", amount="x")), "ok")
    session = chat_agent(plugins=[bank]).session()
    one, two = (await session.run("go")).pending
    assert (await session.approve(two.id)).pending == [one]
    assert (await session.deny(reason="Too soon.")).reason == "completed"
    assert bank.paid == [2]
    assert scripted.requests[1].messages[-3]["content"].endswith("was not run. Too soon.")


async def test_an_agent_can_list_functions_for_approval(scripted, chat_agent, bank):
    scripted.play(call("Bank-balance"))
    assert (
        await chat_agent(plugins=[bank], approve=["Bank.balance"]).session().run("go")
    ).reason == "awaiting_approval"
    with pytest.raises(ConfigError, match=r'Did you mean "Bank\.balance"'):
        await chat_agent(plugins=[bank], approve=["Bank.balanse"]).session().run("go")


async def test_a_new_message_drops_what_waited_for_approval(scripted, chat_agent, bank):
    scripted.play(call("Bank-pay", amount=5), "fine")
    session = chat_agent(plugins=[bank]).session()
    await session.run("pay")
    await session.run("never mind")
    assert "nobody approved it" in scripted.requests[1].text
    with pytest.raises(ResumeError, match="no call that waits"):
        await session.approve()
    assert bank.paid == []


async def test_a_changed_team_is_refused_but_changed_words_are_not(scripted, chat_agent, bank):
    def team(name, instructions):
        return Team(SequentialAgent(name="S", sub_agents=[chat_agent(name, plugins=[bank], instructions=instructions)]))

    scripted.play(call("Bank-pay", amount=5), "ok")
    session = team("A", "old").session()
    await session.run("go")
    session.team = team("B", "old")
    with pytest.raises(ResumeError, match="no longer fits"):
        await session.approve()
    session.team = team("A", "new")
    assert (await session.approve()).text == "ok"


async def test_another_users_file_is_refused(tmp_path):
    @agent
    async def keeper(run):
        return "Kept."

    async with SqlStore(f"sqlite:///{tmp_path}/s.db") as store:
        team = Team(keeper)
        await team.session("s", store=store, user="ann").run("Keep it", files=[File("pay.txt", b"90,000")])
        with pytest.raises(ConfigError, match="another user"):
            await team.session("s", store=store, user="bob").file("pay.txt")


class Closing(ChatService):
    closed: bool = False

    async def complete(self, request, on_text=None):
        raise NotImplementedError

    async def aclose(self):
        self.closed = True
        if self.ai_model_id == "failing":
            raise OSError("it cannot be closed")


async def test_closing_a_kernel_closes_the_fallbacks_of_its_models():
    backup = Closing(ai_model_id="backup")
    await Kernel(services=[Closing(ai_model_id="main", fallback=[backup])]).aclose()
    assert backup.closed


async def test_one_thing_that_fails_to_close_leaves_nothing_else_open(chat_agent):
    first, second = Closing(ai_model_id="failing"), Closing(ai_model_id="other")
    with pytest.raises(OSError, match="cannot be closed"):
        await Team(chat_agent(service=first, sub_agents=[chat_agent("B", service=second)])).aclose()
    assert second.closed
