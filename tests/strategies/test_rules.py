from types import SimpleNamespace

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


AGREED = """
No changes needed APPROVED
No further comments APPROVED
Not bad at all approved
I don't see any issues APPROVED
I have no objections so it is approved
No errors found this is approved
Couldn't be better APPROVED
It is not only approved but praised
Nothing to add APPROVED
It was not approved before, but now it is approved
我非常同意
沒問題通過
没有意见同意
寫得不錯通過
我不得不同意
無需修改通過
沒有其他建議通過
我特別同意
問題ないので承認します
問題無く承認
承認します。問題ありません
承認せざるを得ない
承認してかまいません
"""
REFUSED = """
This is **not** yet "approved"
I don't think this can be approved
It is no longer approved
No version has been approved
No changes are approved
I can’t mark these changes as approved
It is not, in my view, approved
This is far from approved
It has yet to be approved
A non-approved draft
It cannot be reviewed and approved today
恕難同意
我不同意
我不是非常同意
尚未通過
无法同意
我不認為這可以通過
還不能 APPROVED
這樣通過不了
承認しません
承認できません
まだ承認されていない
未承認です
承認いたしかねます
「承認」とは言えません
"""


@pytest.mark.parametrize(
    ("reply", "done"), [(line, lines is AGREED) for lines in (AGREED, REFUSED) for line in lines.strip().splitlines()]
)
async def test_only_a_negation_of_the_keyword_itself_denies_it(reply, done):
    floor = SimpleNamespace(turns=[SimpleNamespace(text=reply, agent=SimpleNamespace(name="A"))])
    assert (await Keyword(keyword=["approved", "同意", "通過", "承認"]).judge(floor)).done == done


@pytest.mark.parametrize(("reply", "done"), [("all", True), (Reply("half", finish="length"), False)])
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
