import pytest

from kernel_app import SequentialAgent
from kernel_app.testing import Reply, call, calls


def to(name):
    return call("transfer_to_agent", agent_name=name)


def targets(request):
    return request.body["tools"][-1]["function"]["parameters"]["properties"]["agent_name"]["enum"]


@pytest.fixture
def desk(chat_agent):
    def make(**fields):
        sales = chat_agent("Sales", description="Knows prices.", sub_agents=[chat_agent("Export")])
        return chat_agent("Desk", sub_agents=[sales, chat_agent("Tech")], **fields)

    return make


async def test_the_target_gets_the_original_request_at_any_depth(scripted, desk):
    scripted.play(to("Sales"), to("Export"), "By ship.")
    result = await desk().session().run("How do you deliver?")
    assert "- Sales: Knows prices." in scripted.requests[0].body["tools"][0]["function"]["description"]
    assert [targets(request) for request in scripted.requests] == [["Sales", "Tech"], ["Export", "Desk"], ["Sales"]]
    assert scripted.requests[2].messages[1:] == [{"role": "user", "content": "How do you deliver?"}]
    assert [(it.agent, it.to) for it in result.events if it.type == "transfer"] == [
        ("Desk", "Sales"),
        ("Sales", "Export"),
    ]
    assert [(it.name, it.content) for it in result.messages] == [("Export", "By ship.")]


async def test_a_target_can_hand_back(scripted, desk):
    scripted.play(to("Tech"), to("Desk"), to("Sales"), "Ten pounds.")
    assert (await desk().session().run("Price?")).text == "Ten pounds."
    assert scripted.requests[2].last == "[Tech] handed the request back to you."


@pytest.mark.parametrize(("sticky", "second"), [(False, "You are Desk."), (True, "You are Tech.")])
async def test_only_sticky_keeps_a_follow_up_with_the_specialist(scripted, desk, sticky, second):
    scripted.play(to("Tech"), "Reboot.", "Then call us.")
    session = desk(sticky=sticky).session()
    await session.run("It is broken")
    await session.run("Still broken")
    assert scripted.requests[2].system == second


async def test_an_unknown_target_can_be_corrected(scripted, desk):
    scripted.play(to("Export"), to("Tech"), "ok")
    assert (await desk().session().run("go")).messages[0].name == "Tech"
    assert "'Export' is not one of ['Sales', 'Tech']" in scripted.requests[1].last


async def test_ping_pong_stops_with_a_reason(scripted, desk):
    scripted.respond(lambda request: to(targets(request)[-1]))
    result = await desk().session().run("go")
    assert (result.reason, len(scripted.requests)) == ("max_iterations", 7)
    assert "6 transfers" in result.detail


async def test_calls_beside_a_transfer_run_and_only_one_transfer_counts(scripted, desk):
    noted = []

    def note():
        noted.append(True)

    scripted.play(calls(to("Tech"), call("note"), to("Sales")), "ok")
    result = await desk(plugins=[note]).session().run("go")
    assert (noted, [it.to for it in result.events if it.type == "transfer"]) == ([True], ["Tech"])
    assert [(it.name, it.content) for it in result.messages] == [("Tech", "ok")]


@pytest.mark.parametrize(
    "text",
    [
        'transfer_to_agent(agent_name="Tech")',
        "transfer_to_agent('Tech')",
        " `transfer_to_agent(agent_name=Tech)`\n",
        '```python\nprint(default_api.transfer_to_agent(agent_name = "Tech"))\n```',
        '<tool_call>\n{"name": "transfer_to_agent", "arguments": {"agent_name": "Tech"}}\n</tool_call>',
    ],
)
@pytest.mark.parametrize("tool_choice", ["auto", "required"])
async def test_a_transfer_written_as_text_is_understood_and_not_shown(scripted, desk, text, tool_choice):
    scripted.play(Reply(deltas=[{"content": letter} for letter in text]), "Reboot.")
    events = [event async for event in desk(tool_choice=tool_choice).session().stream("go")]
    assert [(it.agent, it.text) for it in events if it.type in ("text_delta", "message")] == [("Tech", "Reboot.")] * 2


@pytest.mark.parametrize(
    "text", ["transfer", 'transfer_to_agent(agent_name="Tech") is how I would do it', "Hello there"]
)
async def test_text_that_only_looks_like_one_is_shown_whole(scripted, desk, text):
    scripted.play(text)
    events = [event async for event in desk().session().stream("go")]
    assert "".join(it.text for it in events if it.type == "text_delta") == text
    assert "transfer" not in [event.type for event in events]


async def test_a_sequence_can_be_a_target(scripted, chat_agent):
    scripted.play(to("Both"), "a", "b", "from the top")
    both = SequentialAgent(name="Both", sub_agents=[chat_agent("A"), chat_agent("B")])
    session = chat_agent("Desk", sub_agents=[both], sticky=True).session()
    assert [it.name for it in (await session.run("go")).messages] == ["A", "B"]
    assert scripted.requests[1].tools == []
    assert (await session.run("more")).messages[0].name == "Desk"
