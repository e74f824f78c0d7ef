"""Seeded custom agents that gather, retry, catch and delegate, whose steps finish in a random order."""

import asyncio
import itertools
import random
from collections import Counter

import pytest

from kernel_app import (
    AgentError,
    Call,
    ChatCompletionAgent,
    ChatService,
    Kernel,
    Limits,
    ModelError,
    ModelReply,
    ParallelAgent,
    Run,
    SequentialAgent,
    SqlStore,
    Team,
    agent,
    events,
    tool,
)


async def jitter():
    """Unseeded, so that work finishes in any order."""
    for _ in range(random.randrange(12)):
        await asyncio.sleep(0)


class Flaky(ChatService):
    """Its answer, or its failure, depends on the request alone."""

    asked: Counter

    async def complete(self, request, on_text=None):
        key = repr([(it.role, it.text) for it in request.messages])
        dice = random.Random(key)
        await jitter()
        self.asked[key] += 1
        if "final" not in key[:40] and dice.random() < 0.15:
            raise ModelError("down", dice.choice([500, 503]))
        if request.tools and not request.messages[-1].answers:
            return ModelReply(
                calls=[Call("", it.name, "{}") for it in dice.choices(request.tools, k=dice.randint(1, 2))]
            )
        return ModelReply(f"words {dice.randrange(999)}")


async def in_group(*jobs):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(job) for job in jobs]
    return [task.result() for task in tasks]


class Generated:
    """`waits` makes every function wait for approval. Each side effect is noted with the place that it came from."""

    def __init__(self, seed, *, waits=False):
        self.dice, self.numbers, self.effects = random.Random(seed), itertools.count(), Counter()
        self.service = Flaky(ai_model_id="flaky", asked=Counter())

        @tool(approval=waits)
        async def act(run: Run):
            self.effects[run.agent.name, "act"] += 1
            run.state["acts"] = run.state.get("acts", 0) + 1
            await jitter()

        @tool(approval=True, idempotent=True)
        async def note(run: Run):
            run.state.setdefault("notes", []).append("note")
            await jitter()

        self.tools = [act, note]
        closer = ChatCompletionAgent(name="Closer", instructions="final {acts?} {notes?}")
        root = SequentialAgent(name="Root", sub_agents=[self.custom(2), closer])
        self.team = Team(root, kernel=Kernel(services=[self.service]), limits=Limits(model_calls=5000))

    def member(self, depth):
        kind = self.dice.choice(["chat", "chat", *["custom", "custom", "parallel"] * bool(depth)])
        if kind == "custom":
            return self.custom(depth - 1)
        name = f"A{next(self.numbers)}"
        if kind == "parallel":
            silent = [ChatCompletionAgent(name=f"{name}{it}", instructions=it, output_key=name + it) for it in "ab"]
            return ParallelAgent(name=name, sub_agents=silent)
        return ChatCompletionAgent(
            name=name, instructions=name, plugins=self.dice.sample(self.tools, self.dice.randint(0, 2))
        )

    def custom(self, depth):
        name, members = f"C{next(self.numbers)}", []
        program = [self.statement(depth, members, name) for _ in range(self.dice.randint(2, 3))]

        async def speak(run):
            results = []
            for statement in program:
                results.append(await statement(run))
                run.state[name] = len(results)
                if len(results) == 1:
                    await run.say(results)
            return results

        return agent(speak, name=name, sub_agents=members)

    def statement(self, depth, members, name):
        """Only a delegation that is asked for at a fixed moment is sure of what it sees, so chains hold none."""
        kind = self.dice.choice(["one", "retry", "gather", "gather", "group"])
        if kind in ("one", "retry"):
            step = self.step(depth, members, name)
            return lambda run: self.tried(lambda number: step(run, number), 3 if kind == "retry" else 1)
        steps = [self.step(depth, members, name) for _ in range(self.dice.randint(1, 3))]
        chains = [[self.step(None, members, name) for _ in range(2)] for _ in range(self.dice.randint(0, 2))]

        async def chain(run, links):
            results = []
            for link in links:
                await jitter()
                results.append(await self.tried(lambda number, link=link: link(run, f"{results} {number}"), 2))
            return results

        async def at_once(run):
            jobs = [step(run, 0) for step in steps]
            if kind == "group":
                jobs = [self.tried(lambda _, job=job: job, 1) for job in jobs]
                return await in_group(*jobs, *(chain(run, it) for it in chains))
            outcomes = await asyncio.gather(*jobs, *(chain(run, it) for it in chains), return_exceptions=True)
            return [self.shown(it) for it in outcomes]

        return at_once

    def step(self, depth, members, name):
        kind, number = self.dice.choice(["ask", "once", *["delegate"] * 3 * (depth is not None)]), next(self.numbers)
        if kind == "ask":
            return lambda run, given: run.ask(f"question {number} {given}")
        if kind == "once":
            return lambda run, given: run.once(self.side_effect, f"{run.path} {number} {given}")
        members.append(member := self.member(depth))
        return lambda run, given: run.delegate(member)

    async def side_effect(self, what):
        self.effects[what] += 1
        await jitter()
        if random.Random(what).random() < 0.3:
            raise LookupError(what)
        return what[-12:]

    async def tried(self, start, times):
        for number in range(times):
            try:
                return self.shown(await start(number))
            except (ModelError, LookupError, AgentError) as error:
                outcome = error
        return self.shown(outcome)

    @staticmethod
    def shown(outcome):
        if isinstance(outcome, Exception):
            return f"{type(outcome).__name__} {getattr(outcome, 'status', '')} {outcome}"
        return getattr(outcome, "text", outcome)


