"""Our agents, chats and strategies where Semantic Kernel expects its own."""

import asyncio
from collections import Counter, deque
from contextlib import suppress
from typing import Any

import pytest
from pydantic import Field
from semantic_kernel import Kernel as SkKernel
from semantic_kernel import agents as sk
from semantic_kernel.agents import strategies as sk_strategies
from semantic_kernel.agents.runtime import InProcessRuntime
from semantic_kernel.connectors.ai import FunctionChoiceBehavior, PromptExecutionSettings
from semantic_kernel.contents import ChatHistory, ChatMessageContent, FunctionResultContent
from semantic_kernel.functions import KernelArguments

from kernel_app import (
    AgentGroupChat,
    ChatCompletionAgent,
    ChatService,
    ConfigError,
    Kernel,
    KernelAppError,
    Limits,
    ModelReply,
    Team,
    tool,
)
from kernel_app.testing import Reply, call, calls
from kernel_app_strategies import AggregatorTerminationStrategy, Answered, Keyword, SequentialSelectionStrategy


@pytest.fixture
def refund():
    @tool(approval=True)
    def refund() -> str:
        refund.done.append(1)
        return "refunded"

    refund.done = []
    return refund


async def orchestrated(orchestration, task):
    runtime = InProcessRuntime()
    runtime.start()
    result = await (await orchestration.invoke(task, runtime)).get(10)
    await runtime.stop_when_idle()
    return result


@pytest.mark.parametrize("plugins", [None, ["DateTimePlugin"]])
async def test_our_agents_hand_off_in_an_orchestration(scripted, chat_agent, plugins):
    scripted.play(call("Handoff-transfer_to_Billing"), call("Handoff-complete_task", task_summary="Refunded."))
    members = [chat_agent(name, description=name, plugins=plugins) for name in ("Desk", "Billing", "Support")]
    handoffs = sk.OrchestrationHandoffs().add_many("Desk", {"Billing": "For money.", "Support": "For faults."})
    result = await orchestrated(sk.HandoffOrchestration(members, handoffs), "Refund me")
    assert (result.name, result.content) == ("Billing", "Task is completed with summary: Refunded.")
    offered = {it["function"]["name"]: it["function"]["description"] for it in scripted.requests[0].body["tools"]}
    assert offered["Handoff-transfer_to_Support"] == "For faults."


async def test_our_group_chat_is_a_member_of_an_orchestration(scripted, chat_agent):
    scripted.play("draft ", "better", "final")
    chat = AgentGroupChat([chat_agent("A"), chat_agent("B")], max_iterations=2)
    assert (await orchestrated(sk.SequentialOrchestration([chat, chat_agent("C")]), "go")).content == "final"
    assert "better" in scripted.requests[2].text


@pytest.mark.parametrize("streamed", [False, True])
async def test_our_agents_are_members_of_its_group_chat(scripted, chat_agent, streamed):
    scripted.play("a1", "b1", "a2")
    chat = sk.AgentGroupChat(
        [chat_agent("A"), chat_agent("B")], sk_strategies.DefaultTerminationStrategy(maximum_iterations=3)
    )
    await chat.add_chat_message("go")
    said = [(it.name, it.content) async for it in (chat.invoke_stream() if streamed else chat.invoke())]
    assert said == [("A", "a1"), ("B", "b1"), ("A", "a2")]
    assert scripted.requests[2].text.count("[B] said: b1") == 1


class Shouting(ChatCompletionAgent):
    async def invoke(self, messages=None, **options):
        async for item in super().invoke(messages, **options):
            item.message.content = item.message.content.upper()
            yield item


async def test_an_overridden_invoke_runs_once_alone_and_in_a_chat(scripted, chat_agent):
    scripted.play("alone", "first", "second")
    loud = Shouting(name="Loud", service=scripted.service())
    assert [str(it) async for it in loud.invoke("go")] == ["ALONE"]
    chat = AgentGroupChat([chat_agent(), loud], max_iterations=2)
    await chat.add_chat_message("go")
    assert [it.content async for it in chat.invoke()] == ["first", "SECOND"]


