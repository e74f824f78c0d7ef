import asyncio
import json
import socket
import sys
from dataclasses import replace

import pytest

from kernel_app import (
    Call,
    ConfigError,
    Kernel,
    Message,
    ModelAuthError,
    ModelConnectionError,
    ModelContextError,
    ModelError,
    ModelRateLimitError,
    ModelRequest,
    Opaque,
    Reasoning,
    ToolSpec,
    load_team,
)
from kernel_app.testing import Reply, call, calls

pytest.importorskip("pydantic_ai", reason="needs the anthropic, google and bedrock extras")

STOCK = ToolSpec("Shop-stock", "", {"type": "object", "properties": {"item": {"type": "string"}}})
HI = ModelRequest([Message("system", "Be brief."), Message("user", "Hi")])
ASK = replace(HI, tools=[STOCK])
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="


def followed(request, reply, result="3 left"):
    results = [Message("tool", result, answers=it) for it in reply.calls]
    return replace(request, messages=[*request.messages, Message("assistant", parts=reply.parts), *results])


def sent(server):
    return json.dumps(server.requests[-1].body)


async def failure(service, request=HI):
    with pytest.raises(ModelError) as raised:
        await service.complete(request)
    return raised.value


async def test_text_streams_and_reasoning_is_kept_apart(server, connect, stand_ins):
    server.play("Make it shorter.")
    pieces = asyncio.Queue()
    reply = await connect(server).complete(HI, pieces.put)
    assert [pieces.get_nowait() for _ in range(pieces.qsize())] == ["Make", " it", " shorter."]
    assert (reply.text, reply.reasoning, reply.incomplete) == ("Make it shorter.", stand_ins.THOUGHT, False)
    assert (reply.input_tokens, reply.cached_tokens, reply.output_tokens) == (30, 20, 12)
    assert reply.reasoning_tokens == (0 if server.type == "bedrock" else 7)  # Converse does not count it apart.
    assert (server.requests[0].system, server.requests[0].last) == ("Be brief.", "Hi")


async def test_a_thought_in_tags_is_reasoning(start, connect):
    server = start("bedrock", "<thinking>Say APPROVED?</thinking> No.", thinks=False, name="us.amazon.nova-pro-v1:0")
    pieces = asyncio.Queue()
    reply = await connect(server).complete(HI, pieces.put)
    assert (reply.reasoning, reply.text, pieces.get_nowait(), pieces.qsize()) == ("Say APPROVED?", "No.", "No.", 0)


async def test_signatures_go_back_with_the_calls_from_a_new_service(server, connect):
    server.play(calls(call("Shop-stock", item="pen"), call("Shop-stock"), text="Looking."), "Three.")
    reply = await connect(server).complete(ASK)
    assert [(it.name, json.loads(it.arguments)) for it in reply.calls] == [
        ("Shop-stock", {"item": "pen"}),
        ("Shop-stock", {}),
    ]
    assert json.dumps([part.opaque.data for part in reply.parts if part.opaque]) != "[]"
    assert (await connect(server).complete(followed(ASK, reply))).text == "Three."
    assert (server.requests[1].after_result, server.requests[1].last) == (True, "3 left")


async def test_the_stand_ins_notice_a_lost_signature(server, connect):
    server.play(call("Shop-stock"))
    reply = await (service := connect(server)).complete(ASK)
    error = await failure(service, followed(ASK, replace(reply, parts=[replace(reply.calls[0], opaque=None)])))
    assert error.code == "refused"
    assert server.faults
    server.faults.clear()


async def test_a_thought_survives_a_change_of_instructions(server, connect):
    server.play(call("Shop-stock"), "Three.")
    reply = await (service := connect(server, settings={"thinking": "high"})).complete(ASK)
    changed = replace(ASK, messages=[Message("system", "Be kind."), ASK.messages[1]])
    assert (await service.complete(followed(changed, reply))).text == "Three."
    assert "high" in sent(server).lower()


async def test_a_signature_that_is_no_longer_valid_does_not_end_the_session(server, connect):
    server.strict = False
    server.play(call("Shop-stock"), Reply("Invalid `signature` in `thinking` block", status=400), "Three.")
    reply = await (service := connect(server)).complete(ASK)
    assert (await service.complete(followed(ASK, reply))).text == "Three."
    assert "APPROVED" not in sent(server)


