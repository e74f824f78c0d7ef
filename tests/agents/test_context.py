"""A session outlives its model's context."""

import json
import time
from collections import Counter
from statistics import median

import pytest
from semantic_kernel.contents import ChatMessageContent, ImageContent

from kernel_app import (
    AgentGroupChat,
    Call,
    ChatCompletionAgent,
    ChatService,
    ModelContextError,
    ModelError,
    ModelReply,
    OpenAIChatService,
)
from kernel_app.models.alternation import alternating
from kernel_app.testing import Reply, call
from kernel_app_strategies import Moderator, Summarize, Tokens, Truncate


class Small(ChatService):
    """Takes 32 kB. It reads each document that the request names, one a reply, and then answers."""

    tells: bool = False
    seen: list = []  # noqa: RUF012
    counts: Counter

    async def complete(self, request, on_text=None):
        messages = alternating(request.messages)
        if sum(len(it.text.encode()) for it in messages) > 32_000:
            self.counts["refused"] += 1
            error = ModelContextError("too long", 400)
            error.limit = 8000 if self.tells else None
            raise error
        assert [it.answers.id for it in messages if it.answers] == [call.id for it in messages for call in it.calls]
        self.counts[request.purpose] += 1
        if request.purpose == "summary":
            return ModelReply(("The user is Ann. " if "Ann" in messages[-1].text else "") + "And so on. " * 40)
        if request.choices:
            return ModelReply("DONE" if "DONE" in request.choices else "A")
        self.seen.append(request.messages)
        asked = next(it.text for it in reversed(request.messages) if it.from_user)
        last = json.loads(messages[-1].answers.arguments) if messages[-1].answers else {"left": 0}
        left = last["left"] - 1 if messages[-1].answers else int(asked.split()[1]) if asked.startswith("read") else 0
        if left > 0:
            return ModelReply(calls=[Call("", "read", json.dumps({"left": left, "size": int(asked.split()[2])}))])
        return ModelReply("A reply of some length. " * 8)