async def test_an_overridden_invoke_stays_within_the_runs_approval_and_limits(scripted, refund):
    scripted.play(call("refund"), "done")
    session = AgentGroupChat([Shouting(service=scripted.service(), plugins=[refund])], Answered()).session()
    assert ((await session.run("go")).reason, refund.done) == ("awaiting_approval", [])
    result = await session.approve()
    assert (result.text, result.usage.model_calls, refund.done) == ("DONE", 2, [1])


async def test_an_overridden_invoke_stream_runs_in_a_chat(scripted):
    class Counting(ChatCompletionAgent):
        async def invoke_stream(self, messages=None, **options):
            for word in ("one ", "two"):
                yield sk.AgentResponseItem(
                    message=ChatMessageContent("assistant", content=word), thread=sk.ChatHistoryAgentThread()
                )

    assert (await AgentGroupChat([Counting()], Answered()).session().run("go")).text == "one two"


@pytest.mark.parametrize("whose", ["our agent", "our service"])
async def test_a_reply_tells_its_usage_finish_reason_and_model(scripted, whose):
    scripted.play("a b", Reply("a b", finish="length"))
    agent = (ChatCompletionAgent if whose == "our agent" else sk.ChatCompletionAgent)(service=scripted.service())
    whole = (await agent.get_response("go")).message
    pieces = [it.message async for it in agent.invoke_stream("go")]
    joined = sum(pieces[1:], pieces[0])
    assert [
        (it.content, it.finish_reason, it.ai_model_id, it.metadata["usage"].prompt_tokens) for it in (whole, joined)
    ] == [
        ("a b", "stop", "scripted", 10),
        ("a b", "length", "scripted", 10),
    ]


@pytest.mark.parametrize("how", ["plugins", "kernel"])
async def test_an_agent_as_a_plugin_has_semantic_kernels_name_and_parameters(scripted, chat_agent, how):
    scripted.play(call("B-B", messages=["one", "two"], instructions_override="Be brief."), "inner", "outer")
    helper, kernel = chat_agent("B"), Kernel()
    kernel.add_plugin(helper)
    result = await chat_agent(**({"plugins": [helper]} if how == "plugins" else {"kernel": kernel})).session().run("go")
    assert list(scripted.requests[0].body["tools"][0]["function"]["parameters"]["properties"]) == [
        "messages",
        "instructions_override",
    ]
    assert (scripted.requests[1].system, scripted.requests[1].last) == ("You are B.\n\nBe brief.", "one\n\ntwo")
    assert (scripted.requests[2].last, result.usage.model_calls) == ("inner", 3)


async def test_an_agent_answers_with_no_message(scripted, chat_agent):
    scripted.play("A joke.")
    assert str(await chat_agent().get_response()) == "A joke."


async def test_a_filter_that_terminates_gives_the_functions_result(scripted, chat_agent):
    def stock() -> int:
        return 7

    async def stop(context, next):
        await next(context)
        context.terminate = True

    (kernel := Kernel()).add_filter("auto_function_invocation", stop)
    scripted.play(call("stock"), "ok")
    agent = chat_agent(kernel=kernel, plugins=[stock])
    response = await agent.get_response("go")
    [item] = response.message.items
    assert (response.message.role, type(item), item.result, item.id) == ("tool", FunctionResultContent, 7, "call_1_0")
    assert [it.role async for it in response.thread.get_messages()] == ["user", "assistant", "tool"]
    assert str(await agent.get_response("more", thread=response.thread)) == "ok"


@pytest.mark.parametrize("first", [None, 0, 1])
async def test_the_round_robin_moves_on_outside_a_chat_as_semantic_kernels_does(chat_agent, first):
    agents, orders = [chat_agent(name) for name in "ABC"], []
    for kind in (SequentialSelectionStrategy, sk_strategies.SequentialSelectionStrategy):
        strategy = kind(initial_agent=None if first is None else agents[first])
        orders.append([(await strategy.next(agents, [])).name for _ in range(4)])
        strategy.reset()
        orders[-1].append((await strategy.next(agents, [])).name)
    assert orders[0] == orders[1]