async def test_another_providers_turn_is_sent_without_its_reasoning_and_with_ids_that_pass(server, connect):
    foreign = Opaque("other", {"signature": "SIGNED", "thought_signature": "SIGNED"})
    made = [Call(id, "Shop-stock", "{}", opaque=foreign) for id in ("functions.stock:0", "x" * 90, "same", "same", "")]
    turn = [Message("assistant", parts=[Reasoning("PRIVATE", opaque=foreign), Reasoning("PRIVATE"), *made])]
    turn += [Message("tool", "3", answers=it) for it in made]
    server.play("One.", "Two.")
    service = connect(server)
    for turns in (turn, turn * 2):
        await service.complete(replace(ASK, messages=[*ASK.messages, *turns]))
    assert "PRIVATE" not in sent(server)
    assert "SIGNED" not in sent(server)
    first, second = (it.body.get("messages") or it.body["contents"] for it in server.requests)
    assert first[1] == second[1]


async def test_another_server_of_the_same_type_gets_no_reasoning(server, start, connect):
    server.play(call("Shop-stock"))
    other = start(server.type, "Three.")
    await connect(other).complete(followed(ASK, await connect(server).complete(ASK)))
    assert "APPROVED" not in sent(other)


async def test_an_odd_history_is_put_in_a_form_that_passes(server, connect):
    broken = Call("c1", "Shop-stock", '{"item": ')
    messages = [
        Message("assistant", "Welcome."),
        Message("user", " "),
        Message("assistant", reasoning="Hm."),
        Message("assistant", "\n", calls=[broken]),
        Message("tool", "", answers=broken),
        Message("user", "Go on"),
        Message("assistant", "Done."),
    ]
    server.play("Fine.")
    assert (await connect(server).complete(ModelRequest(messages))).text == "Fine."


@pytest.mark.parametrize("choice", ["required", "none"])
async def test_every_tool_choice_is_taken(server, connect, choice):
    server.play("Fine.")
    assert (await connect(server).complete(replace(ASK, tool_choice=choice))).text == "Fine."
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("provider", "name", "forced"),
    [
        ("anthropic", "claude-haiku-4-5", '{"type": "any"}'),
        ("google", None, '"ANY"'),
        ("bedrock", "us.anthropic.claude-haiku-4-5-20251001-v1:0", '{"any": {}}'),
    ],
)
async def test_a_call_is_forced_until_the_server_refuses(start, connect, provider, name, forced):
    server = start(provider, Reply("tool_choice any is not supported", status=400), "Fine.", name=name)
    await connect(server).complete(replace(ASK, tool_choice="required"))
    assert [forced in json.dumps(it.body) for it in server.requests] == [True, False]


async def test_choices_and_schemas_are_enforced(server, connect):
    server.play("B", '{"score": 7}')
    service = connect(server)
    assert json.loads((await service.complete(replace(HI, choices=["A", "B"]))).text) == {"choice": "B"}
    schema = {"type": "object", "properties": {"score": {"type": "integer", "minimum": 0}}, "required": ["score"]}
    await service.complete(replace(HI, schema=schema))
    assert [(it.choices, it.wants_json) for it in server.requests] == [(["A", "B"], False), ([], True)]


async def test_a_refused_schema_is_left_to_the_prompt(server, connect):
    server.play(Reply("The grammar is too complex", status=400), "{}")
    await connect(server).complete(replace(HI, schema={"type": "object", "properties": {"a": {"type": "string"}}}))
    assert [it.wants_json for it in server.requests] == [True, False]


async def test_claude_is_not_held_to_a_schema_that_would_empty_a_mapping(start, connect):
    server = start("anthropic", "{}")
    scores = {"type": "object", "additionalProperties": {"type": "number"}}
    await connect(server).complete(replace(HI, schema={"type": "object", "properties": {"scores": scores}}))
    assert not server.requests[0].wants_json


async def test_images_are_sent(server, connect):
    server.play("A dot.")
    await connect(server).complete(ModelRequest([Message("user", "What?", images=[f"data:image/png;base64,{PIXEL}"])]))
    assert PIXEL in sent(server)


@pytest.mark.parametrize(("provider", "mark"), [("anthropic", "cache_control"), ("bedrock", "cachePoint")])
async def test_the_functions_instructions_and_conversation_are_marked_for_the_cache(start, connect, provider, mark):
    server = start(provider, "One.", "Two.", "Three.")
    await connect(server).complete(ASK)
    await connect(server).complete(replace(ASK, purpose="selection"))
    await connect(server, settings={"cache": False}).complete(ASK)
    assert [json.dumps(it.body).count(mark) for it in server.requests] == [3, 2, 0]


async def test_a_requests_settings_go_over_the_models(server, connect):
    server.play("Fine.")
    service = connect(server, settings={"max_tokens": 111, "stop": "HALT"})
    await service.complete(replace(HI, settings={"max_completion_tokens": 222}))
    assert ("111" in sent(server), ": 222" in sent(server), '["HALT"]' in sent(server)) == (False, True, True)


