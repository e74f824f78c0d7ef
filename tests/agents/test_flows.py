"""Maps, switches, retries, loops that give up, and transfers between peers."""

import asyncio
import json

import pytest
from pydantic import BaseModel

from kernel_app import (
    AgentError,
    AgentGroupChat,
    ConfigError,
    HumanAgent,
    LoopAgent,
    MapAgent,
    ModelError,
    ParallelAgent,
    Retry,
    RoundRobin,
    Run,
    SequentialAgent,
    SwitchAgent,
    Team,
    Until,
    When,
    agent,
    load_team,
)
from kernel_app.testing import Reply, call, calls

REFUSED = Reply("no", status=400)
AT_ONCE = Retry(times=2, backoff=0)


def saying(name, text=None, **fields):
    async def speak(run):
        return text or name

    return agent(speak, name=name, **fields)


class Crowd:
    """An agent that notes how many of its turns overlap."""

    def __init__(self):
        self.now = self.most = 0
        self.agent = agent(self.speak, name="Worker")

    async def speak(self, run):
        self.now += 1
        self.most = max(self.most, self.now)
        await asyncio.sleep(0.002 * (len(run.request) % 3 + 1))
        self.now -= 1
        return run.request.upper()


async def test_a_map_keeps_the_order_and_its_bound():
    crowd, words = Crowd(), ["a" * n for n in range(1, 11)]
    result = await Team(MapAgent(over="plan.words", member=crowd.agent, concurrency=3, output_key="out")).run(
        "go", state={"plan": {"words": words}}
    )
    assert result.state == {"plan": {"words": words}, "out": [it.upper() for it in words]}
    assert ([it.content for it in result.messages], crowd.most) == (result.state["out"], 3)


class Note(BaseModel):
    about: str


async def test_an_item_sees_its_own_value_and_no_sibling(scripted, team_file):
    path = team_file("""
        agents:
          Report: {type: sequential, members: [Planner, Research, Writer]}
          Planner: {output_key: plan, output_schema: {type: object, properties: {topics: {type: array}}}}
          Research: {type: map, over: plan.topics, as: topic, member: Steps, concurrency: 2, output_key: notes}
          Steps: {type: sequential, members: [Draft, Check]}
          Draft: {instructions: "Draft {topic.name}.", output_key: draft}
          Check: {instructions: "Check {draft}", output_schema: {type: object, properties: {about: {type: string}}}}
          Writer: {instructions: "Use {notes}"}
    """)
    scripted.play('{"topics": [{"name": "tea"}, {"name": "rice"}, {"name": "salt"}]}')
    scripted.respond(
        lambda it: json.dumps({"about": it.system.split()[2]}) if it.system.startswith("Check") else it.system
    )
    result = await load_team(path, "m", scripted.url).run("go")
    assert result.state["notes"] == [{"about": "tea."}, {"about": "rice."}, {"about": "salt."}]
    assert (result.state["draft"], "topic" in result.state) == ("Draft salt.", False)
    assert [sum(word in it.text for word in ("tea", "rice", "salt")) for it in scripted.requests[1:-1]] == [1] * 6


async def test_the_writes_of_items_add_up_in_their_order():
    @agent
    async def worker(run):
        await asyncio.sleep(0.001 * (3 - run.state["item"]))
        run.state["seen"].append(run.state["item"])
        run.state["sum"] += run.state["item"]

    team = Team(MapAgent(over="numbers", member=worker, output_key="out"), state={"seen": [], "sum": 0})
    state = (await team.run("go", state={"numbers": [1, 2, 3]})).state
    assert (state["seen"], state["sum"], state["out"]) == ([1, 2, 3], 6, [None] * 3)
    assert (await team.run("go", state={"numbers": []})).state["out"] == []


@pytest.mark.parametrize("words", [["a", "b"], []])
async def test_what_ends_with_a_map_gives_all_its_replies(scripted, chat_agent, words):
    def steps(*last):
        each = MapAgent(over="words", member=Crowd().agent)
        return SequentialAgent(name="Steps", sub_agents=[saying("Plan"), each, *last], output_key="out")

    result, replies = await Team(steps()).run("go", state={"words": words}), [it.upper() for it in words]
    assert (result.output, result.state["out"]) == (replies, replies)
    assert (await Team(steps(saying("End"))).run("go", state={"words": words})).output == "End"
    scripted.play(call("Steps", request="go"), "Done.")
    await Team(chat_agent(tools=[steps()])).run("go", state={"words": words})
    assert json.loads(scripted.requests[-1].last) == replies


