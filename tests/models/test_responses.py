import json
from dataclasses import replace

import openai
import pytest
from pydantic import BaseModel

from kernel_app import ChatCompletionAgent, ConfigError, Message, ModelAuthError, OpenAIChatService, load_team
from kernel_app.models.http import Endpoint
from kernel_app.testing import Reply, call


class Review(BaseModel):
    score: int


def stock(item: str) -> int:
    return len(item)


@pytest.mark.parametrize(
    ("url", "path"),
    [
        (None, "responses"),
        ("https://eu.api.openai.com/v1/", "responses"),
        ("https://mine.openai.azure.com/openai/v1/", "responses"),
        ("https://mine.services.ai.azure.com/openai/v1", "responses"),
        ("https://mine.openai.azure.com/openai/deployments/gpt?api-version=2024-10-21", "chat/completions"),
        ("https://api.openai.com.example/v1", "chat/completions"),
        ("http://localhost:11434/v1", "chat/completions"),
    ],
)
async def test_the_protocol_follows_from_the_address(monkeypatch, ask, url, path):
    async def post(self, path, content):
        raise ModelAuthError(path)

    monkeypatch.setattr(Endpoint, "post", post)
    with pytest.raises(ModelAuthError) as stopped:
        await ask(OpenAIChatService("m", url))
    assert stopped.value.reason == path


def test_a_misspelt_protocol_is_a_mistake_in_the_settings():
    with pytest.raises(ConfigError, match='Did you mean "responses"'):
        OpenAIChatService("m", api="response")


async def test_an_agent_calls_a_function(scripted):
    scripted.play(call("stock", item="tea"), "Three.")
    agent = ChatCompletionAgent(service=scripted.service(api="responses"), tools=[stock])
    assert (await agent.session().run("go")).text == "Three."
    last = scripted.requests[1]
    assert (last.api, last.tools, last.last, last.after_result) == ("responses", ["stock"], "3", True)


async def test_an_agent_answers_in_its_schema(scripted):
    scripted.play('{"score": 3}')
    agent = ChatCompletionAgent(service=scripted.service(api="responses"), output_schema=Review)
    assert (await agent.session().run("go")).output == Review(score=3)
    assert scripted.requests[0].wants_json


async def test_a_team_file_chooses_the_protocol(scripted, team_file):
    scripted.play("ok")
    text = f"models: {{default: {{name: m, api: responses, base_url: '{scripted.url}'}}}}\nagents: {{A: {{}}}}"
    async with load_team(team_file(text)) as team:
        assert ((await team.run("go")).text, scripted.requests[0].api) == ("ok", "responses")


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"max_tokens": 100, "temperature": 0.5}, {"max_output_tokens": 100, "temperature": 0.5}),
        ({"max_completion_tokens": 5}, {"max_output_tokens": 16}),
        (
            {"reasoning_effort": "low", "reasoning": {"summary": "auto"}},
            {"reasoning": {"effort": "low", "summary": "auto"}},
        ),
        (
            {"response_format": {"type": "json_object"}, "verbosity": "low"},
            {"text": {"format": {"type": "json_object"}, "verbosity": "low"}},
        ),
        (
            {"response_format": Review},
            {
                "text": {
                    "format": {
                        "type": "json_schema",
                        "name": "answer",
                        "strict": False,
                        "schema": Review.model_json_schema(),
                    }
                }
            },
        ),
        ({"presence_penalty": 0.0, "frequency_penalty": 0.0, "seed": 1, "stop_sequences": [], "top_p": None}, {}),
        ({"extra_body": {"store": True}}, {"store": True}),
    ],
)
async def test_chat_style_settings_are_translated(scripted, ask, given, sent):
    scripted.play("ok")
    await ask(scripted.service(api="responses"), settings=given)
    usual = {"model": "scripted", "input": [{"role": "user", "content": "go"}], "stream": True, "store": False}
    assert scripted.requests[0].body == usual | {"include": ["reasoning.encrypted_content"]} | sent


@pytest.mark.parametrize(
    ("settings", "text", "incomplete"),
    [
        ({"stop": "two three"}, "one ", False),
        ({"stop_sequences": ["!", "ee f"]}, "one two thr", False),
        ({"stop": ["four!"]}, "one two three four", True),
    ],
)
async def test_a_stop_sequence_ends_the_text(scripted, ask, settings, text, incomplete):
    scripted.play(Reply("one two three four", finish="length"))
    reply = await ask(scripted.service(api="responses"), settings=settings)
    assert (reply.text, ask.shown, reply.incomplete) == (text, text, incomplete)


async def test_a_reply_that_used_all_its_tokens_is_cut_whatever_the_server_calls_it(scripted, ask):
    said = {"type": "message", "content": [{"type": "output_text", "text": "Once upon a"}]}
    scripted.play(Reply(body=json.dumps({"status": "completed", "output": [said], "usage": {"output_tokens": 20}})))
    assert (await ask(scripted.service(api="responses"), settings={"max_tokens": 20})).incomplete


async def test_an_image_is_sent(scripted, ask):
    scripted.play("A kiwi.")
    await ask(scripted.service(api="responses"), Message("user", "What?", images=["data:image/png;base64,AA=="]))
    image = {"type": "input_image", "image_url": "data:image/png;base64,AA==", "detail": "auto"}
    assert scripted.requests[0].body["input"][0]["content"] == [{"type": "input_text", "text": "What?"}, image]


async def test_reasoning_is_not_sent_ahead_of_a_reply_that_was_edited(scripted, ask):
    scripted.play(Reply("Call 555-1234", reasoning="Hm"), "ok")
    service = scripted.service(api="responses")
    edited = replace(await ask(service), text="Call us")
    await ask(service, "go", Message("assistant", parts=edited.parts), "more")
    assert scripted.requests[1].body["input"][1:-1] == [{"type": "message", "role": "assistant", "content": "Call us"}]


async def test_a_model_that_may_not_stream_is_asked_for_a_whole_reply(scripted, ask, api):
    refusal = Reply("Your organization must be verified to stream this model.", status=400)
    scripted.respond(lambda it: refusal if it.body.keys() & {"stream", "stream_options"} else "all at once")
    assert (await ask(scripted.service(api=api))).text == ask.shown == "all at once"


def test_openais_own_client_reads_the_scripted_responses(scripted):
    scripted.respond(lambda request: Reply(f"You said {request.last}", [("stock", {"item": "tea"})], reasoning="Hm"))
    with openai.OpenAI(base_url=scripted.url, api_key="key") as client:
        with client.responses.stream(model="m", input="hi") as stream:
            streamed = stream.get_final_response()
        for response in (streamed, client.responses.create(model="m", input="hi")):
            assert (response.output_text, response.output[-1].arguments) == ("You said hi", '{"item": "tea"}')
