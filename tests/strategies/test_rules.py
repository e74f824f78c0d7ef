import pytest

from kernel_app import AgentGroupChat, Until
from kernel_app.testing import Reply
from kernel_app_strategies import AggregatorTerminationStrategy, Answered, KernelFunctionTerminationStrategy, Keyword


@pytest.fixture
def ends(scripted, chat_agent):
    async def run(termination, *answers):
        scripted.play(*answers)
        chat = AgentGroupChat([chat_agent(output_key="said")], termination, max_iterations=1)
        return (await chat.session().run("approved?")).reason == "completed"

    return run


@pytest.mark.parametrize(
    ("reply", "done"),
    [
        ("**Approved.**", True),
        ("No changes needed. APPROVED", True),
        ("No notes, approved", True),
        ("I have no further comments\n\nApproved", True),
        ("文案通過", True),
        ("Not approved", False),
        ("This can't be approved yet", False),
        ("unapproved", False),
        ("不通過", False),
    ],
)
async def test_a_keyword_counts_as_a_whole_word_that_is_not_denied(ends, reply, done):
    assert await ends(Keyword(keyword=["approved", "通過"]), reply) == done


@pytest.mark.parametrize(("reply", "done"), [("all", True), (Reply("half", finish="length"), False), ("", False)])
async def test_answered_takes_a_full_reply(ends, reply, done):
    assert await ends(Answered(), reply) == done


@pytest.mark.parametrize(
    ("until", "reply", "done"),
    [
        ({"equals": True}, "Yes.", True),
        ({"equals": "go"}, "stop", False),
        ({"at_least": 8}, "8.5", True),
        ({}, "no", False),
    ],
)
async def test_state_ends_a_chat(ends, until, reply, done):
    assert await ends(Until(state="said", **until), reply) == done


@pytest.mark.parametrize(
    ("condition", "answers", "done"), [("Any", ["ok"], True), ("All", ["ok", "no"], False), ("All", ["hm"], False)]
)
async def test_any_and_all_ask_a_model_only_when_the_rules_leave_it_open(scripted, ends, condition, answers, done):
    both = [KernelFunctionTerminationStrategy(), Keyword(keyword="ok")]
    assert await ends(AggregatorTerminationStrategy(strategies=both, condition=condition), *answers) == done
    assert len(scripted.requests) == len(answers)
