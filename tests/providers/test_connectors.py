"""Semantic Kernel's own connectors, each on its real SDK."""

import asyncio
import json
import socket
from dataclasses import replace

import pytest
from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase
from semantic_kernel.contents import ChatMessageContent

from kernel_app import (
    Call,
    ChatCompletionAgent,
    ConfigError,
    File,
    Kernel,
    Message,
    ModelContextError,
    ModelError,
    ModelRequest,
    Team,
    ToolSpec,
)
from kernel_app.sk.connectors import as_service
from kernel_app.testing import Reply, ScriptedServer, call, calls

STOCK = ToolSpec("Shop-stock", "Counts.", {"type": "object", "properties": {"item": {"type": "string"}}})
HI = ModelRequest([Message("system", "Be brief."), Message("user", "Hi")])
ASK = replace(HI, tools=[STOCK])
KEY = "connector-key-0123456789"
CONNECTORS = {
    "anthropic": "anthropic:AnthropicChatCompletion",
    "google": "google:GoogleAIChatCompletion",
    "bedrock": "bedrock:BedrockChatCompletion",
    "openai": "open_ai:OpenAIChatCompletion",
    "azure": "open_ai:AzureChatCompletion",
    "ollama": "ollama:OllamaChatCompletion",
}


class OllamaServer(ScriptedServer):
    """Answers in Ollama's own protocol."""

    def play(self, *answers):
        super().play(*(self._lines(Reply(it) if isinstance(it, str) else it) for it in answers))

    @staticmethod
    def _lines(reply):
        if reply.status != 200:
            return replace(reply, body=json.dumps({"error": reply.text}))
        made = [{"tool_calls": [{"function": {"name": name, "arguments": given}}]} for name, given in reply.calls]
        lines = [{"message": {"role": "assistant", **it}} for it in [{"content": reply.text}, *made]]
        usage = {"prompt_eval_count": 10, "eval_count": 5}
        if reply.finish:
            lines.append({"message": {"role": "assistant"}, "done": True, "done_reason": reply.finish, **usage})
        return Reply(body="".join(json.dumps(it) + "\n" for it in lines))