async def to_the_end(reopen, first):
    """Approves one call at a time, each in a session that has been opened anew."""
    result = await first
    while result.reason == "awaiting_approval":
        result = await reopen().approve(random.choice(result.pending).id)
    return [(it.name, it.content) for it in result.messages], result.state, result.reason


def seeds(always, slow):
    return [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= always)) for seed in range(slow)]


@pytest.fixture(params=["memory", "sqlite"])
async def store_holding(request, list_store, tmp_path):
    """Gives a store and a session's id there, with these events in it."""
    sql, ids = SqlStore(f"sqlite:///{tmp_path}/sessions.db"), map(str, itertools.count())

    async def make(kept=()):
        if request.param == "memory":
            return {"id": "s", "store": list_store(kept)}
        await sql.append(id := next(ids), [events.event_from_dict(it) for it in kept], team="Root", source="")
        return {"id": id, "store": sql}

    yield make
    await sql.aclose()


async def unbroken(seed, store):
    whole = Generated(seed)
    session = whole.team.session("s", store=store)
    return whole, await to_the_end(lambda: session, session.run("go"))


@pytest.mark.parametrize("seed", seeds(8, 80))
async def test_a_pause_at_every_call_changes_nothing(seed, list_store, store_holding):
    whole, expected = await unbroken(seed, list_store())
    paused, where = Generated(seed, waits=True), await store_holding()
    assert await to_the_end(lambda: paused.team.session(**where), paused.team.session(**where).run("go")) == expected
    assert (paused.effects, paused.service.asked) == (whole.effects, whole.service.asked)


@pytest.mark.parametrize("seed", seeds(2, 16))
async def test_a_crash_after_any_commit_repeats_nothing_and_comes_to_the_same_end(seed, list_store, store_holding):
    whole, expected = await unbroken(seed, store := list_store())
    for kept in store.snapshots[:-1][:120]:
        again, where = Generated(seed), await store_holding(kept)
        session = again.team.session(**where)
        outcome = await to_the_end(lambda again=again, where=where: again.team.session(**where), session.resume())
        begun = sum(it["type"] == "tool_call" and it["function"] == "act" for it in kept)
        begun += sum(it["type"] == "step_started" and it["step"][1] == "once" for it in kept)
        logged = await where["store"].load(where["id"])
        in_all = sum(it.type == "tool_call" and it.function == "act" for it in logged)
        in_all += sum(it.type == "step_started" and it.step.kind == "once" for it in logged)
        assert again.effects.total() == in_all - begun
        if "outcome is unknown" not in repr(logged):  # The crash fell inside a side effect, which is never repeated.
            answered = sum(it["type"] == "model_call" for it in kept)
            assert outcome == expected
            assert begun + again.effects.total() == whole.effects.total()
            assert answered + again.service.asked.total() == whole.service.asked.total()
            assert again.effects <= whole.effects


@pytest.mark.parametrize("seed", seeds(3, 30))
async def test_a_cancel_after_any_commit_comes_to_the_same_end(seed, list_store):
    whole, expected = await unbroken(seed, store := list_store())
    for seq in range(1, min(len(store.events), 150), 3):
        again = Generated(seed)
        session = again.team.session()

        async def cancel(event, session=session, seq=seq):
            if event.seq == seq:
                session.cancel()

        result = await session.run("go", on_event=cancel)
        if result.reason == "cancelled":
            outcome = await to_the_end(lambda session=session: session, session.resume())
            if "outcome is unknown" not in repr(session.events):
                assert (outcome, again.effects) == (expected, whole.effects)
