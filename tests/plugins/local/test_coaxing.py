import json
from types import SimpleNamespace

import pytest

from kernel_app import Call, Message, ModelError, ModelRequest, ToolSpec
from kernel_app.testing import call
from kernel_app_plugins.local.coaxing import Coaxed

WEATHER = ToolSpec("Weather-Get", "The weather.", {"type": "object", "properties": {"date": {"type": "string"}}})
TRANSFER = ToolSpec("transfer_to_agent", "Hand on.\n- Boss", {"properties": {"agent_name": {"enum": ["Boss"]}}})
EXIT = ToolSpec("exit_loop", "End the loop.", {})
WRITTEN = '[{"name": "Weather-Get", "arguments": {"date": "Friday"}}]'
QUESTION = Message("user", "Rain on Friday?")


def exchange(result):
    made = Call("1", "Weather-Get", '{"date": "Friday"}')
    return [Message("assistant", "", calls=(made,)), Message("tool", json.dumps(result), answers=made)]


@pytest.fixture
def ask(scripted):
    async def ask(messages, tools, choice="auto", *, takes_tools=False):
        shown = []

        async def show(text):
            shown.append(text)

        reply = await Coaxed(scripted.service(), takes_tools).complete(ModelRequest(messages, tools, choice), show)
        calls = [(it.name, json.loads(it.arguments)) for it in reply.calls]
        return SimpleNamespace(shown="".join(shown), calls=calls, reply=reply)

    return ask


async def test_a_written_call_becomes_a_real_one_and_is_not_shown(ask, scripted):
    scripted.play("<tool_call>" + WRITTEN)
    got = await ask([QUESTION], [WEATHER], "required")
    assert (got.calls, got.shown, got.reply.text) == ([("Weather-Get", {"date": "Friday"})], "", "")


@pytest.mark.parametrize("declined", ["The", "<tool_call>[]"])
async def test_a_declined_call_is_followed_by_the_answer_and_both_are_counted(ask, scripted, declined):
    scripted.play(declined, "Hello there.")
    got = await ask([Message("user", "Hello")], [WEATHER])
    assert (got.calls, got.shown, got.reply.input_tokens) == ([], "Hello there.", 20)


async def test_a_call_that_is_cut_off_is_an_error(ask, scripted):
    scripted.play("<tool_call>" + WRITTEN[:30])
    with pytest.raises(ModelError, match="did not finish"):
        await ask([QUESTION], [WEATHER], "required")


async def test_the_answer_is_asked_from_the_fresh_result_alone_as_plain_lines(ask, scripted):
    scripted.play("Showers.")
    earlier = [Message("user", "And today?"), *exchange("Snow"), Message("assistant", "It snows.")]
    spells = [{"sky": "Showers", "from": "2030-01-04T09:00:00+08:00", "windy": False}]
    await ask([*earlier, QUESTION, *exchange({"date": "2030-01-04", "spells": spells})], [WEATHER])
    sent = scripted.requests[0].text
    assert "1. Showers (from: 09:00)" in sent and "windy: false" in sent and QUESTION.text in sent
    assert "snow" not in sent.lower()


async def test_a_later_call_extends_the_earlier_prompt(ask, scripted):
    scripted.play(*["<tool_call>" + WRITTEN] * 2)
    await ask([QUESTION], [WEATHER], "required")
    later = [QUESTION, *exchange("Rain"), Message("assistant", "Yes."), Message("user", "And Monday?")]
    await ask(later, [WEATHER], "required")
    first, second = scripted.requests
    assert second.messages[:-1] == [*first.messages, {"role": "assistant", "content": "<tool_call>" + WRITTEN}]


@pytest.mark.parametrize(
    ("text", "allowed", "barred"),
    [
        ("Rain on Tuesday?", '"Tuesday"', "pattern"),
        ("And the day after tomorrow?", '"the day after tomorrow"', '"tomorrow"'),
        ("明天會下雨嗎", json.dumps("明天"), "pattern"),
        ("Will the sun shine?", "[^0-9]", "enum"),
        ("Rain on 2030-01-04?", '"date": {"type": "string"}', "pattern"),
    ],
)
async def test_a_date_is_held_to_the_words_of_the_request(ask, scripted, text, allowed, barred):
    scripted.play("<tool_call>" + WRITTEN)
    await ask([Message("user", text)], [WEATHER], "required")
    grammar = scripted.requests[0].body["grammar"]
    assert (allowed in grammar, barred in grammar) == (True, False)


async def test_after_a_failed_call_the_reply_must_be_an_apology(ask, scripted):
    made = Call("1", "Weather-Get", "{}")
    scripted.play("Sorry, I could not look.")
    await ask(
        [QUESTION, Message("assistant", "", calls=(made,)), Message("tool", "Error: down", answers=made)], [WEATHER]
    )
    assert "Sorry, I could not" in scripted.requests[0].body["grammar"]


async def test_a_required_transfer_is_a_choice_with_the_examples_as_turns(ask, scripted):
    scripted.play("Boss")
    transfer = ToolSpec(TRANSFER.name, f"{TRANSFER.description}\n  For example: I quit", TRANSFER.parameters)
    assert (await ask([QUESTION], [transfer], "required")).calls == [("transfer_to_agent", {"agent_name": "Boss"})]
    assert [it["content"] for it in scripted.requests[0].messages[1:]] == ["I quit", "Boss", QUESTION.text]


async def test_a_specialist_hands_back_only_when_it_names_another_agent(ask, scripted):
    scripted.play("Assistant", "Four.", "Boss")
    messages = [Message("system", "You do sums."), Message("user", "2+2?")]
    assert (await ask(messages, [TRANSFER])).shown == "Four."
    assert (await ask(messages, [TRANSFER])).calls == [("transfer_to_agent", {"agent_name": "Boss"})]


async def test_a_loop_is_left_only_on_a_peers_approval_and_when_the_instructions_say_so(ask, scripted):
    scripted.play("criticism", "Redone.", "approval", "Redone again.")
    heard = [QUESTION, Message("user", "[Critic] said: Hm.", "Critic")]
    told = [Message("system", "Rewrite, or call exit_loop."), *heard]
    assert (await ask(told, [EXIT])).shown == "Redone."
    assert (await ask(told, [EXIT])).calls == [("exit_loop", {})]
    assert (await ask(heard, [EXIT])).shown == "Redone again."


async def test_a_model_that_takes_tools_is_given_them_as_they_are(ask, scripted):
    scripted.play(call("Weather-Get", date="Friday"))
    assert (await ask([QUESTION], [WEATHER], takes_tools=True)).calls == [("Weather-Get", {"date": "Friday"})]
    assert scripted.requests[0].tools == ["Weather-Get"]


async def test_required_is_enforced_on_a_model_that_takes_tools_too(ask, scripted):
    scripted.play("It will be sunny.", WRITTEN)
    got = await ask([QUESTION], [WEATHER], "required", takes_tools=True)
    assert (got.calls, got.shown) == ([("Weather-Get", {"date": "Friday"})], "")
