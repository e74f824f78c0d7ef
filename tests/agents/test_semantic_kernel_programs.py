"""Programs and objects written for Semantic Kernel."""

import importlib

import pytest
from openai import AsyncOpenAI
from semantic_kernel import Kernel
from semantic_kernel import agents as stock
from semantic_kernel.agents import strategies as stock_strategies
from semantic_kernel.connectors.ai import FunctionChoiceBehavior, PromptExecutionSettings
from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion, OpenAIChatPromptExecutionSettings
from semantic_kernel.contents import (
    ChatHistory,
    ChatHistoryTruncationReducer,
    ChatMessageContent,
    FunctionCallContent,
    FunctionResultContent,
)
from semantic_kernel.core_plugins import MathPlugin
from semantic_kernel.functions import (
    KernelArguments,
    KernelFunctionFromMethod,
    KernelFunctionFromPrompt,
    kernel_function,
)
from semantic_kernel.prompt_template import InputVariable, PromptTemplateConfig

from kernel_app import AgentGroupChat, ChatCompletionAgent, ModelAuthError
from kernel_app.testing import Reply, call
from kernel_app_strategies import (
    Answered,
    KernelFunctionSelectionStrategy,
    KernelFunctionTerminationStrategy,
    SequentialSelectionStrategy,
)


@pytest.fixture
async def connector(scripted):
    async with AsyncOpenAI(base_url=scripted.url, api_key="k", max_retries=0) as client:
        yield OpenAIChatCompletion(ai_model_id="stock", async_client=client)


async def approval_program(agents, strategies, service):
    class Approval(strategies.TerminationStrategy):
        async def should_agent_terminate(self, agent, history):
            return "approved" in history[-1].content.lower()

    kernel = Kernel(services=[service])
    writer = agents.ChatCompletionAgent(kernel=kernel, name="Writer", instructions="Write.")
    director = agents.ChatCompletionAgent(kernel=kernel, name="Director", instructions="Judge.")
    chat = agents.AgentGroupChat(
        agents=[writer, director],
        termination_strategy=Approval(agents=[director], maximum_iterations=10),
        selection_strategy=strategies.SequentialSelectionStrategy(),
    )
    await chat.add_chat_message(message="a slogan")
    replies = [(it.role, it.name, it.content) async for it in chat.invoke()]
    return replies, chat.is_complete, [it.content async for it in chat.get_chat_messages()]


async def test_a_program_gives_the_same_after_changing_its_two_imports(scripted, connector):
    outcomes = []
    for modules in (("kernel_app", "kernel_app_strategies"), (stock.__name__, stock_strategies.__name__)):
        scripted.play("approved, I hope", "No.", "better", "Approved!")
        outcomes.append(await approval_program(*map(importlib.import_module, modules), connector))
        scripted.strict = False  # Semantic Kernel's own requests are not.
    assert outcomes[0] == outcomes[1]
    assert len(outcomes[0][0]) == 4


async def test_prompt_function_strategies_take_their_usual_arguments(scripted, connector):
    kernel, reducer = Kernel(services=[connector]), ChatHistoryTruncationReducer(target_count=1)
    a, b = (ChatCompletionAgent(kernel=kernel, name=name) for name in "AB")
    chat = AgentGroupChat(
        agents=[a, b],
        selection_strategy=KernelFunctionSelectionStrategy(
            initial_agent=a,
            function=KernelFunctionFromPrompt(function_name="pick", prompt="Of {{$names}}, who follows {{$last}}"),
            kernel=kernel,
            result_parser=lambda result: str(result.value[0]).removeprefix("go "),
            agent_variable_name="names",
            history_variable_name="last",
            history_reducer=reducer,
        ),
        termination_strategy=KernelFunctionTerminationStrategy(
            agents=[b],
            function=KernelFunctionFromPrompt(function_name="end", prompt="Over? {{$_history_}}"),
            history_variable_name=KernelFunctionTerminationStrategy.DEFAULT_HISTORY_VARIABLE_NAME,
            kernel=kernel,
            result_parser=lambda result: "finito" in str(result.value[0]),
            maximum_iterations=4,
        ),
    )
    scripted.play("a1", "go B", "b1", "finito")
    await chat.add_chat_message("start")
    assert [it.name async for it in chat.invoke()] == ["A", "B"]
    assert scripted.requests[1].last == "Of A,B, who follows User: start\nA: a1"
    assert chat.is_complete
    assert reducer.messages == []


