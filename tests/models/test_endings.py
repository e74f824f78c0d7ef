"""A service gives a whole reply, one that is marked as cut at max_tokens, or an error of the right kind."""

import asyncio
import json

import pytest

from kernel_app import ModelConnectionError, ModelContextError, ModelError, ModelRequest, OpenAIChatService, ToolSpec
from kernel_app.models.chat_completions import Reader
from kernel_app.models.dialect import Dialect
from kernel_app.models.think_tags import ThinkingHabit
from kernel_app.testing import Reply


def stream(*events):
    return Reply(body="".join(f"data: {it if isinstance(it, str) else json.dumps(it)}\n\n" for it in events))


def chunk(text="", finish=None, **choice):
    return {"choices": [{"delta": {"content": text}, "finish_reason": finish, **choice}]}


def delta(text):
    return {"type": "response.output_text.delta", "delta": text}


async def failure_of(asking):
    with pytest.raises(ModelError) as failure:
        await asking
    return failure.value


@pytest.mark.parametrize(
    ("reply", "code", "retry"),
    [
        *[(Reply("Pay 10", finish=it), "model_failed", True) for it in (None, "error", "abort", "something_new")],
        (Reply("Pay 10", drop=True), "connection_lost", True),
        (Reply("Pay 10", finish="content_filter"), "filtered", False),
    ],
)
async def test_a_fragment_is_never_returned(scripted, ask, api, reply, code, retry):
    scripted.play(reply)
    error = await failure_of(ask(scripted.service(api=api)))
    assert (error.code, error.retry, ask.shown) == (code, retry, "Pay 10")
    assert scripted.url in str(error) and error.reason in str(error) and scripted.url not in error.reason


@pytest.mark.parametrize(
    ("events", "code", "retry"),
    [
        ([], "model_failed", True),
        (["[DONE]"], "model_failed", True),
        (['{"choices": [{"del'], "model_failed", True),
        ([chunk(finish="error"), chunk(finish="stop")], "model_failed", True),
        ([chunk(finish="model_length")], "context_length", False),
        ([chunk(finish="SAFETY")], "filtered", False),
        ([chunk(finish="function_call_filter: MALFORMED_FUNCTION_CALL")], "invalid_call", False),
        ([chunk(finish="stop", native_finish_reason="MALFORMED_FUNCTION_CALL")], "invalid_call", False),
        ([chunk(finish="error", error={"code": 429, "message": "Busy"})], "rate_limited", True),
        ([{"error": {"code": "tool_use_failed", "message": "No name"}}], "invalid_call", False),
    ],
)
async def test_a_chat_stream_that_ends_badly_says_how(scripted, ask, events, code, retry):
    scripted.play(stream(chunk("Pay 10"), *events))
    error = await failure_of(ask(scripted.service()))
    assert (error.code, error.retry, ask.shown) == (code, retry, "Pay 10")


@pytest.mark.parametrize(
    ("event", "code"),
    [
        ({"type": "error", "code": "rate_limit_exceeded", "message": "Busy"}, "rate_limited"),
        (
            {"type": "error", "error": {"type": "invalid_request_error", "code": "context_length_exceeded"}},
            "context_length",
        ),
        ({"type": "response.failed", "response": {"error": {"code": "invalid_prompt", "message": "No"}}}, "refused"),
        ({"type": "response.incomplete", "response": {"incomplete_details": None}}, "model_failed"),
    ],
)
async def test_a_responses_stream_that_ends_badly_says_how(scripted, ask, event, code):
    scripted.play(stream(delta("Pay 10"), event))
    assert (await failure_of(ask(scripted.service(api="responses")))).code == code


@pytest.mark.parametrize("streams", [True, False])
@pytest.mark.parametrize(("text", "finish"), [("all", "stop"), ("half", "length"), ("", "stop")])
async def test_a_good_ending_gives_the_reply(scripted, ask, api, streams, text, finish):
    scripted.play(Reply(text, finish=finish, reasoning="Hm."))
    reply = await ask(scripted.service(api=api), settings={"stream": streams})
    assert (reply.text, ask.shown, reply.reasoning, reply.incomplete) == (text, text, "Hm.", finish == "length")
    assert (reply.input_tokens, reply.output_tokens) == (10, 5)


@pytest.mark.parametrize("size", [1, 7, 10_000])
@pytest.mark.parametrize(("start", "end"), [("data: ", "\n\n"), ("data:", "\r\n\r\n"), (": ping\n\ndata:  ", "\n")])
def test_a_stream_reads_the_same_however_it_is_framed(size, start, end):
    events = [chunk("你"), chunk("other", index=1), chunk("好", "stop")]
    body = "".join(f"{start}{json.dumps(it, ensure_ascii=False)}{end}" for it in events).encode() + b"data: [DONE]"
    reader = Reader(ModelRequest([]), Dialect("m"), ThinkingHabit())
    shown = [text for at in range(0, len(body), size) for text in reader.feed(body[at : at + size])]
    assert ([*shown, *reader.end()], reader.reply().text) == (["你", "好"], "你好")


async def test_a_thought_in_tags_is_reasoning(scripted, ask, api):
    scripted.play("<think>I may say APPROVED later</think>Make it shorter.", *["Hm, APPROVED?\n</think>\n\nNo."] * 2)
    service = scripted.service(api=api)
    reply = await ask(service)
    assert (reply.reasoning, reply.text, ask.shown) == ("I may say APPROVED later", *["Make it shorter."] * 2)
    assert [(await ask(service)).text, (await ask(service)).text, ask.shown] == ["No."] * 3


