"""Seeded custom agents that gather, retry, catch, ask and delegate to flows, and whose steps finish in any order."""

import asyncio
import itertools
import json
import random
import re
from collections import Counter
from contextlib import suppress

import pytest

from kernel_app import (
    AgentError,
    Call,
    ChatCompletionAgent,
    ChatService,
    HumanAgent,
    Kernel,
    Limits,
    LoopAgent,
    MapAgent,
    ModelError,
    ModelReply,
    ParallelAgent,
    ResumeError,
    Retry,
    Run,
    SequentialAgent,
    SqlStore,
    SwitchAgent,
    Team,
    Until,
    When,
    agent,
    events,
    tool,
)


async def jitter():
    """Unseeded, so that work finishes in any order."""
    for _ in range(random.randrange(12)):
        await asyncio.sleep(0)


def arguments_for(spec):
    fields = spec.parameters["properties"].items()
    return json.dumps({name: it.get("enum", [600 if name == "amount" else "Which?"])[0] for name, it in fields})


class Flaky(ChatService):
    """Its answer, or its failure, depends on the request alone."""

    asked: Counter

    async def complete(self, request, on_text=None):
        said = [(it.role, it.text) for it in request.messages]
        exchanges = [it for it in said if re.match(r"\[User]|\[.*] said: (question|Wh)|Where to", it[1])]
        key = repr([*(it for it in said if it not in exchanges), *sorted(exchanges)])  # People answer in any order.
        dice = random.Random(key)
        await jitter()
        self.asked[key] += 1
        if "final" not in key[:40] and dice.random() < 0.15:
            raise ModelError("down", dice.choice([500, 503]))
        if request.tools and not request.messages[-1].answers:
            chosen = dice.choices(request.tools, k=dice.randint(1, 2))
            return ModelReply(calls=[Call("", it.name, arguments_for(it)) for it in chosen])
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

        @tool(approval=lambda amount: amount > 100, idempotent=True)
        async def refund(run: Run, amount: int):
            run.state["refunded"] = run.state.get("refunded", 0) + amount
            return await run.ask_user("Where to?", choices=["this", "that"])

        self.flows = seed % 2
        self.tools = [act, note, refund] if self.flows else [act, note]
        closer = ChatCompletionAgent(name="Closer", instructions="final {acts?} {notes?}")
        root = SequentialAgent(name="Root", sub_agents=[self.custom(2), closer])
        kernel, state = Kernel(services=[self.service]), {"items": ["x", "y"], "level": 5}
        self.team = Team(root, kernel=kernel, limits=Limits(model_calls=5000), state=state)
        kernel.filter("model_call")(self.fail_until_retried)

    async def fail_until_retried(self, context, next):
        run = context.run
        retried = [it.path for it in run.place.scope.log.last_run if it.type == "retried"]
        if run.agent.name.endswith("shaky") and not any(run.path[: len(it)] == it for it in retried):
            self.service.asked[run.path] += 1
            raise ModelError("not yet", 500)
        await next(context)

    def flow(self, name):
        kind = self.dice.choice(["map", "switch", "retry", "human", "asks", "peers", "loop"])
        if kind == "map":
            return MapAgent(
                name=name, over="items", member=self.member(0), concurrency=self.dice.randint(1, 2), output_key=name
            )
        if kind == "switch":
            case = When(state="level", at_least=self.dice.randint(3, 7), to=self.member(0))
            return SwitchAgent(name=name, cases=[case], otherwise=self.member(0))
        if kind == "retry":
            members = [self.member(0), ChatCompletionAgent(name=f"{name} shaky", plugins=self.tools[:1])]
            return SequentialAgent(name=name, sub_agents=members, retry=Retry(times=2, backoff=0))
        if kind == "peers":
            return ChatCompletionAgent(name=name, instructions=name, transfer_to=[self.member(0)])
        if kind == "loop":
            ending = {"max_iterations": 2, "until": Until(state="level", equals=0), "on_exhausted": "fail"}
            return LoopAgent(name=name, sub_agents=[self.member(0)], **ending)
        return HumanAgent(name=name) if kind == "human" else ChatCompletionAgent(name=name, ask_user=True)

    def member(self, depth):
        kind = self.dice.choice(["chat", "chat", *["custom", "custom", "parallel"] * bool(depth)])
        if kind == "custom":
            return self.custom(depth - 1)
        name = f"A{next(self.numbers)}"
        if self.flows and self.dice.random() < 0.4:
            return self.flow(name)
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
        kinds = ["ask", "once", *["question"] * self.flows]
        kinds += [] if depth is None else ["delegate"] * 3 + ["map", "input"] * self.flows
        kind, number = self.dice.choice(kinds), next(self.numbers)
        if kind == "question":
            return lambda run, given: run.ask_user(f"question {number} {given}", choices=["this", "that"])
        if kind == "ask":
            return lambda run, given: run.ask(f"question {number} {given}")
        if kind == "once":
            return lambda run, given: run.once(self.side_effect, f"{run.path} {number} {given}")
        members.append(member := self.member(depth if kind == "delegate" else 0))
        if kind == "map":
            return lambda run, given: run.map(member, [given, "other"])
        if kind == "input":
            return lambda run, given: run.delegate(member, f"task {given}")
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
    """Answers one call or question at a time, each in a session that has been opened anew."""
    result = await first
    while result.reason.startswith("awaiting"):
        waiting = random.choice([*result.pending, *result.questions])
        if waiting.type == "input_needed":
            wrong = waiting.choices and random.random() < 0.2
            result = await reopen().answer(waiting.id, "neither" if wrong else "this")
        else:
            result = await reopen().approve(waiting.id, arguments={"amount": 250} if waiting.arguments else None)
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


@pytest.mark.parametrize("seed", seeds(8, 50))
async def test_a_pause_at_every_call_changes_nothing(seed, list_store, store_holding):
    whole, expected = await unbroken(seed, list_store())
    paused, where = Generated(seed, waits=True), await store_holding()
    assert await to_the_end(lambda: paused.team.session(**where), paused.team.session(**where).run("go")) == expected
    assert (paused.effects, paused.service.asked) == (whole.effects, whole.service.asked)


@pytest.mark.parametrize("seed", seeds(2, 10))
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


@pytest.mark.parametrize("seed", seeds(3, 20))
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


@pytest.mark.parametrize("seed", seeds(4, 30))
async def test_a_fork_at_every_pause_comes_to_the_same_end(seed, list_store):
    whole, expected = await unbroken(seed, list_store())
    forked = Generated(seed)
    latest = [forked.team.session()]

    class Fork:
        def __getattr__(self, name):
            async def answer(*args, **options):
                with suppress(ResumeError):  # No fork is made while an approved call is unfinished.
                    latest.append(await latest[-1].fork())
                return await getattr(latest[-1], name)(*args, **options)

            return answer

    assert (await to_the_end(Fork, latest[0].run("go")), forked.effects) == (expected, whole.effects)
