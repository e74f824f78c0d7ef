import asyncio
import json
import socket
import subprocess
import sys

import pytest

from kernel_app import (
    ChatCompletionAgent,
    ConfigError,
    Message,
    ModelAuthError,
    ModelConnectionError,
    ModelError,
    ModelRateLimitError,
    ModelRequest,
    OpenAIChatService,
)
from kernel_app.testing import Reply


def echo(text: str) -> str:
    return text


def piece(arguments=None, name=None, **fields):
    return {"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]}


async def run(service, **fields):
    return await ChatCompletionAgent(name="A", service=service, **fields).session().run("go")


def split(first, rest):
    """Two calls in three fragments each, with the fields that a server puts on the first and on the rest."""
    return [
        piece(part, **(first(n) if k == 0 else rest(n, k)))
        for n, word in enumerate("ab")
        for k, part in enumerate(('{"text"', ': "', f'{word}"}}'))
    ]


@pytest.mark.parametrize(
    "deltas",
    [
        split(lambda n: {"name": "echo", "id": f"c{n}"}, lambda n, k: {}),
        split(lambda n: {"name": "echo", "id": f"c{n}", "index": 0}, lambda n, k: {"index": 0}),
        split(lambda n: {"name": "echo", "id": f"c{n}", "index": n}, lambda n, k: {"index": n, "id": f"c{n}{k}"}),
        split(lambda n: {"name": "echo", "index": n}, lambda n, k: {"index": n, "name": "echo"}),
        split(lambda n: {"name": "echo", "id": "same", "index": 0}, lambda n, k: {"index": 0, "id": "same"}),
        split(lambda n: {"name": "echo"}, lambda n, k: {}),
        [piece({"text": word}, "echo") for word in "ab"],
        [
            piece(part, name, index=n)
            for name, parts in (("echo", ['{"text":'] * 2), (None, ['"a"}', '"b"}']))
            for n, part in enumerate(parts)
        ],
    ],
    ids=["no index", "index 0", "changing ids", "repeated name", "one id", "nothing", "objects", "interleaved"],
)
async def test_call_fragments_are_joined_however_they_are_labelled(scripted, deltas):
    scripted.play(Reply(deltas=deltas), "done")
    await run(scripted.service(), plugins=[echo])
    assert [message["content"] for message in scripted.requests[1].messages[-2:]] == ["a", "b"]


async def test_a_fragment_of_two_braces_is_kept(scripted):
    parts = [piece('{"text": "f() ', "echo", index=0), piece("{}", index=0), piece(' end"}', index=0)]
    scripted.play(Reply(deltas=parts), "done")
    await run(scripted.service(), plugins=[echo])
    assert scripted.requests[1].last == "f() {} end"


@pytest.mark.parametrize(
    ("status", "kind", "attempts"),
    [(429, ModelRateLimitError, 3), (500, ModelError, 3), (401, ModelAuthError, 1), (404, ModelError, 1)],
)
async def test_errors_are_typed_retried_where_that_helps_and_hold_no_key(scripted, status, kind, attempts):
    scripted.respond(lambda request: Reply("bad key sk-123456", status=status, headers={"retry-after-ms": "1"}))
    with pytest.raises(ModelError) as failure:
        await run(scripted.service(api_key="sk-123456", max_retries=2))
    assert (type(failure.value), failure.value.status, len(scripted.requests)) == (kind, status, attempts)
    assert "sk-123456" not in repr((failure.value, failure.value.result.events, failure.value.__cause__))


async def test_an_unreachable_server_is_named_without_its_password():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ModelConnectionError, match=f"at http://{address}/v1: the server cannot be reached"):
            await run(OpenAIChatService("m", f"http://me:pw@{address}/v1", max_retries=0))


async def test_openai_itself_needs_a_key():
    with pytest.raises(ModelAuthError, match="Set OPENAI_API_KEY"):
        await run(OpenAIChatService("gpt-5.6-luna"))


@pytest.mark.parametrize(("finish", "incomplete"), [("length", True), ("eos", False)])
async def test_a_cut_off_reply_is_flagged(scripted, finish, incomplete):
    scripted.play(Reply("half", finish=finish))
    [message] = [it for it in (await run(scripted.service())).events if it.type == "message"]
    assert (message.text, message.incomplete) == ("half", incomplete)


