import pytest

from kernel_app import AgentGroupChat, Case, ConfigError, Team, evaluate, read_cases, tool
from kernel_app.testing import call
from kernel_app_strategies import KernelFunctionSelectionStrategy


def turns(conversation, *texts, **expected):
    return [Case(text=text, conversation=conversation, **expected) for text in texts]


async def test_turns_share_a_session_in_order_and_conversations_do_not(scripted, chat_agent):
    scripted.respond(lambda it: "+".join(m["content"] for m in it.messages if m["role"] == "user"))
    (a1, a2), (b1, b2) = turns("a", "1", "2", calls=[]), turns("b", "3", "4", calls=[])
    report = await evaluate(Team(chat_agent("Echo")), [a1, b1, Case(text="5"), a2, b2])
    assert [it.reply for it in report.outcomes] == ["1", "3", "5", "1+2", "3+4"]


async def test_a_turn_that_expects_nothing_is_run_but_not_scored(scripted, chat_agent):
    scripted.play("Hello, Ann.", "You are Ann.")
    report = await evaluate(Team(chat_agent("A")), [*turns("a", "I am Ann"), *turns("a", "Who?", contains="ann")])
    assert ([it.case.text for it in report.outcomes], report.accuracy) == (["Who?"], 1)


async def test_a_conversation_goes_on_past_a_call_that_was_never_approved(scripted, chat_agent):
    paid = []

    @tool(approval=True)
    def pay(amount: int) -> None:
        paid.append(amount)

    scripted.play(call("pay", amount=5), "You are welcome.")
    cases = [*turns("a", "Pay 5", function="pay"), *turns("a", "Thanks", calls=[], contains="welcome")]
    assert ((await evaluate(Team(chat_agent("A", tools=[pay])), cases)).failures, paid) == ([], [])


async def test_routing_only_lets_earlier_turns_be_answered(scripted, chat_agent):
    scripted.play("A", "Tea is 3.", "B")
    selection = KernelFunctionSelectionStrategy()
    chat = AgentGroupChat([chat_agent("A"), chat_agent("B")], selection_strategy=selection, max_iterations=1)
    cases = [*turns("a", "Tea?", agent="A"), *turns("a", "Too much", agent="B")]
    assert (await evaluate(Team(chat), cases, routing_only=True)).passed == 2
    assert "Tea is 3." in scripted.requests[2].text


@pytest.mark.parametrize(
    ("expected", "fault"),
    [
        ({"matches": [r"\d+ left", "^there"], "avoids": "coffee", "returns": "12"}, None),
        ({"matches": "none|no"}, 'expected "none|no" in the reply'),
        ({"avoids": r"\d\d"}, 'did not expect "13"'),
        ({"returns": "13"}, 'expected "13" in the result of a call'),
    ],
)
async def test_patterns_are_checked_in_the_reply_and_text_in_the_results(scripted, chat_agent, expected, fault):
    def stock() -> int:
        return 12

    scripted.play(call("stock"), "There are 13 left.")
    (outcome,) = (await evaluate(Team(chat_agent("A", tools=[stock])), [Case(text="Tea?", **expected)])).outcomes
    assert [it[: len(fault or "")] for it in outcome.faults] == ([fault] if fault else [])


def test_a_table_has_a_column_for_the_conversation_and_a_bad_pattern_names_its_line(team_file):
    rows = "conversation,text,matches\n1,Hello,\n1,Tea?,tea\n"
    assert [it.conversation for it in read_cases(team_file(rows, "good.csv"))] == ["1", "1"]
    with pytest.raises(ConfigError, match=r"bad\.csv:4.*not a regular expression"):
        read_cases(team_file(rows + "1,More?,(\n", "bad.csv"))
