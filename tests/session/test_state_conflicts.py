"""Work that runs at once leaves the state that some order of it would leave, or says that it cannot."""

import asyncio
import copy
import json
import pickle
from decimal import Decimal

import pytest

from kernel_app import ConfigError, ParallelAgent, Run, SqlStore, Team, agent, tool
from kernel_app.log.amounts import tracked
from kernel_app.testing import call, calls

START = {"n": 10, "step": 3, "box": {"n": 10, "own": 1}, "row": [10, 7]}
ADDING = [
    ("s['n'] = n + 1", "n", 12),
    ("s['n'] = 1 + n", "n", 12),
    ("s['n'] = round(n - 0.25, 2)", "n", 9.5),
    ("s['n'] = n + 2 * s['step']", "n", 22),
    ("s['new'] = new + 1", "new", 2),
    ("box['n'] += 10", "box", {"n": 30, "own": 1}),
    ("box['x'] = box.get('x', 0) + 1", "box", {"n": 10, "own": 1, "x": 2}),
    ("row[0] += 1", "row", [12, 7]),
    ("row.append(n * 2)", "row", [10, 7, 20, 20]),
]
COMPUTING = [
    ("s['n'] = n * 2", "n", 20),
    ("s['n'] = n + n", "n", 20),
    ("s['n'] = n + n * 0.5", "n", 15),
    ("s['n'] = max(n, 15)", "n", 15),
    ("s['n'] = 0", "n", 0),
    ("s['n'] = s['step'] + 1", "n", 4),
    ("s['new'] = (new + 1) * 2", "new", 2),
    ("box['n'] *= 2", "box", {"n": 20, "own": 1}),
    ("row[0] *= 2", "row", [20, 7]),
]


def overlapping(code):
    """Each of two callers reads before either writes."""
    both = asyncio.Barrier(2)

    async def change(run: Run) -> str:
        read = {key: run.state.get(key, 0) for key in ("n", "new", "box", "row")}
        await both.wait()
        exec(code, {"s": run.state, **read})
        return "ok"

    return change


def pair(code):
    change = overlapping(code)
    return [agent(name=name)(change) for name in "AB"]


def delegating(members):
    @agent(sub_agents=members)
    async def lead(run):
        await asyncio.gather(*(run.delegate(it) for it in members))

    return lead


TEAMS = [lambda members: ParallelAgent(name="P", sub_agents=members), delegating]


@pytest.mark.parametrize(("code", "key", "value"), ADDING + COMPUTING)
async def test_two_calls_add_up_or_one_is_told_that_its_value_was_not_kept(scripted, chat_agent, code, key, value):
    scripted.play(calls(call("change"), call("change")), "done")
    result = await Team(chat_agent(tools=[tool(overlapping(code))]), state=START).run("go")
    errors = [it.error for it in result.events if it.type == "tool_result" and it.error]
    assert result.state[key] == value
    assert [f'state "{key}' in it for it in errors] == [True] * ((code, key, value) in COMPUTING)


@pytest.mark.parametrize("team", TEAMS)
@pytest.mark.parametrize(("code", "key", "value"), ADDING)
async def test_what_two_branches_add_adds_up(team, code, key, value):
    assert (await Team(team(pair(code)), state=START).run("go")).state[key] == value


@pytest.mark.parametrize("team", TEAMS)
@pytest.mark.parametrize(("code", "key", "value"), COMPUTING)
async def test_two_branches_that_compute_one_number_fail_the_run(team, code, key, value):
    session = Team(team(pair(code)), state=START).session()
    for attempt in (lambda: session.run("go"), session.resume):
        with pytest.raises(ConfigError, match=f'state "{key}') as raised:
            await attempt()
        assert (raised.value.code, session.state[key]) == ("state_conflict", value)


