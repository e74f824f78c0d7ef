"""Playing the last run of a log, from its start or from where it was interrupted, and logging how it ended."""

import asyncio
from collections.abc import Sequence

from kernel_app import events as ev
from kernel_app.errors import KernelAppError, StoreError
from kernel_app.log.session_log import open_calls
from kernel_app.log.transcript import INTERRUPTED, Transcript
from kernel_app.run.limits import Stop
from kernel_app.run.run import Run
from kernel_app.run.scope import Scope
from kernel_app.session.result import RunResult, usage_of


async def attempt(scope: Scope, runs_before: int, opened: Sequence[ev.Event] = ()) -> RunResult:
    try:
        async with scope.clock:
            await scope.report(opened)
            turn = await _start(scope, runs_before).enter(scope.team.root)
    except Stop as stop:
        return await _end(scope, ev.RunEnded(stop.reason, detail=stop.detail))
    except KernelAppError as error:
        error.result = await _end(scope, ev.RunEnded("error", str(error)))
        raise
    except asyncio.CancelledError:
        await _end(scope, ev.RunEnded("cancelled"))
        raise
    return await _end(scope, ev.RunEnded("max_iterations" if turn.capped else "completed", detail=turn.capped))


def results_for_open_calls(run: list[ev.Event]) -> list[ev.Event]:
    """For a run that will not go on, so that each call still has exactly one result."""
    return [
        ev.ToolResult(
            call.agent,
            call.id,
            call.function,
            call.arguments,
            error="Not run: nobody approved it." if isinstance(call, ev.ApprovalNeeded) else INTERRUPTED,
            path=call.path,
        )
        for call in open_calls(run)
    ]


def _start(scope: Scope, runs_before: int) -> Run:
    """The place above the root agent, holding all earlier runs and this one's input."""
    log = scope.log
    earlier, state = log.derive(runs_before)
    transcript, values = Transcript(earlier), state.for_next_run()
    if len(log.runs) > runs_before:
        log.fold(runs_before, transcript, values, opening=True)
    return Run(scope, scope.team.root, (), transcript, values)


async def _end(scope: Scope, end: ev.RunEnded) -> RunResult:
    log = scope.log
    run = log.last_run if log.last_run and log.last_run[0].run == scope.id else []
    end.usage = usage_of(run)
    closing = [*(results_for_open_calls(run) if end.reason == "budget" else ()), end]
    try:
        await log.append(scope.id, closing, erase_temp=not end.resumable)
    except StoreError:
        if end.reason not in ("error", "cancelled"):  # Otherwise the first failure is the one to report.
            raise
        end.seq = None
    await scope.report(closing)
    return RunResult(end.reason, end.detail, end.usage, log.derive()[1].snapshot(), tuple(log.last_run), scope.team)
