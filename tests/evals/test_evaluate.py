import threading

import pytest

from kernel_app import (
    AgentGroupChat,
    Case,
    ConfigError,
    Limits,
    ModelAuthError,
    Run,
    SequentialAgent,
    Team,
    evaluate,
    tool,
)
from kernel_app.testing import Reply, call, calls
from kernel_app_strategies import KernelFunctionSelectionStrategy


def group(name, *members, **fields):
    selection = KernelFunctionSelectionStrategy()
    return AgentGroupChat(members, name=name, selection_strategy=selection, max_iterations=1, **fields)


def book(city: str, run: Run, nights: int = 1) -> str:
    run.state["trip"] = {"city": city, "nights": nights}
    return "booked"


async def only(root, routing_only=False, **expected):
    report = await evaluate(Team(root), [Case(text="Go", **expected)], routing_only=routing_only)
    return report.outcomes[0]


@pytest.mark.parametrize(
    ("expected", "fault"),
    [
        ({"agent": "ａ", "function": "book", "arguments": {"city": "oslo"}, "contains": "is  BOOKED"}, None),
        ({"state": {"trip.nights": 1, "trip": {"city": {"one_of": ["Bergen", "Oslo"]}}, "other": None}}, None),
        ({"calls": [{"function": "book", "arguments": {"nights": {"one_of": [1, None]}}}]}, None),
        ({"function": "cancel"}, 'expected cancel(), got book("city":"Oslo")'),
        ({"function": "book", "arguments": {"nights": 2}}, 'expected book("nights":2), got book("city":"Oslo")'),
        ({"calls": []}, 'expected no call, got book("city":"Oslo")'),
        ({"state": {"trip.nights": True}}, "expected trip.nights = true, got 1"),
        ({"state": {"paid": 1}}, "expected paid = 1, got no value"),
        ({"contains": ["Oslo", "sorry"]}, 'expected "sorry" in the reply, got "Oslo is booked."'),
    ],
)
async def test_calls_state_and_text_are_checked(scripted, chat_agent, expected, fault):
    scripted.play(call("book", city="Oslo"), "Oslo is booked.")
    assert (await only(chat_agent(tools=[book]), **expected)).faults == ([fault] if fault else [])


async def test_each_expected_call_needs_a_call_of_its_own(scripted, chat_agent):
    anywhere, oslo = {"function": "book"}, {"function": "book", "arguments": {"city": "Oslo"}}
    scripted.play(*[calls(call("book", city="Oslo"), call("book", city="Rome")), "Done."] * 2)
    assert (await only(chat_agent(tools=[book]), calls=[anywhere, oslo])).passed
    assert not (await only(chat_agent(tools=[book]), calls=[oslo, oslo])).passed


async def test_a_call_with_invalid_arguments_does_not_count(scripted, chat_agent):
    scripted.play(call("book"), "Sorry.")
    assert (await only(chat_agent(tools=[book]), function="book")).faults == ["expected book(), got book() (invalid)"]


async def test_a_function_that_needs_approval_is_checked_and_never_run(scripted, chat_agent):
    paid = []

    @tool(approval=True)
    def pay(amount: int) -> None:
        paid.append(amount)

    scripted.respond(lambda request: call("pay", amount=5))
    assert (await only(chat_agent(tools=[pay]), function="pay", arguments={"amount": 5})).passed
    assert "pay needs approval" in (await only(chat_agent(tools=[pay]), contains="Paid")).faults[-1]
    assert paid == []


async def test_routing_only_makes_and_guesses_no_reply_call(scripted, chat_agent):
    scripted.respond(lambda request: "B" if request.choices else "A reply.")
    team = Team(group("Desk", chat_agent("A"), chat_agent("B"), speculate=True))
    cases = [Case(text="Go", agent=name, contains="unchecked") for name in ("A", "B", "B", None)]
    report = await evaluate(team, cases, routing_only=True)
    assert report.confusion == {"A": {"B": 1}, "B": {"B": 2}}
    assert (report.passed, report.usage.model_calls) == (2, 3)
    assert [request.choices for request in scripted.requests] == [["A", "B"]] * 3
    assert (await evaluate(team, [Case(text="Go", agent="B")])).outcomes[0].reply == "A reply."