async def test_a_stock_connector_streams_and_calls_functions(scripted, connector):
    scripted.play(call("MathPlugin-Add", input=2, amount=3), "It is 5.")
    agent = ChatCompletionAgent(name="A", service=connector, plugins=[MathPlugin()], settings={"temperature": 0.2})
    events = [event async for event in agent.session().stream("2+3")]
    assert [it.text for it in events if it.type == "text_delta"] == ["It", " is", " 5."]
    assert scripted.requests[0].tools == ["MathPlugin-Add", "MathPlugin-Subtract"]
    assert (scripted.requests[1].last, scripted.requests[1].body["temperature"]) == ("5.0", 0.2)
    assert events[-1].usage.input_tokens == 20


async def test_a_stock_connectors_failure_is_typed_and_holds_no_key(scripted, connector):
    scripted.play(Reply("Incorrect API key provided: sk-secret", status=401))
    with pytest.raises(ModelAuthError, match="the key was refused") as failure:
        await ChatCompletionAgent(name="A", service=connector).session().run("go")
    assert failure.value.status == 401


async def test_a_stock_chat_agent_is_rebuilt_from_its_fields(scripted, connector):
    scripted.play(call("MathPlugin-Add", input=1, amount=1), "two")
    arguments = KernelArguments(OpenAIChatPromptExecutionSettings(temperature=0.3), tone="dry")
    agent = stock.ChatCompletionAgent(
        name="S", service=connector, instructions="Be {{$tone}}.", arguments=arguments, plugins=[MathPlugin()]
    )
    result = await AgentGroupChat([agent], Answered()).session().run("go")
    assert (scripted.requests[0].system, scripted.requests[0].body["temperature"]) == ("Be dry.", 0.3)
    assert [it.function for it in result.events if it.type == "tool_call"] == ["MathPlugin.Add"]


async def test_any_other_stock_agent_runs_its_own_turn(scripted, chat_agent):
    class Echo(stock.Agent):
        async def invoke(self, messages=None, **options):
            reply = ChatMessageContent(role="assistant", content=messages[-1].content.upper())
            yield stock.AgentResponseItem(message=reply, thread=stock.ChatHistoryAgentThread())

        get_response = invoke_stream = invoke

    scripted.play("hello")
    result = await AgentGroupChat([chat_agent(), Echo(name="Echo")], max_iterations=2).session().run("go")
    assert result.text == "GO\n\n[A] SAID: HELLO"


async def test_a_stock_strategy_keeps_its_position_for_each_session_apart(scripted, chat_agent):
    scripted.respond(lambda request: "ok")
    strategy = stock_strategies.SequentialSelectionStrategy()
    chat = AgentGroupChat([chat_agent("A"), chat_agent("B")], selection_strategy=strategy, max_iterations=1)
    first, second = chat.session(), chat.session()
    assert [(await it.run("go")).messages[0].name for it in (first, second, first)] == ["A", "A", "B"]


async def test_a_subclass_of_our_strategy_can_override_and_call_super(scripted, chat_agent):
    class Urgent(SequentialSelectionStrategy):
        async def select_agent(self, agents, history):
            return agents[-1] if "!" in history[-1].content else await super().select_agent(agents, history)

    scripted.play("c", "a")
    chat = AgentGroupChat([chat_agent(name) for name in "ABC"], selection_strategy=Urgent(), max_iterations=2)
    assert [it.name for it in (await chat.session().run("now!")).messages] == ["C", "A"]


async def test_our_strategy_can_be_asked_outside_a_chat(scripted, chat_agent):
    scripted.play("B")
    agents = [chat_agent("A"), chat_agent("B")]
    strategy = KernelFunctionSelectionStrategy(kernel=Kernel(services=[scripted.service()]))
    assert await strategy.next(agents, [ChatMessageContent(role="user", content="go")]) is agents[1]


@pytest.mark.parametrize("streamed", [False, True])
async def test_our_service_serves_a_stock_agent(scripted, streamed):
    scripted.play(call("MathPlugin-Add", input=2, amount=3), "It is 5.")
    agent = stock.ChatCompletionAgent(name="S", service=scripted.service(), plugins=[MathPlugin()])
    replies = agent.invoke_stream("2+3") if streamed else agent.invoke("2+3")
    assert "".join([str(it) async for it in replies]) == "It is 5."
    assert scripted.requests[1].messages[-1]["role"] == "tool"


