"""Conversations on stand-ins that enforce each provider's rules."""

import json

import pytest
from pydantic import TypeAdapter

from kernel_app import Call, Message, ToolSpec
from kernel_app.messages import Part
from kernel_app.testing import Reply, call, calls

from .stand_ins import STAND_INS, DeepSeek, Gemini, Mistral, OpenAI

TOOLS = [ToolSpec("stock", "How many are left.", {"type": "object", "properties": {"item": {"type": "string"}}})]
PAIRS = [(first, it) for place, it in enumerate(STAND_INS) for first in (it, STAND_INS[place - 1])]
STORED = TypeAdapter(tuple[Part, ...])


def after(reply):
    """The messages that follow a reply, as they would come back from a store."""
    said = Message("assistant", parts=STORED.validate_json(STORED.dump_json(reply.parts)))
    return [said, *(Message("tool", "3", answers=it) for it in said.calls)]


@pytest.mark.parametrize(("first", "second"), PAIRS)
async def test_a_turn_goes_on_after_a_restart_also_with_another_provider(first, second, ask):
    with first(calls(call("stock", item="tea"), call("stock", item="rice"), text="Looking.")) as one, second() as other:
        two = one if first is second else other
        two.play(call("stock", item="salt"), "Three of each.", "Bye.")
        history = ["What is left?"]
        for server in (one, two, two):
            history += after(await ask(server.service(), *history, tools=TOOLS))
        reply = await ask(two.service(), *history, "Thanks", tools=TOOLS)
    assert (history[-1].text, reply.text, one.faults, two.faults) == ("Three of each.", "Bye.", [], [])


@pytest.mark.parametrize("provider", STAND_INS)
async def test_what_a_provider_refuses_is_learnt_once(provider, ask):
    with provider() as server:
        server.respond(lambda request: call("stock") if request.tools else "B")
        service = server.service(**{"api": server.model.get("api")})
        for _ in range(2):
            server.requests.clear()
            assert (await ask(service, tools=TOOLS, tool_choice="required")).calls
            assert (await ask(service, choices=["A", "B"])).text == "B"
    assert (len(server.requests), server.faults) == (2, [])


async def test_a_gateway_that_asks_for_the_responses_api_gets_it_unless_chat_was_chosen(ask):
    with OpenAI("ok") as server:
        assert (await ask(server.service(), tools=TOOLS)).text == "ok"
        with pytest.raises(Exception, match="use /v1/responses"):
            await ask(server.service(api="chat"), tools=TOOLS)
    assert [it.api for it in server.requests] == ["chat", "responses", "chat"]


async def test_reasoning_that_was_stored_with_no_provider_goes_back_beside_its_calls(ask):
    made = Call("call_1", "stock", "{}")
    with DeepSeek("ok") as server:
        server.issued[made.id] = "Old thought."
        old = Message("assistant", calls=[made], reasoning="Old thought.")
        await ask(server.service(), "go", old, Message("tool", "3", answers=made), tools=TOOLS)
    assert (len(server.requests), server.faults) == (1, [])


@pytest.mark.parametrize(
    ("words", "sent"),
    [
        ("Thinking mode requires reasoning_content", " "),
        ("reasoning_content: Extra inputs are not permitted, input: 'A date is missing'", None),
    ],
)
async def test_a_demand_for_reasoning_is_told_from_a_refusal_of_it(scripted, ask, words, sent):
    made = Call("call_1", "stock", "{}")
    old = Message("assistant", calls=[made], reasoning="" if sent else "A date is missing")
    scripted.play(Reply(words, status=400), "ok")
    await ask(scripted.service(), "go", old, Message("tool", "3", answers=made), tools=TOOLS)
    assert scripted.requests[1].messages[1].get("reasoning_content") == sent


async def test_short_ids_are_learnt_whatever_the_model_is_called(ask):
    made = [Call(f"toolu_0123456789{n}", "stock", "{}") for n in range(2)]
    with Mistral("ok") as server:
        server.name = "my-deployment"
        history = [Message("assistant", calls=made), *(Message("tool", "3", answers=it) for it in made)]
        assert (await ask(server.service(), "go", *history, tools=TOOLS)).text == "ok"
    assert server.faults == []


@pytest.mark.parametrize("provider", [OpenAI, DeepSeek, Gemini])
async def test_the_stand_in_notices_what_was_dropped(provider, ask):
    with provider(call("stock"), "ok") as server:
        service = server.service(api=server.model.get("api"))
        [made] = (await ask(service, tools=TOOLS)).calls
        bare = Call(made.id, made.name, made.arguments)
        with pytest.raises(Exception, match="without"):
            await ask(
                service, "go", Message("assistant", calls=[bare]), Message("tool", "3", answers=bare), tools=TOOLS
            )


def detail(**fields):
    return {"reasoning_details": [{"type": "reasoning.text", "index": 0, **fields}]}


SEALED = {"type": "reasoning.encrypted", "index": 0, "data": "sealed"}


@pytest.mark.parametrize(
    ("deltas", "back"),
    [
        ([{"reasoning_content": ""}], {"reasoning_content": ""}),
        ([{"reasoning": "H", "reasoning_content": None}, {"reasoning": "m"}], {"reasoning": "Hm"}),
        (
            [detail(text="H", signature=""), detail(text="m"), detail(signature="s"), {"reasoning_details": [SEALED]}],
            {"reasoning_details": [*detail(text="Hm", signature="s")["reasoning_details"], SEALED]},
        ),
        (
            [{"thinking_blocks": [{"type": "thinking", **it}]} for it in ({"thinking": "Hm"}, {"signature": "s"})],
            {"thinking_blocks": [{"type": "thinking", "thinking": "Hm", "signature": "s"}]},
        ),
        (
            [{"content": [{"type": "thinking", "thinking": [{"type": "text", "text": it}]}]} for it in "Hm"],
            {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}]},
        ),
        ([{"content": "<think>Hm</think>"}], {"content": "<think>\nHm\n</think>"}),
    ],
)
async def test_reasoning_goes_back_in_the_form_that_it_came_in_and_to_no_other_model(scripted, ask, deltas, back):
    scripted.play(Reply(deltas=[*deltas, *call("stock").stream(1)]), "ok", "ok")
    reply = await ask(scripted.service(), tools=TOOLS)
    assert ask.shown == reply.text == ""
    for name in ("scripted", "another"):
        await ask(scripted.service(name), "go", *after(reply), tools=TOOLS)
    bare = {"role": "assistant", "content": None, "tool_calls": call("stock").tool_calls(1)}
    assert [it.messages[1] for it in scripted.requests[1:]] == [bare | back, bare]


async def test_reasoning_that_cannot_be_verified_is_left_out_of_that_request_alone(scripted, ask):
    scripted.play(
        Reply("Hi", reasoning="Hm"), Reply("The encrypted content could not be verified.", status=400), "a", "b"
    )
    service = scripted.service(api="responses")
    history = ["go", *after(await ask(service)), "more"]
    assert [(await ask(service, *history)).text for _ in range(2)] == ["a", "b"]
    assert ["sealed_1" in json.dumps(it.body) for it in scripted.requests[1:]] == [True, False, True]
