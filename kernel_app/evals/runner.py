"""Running many cases at once."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace

from kernel_app.concurrency import stop
from kernel_app.errors import ConfigError, KernelAppError, ModelAuthError, ModelConnectionError, unknown
from kernel_app.evals.cases import Case
from kernel_app.evals.checks import calls_in, faults_in
from kernel_app.evals.report import NOBODY, Outcome, Report
from kernel_app.evals.routes import no_guessing, receiver, routes, stop_when_routed
from kernel_app.log.runs import usage_of
from kernel_app.session.result import RunResult
from kernel_app.session.session import Session
from kernel_app.session.writer import Data
from kernel_app.team.team import Team
from kernel_app.values import folded

CONCURRENCY = 8


async def evaluate(
    team: Team,
    cases: Iterable[Case],
    *,
    routing_only: bool = False,
    concurrency: int | None = None,
    state: Data | None = None,
    values: Data | None = None,
    on_outcome: Callable[[Outcome], None] | None = None,
) -> Report:
    """Run each case, or each conversation of them, in a new session in memory. Each turn has its own outcome.

    A function that needs approval is checked, but never run.
    `routing_only` checks only `agent`, and stops a session's last run at its first selection or transfer.
    `concurrency` is 8 by default, or 1 for a model that serves one request at a time.
    """
    ready = runnable(team, cases, routing_only=routing_only, state=state)
    await team.prepare()
    waiting, outcomes = iter(_conversations(ready)), dict[int, Outcome]()

    async def work() -> None:
        for turns in waiting:
            session = team.session()
            for number in turns:
                case, started = ready[number], time.perf_counter()
                result, error = await _run(team, session, case, routing_only and number == turns[-1], values)
                if error and _is_misconfigured(error) and all(it.error for it in outcomes.values()):
                    raise error
                if is_scored(case, routing_only):
                    outcomes[number] = _scored(team, case, result, error, routing_only, time.perf_counter() - started)
                    if on_outcome:
                        on_outcome(outcomes[number])

    width = concurrency or (CONCURRENCY if getattr(team.model(), "speculative", True) else 1)
    started = time.perf_counter()
    with no_guessing(team) if routing_only else nullcontext():
        workers = [asyncio.create_task(work()) for _ in ready[:width]]
        try:
            await asyncio.gather(*workers)
        finally:
            await asyncio.gather(*map(stop, workers))
    return Report([outcomes[number] for number in sorted(outcomes)], time.perf_counter() - started)


def runnable(team: Team, cases: Iterable[Case], *, routing_only: bool, state: Data | None) -> list[Case]:
    """The cases to run. A mistake in any of them shows here, before a model is called."""
    if routing_only and not any(map(routes, team.agents.values())):
        raise ConfigError(f'team "{team.name}" has no group chat and no transfers, so there is no routing to check')
    kept = (case for case in cases if case.conversation or is_scored(case, routing_only))
    ready = list(_checked(team, kept, state or {}))
    if not any(is_scored(case, routing_only) for case in ready):
        raise ConfigError('no case names an "agent", so routing cannot be checked' if routing_only else "no cases")
    return ready


def is_scored(case: Case, routing_only: bool) -> bool:
    """A turn with nothing to check only sets the scene for later ones."""
    return bool(case.agent) if routing_only else case.expects or not case.conversation


def _conversations(cases: Sequence[Case]) -> Iterable[list[int]]:
    """The positions of the cases of each session."""
    turns = defaultdict[str | int, list[int]](list)
    for number, case in enumerate(cases):
        turns[case.conversation or number].append(number)
    return turns.values()


def _checked(team: Team, cases: Iterable[Case], state: Data) -> Iterator[Case]:
    names = {folded(name): name for name in team.agents}
    begun: set[str | None] = set()
    for number, case in enumerate(cases, 1):
        opens = not case.conversation or case.conversation not in begun
        begun.add(case.conversation)
        given, agent = {**state, **case.given} if opens else case.given, case.agent
        try:
            if opens:
                team.require([*team.state, *given])
            if agent and agent not in team.agents and not (agent := names.get(folded(agent))):
                raise ConfigError(f"the team has {unknown('agent', case.agent or '', team.agents)}")
        except ConfigError as error:
            raise ConfigError(f"{case.place or f'case {number}'}: {error}") from None
        yield case.model_copy(update={"agent": agent, "given": given})


async def _run(
    team: Team, session: Session, case: Case, routing_only: bool, values: Data | None
) -> tuple[RunResult, KernelAppError | None]:
    watch = stop_when_routed(team, case.agent) if routing_only and case.agent else None
    earlier = (session.events[-1].seq or 0) if session.questions else 0
    try:
        return _since(earlier, await session.run(case.text, state=case.given, values=values, on_event=watch)), None
    except KernelAppError as error:
        if error.result is None:
            raise
        return _since(earlier, error.result), error


def _since(seq: int, result: RunResult) -> RunResult:
    """A turn that answers a question goes on with the run that asked, but is scored on what it adds."""
    waiting = {it.seq for it in (*result.questions, *result.pending)}
    added = [it for it in result.events if (it.seq or 0) > seq or it.seq in waiting]
    return replace(result, events=added, usage=usage_of(added)) if seq else result


def _is_misconfigured(error: KernelAppError) -> bool:
    """While no run has worked, these mean that none will: a wrong address, key or model name."""
    return isinstance(error, ModelAuthError | ModelConnectionError) or getattr(error, "status", None) == 404


def _scored(
    team: Team, case: Case, result: RunResult, error: KernelAppError | None, routing_only: bool, seconds: float
) -> Outcome:
    failure = str(error) if error else result.detail if result.reason == "budget" else None
    agent = receiver(team, result.events, case.agent)
    faults = [failure] if failure else []
    if not failure:
        faults += [f"expected {case.agent}, got {agent or NOBODY}"] if case.agent and agent != case.agent else []
        faults += [] if routing_only else faults_in(result, case)
    if faults and result.reason == "awaiting_approval":
        faults.append(f"the run stopped because {result.detail}")
    elif faults and result.reason == "awaiting_input":
        faults.append(f"the run stopped to ask: {result.text}")
    calls = [{"function": call.function, "arguments": call.arguments} for call in calls_in(result)]
    return Outcome(case, faults, failure, agent, calls, result.text, result.usage, seconds)
