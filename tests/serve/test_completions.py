import asyncio
import json

import openai
import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase

from kernel_app import AgentTool, Limits, ParallelAgent, ServerLimits, Team, agent
from kernel_app.serve import streams
from kernel_app.serve.openai.chat_request import ChatRequest
from kernel_app.serve.openai.request import _IGNORED, _ONLY
from kernel_app.serve.openai.response_request import ResponseRequest
from kernel_app.testing import Reply, call

HI = [{"role": "user", "content": "Hi"}]
PIXEL = "data:image/png;base64,iVBORw0KGgo="


async def streamed(client, model, **options):
    chunks = [it async for it in await client.chat.completions.create(model=model, messages=HI, stream=True, **options)]
    return "".join(it.choices[0].delta.content or "" for it in chunks if it.choices), chunks


async def test_each_team_is_a_model(serve, chat_agent, pair):
    client = (await serve(chat_agent(), pair)).openai()
    assert [model.id async for model in client.models.list()] == ["A", "pair"]
    assert (await client.models.retrieve("pair")).object == "model"
    with pytest.raises(openai.NotFoundError, match=r'Did you mean "pair"') as caught:
        await client.chat.completions.create(model="piar", messages=HI)
    assert (caught.value.code, caught.value.param) == ("model_not_found", "model")


async def test_several_speakers_are_named_and_their_usage_summed(serve, scripted, pair):
    scripted.play(*["A draft.", "Too short."] * 2)
    client = (await serve(pair)).openai()
    whole = await client.chat.completions.create(model="pair", messages=HI)
    text, chunks = await streamed(client, "pair", stream_options={"include_usage": True})
    assert text == whole.choices[0].message.content == "**Writer:**\nA draft.\n\n**Critic:**\nToo short."
    assert chunks[0].choices[0].delta.role == "assistant"
    assert chunks[-2].choices[0].finish_reason == whole.choices[0].finish_reason == "stop"
    assert chunks[-1].usage == whole.usage
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens, whole.usage.total_tokens) == (20, 10, 30)


async def test_a_lone_speaker_is_not_named_and_a_called_agent_is_not_heard(serve, scripted, chat_agent):
    server = await serve(chat_agent(plugins=[AgentTool(chat_agent("Helper"))]))
    scripted.play(call("Helper", request="Look"), "Between us.", "The answer.")
    assert (await streamed(server.openai(), "A"))[0] == "The answer."


async def test_parallel_branches_do_not_mix_in_a_stream(serve, scripted, chat_agent):
    scripted.respond(lambda request: Reply("a a a" if "Left" in request.system else "b b b", pause=0.01))
    server = await serve(ParallelAgent(name="both", sub_agents=[chat_agent("Left"), chat_agent("Right")]))
    text, _ = await streamed(server.openai(), "both")
    assert sorted(text.split("\n\n")) == ["**Left:**\na a a", "**Right:**\nb b b"]


async def test_the_callers_history_parts_and_settings_reach_the_model(serve, scripted, chat_agent):
    scripted.play("A cat.")
    image = {"type": "image_url", "image_url": {"url": PIXEL}}
    asked = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": "I am Ann."},
        {"role": "assistant", "content": None, "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": "c1", "content": "seen"},
        {"role": "assistant", "content": [{"type": "text", "text": "Hello, Ann."}]},
        {"role": "user", "content": [{"type": "text", "text": "What is this?"}, image]},
    ]
    server = await serve(chat_agent(settings={"top_p": 0.5}))
    await server.complete(
        messages=messages, temperature=0.2, top_p=1, max_completion_tokens=9, stop="END", user="u", n=1
    )
    (request,) = scripted.requests
    assert "Be brief." in request.system
    assert [it.get("content") or "" for it in request.messages[1:5]] == ["I am Ann.", "", "seen", "Hello, Ann."]
    assert request.last == [{"type": "text", "text": "What is this?"}, image]
    assert [request.body[it] for it in ("temperature", "top_p", "max_tokens", "stop")] == [0.2, 0.5, 9, ["END"]]


async def test_agents_know_their_own_words_in_a_history_that_we_wrote(serve, scripted, pair):
    scripted.play("A draft.", "Too short.", "Longer.", "Good.")
    server = await serve(pair)
    said = (await server.complete(model="pair")).json()["choices"][0]["message"]
    await server.complete(model="pair", messages=[*HI, said, {"role": "user", "content": "Again"}])
    assert scripted.requests[2].messages[2]["content"] == "A draft."
    assert "[Critic] said: Too short." in scripted.requests[2].last


