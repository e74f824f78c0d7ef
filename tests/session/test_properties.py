"""Seeded random teams on a misbehaving model, whose answer depends on the request alone."""

import asyncio
import itertools
import json
import random
from collections import Counter
from contextlib import suppress

import orjson
import pytest

from kernel_app import (
    AgentGroupChat,
    Call,
    ChatCompletionAgent,
    ChatService,
    KernelAppError,
    Limits,
    LoopAgent,
    ModelError,
    ModelReply,
    ParallelAgent,
    Run,
    SequentialAgent,
    Team,
    agent,
    tool,
)
from kernel_app.models.chat_completions import body_of
from kernel_app.models.dialect import Dialect
from kernel_app.testing.strict import faults_in
from kernel_app_strategies import (
    KernelFunctionSelectionStrategy,
    KernelFunctionTerminationStrategy,
    Moderator,
    Summarize,
    Truncate,
)

REQUESTS = ("first", "second")


def seeds(always, slow):
    return [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= always)) for seed in range(slow)]


class Erratic(ChatService):
    fails: bool = False
    faults: list = []  # noqa: RUF012
    answered: int = 0

    async def complete(self, request, on_text=None):
        body = orjson.loads(orjson.dumps(body_of(request, Dialect("m")), default=dict))
        self.faults += faults_in(json.loads(json.dumps(body, default=lambda it: {"name": it.name})))
        dice = random.Random(repr([(it.role, it.text) for it in request.messages]))
        for _ in range(random.randrange(4)):  # Unseeded, so that branches finish in any order.
            await asyncio.sleep(0)
        if self.fails and dice.random() < 0.03:
            raise ModelError("down")
        reply = self.reply(request, dice)
        for word in reply.text.split():
            await on_text(word)
        self.answered += 1
        return reply

    def reply(self, request, dice):
        if request.choices:
            return ModelReply(dice.choice([*request.choices, *request.choices, "nonsense", ""]))
        text = dice.choice([f"words {dice.randrange(999)}"] * 5 + ["", 'transfer_to_agent(agent_name="Nobody")'])
        count = dice.choice([0, 0, 1, 1, 3]) if request.tools else 0
        return ModelReply(text, tuple(self.call(request, dice) for _ in range(count)), incomplete=dice.random() < 0.1)

    def call(self, request, dice):
        spec = dice.choice(request.tools)
        given = {name: dice.choice(it.get("enum", ["x", "y"])) for name, it in spec.parameters["properties"].items()}
        name = dice.choice([spec.name] * 9 + ["no such"])
        return Call(dice.choice(["", "same"]), name, dice.choice([json.dumps(given)] * 9 + ['{"cut', "[1]"]))


def random_team(seed, *, speculate=False, fails=False, limits=None):
    dice, names, effects = random.Random(seed), (f"A{n}" for n in itertools.count()), Counter()
    service = Erratic(ai_model_id="erratic", fails=fails)

    @tool(idempotent=True)
    async def look(what: str):
        return what

    @tool
    async def act(what: str, run: Run):
        effects[run.path] += 1
        await asyncio.sleep(0)
        return "acted"

    @tool(idempotent=True, approval=True)
    async def guarded(run: Run):
        run.state[f"temp:{run.agent.name}"] = True

    async def custom(run):
        key = run.agent.name
        run.state[key] = run.state.get(key, 0) + 1
        await run.say(f"{(await run.ask(f'count {run.state[key]}')).text} {run.state[key]}")
        if run.state[key] % 3 == 0:
            run.escalate()

    def chat(depth, transfers):
        name = next(names)
        return ChatCompletionAgent(
            name=name,
            instructions=f"{name} {{{name}?}} {{temp:{name}?}} {{A1?}}",
            service=service,
            plugins=dice.sample([look, act, guarded], dice.randrange(4)),
            tools=[tree(depth - 1)] if depth and dice.random() < 0.3 else [],
            sub_agents=[tree(depth - 1) for _ in range(2)] if transfers else [],
            reducer=dice.choice([None, None, Truncate(3), Summarize(2)]),
            output_key=name if transfers is None else None,
            max_tool_rounds=2,
            sticky=dice.random() < 0.5,
            speculate=speculate,
        )

    def tree(depth, called=True):
        kinds = ["chat", "chat"] + ["group", "sequence", "loop", "parallel", "transfer"] * 2 * bool(depth)
        kind = dice.choice(kinds + ["custom"] * (not called))
        if kind == "custom":
            return agent(custom, name=next(names))
        if kind in ("chat", "transfer"):
            # An agent that is called twice at once would write its key in either order.
            return chat(depth, transfers=kind == "transfer" or (False if called else None))
        fields = {"name": next(names), "sub_agents": [tree(depth - 1, called) for _ in range(dice.randint(1, 3))]}
        if kind == "group":
            selection = dice.choice([Moderator(), KernelFunctionSelectionStrategy()])
            judge = KernelFunctionTerminationStrategy(maximum_iterations=3)
            return AgentGroupChat(None, judge, selection, speculate=speculate, **fields)
        if kind == "loop":
            return LoopAgent(max_iterations=2, **fields)
        return (ParallelAgent if kind == "parallel" else SequentialAgent)(**fields)

    root = SequentialAgent(name="Root", sub_agents=[tree(2, called=False), chat(0, None)])
    return Team(root, limits=limits or Limits(model_calls=5000)), service, effects