def read(left: int, size: int) -> str:
    return f"start {left} " + "文 x" * (size // 5) + " end"


@pytest.fixture(params=["declared", "told", "only refused"])
def model(request):
    return Small(
        ai_model_id="small",
        counts=Counter(),
        context=8000 if request.param == "declared" else None,
        tells=request.param == "told",
    )


def reader(model, **fields):
    return ChatCompletionAgent(name="A", instructions="Read.", service=model, plugins=[read], **fields)


async def test_hundreds_of_turns_with_calls_go_on_and_the_prefix_stays_between_reductions(model):
    session = reader(model).session()
    await session.run("I am Ann.")
    for _ in range(250):
        assert (await session.run("read 1 400")).reason == "completed"
    reductions = [it for it in session.events if it.type == "context_reduced"]
    changes = sum(now[: len(before)] != before for before, now in zip(model.seen, model.seen[1:], strict=False))
    assert 0 < changes <= 2 * len(reductions) < 80
    assert model.counts["refused"] <= (0 if model.context else len(reductions))
    assert "The user is Ann." in model.seen[-1][1].text
    assert len(session.messages) == 502


async def test_old_results_are_clipped_before_anything_is_summarised(model):
    session = reader(model).session()
    for _ in range(4):
        await session.run("read 1 12000")
    results = [len(it.text) for it in model.seen[-1] if it.answers]
    assert (model.counts["summary"], results[0] < 400, results[-1] > 7000) == (0, True, True)


@pytest.mark.parametrize(("request_text", "rounds"), [("read 2 19000", 3), ("read 60 2000", 61), ("read 300 200", 301)])
async def test_one_long_turn_goes_on(model, request_text, rounds):
    result = await reader(model, max_tool_rounds=400).session().run(request_text)
    assert (result.reason, model.counts["reply"]) == ("completed", rounds)
    assert all(any(it.text == request_text for it in messages) for messages in model.seen)
    assert model.seen[-1][-1].text.startswith("start 1 ")


@pytest.mark.parametrize("in_chat", [False, True])
async def test_a_message_that_can_never_fit_fails_that_turn_alone(model, in_chat):
    session = (AgentGroupChat([reader(model)], selection_strategy=Moderator()) if in_chat else reader(model)).session()
    await session.run("I am Ann.")
    with pytest.raises(ModelContextError):
        await session.run("paste " * 8000)
    await session.run("Who am I?")
    assert [it.text for it in model.seen[-1] if it.role == "user"] == ["I am Ann.", "Who am I?"]


async def test_a_strategy_decides_on_the_latest_of_a_long_conversation(model):
    session = AgentGroupChat([reader(model)], selection_strategy=Moderator()).session()
    for _ in range(8):
        assert (await session.run("words " * 1500)).reason == "completed"
    assert {it.agent for it in session.events if it.type == "context_reduced"} == {"A", session.team.root.name}


@pytest.mark.parametrize("reducer", [Truncate(20), Tokens(4000), Summarize(10)], ids=repr)
async def test_so_does_an_agent_whose_reducer_keeps_too_much(model, reducer):
    session = reader(model, reducer=reducer).session()
    for _ in range(12):
        assert (await session.run("read 2 9000 " + "words " * 500)).reason == "completed"


async def test_the_tokens_reducer_holds_within_one_turn():
    model = Small(ai_model_id="small", counts=Counter())
    await reader(model, reducer=Tokens(4000)).session().run("read 9 9000")
    assert max(sum(len(it.text.encode()) for it in messages) for messages in model.seen) < 4000 * 3 + 100


async def test_a_reduction_lasts_in_a_reopened_session(model, tmp_path):
    url = f"sqlite:///{tmp_path}/s.db"
    session = reader(model).session("s", store=url)
    while not model.counts["summary"]:
        await session.run("words " * 500)
    before = model.counts.copy()
    await reader(model).session("s", store=url).run("hello")
    assert model.counts - before == {"reply": 1}


def picture(text):
    return ChatMessageContent("user", items=[ImageContent(uri="https://example.com/a.png")], content=text)


def no_images(request):
    return Reply("image input is not supported", status=400) if "image_url" in str(request.body) else "ok"


async def test_an_image_that_is_refused_fails_that_turn_alone(scripted, chat_agent):
    scripted.respond(no_images)
    session = chat_agent().session()
    with pytest.raises(ModelError):
        await session.run(picture("What is this?"))
    assert (await session.run("Hello")).text == "ok"


async def test_an_earlier_image_that_is_refused_now_is_left_out(scripted, chat_agent):
    scripted.play("A cat.")
    scripted.respond(no_images)
    session = chat_agent().session()
    await session.run(picture("What is this?"))
    assert [(await session.run(it)).text for it in ("Hello", "Again")] == ["ok", "ok"]
    assert "An image is left out" in scripted.requests[-1].text


async def test_a_context_that_the_server_has_stated_is_kept_to_from_then_on():
    model = Small(ai_model_id="small", counts=Counter(), tells=True)
    session = reader(model).session()
    for _ in range(40):
        await session.run("words " * 500)
    assert (model.counts["refused"], sum(it.type == "context_reduced" for it in session.events) > 3) == (1, True)


@pytest.mark.parametrize("where", ["model", "agent"])
async def test_room_is_left_for_max_tokens(scripted, where):
    scripted.respond(lambda request: "ok")
    settings = {where: {"max_tokens": 4000}}
    service = OpenAIChatService("m", scripted.url, context=8000, settings=settings.get("model"))
    session = ChatCompletionAgent(service=service, settings=settings.get("agent")).session()
    for _ in range(8):
        await session.run("words " * 500)
    assert max(len(it.text) for it in scripted.requests) < 4000 * 3


@pytest.mark.slow
async def test_a_thousand_turns_with_calls_on_a_small_context_cost_the_same_early_and_late(scripted, chat_agent):
    def answer(request):
        if len(json.dumps(request.body)) > 32_000:
            return Reply("This model's maximum context length is 8192 tokens.", status=400)
        if not request.tools:
            return "And so on. " * 40
        return "A reply of some length. " * 8 if request.after_result else call("read", left=1, size=400)

    scripted.respond(answer)
    session, seconds = chat_agent(plugins=[read]).session(), []
    for turn in range(1000):
        started = time.thread_time()  # The server has threads of its own.
        assert (await session.run(f"Question {turn}")).reason == "completed"
        seconds.append(time.thread_time() - started)
        scripted.requests.clear()
    early, late = median(seconds[100:200]), median(seconds[-100:])
    print(f"CPU a turn: {early * 1000:.1f} ms in turns 101 to 200, {late * 1000:.1f} ms in the last 100")
    assert min(seconds[-200:]) < 2 * min(seconds[100:300])  # Other work on the machine only ever adds to a turn.
