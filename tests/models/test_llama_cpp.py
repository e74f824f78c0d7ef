"""Both protocols on llama.cpp's real server, with the embedded model."""

import asyncio
import json
from pathlib import Path

import pytest

from kernel_app import Call, Message, ModelAuthError, ModelContextError, OpenAIChatService, ToolSpec
from kernel_app_plugins.local.server import LocalServer
from kernel_app_plugins.local.service import DEFAULT_MODEL, TEMPLATE

pytestmark = pytest.mark.real_model


@pytest.fixture(scope="module")
def server():
    server = LocalServer(DEFAULT_MODEL, Path(), 1024, template=TEMPLATE.read_text("utf-8"))
    yield f"{asyncio.run(server.start()).url}/v1", server.job.key
    server.stop()


@pytest.fixture
async def service(server, api):
    service = OpenAIChatService("local", *server, api=api, settings={"temperature": 0, "max_tokens": 24})
    yield service
    await service.aclose()


@pytest.mark.parametrize("streams", [True, False])
async def test_a_conversation_goes_on(service, ask, streams):
    question = "What is the capital of France? Answer in one word."
    first = await ask(service, question, settings={"stream": streams})
    assert "Paris" in first.text and ask.shown == first.text and not first.incomplete
    assert first.input_tokens > 10 and first.output_tokens > 0
    second = await ask(service, question, Message("assistant", parts=first.parts), "And of Italy?")
    assert "Rome" in second.text and 0 < second.cached_tokens < second.input_tokens


async def test_a_reply_that_reaches_max_tokens_is_marked(service, ask):
    reply = await ask(service, "Write a long story about a lighthouse.")
    assert (reply.incomplete, reply.output_tokens) == (True, 24)


@pytest.mark.parametrize("api", ["chat"])  # Its Responses endpoint ignores a format.
async def test_a_choice_is_constrained(service, ask):
    reply = await ask(service, "Which is a colour, table or blue?", choices=["table", "blue"])
    assert json.loads(reply.text)["choice"] in ("table", "blue")


async def test_functions_and_their_results_are_accepted(service, ask):
    made, tool = Call("call_1", "stock", "{}"), ToolSpec("stock", "How many are left.", {"type": "object"})
    history = [Message("assistant", calls=[made]), Message("tool", "37", answers=made)]
    assert (await ask(service, "How many are left?", *history, tools=[tool])).output_tokens


async def test_a_prompt_that_is_too_long_gives_the_limit(service, ask):
    with pytest.raises(ModelContextError) as failure:
        await ask(service, "word " * 2000)
    assert failure.value.limit == 1024


async def test_a_wrong_key_is_refused(server, api, ask):
    with pytest.raises(ModelAuthError):
        await ask(OpenAIChatService("local", server[0], "wrong", api=api))
