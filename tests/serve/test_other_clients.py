"""The clients and frameworks that `.ci/clients` installs."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from kernel_app.testing import call

pytestmark = pytest.mark.slow

TOKEN = "t" * 16
ANSWER = "**Writer:**\n草稿。\n\n**Critic:**\nToo short."


def installed(part):
    folder = os.environ.get("KERNEL_APP_TEST_CLIENTS")
    if not (folder and (Path(folder) / part).exists()):
        pytest.skip(f"{part} is not installed: source .ci/clients")
    return Path(folder) / part


async def output_of(*words, **env):
    process = await asyncio.create_subprocess_exec(*words, stdin=-3, stdout=-1, stderr=-1, env=os.environ | env)
    out, err = await process.communicate()
    assert process.returncode == 0, err.decode()
    return out.decode()


async def test_the_node_client(serve, scripted, pair):
    modules = installed("node_modules/openai").parent
    scripted.play(*["草稿。", "Too short."] * 2)
    server = await serve(pair, tokens=[TOKEN])
    script = Path(__file__).with_name("openai_client.cjs")
    seen = json.loads(await output_of("node", script, f"{server.url}/v1", TOKEN, NODE_PATH=str(modules)))
    assert seen == {"models": ["pair"], "answers": [[ANSWER, 30]] * 2, "refused": ["BadRequestError", "n"]}


async def test_the_llm_command(serve, scripted, pair, tmp_path):
    llm = installed("llm/bin/llm")
    scripted.play(*["草稿。", "Too short."] * 2)
    server = await serve(pair)
    model = {"model_id": "pair", "model_name": "pair", "api_base": f"{server.url}/v1"}
    (tmp_path / "extra-openai-models.yaml").write_text(json.dumps([model]))
    first = await output_of(llm, "-m", "pair", "-s", "Be brief.", "I am Ann.", LLM_USER_PATH=str(tmp_path))
    second = await output_of(llm, "--continue", "--no-stream", "Who am I?", LLM_USER_PATH=str(tmp_path))
    assert first.strip() == second.strip() == ANSWER
    assert "Be brief." in scripted.requests[0].system
    assert "I am Ann." in scripted.requests[2].text


@pytest.mark.parametrize("client", ["openai_agents", "langchain", "langchain_responses", "vercel"])
async def test_a_framework_on_its_defaults_answers_a_question_and_gets_json(serve, scripted, chat_agent, client):
    if client == "vercel":
        command = "node", Path(__file__).with_name("vercel_client.cjs")
    else:
        command = installed("frameworks/bin/python"), "-P", Path(__file__).with_name("framework_clients.py"), client
    scripted.play(call("ask_user", question="Which colour?"), "Painted red.", '{"colour": "red"}')
    server = await serve(chat_agent(ask_user=True), tokens=[TOKEN])
    seen = await output_of(
        *command,
        NODE_PATH=str(installed("node_modules/ai").parent),
        OPENAI_BASE_URL=f"{server.url}/v1",
        OPENAI_API_KEY=TOKEN,
        OPENAI_AGENTS_DISABLE_TRACING="1",  # It would upload traces to OpenAI.
    )
    assert json.loads(seen) == ["A asks: Which colour?", "Painted red.", "red"]
    asked, answered, recalled = scripted.requests
    assert "clock" not in json.dumps(asked.body)
    assert (answered.messages[-1]["role"], answered.last) == ("tool", "red")
    assert ("Painted red." in recalled.text, "colour" in recalled.system) == (True, True)
