import asyncio

import pytest
from semantic_kernel.connectors.ai import FunctionChoiceBehavior
from semantic_kernel.contents import ChatHistory, ChatHistoryTruncationReducer, ChatMessageContent
from semantic_kernel.functions import kernel_function

from kernel_app import AgentGroupChat, ChatCompletionAgent, ConfigError, Kernel, ModelError
from kernel_app.testing import Reply, call
from kernel_app_strategies import (
    Answered,
    DefaultTerminationStrategy,
    KernelFunctionSelectionStrategy,
    KernelFunctionTerminationStrategy,
    SequentialSelectionStrategy,
)


class Vault:
    @kernel_function
    def open(self) -> str:
        return "raw-secret"


def turns(count, **fields):
    return DefaultTerminationStrategy(maximum_iterations=count, **fields)


async def said(replies):
    return [(reply.name, reply.content) async for reply in replies]


async def test_by_default_members_take_five_turns_in_order(scripted, chat_agent):
    scripted.respond(lambda request: "words")
    chat = AgentGroupChat([chat_agent("A"), chat_agent("B")])
    await chat.add_chat_message("go")
    assert [name for name, _ in await said(chat.invoke())] == list("ABABA")
    assert not chat.is_complete


async def test_the_transcript_is_the_same_streamed_or_not(scripted, chat_agent):
    seen = []
    for way in ("invoke", "invoke_stream"):
        scripted.requests.clear()
        scripted.play("one two", "no", "three four", "yes")
        chat = AgentGroupChat([chat_agent("A"), chat_agent("B")], KernelFunctionTerminationStrategy())
        await chat.add_chat_message("go")
        assert "".join(text for _, text in await said(getattr(chat, way)())) == "one twothree four"
        seen.append(([(it.name, it.content) for it in chat.history], [it.body for it in scripted.requests]))
    assert seen[0] == seen[1]
    assert seen[0][0] == [(None, "go"), ("A", "one two"), ("B", "three four")]


async def test_every_added_message_reaches_the_agent(scripted, chat_agent):
    scripted.play("ok")
    chat = AgentGroupChat([chat_agent()], turns(1))
    for number in range(1001):
        await chat.add_chat_message(f"<{number}>")
    await said(chat.invoke())
    assert scripted.requests[0].last.split() == [f"<{number}>" for number in range(1001)]


async def test_a_saved_history_sends_what_the_live_chat_would(scripted, chat_agent):
    def new_chat(history=None):
        return AgentGroupChat([chat_agent("A", plugins=[Vault()]), chat_agent("B")], turns(2), chat_history=history)

    scripted.play(call("Vault-open"), "a1", "b1", "a2", "b2", "a2", "b2")
    live = new_chat()
    await live.add_chat_message("first")
    await said(live.invoke())
    restored = new_chat(ChatHistory.restore_chat_history(live.history.serialize()))
    for chat in (live, restored):
        await chat.add_chat_message("second")
        await said(chat.invoke())
    assert [it.body for it in scripted.requests[3:5]] == [it.body for it in scripted.requests[5:7]]
    assert "raw-secret" in scripted.requests[5].text


async def test_a_reduced_history_is_what_is_sent_next(scripted, chat_agent):
    scripted.play("r1", "r2", "r3")
    chat = AgentGroupChat([chat_agent()], turns(1), chat_history=ChatHistoryTruncationReducer(target_count=2))
    for request in ("q1", "q2"):
        await chat.add_chat_message(request)
        await said(chat.invoke())
    assert await chat.reduce_history()
    await chat.add_chat_message("q3")
    await said(chat.invoke())
    assert [it["content"] for it in scripted.requests[-1].messages[1:]] == ["q2", "r2", "q3"]


async def test_each_message_is_sent_once_and_peers_are_on_the_users_side(scripted, chat_agent):
    scripted.play("a1", "b1", "a2")
    await AgentGroupChat([chat_agent("A"), chat_agent("B")], turns(3)).session().run("go")
    assert scripted.requests[2].messages == [
        {"role": "system", "content": "You are A."},
        {"role": "user", "content": "go"},
        {"role": "assistant", "content": "a1"},
        {"role": "user", "content": "[B] said: b1"},
    ]