@agent
async def adder(run):
    run.state["sum"] += run.state["item"]
    await run.say("Added.")
    if run.state["item"] == 2 and await run.ask_user("Stop?") == "yes":
        run.values["stop"]()
        await asyncio.sleep(5)


@pytest.mark.parametrize(("answer", "reason"), [(None, None), ("yes", "cancelled"), ("no", "completed")])
async def test_the_writes_of_items_add_up_while_one_waits_and_however_the_run_goes_on(answer, reason):
    session = MapAgent(over="numbers", member=adder.model_copy(), concurrency=1).session()
    assert (await session.run("go", state={"numbers": [1, 2, 4], "sum": 0})).state["sum"] == 7
    if answer:
        assert (await session.run(answer, values={"stop": session.cancel})).reason == reason
    await session.dismiss()
    assert session.state["sum"] == 7


async def test_the_last_items_value_stands_though_a_slower_one_writes_what_was_there():
    @agent
    async def worker(run):
        await asyncio.sleep(0.01 * (run.request == "old"))
        run.state["seen"] = "busy"
        await run.say("Seen.")
        run.state["seen"] = run.request

    team = Team(MapAgent(over="words", member=worker), state={"seen": "old", "words": ["old", "new"]})
    assert (await team.run("go")).state["seen"] == "new"


async def test_a_map_reports_each_item_that_ends_or_waits():
    session = MapAgent(over="numbers", member=adder.model_copy(), concurrency=1).session()
    events = [it async for it in session.stream("go", state={"numbers": [1, 2, 3, 4], "sum": 0})]
    reports = [(it.path[-1], it.fraction) for it in events if it.type == "progress"]
    assert reports == [("branch:1", 0.25), ("branch:2", 0.25), ("branch:3", 0.5), ("branch:4", 0.75)]


async def test_a_map_that_had_ended_reports_nothing_when_the_run_goes_on():
    steps = [MapAgent(over="numbers", member=adder.model_copy()), HumanAgent(name="Editor")]
    session = SequentialAgent(sub_agents=steps).session(state={"numbers": [1, 2, 3], "sum": 0})
    reports = [
        sorted([it.path[-1] async for it in session.stream(text) if it.type == "progress"])
        for text in ("go", "no", "Good")
    ]
    assert (reports[1][:2], reports[2]) == (["branch:1", "branch:2"], [])


async def test_a_failed_item_lets_the_others_finish_and_is_alone_done_again(scripted, chat_agent):
    down = ["b"]
    scripted.respond(lambda it: REFUSED if it.last in down else it.last * 2)
    session = MapAgent(name="Each", over="letters", member=chat_agent(), concurrency=1, output_key="out").session()
    with pytest.raises(ModelError, match='item 2 of "Each"'):
        await session.run("go", state={"letters": list("abc")})
    down.clear()
    assert (await session.resume()).state["out"] == ["aa", "bb", "cc"]
    assert [it.last for it in scripted.requests] == list("abcb")


@pytest.mark.parametrize(("value", "error"), [("a, b", "not a list"), ([0] * 10_001, "limit of 10,000")])
async def test_a_map_refuses_what_is_no_list_or_too_long(value, error):
    with pytest.raises((AgentError, ConfigError), match=error):
        await Team(MapAgent(over="items", member=saying("W"))).run("go", state={"items": value})


async def test_code_maps_and_delegates_with_an_input_across_a_pause(scripted, chat_agent):
    worker = chat_agent(instructions="About {topic?}.", output_schema=Note)

    async def boss(run):
        notes = await run.map(worker, (it for it in "ab"), key="topic")
        one = await run.delegate(worker, Note(about="c"))
        await run.ask_user("Go on?")
        return [it.about for it in (*notes, one.output)]

    scripted.respond(lambda it: json.dumps({"about": f"{it.system.splitlines()[0]} {it.messages[1]['content']}"}))
    await (session := agent(boss, sub_agents=[worker]).session()).run("secret")
    assert (await session.run("yes")).text == r'["About a. a","About b. b","About . {\"about\":\"c\"}"]'
    assert len(scripted.requests) == 3


