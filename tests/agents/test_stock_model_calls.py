"""The model calls of Semantic Kernel's own strategies and reducers belong to the run."""

import pytest
from openai import AsyncOpenAI
from semantic_kernel import Kernel as StockKernel
from semantic_kernel.agents.strategies import KernelFunctionSelectionStrategy, KernelFunctionTerminationStrategy
from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion, OpenAIChatPromptExecutionSettings
from semantic_kernel.contents import ChatHistorySummarizationReducer
from semantic_kernel.functions import KernelFunctionFromPrompt
from semantic_kernel.prompt_template import PromptTemplateConfig

from kernel_app import AgentGroupChat, Limits, Team, tool
from kernel_app.testing import Recording, call


def prompted(text, **more):
    config = PromptTemplateConfig(template=text, allow_dangerously_set_content=True)
    return KernelFunctionFromPrompt("decide", prompt_template_config=config, **more)


@pytest.fixture
def connector(scripted):
    return OpenAIChatCompletion("stock", async_client=AsyncOpenAI(base_url=scripted.url, api_key="key"))


@pytest.fixture
def chat(chat_agent, connector):
    def make(**member):
        kernel, cold = StockKernel(services=[connector]), OpenAIChatPromptExecutionSettings(temperature=0.25)
        who = prompted("Who is next?", prompt_execution_settings=cold)
        done = prompted("Is it done?")
        return AgentGroupChat(
            [chat_agent("A"), chat_agent("B", **member)],
            KernelFunctionTerminationStrategy(kernel=kernel, function=done, result_parser=lambda it: str(it) == "yes"),
            KernelFunctionSelectionStrategy(kernel=kernel, function=who, result_parser=str),
        )

    return make


def purposes(result):
    return [it.purpose for it in result.events if it.type == "model_call"]


async def test_a_strategys_calls_are_counted_and_keep_their_settings(chat, scripted):
    scripted.play("B", "Hello.", "yes")
    result = await Team(chat()).run("Hi")
    assert (result.text, purposes(result)) == ("Hello.", ["selection", "reply", "termination"])
    assert (result.usage.input_tokens, scripted.requests[0].body["temperature"]) == (30, 0.25)


async def test_they_stop_at_the_runs_limit(chat, scripted):
    scripted.play("B", "Hello.", "yes")
    result = await Team(chat(), limits=Limits(model_calls=2)).run("Hi")
    assert (result.reason, len(scripted.requests)) == ("budget", 2)


async def test_a_replay_makes_none_of_them(chat, scripted, tmp_path):
    scripted.play("B", "Hello.", "yes")
    for _ in range(2):
        with Recording(tmp_path / "chat.json") as recording:
            assert (await recording.attach(Team(chat())).run("Hi")).text == "Hello."
    assert len(scripted.requests) == 3


async def test_a_resume_repeats_none_of_them(chat, scripted):
    scripted.play("A", "First.", "no", "B", call("pay"), "Paid.", "yes")
    session = Team(chat(tools=[tool(name="pay", approval=True)(lambda: "paid")])).session()
    await session.run("Hi")
    assert ((await session.approve()).text, len(scripted.requests)) == ("Paid.", 7)


async def test_a_summarizing_reducers_call_is_counted(chat_agent, connector, scripted):
    scripted.respond(lambda request: "Words.")
    session = chat_agent(reducer=ChatHistorySummarizationReducer(service=connector, target_count=2)).session()
    results = [await session.run(text) for text in ("One", "Two", "Three")]
    assert purposes(results[-1]) == ["summary", "reply"]
    assert sum(it.usage.model_calls for it in results) == len(scripted.requests)