async def test_an_agent_that_speaks_twice_running_is_asked_to_go_on(scripted, chat_agent):
    scripted.play("a1", "a2", "a3")
    await AgentGroupChat([chat_agent()], turns(3)).session().run("go")
    second, third = (request.messages for request in scripted.requests[1:])
    assert third[: len(second)] == second
    assert [it["content"] for it in third if it["role"] == "assistant"] == ["a1", "a2"]


async def test_tool_traffic_is_private_and_in_the_log(scripted, chat_agent):
    scripted.play(call("Vault-open"), "done", "fine")
    session = AgentGroupChat([chat_agent("A", plugins=[Vault()]), chat_agent("B")], turns(2)).session()
    await session.run("go")
    assert "raw-secret" not in str(scripted.requests[2].body)
    assert "Vault" not in str(scripted.requests[2].body)
    assert [it.result for it in session.events if it.type == "tool_result"] == ["raw-secret"]


async def test_reaching_the_limit_is_a_stated_reason(scripted, chat_agent):
    scripted.respond(lambda request: "no" if "yes" in request.choices else "A")
    judge = KernelFunctionTerminationStrategy(maximum_iterations=3)
    result = await AgentGroupChat([chat_agent()], judge).session().run("go")
    assert (result.reason, result.detail) == ("max_iterations", '"GroupChat" stopped after 3 turns')


async def test_no_repeat_holds_whatever_the_selector_says(scripted, chat_agent):
    scripted.respond(lambda request: "A")
    members = [chat_agent("A"), chat_agent("B")]
    chat = AgentGroupChat(members, turns(4), KernelFunctionSelectionStrategy(), allow_repeat=False)
    result = await chat.session().run("go")
    assert [message.name for message in result.messages] == list("ABAB")
    assert [it.choices for it in scripted.requests if it.choices][:2] == [["A", "B"], ["B"]]


async def test_a_reply_is_delivered_before_the_judges_failure(scripted, chat_agent):
    scripted.play("the reply", Reply("down", status=500))
    chat = AgentGroupChat([chat_agent()], KernelFunctionTerminationStrategy())
    await chat.add_chat_message("go")
    replies = chat.invoke()
    assert (await anext(replies)).content == "the reply"
    with pytest.raises(ModelError, match="HTTP 500") as failure:
        await anext(replies)
    assert failure.value.result.text == "the reply"
    await chat.add_chat_message("still open")


async def test_the_initial_agent_starts_each_request(scripted, chat_agent):
    scripted.respond(lambda request: "ok")
    a, b = chat_agent("A"), chat_agent("B")
    chat = AgentGroupChat([a, b], Answered(automatic_reset=True), SequentialSelectionStrategy(initial_agent=b))
    for request in ("one", "two"):
        await chat.add_chat_message(request)
        assert await said(chat.invoke()) == [("B", "ok")]


async def test_a_complete_chat_needs_a_reset(scripted, chat_agent):
    scripted.respond(lambda request: "ok")
    chat = AgentGroupChat([chat_agent()], Answered())
    await chat.add_chat_message("one")
    await said(chat.invoke())
    assert chat.is_complete
    with pytest.raises(ConfigError, match="already complete"):
        await said(chat.invoke())
    await chat.reset()
    await chat.add_chat_message("two")
    await said(chat.invoke())
    assert [it.content async for it in chat.get_chat_messages()] == ["ok", "two"]
    assert "one" not in scripted.requests[-1].text


async def test_a_refused_system_message_leaves_the_chat_usable(scripted, chat_agent):
    scripted.play("ok")
    chat = AgentGroupChat([chat_agent()], turns(1))
    with pytest.raises(ConfigError, match="system message"):
        await chat.add_chat_message(ChatMessageContent(role="system", content="x"))
    await chat.add_chat_message("go")
    assert await said(chat.invoke()) == [("A", "ok")]


async def test_leaving_the_loop_early_frees_the_chat_at_once(scripted, chat_agent):
    scripted.respond(lambda request: "ok")
    chat = AgentGroupChat([chat_agent("A"), chat_agent("B")])
    await chat.add_chat_message("go")
    still_held = chat.invoke()
    async for _ in still_held:
        break
    await chat.add_chat_message("next")
    assert [it.content for it in chat.history] == ["go", "ok", "next"]
    assert len(scripted.requests) == 1


