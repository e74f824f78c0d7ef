import asyncio
import threading

import pytest

from kernel_app import (
    Agent,
    AgentError,
    AgentGroupChat,
    AgentTool,
    ConfigError,
    LoopAgent,
    ModelError,
    ParallelAgent,
    Run,
    SequentialAgent,
    Team,
    agent,
    load_team,
)
from kernel_app.testing import Reply, call, calls


def who(request):
    return request.system.removeprefix("You are ").partition(".")[0]


def speakers(result):
    return "".join(message.name for message in result.messages)


def says(name):
    async def speak(run):
        return name.lower()

    return agent(speak, name=name)


async def test_a_sequence_passes_state_on_and_can_be_run_again(scripted, chat_agent):
    scripted.respond(lambda request: f"{who(request)}{len(scripted.requests)}")
    steps = [chat_agent("A", output_key="first"), chat_agent("B", instructions="You are B. Use {first}.")]
    session = SequentialAgent(name="S", sub_agents=steps).session()
    assert [(await session.run("go")).text for _ in range(2)] == ["B2", "B4"]
    assert [request.system for request in scripted.requests[1::2]] == ["You are B. Use A1.", "You are B. Use A3."]


async def test_branches_overlap_unseen_by_each_other_and_join_in_member_order(scripted, chat_agent):
    both = threading.Barrier(2, timeout=10)

    @scripted.respond
    def answer(request):
        if who(request) in "AB":
            both.wait()
        return Reply(who(request).lower(), delay=0.05 * (who(request) == "A"))

    second = SequentialAgent(name="Two", sub_agents=[chat_agent("B"), chat_agent("C")])
    fan = ParallelAgent(name="Fan", sub_agents=[SequentialAgent(sub_agents=[chat_agent("A"), chat_agent("D")]), second])
    session = SequentialAgent(sub_agents=[fan, chat_agent("Z")]).session()
    events = [event async for event in session.stream("go")]
    sent = {who(request): request.last for request in scripted.requests}
    assert (sent["D"], sent["C"]) == ("go\n\n[A] said: a", "go\n\n[B] said: b")
    assert sent["Z"] == "go\n\n[A] said: a\n\n[D] said: d\n\n[B] said: b\n\n[C] said: c"
    assert all(event.text == event.agent.lower() for event in events if event.type == "text_delta")
    assert [message.content for message in session.messages] == ["go", *"adbcz"]


async def test_a_failed_branch_lets_its_siblings_finish(scripted, chat_agent):
    scripted.respond(lambda request: Reply("down", status=500) if who(request) == "A" else Reply("kept", delay=0.1))
    fan = ParallelAgent(name="Fan", sub_agents=[chat_agent("A"), chat_agent("B", output_key="b")])
    with pytest.raises(ModelError, match='branch "A" of "Fan"') as failure:
        await fan.session().run("go")
    assert (failure.value.result.text, failure.value.result.state) == ("kept", {"b": "kept"})


async def test_two_branches_may_not_write_one_key(chat_agent):
    with pytest.raises(ConfigError, match='"A" and "B" run at once in "Fan" and both write "k"'):
        Team(ParallelAgent(name="Fan", sub_agents=[chat_agent(name, output_key="k") for name in "AB"]))

    async def write(run):
        run.state["k"] = run.agent.name

    with pytest.raises(AgentError, match='both write "k"'):
        await ParallelAgent(sub_agents=[agent(write, name=name) for name in "AB"]).session().run("go")


async def test_a_read_before_any_write_is_found_before_any_call(scripted, chat_agent):
    steps = [chat_agent("Critic", instructions="{draft}"), chat_agent("Writer", output_key="draft")]
    team = Team(LoopAgent(sub_agents=steps, max_iterations=1))
    with pytest.raises(ConfigError, match='"Critic" reads the state key "draft" before "Writer" writes it'):
        await team.run("go")
    scripted.play("c", "w")
    assert (await team.run("go", state={"draft": "given"})).state == {"draft": "w"}


async def test_until_is_checked_after_each_member(scripted, chat_agent):
    scripted.play('{"score": 5}', "rewritten", '{"score": 8}')
    critic = chat_agent("C", output_key="review", output_schema={"type": "object"})
    loop = LoopAgent(name="L", sub_agents=[critic, chat_agent("R")], until={"state": "review.score", "at_least": 8})
    result = await loop.session().run("go")
    assert (speakers(result), result.reason) == ("CRC", "completed")
    assert [it.path for it in result.events if it.type == "message"][-1] == ("L", "pass:2", "C")


async def test_exit_loop_ends_the_nearest_loop_only(scripted, chat_agent):
    scripted.respond(lambda request: call("exit_loop"))
    inner = LoopAgent(sub_agents=[SequentialAgent(sub_agents=[chat_agent("X"), says("N")])])
    outer = LoopAgent(sub_agents=[inner, says("B")], max_iterations=2)
    result = await SequentialAgent(sub_agents=[outer, says("Z")]).session().run("go")
    assert (speakers(result), result.reason) == ("BBZ", "completed")
    assert [it.agent for it in result.events if it.type == "escalated"] == ["X", "X"]


async def test_a_custom_agent_counts_in_state_and_escalates():
    class Counter(Agent):
        up_to: int

        async def speak(self, run: Run) -> None:
            run.state["n"] = run.state.get("n", 0) + 1
            await run.say(run.state["n"])
            if run.state["n"] == self.up_to:
                run.escalate()

    result = await LoopAgent(sub_agents=[Counter(name="C", up_to=3)]).session().run("go")
    assert [it.value for it in result.events if it.type == "state"] == [1, 2, 3]
    assert (result.text, result.reason) == ("3", "completed")
    assert (
        await LoopAgent(sub_agents=[Counter(up_to=9)], max_iterations=2).session().run("go")
    ).reason == "max_iterations"


