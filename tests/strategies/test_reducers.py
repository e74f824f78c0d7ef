import pytest
from semantic_kernel.contents import ChatHistoryTruncationReducer, ChatMessageContent

from kernel_app import ChatHistoryAgentThread
from kernel_app.testing import Reply, call, calls
from kernel_app_strategies import Summarize, Tokens, Truncate


def lookup() -> str:
    return "room 42"


def contents(request):
    return [message["content"] for message in request.messages]


@pytest.mark.parametrize(
    "reducer", [Truncate(keep=1), Tokens(max_tokens=1), ChatHistoryTruncationReducer(target_count=1)]
)
async def test_all_instructions_and_the_request_survive(scripted, chat_agent, reducer):
    scripted.play("r1", "r2")
    session = chat_agent(reducer=reducer).session()
    await session.run([ChatMessageContent(role="system", content="Second rule."), "q1"])
    await session.run("q2")
    assert contents(scripted.requests[1]) == ["You are A.\n\nSecond rule.", "q2"]
    assert len(session.messages) == 4


@pytest.mark.parametrize("size", range(1, 9))
@pytest.mark.parametrize(
    "make", [Truncate, lambda n: Tokens(8 * n), lambda n: ChatHistoryTruncationReducer(target_count=n)]
)
async def test_no_cut_parts_a_call_from_its_result_or_loses_the_request(scripted, chat_agent, make, size):
    session = chat_agent(reducer=make(size), plugins=[lookup]).session()
    for number in range(3):
        scripted.play(calls(call("lookup"), call("lookup")), call("lookup"), "reply")
        await session.run(f"q{number}")
        assert all(f"q{number}" in request.text for request in scripted.requests[-3:])
        assert scripted.requests[-1].last == "room 42"


async def test_a_thread_that_reduces_itself_shapes_each_request(scripted, chat_agent):
    scripted.respond(lambda request: "reply")
    thread = ChatHistoryAgentThread(ChatHistoryTruncationReducer(target_count=2, auto_reduce=True))
    agent = chat_agent()
    for number in range(5):
        await agent.get_response(f"q{number}", thread=thread)
    assert "q4" in scripted.requests[-1].text
    assert "q2" not in scripted.requests[-1].text
    assert len(thread) == 10


async def test_a_summary_keeps_tool_facts_and_is_built_on(scripted, chat_agent):
    scripted.play(call("lookup"), "r1", "first summary", "r2", "r3", "second summary", "r4")
    session = chat_agent(reducer=Summarize(keep=1, threshold=2), plugins=[lookup]).session()
    for number in range(1, 5):
        await session.run(f"q{number}")
    assert "lookup({}) returned: room 42" in scripted.requests[2].last
    assert contents(scripted.requests[4])[1:] == [
        "[Summary of the conversation so far] first summary\n\nq2",
        "r2",
        "q3",
    ]
    assert "first summary" in scripted.requests[5].last
    assert "room 42" not in scripted.requests[5].last


@pytest.mark.parametrize("failure", ["", Reply("down", status=500)])
async def test_a_failed_summary_warns_and_loses_nothing(scripted, chat_agent, caplog, failure):
    scripted.play("r1", failure, "r2", "summary", "r3")
    session = chat_agent(reducer=Summarize(keep=1, threshold=1)).session()
    for number in range(1, 4):
        await session.run(f"q{number}")
    assert "the summary failed" in caplog.text
    assert scripted.requests[2].last == "q2"
    assert "q1" in scripted.requests[3].last