async def test_a_setting_that_would_be_dropped_is_refused(server, connect):
    with pytest.raises(ConfigError, match=r'no setting "max_token"\. Did you mean "max_tokens"'):
        connect(server, settings={"max_token": 5})


async def test_only_max_tokens_makes_a_reply_incomplete(server, connect):
    server.play(Reply("Pay 10", finish="length"), "")
    service = connect(server)
    cut, empty = await service.complete(HI), await service.complete(HI)
    assert (cut.text, cut.incomplete, empty.text, empty.incomplete) == ("Pay 10", True, "", False)


@pytest.mark.parametrize(
    ("answer", "code", "retry"),
    [
        (Reply("Pay 10", finish=None), "model_failed", True),
        (Reply("Pay 10", finish="OTHER"), "model_failed", True),
        (Reply("Pay 10", finish="overloaded"), "model_failed", True),
        (Reply("Pay 10", finish="content_filter"), "filtered", False),
        (Reply("Pay 10", drop=True), "connection_lost", True),
        (Reply("Pay 10", pause=5), "connection_lost", True),
    ],
    ids=["stops", "unknown", "overloaded", "filtered", "dropped", "silent"],
)
async def test_a_fragment_is_an_error(server, connect, answer, code, retry):
    server.play(answer)
    error = await failure(connect(server, timeout=0.3 if answer.pause else 60, max_retries=2))
    assert (error.code, error.retry, len(server.requests)) == (code, retry, 1)
    assert (error.status in (503, 529)) == (answer.finish == "overloaded")


@pytest.mark.parametrize("body", ["", "<html>A proxy</html>", "data: {\n\n"])
async def test_a_body_in_another_protocol_is_an_error(server, connect, body):
    server.play(Reply(body=body))
    assert (await failure(connect(server))).code == "model_failed"


@pytest.mark.parametrize(
    ("provider", "answer", "code", "words"),
    [
        ("google", Reply(finish="MALFORMED_FUNCTION_CALL"), "invalid_call", "print(stock("),
        ("google", Reply(finish="RECITATION"), "filtered", "RECITATION"),
        ("google", Reply(body='data: {"promptFeedback": {"blockReason": "OTHER"}}\n\n'), "filtered", "OTHER"),
        ("bedrock", Reply(finish="malformed_tool_use"), "invalid_call", "malformed_tool_use"),
        ("anthropic", Reply("Pay", finish="model_context_window_exceeded"), "context_length", "context"),
        ("anthropic", Reply("Pay", finish="pause_turn"), "model_failed", "pause_turn"),
    ],
)
async def test_a_providers_own_endings(start, connect, provider, answer, code, words):
    error = await failure(connect(start(provider, answer)))
    assert error.code == code
    assert words in error.reason


@pytest.mark.parametrize(
    ("status", "said", "kind", "code"),
    [
        (403, "The key stand-in-key-0123456789 is wrong", ModelAuthError, "key_refused"),
        (429, "Slow down", ModelRateLimitError, "rate_limited"),
        (400, "Could not process image", ModelError, "refused"),
        (404, "No such model", ModelError, "model_failed"),
    ],
)
async def test_refusals_have_their_kind_and_hide_the_key(server, connect, stand_ins, status, said, kind, code):
    server.play(Reply(said, status=status))
    error = await failure(connect(server))
    assert (type(error), error.code, error.status, error.__cause__) == (kind, code, status, None)
    assert error.reason == said.replace(stand_ins.KEY, "[hidden]")
    assert stand_ins.KEY not in str(error)


@pytest.mark.parametrize(
    ("provider", "said", "limit"),
    [
        ("anthropic", "prompt is too long: 210266 tokens > 200000 maximum", 200000),
        ("google", "The input token count (1200293) exceeds the maximum number of tokens allowed (1048576).", 1048576),
        ("bedrock", "Input is too long for requested model.", None),
    ],
)
async def test_a_request_that_is_too_long_says_the_limit(start, connect, provider, said, limit):
    error = await failure(connect(start(provider, Reply(said, status=400))))
    assert (type(error), error.limit) == (ModelContextError, limit)


async def test_a_busy_server_is_asked_again_when_it_says(server, connect):
    busy = Reply("Slow down", status=429, headers={"Retry-After": "0.01"})
    server.play(busy, "Fine.", busy, busy)
    service = connect(server, max_retries=1)
    assert (await service.complete(HI)).text == "Fine."
    assert not (await failure(service)).retry
    assert len(server.requests) == 4