@pytest.mark.parametrize(
    ("reply", "cause"), [(Reply("so far", drop=True), "dropped"), (Reply("so far", pause=30), "silent")]
)
async def test_a_broken_stream_is_a_typed_error_that_keeps_what_was_shown(scripted, reply, cause):
    scripted.play(reply)
    with pytest.raises(ModelConnectionError, match=cause) as failure:
        await run(scripted.service(timeout=0.5))
    [message] = failure.value.result.messages
    assert message.content.startswith("so")
    assert message.metadata == {"incomplete": True}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"choices": []}', "no choices"),
        ("", "no choices"),
        ('{"error": {"message": "model is loading"}}', "model is loading"),
        ('data: {"error": "out of memory"}\n\n', "out of memory"),
        ("<html>Welcome</html>", "not in the chat completions format"),
    ],
)
async def test_a_reply_that_breaks_the_protocol_is_named(scripted, body, cause):
    scripted.play(Reply(body=body))
    with pytest.raises(ModelError, match=cause):
        await run(scripted.service())


@pytest.mark.parametrize(
    ("content", "text"), [("whole\u2028", "whole\u2028"), (None, ""), ([{"type": "text", "text": "a"}], "a")]
)
async def test_a_server_that_does_not_stream_is_understood(scripted, content, text):
    choice = {"message": {"content": content}, "finish_reason": "stop"}
    scripted.play(Reply(body=json.dumps({"choices": [choice]}, indent=1, ensure_ascii=False)))
    request = ModelRequest([Message("user", "go")])
    assert (await scripted.service().complete(request)).text == text


async def test_reasoning_models_get_the_parameters_that_they_take(scripted):
    refusal = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    scripted.respond(lambda request: Reply(refusal, status=400) if "max_tokens" in request.body else "ok")
    service = scripted.service(settings={"max_tokens": 50})
    for _ in range(2):
        await run(service)
    assert [it.body.get("max_completion_tokens") for it in scripted.requests] == [None, 50, 50]


async def test_a_rejected_extra_of_ours_is_dropped_but_a_users_setting_is_reported(scripted):
    scripted.respond(
        lambda it: next((Reply(f"no {k}", status=400) for k in ("stream_options", "temperature") if k in it.body), "ok")
    )
    assert (await run(scripted.service())).text == "ok"
    with pytest.raises(ModelError, match="no temperature"):
        await run(scripted.service(), settings={"temperature": 1})


def test_a_script_that_closes_nothing_prints_nothing_else(scripted):
    scripted.respond(lambda request: "ok")
    program = f"""
import asyncio, gc
from kernel_app import ChatCompletionAgent, OpenAIChatService
def session():
    return ChatCompletionAgent(service=OpenAIChatService("m", {scripted.url!r})).session()
async def in_a_notebook():
    await session().run("dropped at once")
    gc.collect()
    return kept.run_sync("3").text
kept = session()
print(kept.run_sync("1").text, asyncio.run(kept.run("2")).text, asyncio.run(in_a_notebook()), len(kept.messages))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=100)
    assert (done.stdout, done.stderr) == ("ok ok ok 6\n", "")


async def test_reasoning_is_left_out_for_a_server_that_will_not_take_it_back(scripted):
    def respond(request):
        if any("reasoning_content" in message for message in request.messages):
            return Reply("'messages.1' : property 'reasoning_content' is unsupported", status=400)
        return (
            "done"
            if request.last == "a"
            else Reply(deltas=[{"reasoning_content": "Hm."}, piece({"text": "a"}, "echo")])
        )

    scripted.respond(respond)
    service = scripted.service()
    assert [(await run(service, plugins=[echo])).text for _ in range(2)] == ["done", "done"]
    assert len(scripted.requests) == 5


@pytest.mark.parametrize("hangs_up", [True, False])
async def test_a_reply_is_whole_at_done_whatever_the_connection_does_next(hangs_up):
    body = b'data: {"choices": [{"delta": {"content": "all"}, "finish_reason": "stop"}]}\n\ndata: [DONE]\n\n'

    async def answer(reader, writer):
        await reader.readuntil(b"}")
        writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n" % (len(body), body))
        await (asyncio.sleep(0.2) if hangs_up else reader.read())
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        service = OpenAIChatService("m", f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", max_retries=0)
        assert (await asyncio.wait_for(run(service), 8)).text == "all"
        await service.aclose()


@pytest.mark.parametrize("url", ["localhost:1/v1", "http://[::1/v1", "http://127.0.0.1:port/v1"])
def test_a_malformed_base_url_is_a_mistake_in_the_settings(url):
    with pytest.raises(ConfigError, match="base URL"):
        OpenAIChatService("m", url)