@pytest.mark.parametrize("choice", ["required", "none"])
async def test_a_refused_tool_choice_is_sent_as_auto_from_then_on(scripted, ask, api, choice):
    scripted.play(Reply("This model does not support that tool_choice", status=400), "a", "b")
    service = scripted.service(api=api)
    for _ in range(2):
        await ask(service, tools=[ToolSpec("f", "", {"type": "object"})], tool_choice=choice)
    assert [it.body["tool_choice"] for it in scripted.requests] == [choice, "auto", "auto"]


async def test_an_extra_that_was_not_to_blame_is_sent_again(scripted, ask):
    scripted.respond(lambda it: Reply("Mind the temperature", status=400) if it.choices else "A")
    service = scripted.service()
    for _ in range(2):
        await ask(service, choices=["A"])
    assert [("temperature" in it.body, bool(it.choices)) for it in scripted.requests[2:]] == [(0, 0), (1, 0)]


async def test_a_request_that_is_too_long_is_not_sent_again_without_its_schema(scripted, ask, api):
    scripted.play(Reply("This model's maximum context length is 4096 tokens.", status=400))
    error = await failure_of(ask(scripted.service(api=api), choices=["A"]))
    assert (type(error), error.limit, error.retry, len(scripted.requests)) == (ModelContextError, 4096, False, 1)


async def serving(answer):
    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    return server, OpenAIChatService("m", f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", max_retries=0)


async def test_what_on_text_raises_passes_untouched_and_hangs_up():
    hung_up, own = asyncio.Event(), ModelError("mine")

    async def answer(reader, writer):
        await reader.readuntil(b"}")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n" + stream(chunk("on and on")).body.encode())
        await reader.read()
        hung_up.set()
        writer.close()

    async def refuse(text):
        raise own

    server, service = await serving(answer)
    async with server:
        assert await failure_of(service.complete(ModelRequest([]), refuse)) is own and str(own) == "mine"
        await asyncio.wait_for(hung_up.wait(), 5)


async def test_a_server_that_hangs_up_is_told_from_one_that_is_not_there(ask):
    async def answer(reader, writer):
        await reader.readuntil(b"}")
        writer.close()

    server, service = await serving(answer)
    async with server:
        errors = [await failure_of(ask(service))]
    errors.append(await failure_of(ask(service)))
    assert [it.code for it in errors] == ["connection_lost", "unreachable"]
    assert all(isinstance(it, ModelConnectionError) and not it.retry for it in errors)


@pytest.mark.parametrize(
    ("usage", "counts"),
    [
        ({"completion_tokens": 10, "total_tokens": 610}, (100, 510, 0, 500)),
        ({"completion_tokens": 9, "completion_tokens_details": {"reasoning_tokens": 4}}, (100, 9, 0, 4)),
        ({"prompt_tokens_details": {"cached_tokens": 64}, "completion_tokens_details": None}, (100, 0, 64, 0)),
        ({"prompt_cache_hit_tokens": 64}, (100, 0, 64, 0)),
    ],
)
async def test_cached_and_reasoning_tokens_are_counted(scripted, ask, usage, counts):
    scripted.play(stream(chunk("a", "stop") | {"usage": {"prompt_tokens": 100, **usage}}))
    reply = await ask(scripted.service())
    assert (reply.input_tokens, reply.output_tokens, reply.cached_tokens, reply.reasoning_tokens) == counts


PROSE, CHINESE = "The lift is out of order again. " * 1200, "電梯又壞了，請盡快派人來修理。" * 1500


def having_read(tokens, server="", cached=0):
    usage = {"prompt_tokens": tokens, "prompt_tokens_details": {"cached_tokens": cached}}
    return stream(chunk("ok", "stop") | {"usage": usage, "system_fingerprint": server})


@pytest.mark.parametrize("text", [PROSE, CHINESE], ids=["prose", "Chinese"])
@pytest.mark.parametrize(("read", "server"), [(4096, ""), (2051, ""), (3700, "fp_ollama")])
async def test_a_prompt_that_was_cut_in_silence_is_too_long(scripted, ask, text, read, server):
    scripted.play(having_read(read, server))
    error = await failure_of(ask(scripted.service(), text))
    assert (type(error), error.limit) == (ModelContextError, 4096)


@pytest.mark.parametrize(
    ("text", "reply"),
    [
        (PROSE, having_read(3700)),
        (PROSE, having_read(4096, cached=4000)),
        (PROSE, having_read(12, "fp_ollama")),
        (PROSE, having_read(9600, "fp_ollama")),
        (CHINESE, having_read(12000, "fp_ollama")),
        ("=" * 200_000 + " " * 100_000, having_read(4096, "fp_ollama")),
        ("internationalization " * 4000, having_read(4096, "fp_ollama")),
    ],
    ids=range(7),
)
async def test_a_cached_or_dense_prompt_is_not_taken_for_a_cut_one(scripted, ask, text, reply):
    scripted.play(reply)
    assert (await ask(scripted.service(), text)).text == "ok"


@pytest.mark.parametrize("server", ["fp_ollama", ""])
async def test_a_conversation_that_grows_while_its_count_does_not_is_kept_below_the_cut(scripted, chat_agent, server):
    scripted.respond(lambda request: having_read(min(len(request.text) // 4, 4096), server))
    session = chat_agent().session()
    for turn in range(60):
        await session.run(f"{turn} " + "Quick delivery matters to customers everywhere. " * 12)
    assert 0 < sum(len(it.text) // 4 > 4096 for it in scripted.requests) <= 2
    assert "context_reduced" in [it.type for it in session.events]