async def test_agents_called_as_functions_have_a_bound(scripted, chat_agent):
    scripted.play(calls(*(call("Worker", request="x") for _ in range(12))), "Done.")
    await Team(chat_agent(tools=[(crowd := Crowd()).agent])).run("go")
    assert crowd.most == 8


async def test_branches_that_each_add_one_add_two():
    async def add(run):
        run.state["n"] += 1

    both = ParallelAgent(sub_agents=[agent(add, name="A"), agent(add, name="B")])
    assert (await Team(both).run("go", state={"n": 0})).state == {"n": 2}


@pytest.mark.parametrize(
    ("review", "spoke"),
    [({"score": 9}, "Publish"), ({"score": "5"}, "Edit"), ({"score": 1, "urgent": "Yes."}, "Edit"), ({}, "Drop")],
)
async def test_a_switch_takes_the_first_case_that_holds(team_file, scripted, review, spoke):
    path = team_file("""
        agents:
          Gate:
            type: switch
            cases:
              - {state: review.score, at_least: 7, to: Publish}
              - {state: review.score, at_least: 4, at_most: 8, to: Edit}
              - {state: review.urgent, to: Edit}
            otherwise: Drop
          Publish: {}
          Edit: {}
          Drop: {}
    """)
    scripted.play("Done.")
    result = await load_team(path, "m", scripted.url).run("go", state={"review": review})
    assert (result.reason, [it.name for it in result.messages]) == ("completed", [spoke])


async def test_a_switch_keeps_its_choice_across_a_pause_and_may_choose_nobody():
    @agent
    async def asker(run):
        run.state["vip"] = False
        return await run.ask_user("Which?")

    session = SwitchAgent(cases=[When(state="vip", to=asker)]).session(state={"vip": True})
    assert [(await session.run(it)).text for it in ("go", "this", "again")] == ["Which?", "this", ""]


async def test_a_retry_repeats_no_call_that_had_succeeded(scripted, chat_agent):
    sent = []

    def send(run: Run) -> None:
        sent.append(1)
        run.state["sent"] = run.state.get("sent", 0) + 1

    steps = SequentialAgent(sub_agents=[chat_agent("A"), chat_agent("B", plugins=[send])], retry=AT_ONCE)
    scripted.play("First.", call("send"), REFUSED, REFUSED, "Second.", "Third.")
    result = await Team(SequentialAgent(sub_agents=[steps, chat_agent("C")])).run("go")
    assert ([it.content for it in result.messages], sent, result.state) == (
        ["First.", "Second.", "Third."],
        [1],
        {"sent": 1},
    )
    assert scripted.requests[2].messages == scripted.requests[4].messages
    assert scripted.requests[5].text.count("First.") == 1


async def test_retries_run_out_with_longer_waits_and_a_resume_has_them_again(scripted, chat_agent):
    scripted.play(*[REFUSED] * 4, "At last.")
    session = chat_agent(retry=Retry(times=2, backoff=0.02)).session()
    with pytest.raises(ModelError):
        await session.run("go")
    first, second = (it.seconds for it in session.events if it.type == "retried")
    assert (first < second, len(scripted.requests), (await session.resume()).text) == (True, 3, "At last.")


async def test_a_retry_gives_code_its_failed_side_effect_again_and_no_other():
    done = []

    def flaky(what):
        done.append(what)
        if done.count("ship") == 1:
            raise ConnectionError

    @agent(retry=AT_ONCE)
    async def order(run):
        run.state["tries"] = run.state.get("tries", 0) + 1
        await run.once(flaky, "charge")
        await run.once(flaky, "ship")
        return await run.ask_user("Rate us?")

    await (session := order.session()).run("go")
    assert ((await session.run("5")).state, done) == ({"tries": 1}, ["charge", "ship", "ship"])


async def test_a_mistake_in_the_team_is_not_retried(chat_agent):
    with pytest.raises(ConfigError) as failed:
        await Team(chat_agent(instructions=lambda run: 1, retry=3)).run("go")
    assert "retried" not in [it.type for it in failed.value.result.events]


def polish(writer, **fields):
    return LoopAgent(
        name="Polish", sub_agents=[writer], until=Until(state="score", at_least=8), max_iterations=2, **fields
    )