async def finish(session, result):
    while result.reason == "awaiting_approval":
        result = await session.approve()
    return result


async def converse(session, requests=REQUESTS):
    return [await finish(session, await session.run(request)) for request in requests]


def outcome(session):
    return [(it.name, it.content) for it in session.messages], session.state


@pytest.mark.parametrize("seed", seeds(40, 120))
async def test_a_run_always_ends_with_a_reason_valid_requests_and_one_result_a_call(seed):
    limits = Limits(model_calls=[5, 20, 500][seed % 3])
    team, service, _ = random_team(seed, speculate=seed % 2, fails=True, limits=limits)
    session, tasks = team.session(), asyncio.all_tasks()
    for request in (*REQUESTS, "third"):
        with suppress(ModelError):
            await converse(session, [request])
        assert session.events[-1].reason in ("completed", "max_iterations", "budget", "error")
        assert session.events[-1].usage.model_calls <= limits.model_calls
    await session.submit("closes what a failure left open")
    made, answered = ([it.id for it in session.events if it.type == kind] for kind in ("tool_call", "tool_result"))
    assert sorted(made) == sorted(answered) == sorted(set(made))
    assert (service.faults, asyncio.all_tasks()) == ([], tasks)


@pytest.mark.parametrize("seed", seeds(40, 120))
async def test_speculation_never_changes_the_transcript(seed):
    plain, eager = (random_team(seed, speculate=speculate)[0].session() for speculate in (False, True))
    for session in (plain, eager):
        await converse(session)
    assert outcome(eager) == outcome(plain)


@pytest.mark.parametrize("seed", seeds(6, 30))
async def test_a_crash_after_any_commit_resumes_to_the_same_end(seed, list_store):
    whole = random_team(seed)[0].session("s", store=(store := list_store()))
    await converse(whole)
    answered = sum(it.type == "model_call" for it in whole.events)
    for kept in store.snapshots[:150]:
        team, service, effects = random_team(seed)
        session = team.session("s", store=list_store(kept))
        await session.refresh()
        if session.resumable:
            await finish(session, await session.resume())
        await converse(session, REQUESTS[sum(it["type"] == "user_message" for it in kept) :])
        logged_calls = {(*it["path"], f"call:{it['id']}") for it in kept if it["type"] == "tool_call"}
        assert logged_calls.isdisjoint(effects)
        assert [it.to_dict() for it in session.events if it.seq <= kept[-1]["seq"] and it.type != "state"] == [
            it for it in kept if it["type"] != "state"
        ]
        unknown = [it for it in session.events if it.type == "tool_result" and "is unknown" in (it.error or "")]
        assert {it.function for it in unknown} <= {"act"}
        if not unknown:
            assert outcome(session) == outcome(whole)
            assert service.answered + sum(it["type"] == "model_call" for it in kept) == answered


@pytest.mark.parametrize("seed", seeds(12, 40))
async def test_a_cancel_at_any_moment_resumes_to_the_same_end(seed):
    whole = random_team(seed)[0].session()
    await converse(whole, ["first"])
    for moment in random.Random(seed).sample(range(1, 60), 8):
        team, _, effects = random_team(seed, speculate=seed % 2)
        session = team.session()
        task = asyncio.create_task(converse(session, ["first"]))
        for _ in range(moment):
            await asyncio.sleep(0)
        task.cancel()
        [stopped] = await asyncio.gather(task, return_exceptions=True)
        assert not isinstance(stopped, KernelAppError)
        if session.resumable:
            await finish(session, await session.resume())
        assert set(effects.values()) <= {1}
        if "is unknown" not in repr(session.events):
            assert outcome(session) == outcome(whole)