@pytest.fixture
def link(start, monkeypatch):
    """Starts a server, and gives it with its connector as a team file would make that."""
    servers = []

    def link(kind, thinks=False, url=None, **keys):
        if kind in ("openai", "azure", "ollama"):
            pytest.importorskip("ollama" if kind == "ollama" else "openai")
            servers.append(server := OllamaServer(strict=False) if kind == "ollama" else ScriptedServer())
        else:
            server = start(kind, thinks=thinks or kind == "google")
        url = (url or server.url).removesuffix("/v1")
        for name in ("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "AWS_ENDPOINT_URL", "OPENAI_BASE_URL"):
            monkeypatch.setenv(name, url)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(name, KEY)
        monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        if kind == "azure":  # Its `endpoint` must be https.
            from openai import AsyncAzureOpenAI

            keys["async_client"] = AsyncAzureOpenAI(azure_endpoint=url, api_key=KEY, api_version="2024-10-21")
        keys |= {"ollama": {"base_url": url}, "bedrock": {}}.get(kind, {"api_key": KEY})
        type = f"semantic_kernel.connectors.ai.{CONNECTORS[kind]}"
        return server, as_service(Kernel().add_model(getattr(server, "name", "some-model"), type=type, **keys))

    yield link
    for server in servers:
        server.close()
        assert not server.faults


every = pytest.mark.parametrize("kind", CONNECTORS)


def followed(request, reply):
    made = [replace(it, id=it.id or f"call_{index}") for index, it in enumerate(reply.calls)]
    results = [Message("tool", "3 left", answers=it) for it in made]
    return replace(request, messages=[*request.messages, Message("assistant", parts=reply.parts, calls=made), *results])


async def failure(service, request=HI):
    with pytest.raises(ModelError) as raised:
        await service.complete(request)
    return raised.value


@every
async def test_a_name_and_settings_reach_the_server_and_usage_comes_back(link, kind):
    server, service = link(kind, settings={"max_tokens": 321, "stop": "HALT"})
    server.play("Fine.")
    reply = await service.complete(HI)
    body = json.dumps(server.requests[0].body)
    assert (reply.text, ": 321" in body, '["HALT"]' in body) == ("Fine.", True, True)
    assert service.ai_model_id == getattr(server, "name", "some-model")
    counts = (reply.input_tokens, reply.cached_tokens, reply.output_tokens)
    assert counts == ((30, 20, 12) if kind in ("anthropic", "google", "bedrock") else (10, 0, 5))


@every
async def test_a_setting_that_would_be_dropped_is_refused(link, kind):
    with pytest.raises(ConfigError, match=r'no setting "temprature"\. Did you mean "temperature"'):
        link(kind, settings={"temprature": 1})


@every
async def test_calls_and_their_results_make_the_round_trip(link, kind):
    server, service = link(kind)
    name = "Shop__stock" if kind == "google" else "Shop-stock"
    server.play(calls(call(name), call(name, item="pen"), call(name, item="ink")), "Three.")
    reply = await service.complete(ASK)
    made = [(it.name, json.loads(it.arguments or "{}")) for it in reply.calls]
    assert made == [("Shop-stock", {}), ("Shop-stock", {"item": "pen"}), ("Shop-stock", {"item": "ink"})]
    assert (await as_service(service.connector).complete(followed(ASK, reply))).text == "Three."
    assert json.dumps(server.requests[1].body).count(f'"{name}"') >= 4


@every
@pytest.mark.parametrize("choice", ["required", "none"])
async def test_any_tool_choice_is_taken_after_another_providers_call(link, kind, choice):
    server, service = link(kind)
    server.play("Fine.")
    made = Call("functions.stock:0", "Shop-stock", "{}" if kind in ("openai", "azure") else '{"item": ')
    messages = [*HI.messages, Message("assistant", calls=[made]), Message("tool", "3", answers=made)]
    assert (await service.complete(ModelRequest(messages, [STOCK], choice))).text == "Fine."


async def test_a_refused_tool_choice_is_sent_as_auto_from_then_on(link):
    server, service = link("openai")
    server.play(Reply("deepseek-reasoner does not support this tool_choice", status=400), "One.", "Two.")
    for _ in range(2):
        await service.complete(replace(ASK, tool_choice="required"))
    assert [it.body["tool_choice"] for it in server.requests] == ["required", "auto", "auto"]


async def test_reasoning_and_signatures_go_back_through_openais_connector(link):
    server, service = link("openai")
    server.strict = False
    signed = {"extra_content": {"google": {"thought_signature": "SIGNED"}}}
    details = [{"type": "reasoning.encrypted", "data": "SEALED"}]
    made = {"index": 0, "id": "c1", "function": {"name": "Shop-stock", "arguments": "{}"}, **signed}
    server.play(Reply(deltas=[{"reasoning_content": "", "reasoning_details": details}, {"tool_calls": [made]}]), "3")
    await service.complete(followed(ASK, await service.complete(ASK)))
    said = server.requests[1].messages[2]
    assert (said["reasoning_content"], said["reasoning_details"]) == ("", details)
    assert said["tool_calls"][0]["extra_content"] == signed["extra_content"]


@every
async def test_only_max_tokens_makes_a_reply_incomplete(link, kind):
    server, service = link(kind)
    server.play(Reply("Pay 10", finish="length"), Reply("Pay 10", finish=None), Reply("Pay 10", finish="abort"))
    assert (await service.complete(HI)).incomplete
    for _ in range(2):
        error = await failure(service)
        assert (error.code, error.retry) == ("model_failed", True)


@pytest.mark.parametrize(
    ("kind", "finish", "code"),
    [
        *((kind, "content_filter", "filtered") for kind in ("anthropic", "google", "bedrock", "openai")),
        ("google", "MALFORMED_FUNCTION_CALL", "invalid_call"),
        ("openai", "model_length", "context_length"),
    ],
)
async def test_a_bad_ending_has_its_kind(link, kind, finish, code):
    server, service = link(kind)
    server.play(Reply("Pay 10", finish=finish))
    assert (await failure(service)).code == code


@pytest.mark.parametrize("kind", ["anthropic", "google", "bedrock"])
@pytest.mark.parametrize("answer", [Reply("Pay 10", finish="overloaded"), Reply("Pay 10", drop=True)])
async def test_a_failure_in_mid_reply_may_be_retried(link, kind, answer):
    server, service = link(kind)
    server.play(answer)
    assert (await failure(service)).retry


async def test_a_stop_sequence_is_a_good_ending(link):
    server, service = link("anthropic")
    server.play(Reply("Pay 10", finish="stop_sequence"))
    assert (await service.complete(HI)).text == "Pay 10"


@every
async def test_refusals_have_their_kind_and_hide_the_key(link, kind):
    server, service = link(kind)
    server.play(Reply("prompt is too long: 9000 tokens > 8000 maximum", status=400), Reply(f"Bad {KEY}", status=400))
    too_long, refused = await failure(service), await failure(service)
    assert (type(too_long), too_long.limit, refused.code, refused.status) == (ModelContextError, 8000, "refused", 400)
    assert kind == "ollama" or refused.reason == "Bad [hidden]"  # Ollama has no key.


@pytest.mark.parametrize("kind", ["bedrock", "ollama"])
async def test_a_server_that_is_not_there_is_unreachable(link, kind):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        _, service = link(kind, url=f"http://127.0.0.1:{unused.getsockname()[1]}")
        assert (await failure(service)).code == "unreachable"


@every
async def test_a_thought_is_never_text(link, kind):
    server, service = link(kind)
    server.play("No." if kind == "google" else "<think>I may say APPROVED later.</think>No.")
    pieces = asyncio.Queue()
    reply = await service.complete(HI, pieces.put)
    assert (reply.reasoning, reply.text) == ("I may say APPROVED later.", "No.")
    assert (pieces.get_nowait(), pieces.qsize()) == ("No.", 0)


async def test_a_call_that_is_sent_again_is_made_once(link):
    server, service = link("openai")
    made = {"index": 0, "id": "c1", "function": {"name": "Shop-stock", "arguments": '{"item": "pen"}'}}
    server.play(Reply(deltas=[{"tool_calls": [made]}] * 2))
    assert (await service.complete(ASK)).calls == (Call("c1", "Shop-stock", '{"item": "pen"}'),)


async def test_what_on_text_raises_passes(link):
    server, service = link("openai")
    server.play("One two.")

    async def stop(text):
        raise LookupError("Enough.")

    with pytest.raises(LookupError, match="Enough"):
        await service.complete(HI, stop)


async def test_what_a_connector_cannot_carry_is_named_with_our_own_type(link):
    server, service = link("bedrock", thinks=True)
    server.play("Fine.")
    assert 'reasoning. A model of type "bedrock"' in str(await failure(service))
    server, service = link("anthropic", thinks=True)
    server.play(call("Shop-stock"))
    error = await failure(service, followed(ASK, await service.complete(ASK)))
    assert (error.code, "thinking blocks" in str(error), 'type "anthropic"' in str(error)) == (
        "unsupported",
        True,
        True,
    )
    server.faults.clear()
    picture = ModelRequest([Message("user", "What?", images=["data:image/png;base64,AAAA"])])
    assert 'images. A model of type "anthropic"' in str(await failure(service, picture))
    assert 'setting "temperature"' in str(await failure(service, replace(HI, settings={"temperature": 0.5})))


async def test_a_connector_of_ones_own_need_not_stream_or_name_an_ending():
    class Echo(ChatCompletionClientBase):
        async def _inner_get_chat_message_contents(self, history, settings):
            return [ChatMessageContent(role="assistant", content=f"{settings.extension_data['mood']} {history[-1]}")]

    service = as_service(Echo(ai_model_id="echo"))
    assert as_service(service) is service
    assert (await service.complete(replace(HI, settings={"mood": "Glad:"}))).text == "Glad: Hi"


@every
async def test_files_reach_it_in_a_form_that_it_carries(link, kind, pdf):
    server, service = link(kind)
    server.play("Read.")
    photo = File("a.png", b"\x89PNG\r\n\x1a\nphotos!")
    files = [File("a.txt", "needle"), File("a.pdf", pdf("Total: 42")), *[photo] * (kind != "anthropic")]
    await Team(ChatCompletionAgent(name="A", service=service)).run("Look.", files=files)
    sent = json.dumps(server.requests[-1].body)
    assert "needle" in sent and (files[1].url if kind in ("openai", "azure") else "Total: 42") in sent
    assert (photo.url.partition(",")[2] in sent) == (kind != "anthropic")