async def test_the_aggregator_and_the_chat_have_semantic_kernels_members(chat_agent):
    member, history = chat_agent(), [ChatMessageContent("assistant", content="yes", name="A")]
    either = AggregatorTerminationStrategy(strategies=[Keyword(keyword="no"), Keyword(keyword="yes")], condition="Any")
    both = either.model_copy(update={"condition": type(either.condition).ALL})
    assert [await it.should_terminate_async(member, history) for it in (either, both)] == [True, False]
    assert AgentGroupChat([member]).agent_ids == {member.id}


async def test_its_strategies_keep_their_position_in_a_reopened_session(scripted, chat_agent, tmp_path):
    class EveryThird(sk_strategies.TerminationStrategy):
        seen: set[str] = set()  # noqa: RUF012

        async def should_agent_terminate(self, agent, history):
            self.seen.add(agent.name)
            return len(self.seen) == 3

    scripted.respond(lambda request: "ok")
    results = []
    for _ in range(4):
        members = [chat_agent(name) for name in "ABC"]
        chat = AgentGroupChat(members, EveryThird(), sk_strategies.SequentialSelectionStrategy(), max_iterations=1)
        async with Team(chat) as team:
            results.append(await team.session("s", store=f"sqlite:///{tmp_path}/s.db").run("go"))
    assert [it.messages[0].name for it in results] == [*"ABCA"]
    assert [it.reason for it in results] == ["max_iterations", "max_iterations", "completed", "completed"]


@pytest.mark.parametrize("nested", [False, True])
def test_approval_inside_an_agent_that_runs_its_own_turn_is_refused(scripted, refund, nested):
    class Own(sk.ChatCompletionAgent):
        def invoke(self, *args, **options):
            return super().invoke(*args, **options)

    (kernel := SkKernel()).add_function("Shop", refund)
    fields = {"plugins": [sk.ChatCompletionAgent(name="Inner", kernel=kernel)]} if nested else {"kernel": kernel}
    with pytest.raises(ConfigError, match="cannot wait for the approval that Shop-refund needs"):
        Team(Own(name="Own", service=scripted.service(), **fields))


@pytest.mark.parametrize("blocking", [False, True])
async def test_a_prompt_that_a_function_runs_on_its_kernel_is_counted_and_filtered(scripted, blocking):
    async def research(kernel: SkKernel) -> str:
        return " ".join([str(await kernel.invoke_prompt(f"part {n}")) for n in range(5)])

    def research_in_a_thread(kernel: SkKernel) -> str:
        return asyncio.run(research(kernel))

    seen, kernel = [], Kernel(services=[scripted.service()])

    @kernel.filter("model_call")
    async def watch(context, next):
        await next(context)
        seen.append(context.request.messages[-1].text)

    scripted.respond(lambda request: call(request.tools[0]) if request.last == "go" else "fact")
    agent = ChatCompletionAgent(plugins=[research_in_a_thread if blocking else research])
    result = await Team(agent, kernel=kernel, limits=Limits(model_calls=2)).run("go")
    assert (result.reason, result.usage.model_calls, seen, len(scripted.requests)) == ("budget", 2, ["go", "part 0"], 2)
    result = await Team(agent, kernel=kernel).run("go")
    assert (result.usage.model_calls, scripted.requests[-1].last) == (7, "fact fact fact fact fact")


async def test_such_a_prompt_cannot_call_what_needs_approval(scripted, refund):
    async def ask(kernel: SkKernel) -> str:
        settings = PromptExecutionSettings(function_choice_behavior=FunctionChoiceBehavior.Auto())
        return str(await kernel.invoke_prompt("inner", arguments=KernelArguments(settings)))

    (kernel := Kernel(services=[scripted.service()])).add_function("Shop", refund)
    scripted.play(call("ask"), call("Shop-refund"), "no", "ok")
    await ChatCompletionAgent(kernel=kernel, tools=[ask]).session().run("go")
    assert (refund.done, scripted.requests[2].last[:7]) == ([], "Not run")