async def test_calls_that_double_one_after_the_other_both_count(scripted, chat_agent):
    async def double(run: Run) -> None:
        run.state["n"] *= 2
        await asyncio.sleep(0.01)

    scripted.play(calls(call("double"), call("double")), "done")
    assert (await Team(chat_agent(tools=[tool(double)]), state=START).run("go")).state["n"] == 40


@pytest.mark.parametrize("stored", [False, True])
async def test_two_sessions_cannot_both_double_a_shared_number(tmp_path, stored):
    team = Team(agent(overlapping("s['app:n'] *= 2")), state={"app:n": 10})
    async with SqlStore(f"sqlite:///{tmp_path}/s.db") as store:
        sessions = [team.session(store=store if stored else None) for _ in range(2)]
        results = await asyncio.gather(*(it.run("go") for it in sessions), return_exceptions=True)
        assert sorted(getattr(it, "code", "") for it in results) == ["", "state_conflict"]
        assert (await (store if stored else team.shared).shared(team.name, None)) == {"app:n": b"20"}


def adding_then_asking(name, amount, asks):
    @agent(name=name)
    async def member(run):
        run.state["n"] += amount
        run.state["row"].append(name)
        await run.say("added")
        for _ in range(asks):
            await run.ask_user("Go on?")

    return member


@pytest.mark.parametrize("asks", [(1, 1), (0, 1), (2, 0), (1, 2)])
@pytest.mark.parametrize("given_up", [False, True])
async def test_a_pause_shows_what_all_delegations_have_added(tmp_path, asks, given_up):
    team = Team(delegating([adding_then_asking("A", 1, asks[0]), adding_then_asking("B", 5, asks[1])]), state=START)

    def is_whole(state):
        return (state["n"], sorted(state["row"][2:])) == (16, ["A", "B"])

    async with SqlStore(f"sqlite:///{tmp_path}/s.db") as store:
        result = await team.session("s", store=store).run("go")
        while result.reason == "awaiting_input" and not given_up:
            assert is_whole(result.state)
            result = await team.session("s", store=store).run("yes")
        await (reopened := team.session("s", store=store)).dismiss()
        assert is_whole(result.state) and is_whole(reopened.state)


def test_a_tracked_number_is_used_like_any_other():
    three, half = tracked([3, 0.5], "key")
    assert (json.dumps([three, half]), f"{three:02d} {half}", "ab" * three) == ("[3, 0.5]", "03 0.5", "ababab")
    assert (three + Decimal(1), three / 2, 7 // three, round(half + 1), {3: "x"}[three]) == (4, 1.5, 2, 2, "x")
    assert [type(it) for it in (pickle.loads(pickle.dumps(three)), copy.copy(half))] == [int, float]


async def test_ten_times_the_items_that_add_to_one_list_read_ten_times_the_bytes(monkeypatch):
    read = []
    monkeypatch.setattr("kernel_app.log.state.from_json", lambda data: read.append(len(data)) or json.loads(data))

    @agent
    async def note(run):
        run.state["notes"].append(run.request * 100)

    @agent(sub_agents=[note])
    async def lead(run):
        await run.map(note, ["a"] * int(run.request))

    costs = []
    for count in (20, 200):
        read.clear()
        assert len((await Team(lead, state={"notes": []}).run(str(count))).state["notes"]) == count
        costs.append(sum(read))
    assert costs[1] < 11 * costs[0]


async def test_each_pause_of_two_maps_at_once_shows_all_that_their_items_have_added():
    added = set()

    def worker(name):
        @agent(name=name)
        async def work(run):
            for step in range(2):
                await run.ask_user("Go on?")
                run.state["n"] += 1
                await run.say("added")
                added.add((run.path, step))

        return work

    @agent(sub_agents=(members := [worker("A"), worker("B")]))
    async def lead(run):
        await asyncio.gather(*(run.map(it, ["x", "y"]) for it in members))

    session = Team(lead, state={"n": 0}).session()
    result = await session.run("go")
    for number in range(8):
        result = await session.answer(result.questions[-(number % 2)].id, "yes")
        assert result.state["n"] == len(added) == number + 1