async def test_what_cannot_be_honoured_is_a_400_that_names_it(serve, scripted, chat_agent):
    def saying(content):
        return {"messages": [{"role": "user", "content": content}]}

    server = await serve(chat_agent())
    for fields, named in [
        ({"n": 2}, '"n"'),
        ({"tools": [{"type": "function", "function": {"name": "f"}}], "tool_choice": "required"}, "its own tools"),
        ({"tool_choice": {"type": "function", "function": {"name": "f"}}}, "its own tools"),
        ({"response_format": {"type": "json_schema"}}, "needs its schema"),
        (saying([{"type": "file", "file": {"file_id": "file-1"}}]), "keeps no uploads"),
        (saying([{"type": "file", "file": {"file_data": "not base64!"}}]), "must be base64"),
        ({"frobnicate": 1}, "frobnicate"),
        ({"temperature": 7}, "temperature"),
        ({"messages": []}, "messages"),
        ({"messages": [*HI, {"role": "assistant", "content": "Yo"}]}, "last message"),
        ({"messages": [{"role": "tool", "content": "x", "tool_call_id": "c"}, *HI]}, "no earlier call"),
        (saying([{"type": "input_audio"}]), "messages[0].content[0].type"),
        (saying([{"type": "image_url"}]), "lacks"),
        (saying([{"type": "image_url", "image_url": {"url": "file:///cat.png"}}]), "http(s) URL"),
        (saying("  "), "empty"),
        (saying("  ") | {"stream": True}, "empty"),
    ]:
        response = await server.complete(**fields)
        assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error"), fields
        assert named in response.json()["error"]["message"]
    for body in (b"{", b"[]", b"\xff", b"[" * 100_000):
        headers = {"Content-Type": "application/json"}
        assert (await server.http.post("/v1/chat/completions", content=body, headers=headers)).status_code == 400
    assert not scripted.requests


async def test_half_a_surrogate_pair_is_replaced(serve, scripted, chat_agent):
    scripted.play("Fine.")
    body = json.dumps({"model": "A", "messages": [{"role": "user", "content": "a\ud83d"}]})
    server = await serve(chat_agent())
    await server.http.post("/v1/chat/completions", content=body, headers={"Content-Type": "application/json"})
    assert scripted.requests[0].last == "a\ufffd"


@pytest.mark.parametrize("stream", [False, True])
async def test_a_model_failure_is_a_502_that_hides_its_text_and_is_not_retried(serve, scripted, chat_agent, stream):
    scripted.play(Reply("account 4711 is overdrawn", status=500))
    with pytest.raises(openai.InternalServerError, match="HTTP 500") as caught:
        await (await serve(chat_agent())).openai().chat.completions.create(model="A", messages=HI, stream=stream)
    assert caught.value.status_code == 502
    assert "4711" not in str(caught.value)
    assert "127.0.0.1" not in str(caught.value)
    assert len(scripted.requests) == 1


async def test_a_failure_in_mid_stream_is_an_error_event(serve, caplog):
    @agent
    async def Leaky(run):
        await run.show("So far")
        raise RuntimeError("password=hunter2")

    with pytest.raises(openai.APIError, match='The agent "Leaky" failed') as caught:
        await streamed((await serve(Leaky)).openai(), "Leaky")
    assert "hunter2" not in str(caught.value.body)
    assert "hunter2" in caplog.text


async def test_a_budget_stop_keeps_what_was_said(serve, scripted, pair):
    scripted.play("A draft.")
    server = await serve(Team(pair.root, limits=Limits(model_calls=1)))
    (choice,) = (await server.complete(model="pair")).json()["choices"]
    assert choice["finish_reason"] == "length"
    assert (
        choice["message"]["content"]
        == "**Writer:**\nA draft.\n\n[Stopped: the run reached its limit of model_calls: 1.]"
    )