async def test_a_server_that_is_not_there_is_unreachable(server, connect):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        error = await failure(connect(server, base_url=f"http://127.0.0.1:{unused.getsockname()[1]}"))
    assert (type(error), error.code) == (ModelConnectionError, "unreachable")


async def test_what_on_text_raises_passes_and_closes_the_stream(server, connect):
    server.play(Reply("word " * 500, pause=0.005))
    enough = ModelError("Enough.")

    async def stop(text):
        raise enough

    with pytest.raises(ModelError, match=r"^Enough\.$"):
        await connect(server).complete(HI, stop)
    assert await asyncio.to_thread(server.hung_up.wait, 2)


def test_a_service_works_on_one_event_loop_after_another(server):
    server.respond(lambda asked: "Fine.")
    service = Kernel().add_model(**server.model)

    async def use():
        replies = await asyncio.gather(service.complete(HI), service.complete(HI))
        await service.aclose()
        return [it.text for it in replies]

    assert asyncio.run(use()) == asyncio.run(use()) == ["Fine.", "Fine."]


VARIABLES = {
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    "google": ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
    "bedrock": ("AWS_BEARER_TOKEN_BEDROCK", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
}


async def test_a_key_from_the_environment_goes_only_to_the_environments_address(server, connect, monkeypatch):
    key, address = VARIABLES[server.type]
    for name in (key, "ANTHROPIC_AUTH_TOKEN", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, "from-the-environment")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Gateway-Key: from-the-environment")
    server.play("One.", "Two.", "Three.")
    await connect(server, api_key=None).complete(HI)
    await connect(server, api_key="").complete(HI)
    monkeypatch.setenv(address, server.url)
    await connect(server, api_key=None, base_url=None).complete(HI)
    assert ["from-the-environment" in str(it.headers) for it in server.requests] == [False, False, True]


async def test_a_redirect_does_not_take_the_key_elsewhere(server, start, connect):
    other = start(server.type, "Fine.", strict=False)
    server.respond(lambda asked: Reply(status=307, headers={"Location": other.url + asked.path}))
    await failure(connect(server))
    assert not other.requests


async def test_aws_credentials_sign_requests_to_the_environments_address(start, connect, monkeypatch):
    server = start("bedrock", "Fine.")
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.url)
    assert (await failure(connect(server, api_key=None))).code == "no_key"
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    await connect(server, api_key=None, region="eu-west-1").complete(HI)
    assert "Credential=AKIDEXAMPLE/" in server.requests[0].headers["authorization"]
    assert "/eu-west-1/bedrock/" in server.requests[0].headers["authorization"]


async def test_gemini_refuses_a_key_with_a_400(start, connect):
    said = "API key not valid. Please pass a valid API key."
    error = {"code": 400, "message": said, "status": "INVALID_ARGUMENT", "details": [{"reason": "API_KEY_INVALID"}]}
    server = start("google", Reply(body=json.dumps({"error": error}), status=400))
    assert (await failure(connect(server))).code == "key_refused"


@pytest.mark.parametrize("provider", ["anthropic", "google"])
async def test_the_vendor_is_not_asked_without_a_key(start, connect, monkeypatch, provider):
    server = start(provider)
    monkeypatch.setattr(type(connect(server)), "_vendor_url", lambda self: server.url)
    error = await failure(connect(server, api_key=None))
    assert (type(error), error.code, server.requests) == (ModelAuthError, "no_key", [])
    assert "_API_KEY" in str(error)


async def test_a_server_that_wants_a_key_when_there_is_none(server, connect):
    server.play(Reply("Who are you?", status=403))
    error = await failure(connect(server, api_key=None))
    assert (type(error), error.code) == (ModelAuthError, "no_key")


async def test_bedrock_needs_a_region(start, connect):
    with pytest.raises(ConfigError, match="AWS_REGION"):
        connect(start("bedrock"), base_url=None, region=None)


@pytest.mark.parametrize(
    ("provider", "module"), [("anthropic", "anthropic"), ("google", "google.genai"), ("bedrock", "boto3")]
)
def test_a_missing_extra_gives_the_install_command(monkeypatch, provider, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match=rf'pip install "kernel-app\[{provider}\]"'):
        Kernel().add_model(f"{provider}:some-model")


async def test_a_typed_name_goes_with_a_base_url(server):
    server.respond(lambda asked: "Hello.")
    team = load_team("critic", f"{server.type}:{server.name}", server.url)
    async with team.kernel:
        assert (await team.kernel.model().complete(HI)).text == "Hello."
    assert team.kernel.model().ai_model_id == server.name
