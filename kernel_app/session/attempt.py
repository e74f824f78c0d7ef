"""Playing the last run of a log, from its start or from where it was interrupted, and logging how it ended."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from kernel_app import events as ev
from kernel_app.errors import KernelAppError, StoreError
from kernel_app.files import File
from kernel_app.log.merge import MISSING
from kernel_app.log.paths import CALL
from kernel_app.log.runs import open_calls, open_questions, usage_of
from kernel_app.log.session_files import files_in
from kernel_app.log.transcript import INTERRUPTED, Transcript
from kernel_app.run.limits import Stop
from kernel_app.run.pause import Pause
from kernel_app.run.place import Branch, Place
from kernel_app.run.scope import Scope
from kernel_app.run.turn import take_turn
from kernel_app.session.result import RunResult, given_up


async def attempt(scope: Scope, opened: Sequence[ev.Event] = ()) -> RunResult:
    try:
        async with scope.clock:
            await scope.report(opened)
            turn = await take_turn(start := _start(scope), scope.team.root)
            if scope.reply_format and (formatter := scope.reply_format.formatter(turn.reply)):
                await take_turn(start, formatter)
    except Pause as pause:
        asks = not {it.id for it in open_questions(_events(scope))}.isdisjoint(pause.ids)
        end = ev.RunEnded("awaiting_input" if asks else pause.reason, detail=pause.detail, waiting=pause.ids)
        return await _end(scope, end)
    except Stop as stop:
        return await _end(scope, ev.RunEnded(stop.reason, detail=stop.detail))
    except KernelAppError as error:
        end = ev.RunEnded(
            "error", str(error), code=error.code, agent=error.agent, status=getattr(error, "status", None)
        )
        error.result = await _end(scope, end)
        raise
    except asyncio.CancelledError:
        await _end(scope, ev.RunEnded("cancelled"))
        raise
    detail = turn.capped or "; ".join(dict.fromkeys(it.reason for it in given_up(_events(scope), scope.team.agents)))
    result = await _end(scope, ev.RunEnded("max_iterations" if turn.capped else "completed", detail=detail))
    return result if turn.gathered is MISSING else replace(result, _gathered=turn.gathered)


def results_for_open_calls(run: Sequence[ev.Event]) -> list[ev.Event]:
    """For a run that will not go on, so that each call still has exactly one result."""
    asking = {part for question in open_questions(run) for part in question.path}

    def result(call: ev.ToolEvent) -> ev.Event:
        closed = ev.ToolResult(call.agent, call.id, call.function, call.arguments, path=call.path)
        if isinstance(call, ev.ApprovalNeeded):
            return replace(closed, error="Not run: nobody approved it.")
        if CALL + call.id in asking:
            return replace(closed, error="Stopped at its question, which the user did not answer.")
        return replace(closed, error=INTERRUPTED, outcome_unknown=True)

    return [result(call) for call in open_calls(run)]


def _start(scope: Scope) -> Place:
    """The place above the root agent, holding all earlier runs and this one's input."""
    log, run = scope.log, _events(scope)
    state = log.state_before_last_run if run else log.state
    branch = Branch(Transcript(log.history(len(log.runs) - bool(run))), state.for_next_run())
    place = Place(scope, scope.team.root, (), branch)
    for event in run:
        if not event.path:
            place.apply(event)
    branch.transcript.settle()
    return place


def _events(scope: Scope) -> list[ev.Event]:
    """A run with no input has none at first."""
    run = scope.log.last_run
    return run if run and run[0].run == scope.id else []


async def _end(scope: Scope, end: ev.RunEnded) -> RunResult:
    log, run = scope.log, _events(scope)
    end.usage, end.model = usage_of(run), scope.team.model_choice
    closing = [*(() if end.resumable else results_for_open_calls(run)), end]
    try:
        await log.append(scope.id, closing, erase_temp=not end.resumable)
    except StoreError:
        if end.reason not in ("error", "cancelled"):  # Otherwise the first failure is the one to report.
            raise
        end.seq = None
    await scope.report(closing)
    events = cast(Sequence[ev.AnyEvent], tuple(log.last_run))
    files = await _returned(scope, end) if log.files.infos else []
    return RunResult(end.reason, end.detail, end.usage, log.state.snapshot(), events, scope.team, files)


async def _returned(scope: Scope, end: ev.RunEnded) -> list[File]:
    try:
        return [await scope.log.files.get(it) for it in files_in(_events(scope), returned=True)]
    except StoreError:
        if end.reason not in ("error", "cancelled"):
            raise
        return []