@pytest.mark.parametrize(("routing_only", "made"), [(True, 1), (False, 2)])
async def test_a_transfer_is_routing(scripted, chat_agent, routing_only, made):
    scripted.respond(lambda it: call("transfer_to_agent", agent_name="B") if "Front" in it.system else "Hello.")
    root = chat_agent("Front", sub_agents=[chat_agent("A"), chat_agent("B")], speculate=routing_only)
    assert (await only(root, routing_only, agent="B", calls=[])).passed
    assert len(scripted.requests) == made
    assert (await only(root, routing_only, agent="Front")).faults == ["expected Front, got B"]


async def test_a_root_that_answers_by_itself_has_the_request(scripted, chat_agent):
    scripted.play("Hello.")
    assert (await only(chat_agent("Front", sub_agents=[chat_agent("A")]), True, agent="Front")).passed


@pytest.mark.parametrize(
    ("expected", "routing_only", "made"), [("Inner", True, 1), ("B", True, 2), ("Inner", False, 3), ("B", False, 3)]
)
async def test_nested_routing_is_followed_as_far_as_expected(scripted, chat_agent, expected, routing_only, made):
    scripted.play("Inner", "B", "Hello.")
    root = group("Outer", chat_agent("C"), group("Inner", chat_agent("A"), chat_agent("B")))
    assert (await only(root, routing_only, agent=expected)).passed
    assert len(scripted.requests) == made


async def test_a_step_ahead_of_the_routing_is_not_taken_for_its_result(scripted, chat_agent):
    scripted.play("Tidied.", "B", "Hello.")
    steps = [chat_agent("Tidy"), group("Desk", chat_agent("A"), chat_agent("B"))]
    assert (await only(SequentialAgent(name="Steps", sub_agents=steps), agent="B")).passed


async def test_cases_run_together_each_with_its_own_state_and_keep_their_order(scripted, chat_agent):
    together = threading.Barrier(4, timeout=10)
    scripted.respond(lambda request: (together.wait(), request.system)[1])
    cases = [Case(text="Go", given={"n": n}) for n in range(4)]
    report = await evaluate(Team(chat_agent(instructions="{shop} {n}")), cases, state={"shop": "Acme", "n": 9})
    assert [it.reply for it in report.outcomes] == ["Acme 0", "Acme 1", "Acme 2", "Acme 3"]


async def test_a_failed_or_over_budget_run_fails_only_its_case(scripted, chat_agent):
    scripted.play(Reply("overloaded", status=503), call("book", city="Oslo"), "Hello.")
    team = Team(chat_agent(tools=[book]), limits=Limits(model_calls=1))
    report = await evaluate(team, [Case(text="Go", agent="A")] * 3, concurrency=1)
    assert ([it.passed for it in report.outcomes], report.errors) == ([False, False, True], 2)


async def test_a_refused_key_stops_the_eval_at_once(scripted, chat_agent):
    scripted.respond(lambda request: Reply("bad key", status=401))
    with pytest.raises(ModelAuthError):
        await evaluate(Team(chat_agent()), [Case(text="Go")] * 100, concurrency=2)
    assert len(scripted.requests) <= 2


async def test_mistakes_show_before_any_model_call(scripted, chat_agent):
    with pytest.raises(ConfigError, match=r'case 2: the team has no agent "Writr"\. Did you mean "Writer"'):
        await evaluate(Team(chat_agent("Writer")), [Case(text="Go"), Case(text="Go", agent="Writr")])
    with pytest.raises(ConfigError, match="no routing to check"):
        await only(chat_agent(), True, agent="A")
    with pytest.raises(ConfigError, match=r"case 1: .*topic"):
        await only(chat_agent(instructions="Write about {topic}."))
    assert scripted.requests == []


@pytest.mark.parametrize("pattern", ["Straße", "好的，", "ＯＫ！", "ok!"])
async def test_a_pattern_finds_text_as_it_was_written(scripted, chat_agent, pattern):
    scripted.respond(lambda _: "好的，Hauptstraße ＯＫ！")
    assert (await only(chat_agent(), matches=pattern)).passed
    assert not (await only(chat_agent(), avoids=pattern)).passed


async def test_looking_for_functions_is_not_one_of_the_calls(scripted, chat_agent):
    def cancel() -> None: ...

    scripted.play(call("find_tools", query="book"), call("book", city="Oslo"), "Done.")
    assert (await only(chat_agent(tools=[book, cancel], max_tools=1), calls=[{"function": "book"}])).faults == []