async def test_functions_that_are_not_to_run_on_their_own_wait_for_approval(scripted, chat_agent):
    scripted.play(call("MathPlugin-Add", input=2, amount=3))
    agent = chat_agent(plugins=[MathPlugin()], function_choice_behavior=FunctionChoiceBehavior.Auto(auto_invoke=False))
    assert (await agent.session().run("go")).reason == "awaiting_approval"


@pytest.mark.parametrize(("kind", "template"), [("semantic-kernel", "Be {{$tone}}."), ("jinja2", "Be {{ tone }}.")])
async def test_instructions_can_be_a_prompt_template(scripted, kind, template):
    scripted.play("ok")
    config = PromptTemplateConfig(template=template, template_format=kind)
    agent = ChatCompletionAgent(service=scripted.service(), prompt_template_config=config)
    await agent.get_response("go", tone="<b>&")
    assert scripted.requests[0].system == "Be <b>&."


async def test_settings_pick_one_of_the_kernels_services(scripted):
    scripted.play("ok")
    kernel = Kernel(services=[scripted.service("one"), scripted.service("two")])
    agent = ChatCompletionAgent(kernel=kernel, arguments=KernelArguments(PromptExecutionSettings(service_id="two")))
    await agent.get_response("go")
    assert scripted.requests[0].body["model"] == "two"


async def test_a_result_parser_gets_a_native_functions_own_value(scripted, chat_agent):
    @kernel_function
    def is_over(history: str) -> bool:
        return "bye" in history

    judge = KernelFunctionTerminationStrategy(
        function=KernelFunctionFromMethod(is_over), result_parser=lambda result: result.value
    )
    scripted.play("hello", "bye")
    assert (await AgentGroupChat([chat_agent()], judge).session().run("go")).text == "bye"


async def test_single_braces_in_a_stock_agents_instructions_are_text_unless_set(scripted, connector):
    scripted.play("ok")
    agent = stock.ChatCompletionAgent(name="S", service=connector, instructions="Say: Restart {service} in {zone}")
    await AgentGroupChat([agent], Answered()).session().run("go", state={"zone": "eu"})
    assert scripted.requests[0].system == "Say: Restart {service} in eu"


async def test_the_round_can_be_reset_to_the_first_member(scripted, chat_agent):
    scripted.respond(lambda request: "ok")
    chat = AgentGroupChat([chat_agent(name) for name in "ABC"], max_iterations=2)
    await chat.add_chat_message("go")
    names = [it.name async for it in chat.invoke()]
    chat.selection_strategy.reset()
    names += [it.name for _ in range(2) async for it in chat.invoke()]
    assert names == [*"ABABCA"]


async def test_an_agent_whose_turns_are_judged_can_join_later(scripted, chat_agent):
    scripted.play("draft", "fine")
    writer, director = chat_agent("Writer"), chat_agent("Director")
    chat = AgentGroupChat(termination_strategy=Answered(agents=[director]))
    await chat.add_chat_message("go")
    assert [it.content for agent in (writer, director) async for it in chat.invoke(agent)] == ["draft", "fine"]
    assert chat.is_complete


async def test_a_saved_result_with_no_name_stays_with_its_call(scripted, chat_agent):
    history = ChatHistory()
    history.add_user_message("2+3")
    asked = FunctionCallContent(id="c1", name="MathPlugin-Add", arguments="{}")
    history.add_message(ChatMessageContent(role="assistant", name="A", items=[asked]))
    history.add_message(FunctionResultContent(id="c1", name=asked.name, result="5").to_chat_message_content())
    scripted.play("It is 5.")
    await chat_agent().session().run(history.messages)
    assert scripted.requests[0].last == "5"


async def test_instructions_use_the_defaults_that_their_template_declares(scripted):
    scripted.play("ok", "ok")
    config = PromptTemplateConfig(template="Be {{$tone}}.", input_variables=[InputVariable(name="tone", default="dry")])
    agent = ChatCompletionAgent(service=scripted.service(), prompt_template_config=config)
    await agent.get_response("go")
    await agent.get_response("go", tone="warm")
    assert [it.system for it in scripted.requests] == ["Be dry.", "Be warm."]


async def test_a_stock_judge_does_not_take_an_earlier_message_for_an_empty_reply(scripted, chat_agent):
    class Approval(stock_strategies.TerminationStrategy):
        async def should_agent_terminate(self, agent, history):
            return "approved" in history[-1].content

    scripted.play("", "approved")
    assert (await AgentGroupChat([chat_agent()], Approval()).session().run("go on until approved")).text == "approved"