async def test_a_run_that_needs_approval_says_how_to_give_it(serve, scripted, payer, payments):
    scripted.play(call("pay", to="Bob", amount=5), "Paid.")
    server = await serve(payer)
    text, chunks = await streamed(server.openai(), "A")
    session = f"/v1/sessions/{chunks[-1].kernel_app['session']}"
    assert '"to": "Bob"' in text
    assert "\n\n    Pay <b>5</b> to Bob\n\n" in text
    assert f"POST {server.url}{session}/approve" in text
    assert payments == []
    named = {"call": chunks[-1].kernel_app["pending"][0]}
    assert json.dumps(named) in text
    done = (await server.http.post(f"{session}/approve?wait=true", json=named)).json()
    assert (done["messages"][-1]["text"], payments) == ("Paid.", [("Bob", 5)])


@pytest.mark.parametrize("stream", [False, True])
async def test_leaving_cancels_the_model_call_and_frees_the_place(serve, scripted, pair, eventually, stream):
    scripted.play(Reply("Late.", delay=600))
    server = await serve(pair, limits=ServerLimits(runs=1))
    first = asyncio.create_task(server.complete(model="pair", stream=stream))
    await eventually(lambda: scripted.requests)
    refused = await server.complete(model="pair", stream=stream)
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    first.cancel()
    scripted.play("One.", "Two.")
    async with asyncio.timeout(30):
        while (response := await server.complete(model="pair")).status_code == 429:
            pass
    assert (response.status_code, len(scripted.requests)) == (200, 3)


async def test_a_reader_that_stops_holds_the_run_back_and_is_then_dropped(serve, monkeypatch, eventually):
    monkeypatch.setattr(streams, "PING_SECONDS", 0.01)
    monkeypatch.setattr(streams, "STALL_SECONDS", 0.05)
    written = []

    @agent
    async def Flood(run):
        count = 0
        try:
            for count in range(20_000):  # noqa: B007
                await run.show("x" * 10_000)
        finally:
            written.append(count)

    server = await serve(Flood)
    async with server.http.stream(
        "POST", "/v1/chat/completions", json={"model": "Flood", "messages": HI, "stream": True}
    ):
        await eventually(lambda: written)
    assert written[0] < 5_000


async def test_a_request_like_open_webuis_runs_without_its_tools(serve, scripted, chat_agent):
    scripted.play("Hello.")
    spec = {"name": "get_current_timestamp", "description": "Now.", "parameters": {"type": "object", "properties": {}}}
    hints = {"top_k": 40, "min_p": 0.05, "verbosity": "low"}
    fields = {"tools": [{"type": "function", "function": spec}], "store": True, "extra_body": hints}
    assert (await streamed((await serve(chat_agent())).openai(), "A", **fields))[0] == "Hello."
    assert scripted.requests[0].body.keys().isdisjoint(["tools", *hints])


def test_every_parameter_of_the_openai_client_has_been_decided_on():
    for theirs, ours in [(CompletionCreateParamsBase, ChatRequest), (ResponseCreateParamsBase, ResponseRequest)]:
        assert not theirs.__annotations__.keys() - {*ours.model_fields, *_IGNORED, *_ONLY}


@pytest.mark.parametrize("stream", [False, True])
async def test_the_next_message_answers_a_question_once_and_for_its_caller_alone(serve, stream):
    orders = []

    @agent
    async def A(run):
        await run.say("Hello.")
        orders.append([await run.ask_user("Which colour?"), await run.ask_user("Which size?"), run.files[0].name])
        return "Ordered."

    async def after(messages, text, user="ann"):
        messages = [*messages, {"role": "user", "content": text}]
        reply = await server.openai(user).chat.completions.create(model="A", messages=messages, stream=stream)
        said = "".join([it.choices[0].delta.content or "" async for it in reply]) if stream else None
        return [*messages, {"role": "assistant", "content": said or reply.choices[0].message.content}]

    server = await serve(A, authenticate=lambda request: request.headers["authorization"])
    attached = [{"type": "file", "file": {"filename": "list.txt", "file_data": "aGF0"}}]
    colour = await after([{"role": "system", "content": "Be brief."}], attached)
    assert (await after(colour, "blue", "bob"))[-1]["content"].startswith("Hello.\n\nA asks: Which colour?")
    size = await after(colour, "red")
    assert size[-1]["content"].startswith("A asks: Which size?")
    assert (await after(colour, "red"))[-1]["content"].startswith("Hello.")
    assert (await after(size, "large"))[-1]["content"] == "Ordered."
    assert orders == [["red", "large", "list.txt"]]