async def test_a_custom_agent_asks_and_delegates(scripted, chat_agent):
    scripted.play("sad", "There, there.")

    @agent(sub_agents=[chat_agent("Comfort")], kernel=None)
    async def triage(run):
        mood = await run.ask(f"Mood of: {run.request}")
        run.state["said"] = (await run.delegate(run.agent.sub_agents[0])).text if mood.text == "sad" else ""

    result = await triage.session().run("alas")
    assert (result.state, result.usage.model_calls) == ({"said": "There, there."}, 2)


async def test_a_custom_agents_failure_is_typed_and_keeps_its_cause():
    @agent
    async def broken(run):
        raise KeyError("k")

    with pytest.raises(AgentError, match='agent "broken" failed') as failure:
        await broken.session().run("go")
    assert isinstance(failure.value.__cause__, KeyError)
    assert failure.value.result.reason == "error"


async def test_tools_change_state_in_place_and_temp_keys_last_one_run(scripted, chat_agent):
    def note(text: str, run: Run):
        run.state.setdefault("notes", [])
        run.state["notes"].append(text)
        run.state["temp:last"] = text
        run.state.pop("old", None)

    scripted.play(call("note", text="a"), call("note", text="b"), "ok", "again")
    session = chat_agent(plugins=[note], instructions="[{temp:last?}]").session(state={"old": 1})
    assert (await session.run("go")).state == {"notes": ["a", "b"]}
    await session.run("more")
    assert [request.system for request in scripted.requests] == ["[]", "[a]", "[b]", "[]"]
    assert "temp:last" not in [event.key for event in session.events if event.type == "state"]


async def test_an_agent_as_a_tool_streams_nested_and_counts_toward_the_run(scripted, chat_agent):
    scripted.play(call("Team", request="sum up"), "inner one", "inner two", "outer")
    helper = SequentialAgent(name="Team", sub_agents=[chat_agent("X"), chat_agent("Y", output_key="y")])
    session = chat_agent("Boss", tools=[AgentTool(helper)]).session()
    events = [event async for event in session.stream("private request")]
    assert list(scripted.requests[0].body["tools"][0]["function"]["parameters"]["properties"]) == ["request"]
    assert (scripted.requests[1].last, scripted.requests[3].last) == ("sum up", "inner two")
    assert next(it.path for it in events if it.type == "text_delta") == ("Boss", "call:call_1_0", "Team", "turn:1", "X")
    assert (events[-1].usage.model_calls, session.state) == (4, {"y": "inner two"})
    assert [message.content for message in session.messages] == ["private request", "outer"]


async def test_one_agent_can_be_called_twice_at_once(scripted, chat_agent):
    scripted.play(calls(call("H", request="1"), call("H", request="2")))
    scripted.respond(lambda request: f"re {request.last}")
    await chat_agent("Boss", tools=[chat_agent("H")]).session().run("go")
    assert [message["content"] for message in scripted.requests[-1].messages[-2:]] == ["re 1", "re 2"]


async def test_global_instructions_reach_every_depth(scripted, chat_agent):
    scripted.respond(lambda request: "ok")
    chat = AgentGroupChat([LoopAgent(sub_agents=[chat_agent()], max_iterations=1)], max_iterations=1)
    await Team(ParallelAgent(sub_agents=[chat]), global_instructions="Speak {tongue}.").run(
        "go", state={"tongue": "Welsh"}
    )
    assert scripted.requests[0].system == "Speak Welsh.\n\nYou are A."


async def test_agents_nest_deeply_and_can_be_found():
    leaf = top = says("Leaf")
    for depth in range(99):
        top = SequentialAgent(name=f"S{depth}", sub_agents=[top])
    assert (top.find_agent("Leaf"), leaf.parent_agent.name, top.find_agent("nobody")) == (leaf, "S0", None)
    assert (await asyncio.create_task(top.session().run("go"))).text == "leaf"


def test_a_second_parent_or_a_cycle_is_refused():
    child = says("C")
    first = SequentialAgent(name="P", sub_agents=[child])
    with pytest.raises(ConfigError, match='"C" has two parents, "P" and "Q"'):
        ParallelAgent(name="Q", sub_agents=[child])
    with pytest.raises(ConfigError, match="two parents"):
        Team(SequentialAgent(sub_agents=[AgentGroupChat([child]), AgentGroupChat([child], name="Other")]))
    child.sub_agents.append(first)
    with pytest.raises(ConfigError, match="cycle: P -> C -> P"):
        Team(first)


async def test_a_loaded_team_keeps_its_model_plugins_and_instructions_inside_another(scripted, chat_agent):
    scripted.play(call("Office", request="agenda"), "OfficeSecretaryAgent", call("GetSchedule", date="today"))
    scripted.play("行程", "yes", "outer")
    office = load_team("office_zh", "inner", scripted.url)
    boss = chat_agent("Boss", tools=[office], global_instructions="Be kind.")
    assert (await boss.session().run("go")).text == "outer"
    secretary = scripted.requests[3]
    assert (secretary.body["model"], "Asia/Taipei" in secretary.last) == ("inner", True)
    assert secretary.system.startswith("Be kind.\n\n一律使用繁體中文回答。")


async def test_until_ignores_the_score_of_an_earlier_request(scripted, chat_agent):
    scripted.respond(lambda request: "9")
    loop = LoopAgent(
        sub_agents=[chat_agent("W"), chat_agent("C", output_key="score")], until={"state": "score", "at_least": 8}
    )
    session = ParallelAgent(sub_agents=[loop]).session()
    assert [speakers(await session.run(request)) for request in ("one", "two")] == ["WC", "WC"]