@pytest.mark.parametrize("way", ["invoke", "template", "prompt function"])
async def test_a_kernel_does_not_invoke_what_needs_approval_for_a_function_that_needs_none(scripted, refund, way):
    async def helper(kernel: SkKernel) -> str:
        if way == "template":
            return str(await kernel.invoke_prompt("{{Shop.refund}}"))
        return str(await kernel.invoke(plugin_name="Shop", function_name="refund"))

    (kernel := Kernel(services=[scripted.service()])).add_function("Shop", refund)
    kernel.add_function("Notes", function_name="write", prompt="{{Shop.refund}}")
    scripted.play(call("Notes-write" if way == "prompt function" else "helper"), "ok")
    session = ChatCompletionAgent(kernel=kernel, tools=[helper]).session()
    with suppress(KernelAppError):
        await session.run("go")
    assert (refund.done, [it.type for it in session.events].count("tool_call")) == ([], 1)


async def test_an_approved_function_can_invoke_another_that_needs_approval(scripted, refund):
    async def helper(kernel: SkKernel) -> str:
        return str(await kernel.invoke(plugin_name="Shop", function_name="refund"))

    (kernel := Kernel(services=[scripted.service()])).add_function("Shop", refund)
    scripted.play(call("helper"), "ok")
    session = ChatCompletionAgent(kernel=kernel, tools=[helper], approve=["helper"]).session()
    await session.run("go")
    assert ((await session.approve()).text, refund.done) == ("ok", [1])


class Signing:
    async def invoke(self, messages=None, **options):
        async for item in super().invoke(messages, **options):
            item.message.content += " (whole)"
            yield item


class Signed(Signing, ChatCompletionAgent):
    pass


class SignedAndStreaming(Signed):
    async def invoke_stream(self, messages=None, **options):
        async for item in super().invoke_stream(messages, **options):
            if item.message.content:
                item.message.content += " (streamed)"
            yield item


@pytest.mark.parametrize(
    ("kind", "method", "reply"),
    [
        (Signed, "invoke", "hi (whole)"),
        (Signed, "invoke_stream", "hi (whole)"),
        (SignedAndStreaming, "invoke", "hi (whole)"),
        (SignedAndStreaming, "invoke_stream", "hi (streamed)"),
    ],
)
async def test_a_chat_runs_an_inherited_override_and_of_two_the_callers_own(scripted, kind, method, reply):
    scripted.play("hi")
    chat = AgentGroupChat([kind(service=scripted.service())], max_iterations=1)
    await chat.add_chat_message("go")
    assert "".join([it.content async for it in getattr(chat, method)()]) == reply
    assert chat.history.messages[-1].metadata["usage"].prompt_tokens == 10


async def test_each_model_call_tells_its_usage_in_the_stream_and_in_the_thread(scripted, chat_agent):
    def stock() -> int:
        return 7

    scripted.play(call("stock"), "seven")
    items = [it async for it in chat_agent(plugins=[stock]).invoke_stream("go")]
    assert [it.metadata["usage"].prompt_tokens for it in items if "usage" in it.metadata] == [10, 10]
    kept = [it async for it in items[0].thread.get_messages()]
    assert [it.finish_reason for it in kept] == [None, "tool_calls", None, "stop"]
    history = ChatHistory.restore_chat_history(ChatHistory(messages=kept).serialize())
    assert history.messages[-1].metadata["usage"]["completion_tokens"] == 5


async def test_usage_tells_cached_and_reasoning_tokens():
    class Thinker(ChatService):
        async def complete(self, request, on_text=None):
            return ModelReply("hi", input_tokens=50, output_tokens=9, cached_tokens=40, reasoning_tokens=4)

    usage = (await ChatCompletionAgent(service=Thinker(ai_model_id="m")).get_response("go")).metadata["usage"]
    assert (usage.prompt_tokens_details.cached_tokens, usage.completion_tokens_details.reasoning_tokens) == (40, 4)