@pytest.mark.parametrize("retry", ["invoke", "session", "thread"])
async def test_a_retry_after_a_cancel_sends_the_message_once(scripted, chat_agent, retry):
    from kernel_app import ChatHistoryAgentThread

    scripted.play(Reply("late", delay=30), "ok")
    chat = AgentGroupChat([chat_agent()], turns(1))
    await chat.add_chat_message("once")
    session, thread = chat.session(), ChatHistoryAgentThread()
    ask = {
        "invoke": lambda: said(chat.invoke()),
        "session": lambda: session.run("once"),
        "thread": lambda: chat.agents[0].get_response("once", thread=thread),
    }[retry]
    first = asyncio.create_task(ask())
    while not scripted.requests:
        await asyncio.sleep(0.005)
    first.cancel()
    await asyncio.gather(first, return_exceptions=True)
    await ask()
    assert scripted.requests[1].text.count("once") == 1


async def test_runs_started_together_queue(scripted, chat_agent):
    scripted.respond(lambda request: Reply(f"re {request.last}", delay=0.05 * (request.last == "q1")))
    agent = chat_agent()
    session = agent.session()
    await asyncio.gather(session.run("q1"), session.run("q2"))
    assert [it.content for it in session.messages] == ["q1", "re q1", "q2", "re q2"]
    thread = (await agent.get_response("q0")).thread
    await asyncio.gather(agent.get_response("q1", thread=thread), agent.get_response("q2", thread=thread))
    assert [it.content async for it in thread.get_messages()][2:] == ["q1", "re q1", "q2", "re q2"]


async def test_an_empty_chat_says_what_is_missing(chat_agent):
    with pytest.raises(ConfigError, match="add a message first"):
        await said(AgentGroupChat([chat_agent()]).invoke())
    with pytest.raises(ConfigError, match="has no members"):
        await AgentGroupChat().session().run("go")


async def test_names_are_free_text_but_unique(scripted, chat_agent):
    scripted.play("文案", "好", "copy writer", "ok")
    members = [chat_agent("Copy Writer"), chat_agent("文案")]
    result = await AgentGroupChat(members, turns(2), KernelFunctionSelectionStrategy()).session().run("go")
    assert [message.name for message in result.messages] == ["文案", "Copy Writer"]
    with pytest.raises(ValueError, match='two members called "X"'):
        AgentGroupChat([chat_agent("X"), chat_agent("X")])


async def test_agents_with_any_name_can_be_functions(scripted, chat_agent):
    helpers = [chat_agent(name) for name in ("copy-writer", "文案", "秘書")]
    scripted.play("ok")
    await chat_agent("Boss", plugins=helpers).session().run("go")
    assert len(set(scripted.requests[0].tools)) == 3


async def test_agents_on_one_kernel_keep_their_own_plugins_and_models(scripted):
    scripted.respond(lambda request: "ok")
    kernel = Kernel()
    a = ChatCompletionAgent(name="A", kernel=kernel, service=scripted.service("small"), plugins=[Vault()])
    b = ChatCompletionAgent(name="B", kernel=kernel, service=scripted.service("big"))
    await AgentGroupChat([a, b], turns(2)).session().run("go")
    assert [(it.body["model"], it.tools) for it in scripted.requests] == [("small", ["Vault-open"]), ("big", [])]


@pytest.mark.parametrize(
    ("filters", "offered"),
    [
        ({"included_plugins": []}, []),
        ({"included_functions": []}, []),
        ({"excluded_plugins": ["Vault"]}, []),
        ({"included_functions": ["Vault-open"]}, ["Vault-open"]),
    ],
)
async def test_an_empty_list_of_what_to_include_means_nothing(scripted, chat_agent, filters, offered):
    scripted.play(call("Vault-open"), "ok")
    agent = chat_agent(plugins=[Vault()], function_choice_behavior=FunctionChoiceBehavior.Auto(filters=filters))
    await agent.session().run("go")
    assert scripted.requests[0].tools == offered
    assert ("raw-secret" in scripted.requests[1].text) == bool(offered)


async def test_one_named_agent_can_be_given_the_floor(scripted, chat_agent):
    scripted.play("b", "guest")
    a, b, guest = chat_agent("A"), chat_agent("B"), chat_agent("Guest")
    chat = AgentGroupChat([a, b])
    await chat.add_chat_message("go")
    assert await said(chat.invoke(b)) == [("B", "b")]
    assert await said(chat.invoke(guest, is_joining=False)) == [("Guest", "guest")]
    assert chat.agents == [a, b]