async def test_a_loop_that_gave_up_says_so_at_any_depth_or_fails_the_run():
    result = await Team(SequentialAgent(sub_agents=[polish(saying("W", "3", output_key="score")), saying("Next")])).run(
        "go"
    )
    assert (result.reason, result.text, result.exhausted) == ("completed", "Next", ["Polish"])
    assert result.detail == '"Polish" stopped after 2 passes, without reaching its goal: score is at least 8'
    with pytest.raises(AgentError, match="stopped after 2 passes") as failed:
        await Team(polish(saying("W", "3", output_key="score"), on_exhausted="fail")).run("go")
    assert (failed.value.code, failed.value.agent) == ("exhausted", "Polish")


@pytest.mark.parametrize(("fields", "offered"), [({}, []), ({"exit_loop": True}, ["exit_loop"])])
async def test_a_loop_with_until_offers_no_exit_unasked(scripted, chat_agent, fields, offered):
    scripted.play("9")
    await Team(polish(chat_agent(output_key="score"), **fields)).run("go")
    assert list(scripted.requests[0].tools) == offered


def transfer(name):
    return call("transfer_to_agent", agent_name=name)


@pytest.mark.parametrize(
    "agents",
    [
        "{Billing: {transfer_to: [Clerk, Boss]}, Clerk: {transfer_to: Billing, sticky: true}, Boss: {}}\nroot: Clerk",
        "{Clerk: {sub_agents: [Billing, Boss], sticky: true}, Billing: {transfer_to: [Boss]}, Boss: {}}",
    ],
)
async def test_peers_transfer_to_each_other(scripted, team_file, agents):
    session = load_team(team_file(f"agents: {agents}"), "m", scripted.url).session()
    scripted.play(transfer("Billing"), transfer("Clerk"), transfer("Billing"), transfer("Boss"), "Yes.", "Again.")
    assert [[it.name for it in (await session.run(text)).messages] for text in ("go", "more")] == [["Boss"]] * 2


async def test_a_member_of_a_group_chat_transfers_to_another(scripted, chat_agent):
    members = [chat_agent("A", transfer_to=["B"]), chat_agent("B")]
    scripted.play(transfer("B"), "Mine.")
    result = await Team(AgentGroupChat(members, selection_strategy=RoundRobin(), max_iterations=1)).run("go")
    assert [it.name for it in result.messages] == ["B"]


async def test_peers_that_pass_a_request_back_and_forth_are_stopped(scripted, chat_agent):
    scripted.respond(lambda it: transfer("B" if "You are A" in it.system else "A"))
    result = await Team(chat_agent("A", transfer_to=[chat_agent("B", transfer_to=["A"])])).run("go")
    assert (result.reason, len(scripted.requests)) == ("max_iterations", 6)


@pytest.mark.parametrize(
    ("peer", "error"), [("Bee", 'no agent "Bee"'), ("A", "itself"), ("All", "which it is part of")]
)
async def test_a_transfer_that_cannot_work_is_refused(chat_agent, peer, error):
    with pytest.raises(ConfigError, match=error):
        await Team(SequentialAgent(name="All", sub_agents=[chat_agent("A", transfer_to=[peer])])).run("go")


async def test_instructions_can_be_a_function_of_the_run(scripted, chat_agent, team_file):
    team_file("async def brief(run):\n    return f'Serve {run.state[\"who\"]}.'", "prompts.py")
    in_file = load_team(team_file("agents: {A: {instructions_from: 'prompts.py:brief'}}"), "m", scripted.url)
    scripted.play("1", "2")
    for team in (in_file, Team(chat_agent(instructions=lambda run: f"Serve {run.state['who']}."))):
        await team.run("go", state={"who": "{not_a_key}"})
    assert [it.system for it in scripted.requests] == ["Serve {not_a_key}."] * 2


def test_a_number_of_retries_may_be_quoted(team_file):
    assert load_team(team_file('agents: {A: {retry: "2"}}')).root.retry == 2


async def test_a_blank_item_of_a_map_is_still_a_request(scripted, chat_agent):
    scripted.respond(lambda request: request.last)
    result = await Team(MapAgent(name="Each", over="cells", member=chat_agent())).run("Go", state={"cells": ["a", ""]})
    assert result.output == ["a", '""']