class LeastHeard(sk_strategies.SelectionStrategy):
    heard: Counter = Field(default_factory=Counter)

    async def select_agent(self, agents, history):
        chosen = min(agents, key=lambda it: self.heard[it.name])
        self.heard[chosen.name] += 1
        return chosen


class NotRecent(sk_strategies.SelectionStrategy):
    recent: Any = Field(default_factory=lambda: deque(maxlen=2))

    async def select_agent(self, agents, history):
        self.recent.append(next(it for it in agents if it not in self.recent))
        return self.recent[-1]


class ByNumber(sk_strategies.SelectionStrategy):
    turns: dict[int, tuple[str, float]] = Field(default_factory=dict)

    async def select_agent(self, agents, history):
        number = max(self.turns, default=-1) + 1
        assert all(it == ("said", float("inf")) for it in self.turns.values())
        self.turns[number] = "said", float("inf")
        return agents[number % len(agents)]


@pytest.mark.parametrize("kind", [LeastHeard, NotRecent, ByNumber])
async def test_a_position_that_is_not_json_outlives_the_process_too(scripted, chat_agent, tmp_path, kind):
    scripted.respond(lambda request: "ok")
    speakers = ""
    for _ in range(5):
        chat = AgentGroupChat([chat_agent(name) for name in "ABC"], selection_strategy=kind(), max_iterations=1)
        async with Team(chat) as team:
            speakers += (await team.session("s", store=f"sqlite:///{tmp_path}/s.db").run("go")).messages[0].name
    assert speakers == "ABCAB"


async def test_a_filter_that_terminates_gives_each_call_of_the_reply_its_own_result(scripted, chat_agent):
    async def echo(word: str, seconds: float) -> str:
        await asyncio.sleep(seconds)
        return word

    async def stop(context, next):
        await next(context)
        context.terminate = True

    (kernel := Kernel()).add_filter("auto_function_invocation", stop)
    scripted.play(calls(call("echo", word="a", seconds=0.05), call("echo", word="b", seconds=0)))
    response = await chat_agent(kernel=kernel, plugins=[echo]).get_response("go")
    assert [(it.id, it.result) for it in response.items] == [("call_1_0", "a"), ("call_1_1", "b")]


@pytest.mark.parametrize("base", [ChatCompletionAgent, sk.ChatCompletionAgent])
async def test_an_agent_as_a_plugin_answers_through_its_own_get_response(scripted, chat_agent, refund, base):
    class Redacting(base):
        async def get_response(self, messages=None, **options):
            response = await super().get_response(messages, **options)
            response.message.content = response.message.content.replace("1234", "****")
            return response

    ours = base is ChatCompletionAgent
    scripted.play(call("B-B", messages="card?"), *[call("refund")] * ours, "It is 1234.", "ok")
    helper = Redacting(name="B", service=scripted.service(), plugins=[refund] * ours)
    session = chat_agent(plugins=[helper]).session()
    await session.run("go")
    if ours:
        assert ((await session.approve()).usage.model_calls, refund.done) == (4, [1])
    assert scripted.requests[-1].last == "It is ****."


async def test_an_override_can_go_on_in_the_thread_of_its_first_call(scripted):
    steps = []

    async def note(message):
        steps.append(message.role)

    def stock() -> int:
        return 7

    class Revising(ChatCompletionAgent):
        async def invoke(self, messages=None, **options):
            [draft] = [it async for it in super().invoke(messages, on_intermediate_message=note)]
            async for item in super().invoke("Shorter.", thread=draft.thread):
                yield item

    scripted.play(call("stock"), "There are seven.", "Seven.")
    result = await Revising(service=scripted.service(), plugins=[stock]).session().run("How many?")
    assert (result.text, steps) == ("Seven.", ["assistant", "tool"])
    assert scripted.requests[-1].text == "How many?\n\n7\nThere are seven.\nShorter."
