"""What a chat agent makes of replies that are not as they should be."""

import pytest

from kernel_app import ModelError, SequentialAgent
from kernel_app.testing import Reply, call

STOCK = '{"name": "stock", "arguments": {"item": "tea"}}'


@pytest.fixture
def shop(chat_agent):
    def stock(item: str) -> str:
        asked.append(item)
        return "7 left"

    def make(**fields):
        return chat_agent(plugins=[stock], **fields).session()

    make.asked = asked = []
    return make


async def shown(session):
    return "".join([it.text async for it in session.stream("go") if it.type == "text_delta"])


@pytest.mark.parametrize(
    "written",
    [
        STOCK,
        f"```json\n{STOCK}\n```",
        f"<tool_call>\n{STOCK}\n</tool_call>",
        f"<tools>{STOCK}</tools>",
        f"[TOOL_CALLS][{STOCK}]",
        '[TOOL_CALLS]stock[ARGS]{"item": "tea"}',
        '{"arguments": {"item": "tea"}, "name": "stock"}',
        '<function=stock>{"item": "tea"}</function>',
        '<|python_tag|>{"type": "function", "name": "stock", "parameters": {"item": "tea"}}',
        '{"function": {"name": "stock", "arguments": "{\\"item\\": \\"tea\\"}"}}',
    ],
)
@pytest.mark.parametrize("choice", ["auto", "required"])
async def test_a_call_that_is_written_as_the_reply_is_run_and_not_shown(scripted, shop, written, choice):
    scripted.play(written, "Seven.")
    assert (await shown(shop(tool_choice=choice)), shop.asked) == ("Seven.", ["tea"])


async def test_several_tagged_calls_after_a_remark_are_all_run(scripted, shop):
    scripted.play(f"Let me look.\n<tool_call>{STOCK}</tool_call>\n<tool_call>{STOCK}</tool_call>", "Seven.")
    assert ([it.content for it in (await shop().run("go")).messages], shop.asked) == (["Seven."], ["tea", "tea"])


@pytest.mark.parametrize(
    "written",
    [
        f"I will check: {STOCK}",
        'stock(item="tea")',
        '<tool_call>{"name": "stock", ',
        '[stock(item="tea")]',
        "Let me look.\n<tool_call><function=stock><parameter=item>tea</parameter></function></tool_call>",
    ],
)
async def test_what_only_seems_meant_as_a_call_is_asked_for_again(scripted, shop, written):
    scripted.play(written, call("stock", item="tea"), "Seven.")
    assert ([it.content for it in (await shop().run("go")).messages], shop.asked) == (["Seven."], ["tea"])


@pytest.mark.parametrize(
    ("text", "requests"),
    [
        ('{"name": "Ann", "arguments": {"for": "tea"}}', 1),
        (f"Send {STOCK} to the API, and wait.", 1),
        ("Wrap it in `<tool_call>` tags.", 1),
        ("stock is low (sadly)", 1),
        (f"An example:\n```json\n{STOCK}\n```", 2),
    ],
)
async def test_text_about_calls_is_an_answer(scripted, shop, text, requests):
    scripted.respond(lambda request: text)
    assert ((await shop().run("go")).text, shop.asked, len(scripted.requests)) == (text, [], requests)


async def test_a_transfer_that_is_written_after_a_remark_is_made(scripted, chat_agent):
    scripted.play('Sure. transfer_to_agent(agent_name="Billing")', "Refunded.")
    result = await chat_agent("Desk", sub_agents=[chat_agent("Billing")]).session().run("go")
    assert [(it.name, it.content) for it in result.messages] == [("Billing", "Refunded.")]


@pytest.mark.parametrize(
    "text", ['Here it is: {"n": 1}', 'See [1].\n```json\n{"n": 1}\n```\nEnjoy!', '<think>{"n": 2}</think>{"n": 1}']
)
async def test_json_is_found_after_a_remark_or_a_thought(scripted, chat_agent, text):
    scripted.play(text)
    assert (await chat_agent(output_schema={"type": "object"}).session().run("go")).output == {"n": 1}


async def test_part_of_json_that_was_cut_off_does_not_pass_for_the_whole(scripted, chat_agent):
    scripted.play(Reply('Here: {"items": [{"n": 1}', finish="length"), "{}")
    assert (await chat_agent(output_schema={"type": "object"}).session().run("go")).text == "{}"


async def test_prose_without_end_in_place_of_a_required_call_is_stopped_and_asked_for_again(scripted, shop):
    scripted.play(Reply("word " * 3000, pause=0.001), call("stock", item="tea"), "Seven.")
    session = shop(tool_choice="required")
    assert await shown(session) == "Seven."
    assert len(session.events[1].reply) < 500


async def test_a_call_where_none_is_allowed_is_not_run(scripted, shop):
    scripted.play(call("stock", item="tea"), "I cannot look.")
    assert ((await shop(tool_choice="none").run("go")).text, shop.asked) == ("I cannot look.", [])


async def test_a_call_that_the_server_found_invalid_is_corrected(scripted, shop):
    failed = '{"error": {"code": "tool_use_failed", "message": "item must be a string"}}'
    scripted.play(Reply(body=f"data: {failed}\n\n"), call("stock", item="tea"), "Seven.")
    assert (await shop().run("go")).text == "Seven."
    assert "item must be a string" in scripted.requests[1].last


async def test_an_empty_reply_is_asked_for_again_but_after_a_result_ends_the_turn(scripted, shop):
    scripted.play("", call("stock", item="tea"), "")
    assert ((await shop().run("go")).reason, len(scripted.requests)) == ("completed", 3)
    scripted.play(*[Reply("", finish="length")] * 3)
    with pytest.raises(ModelError, match="reached max_tokens before it said anything"):
        await shop().run("go")


async def test_a_reply_that_max_tokens_cut_is_marked_wherever_it_goes(scripted, chat_agent):
    scripted.play(Reply("Pay 10", finish="length"), "ok")
    team = SequentialAgent(sub_agents=[chat_agent("A", output_key="order"), chat_agent("B", instructions="{order}")])
    result = await team.session().run("go")
    assert (result.messages[0].content, result.messages[0].metadata["incomplete"]) == ("Pay 10", True)
    marked = "Pay 10\n[The reply was cut off.]"
    assert (scripted.requests[1].system, scripted.requests[1].last) == (marked, f"go\n\n[A] said: {marked}")
