"""Copying the start of a conversation."""

from collections.abc import Sequence
from copy import copy

from kernel_app import events as ev
from kernel_app.errors import ConfigError, ResumeError, unknown
from kernel_app.log.runs import open_calls
from kernel_app.log.state import TEMP


def events_before(runs: Sequence[Sequence[ev.Event]], run_id: str | None, through: int | None = None) -> list[ev.Event]:
    """Copies of the events of all runs, or of those ahead of that one.

    Ahead of the first there is only the state that the session began with, which is kept as a run of its own.
    """
    if through is not None:
        runs = [part for run in runs if (part := [it for it in run if (it.seq or 0) <= through])]
    ids = [run[0].run for run in runs if run]
    if run_id is not None and run_id not in ids:
        raise ConfigError(f"the session has {unknown('run', run_id, ids)}", code="unknown_run")
    kept = [event for run in runs[: ids.index(run_id) if run_id else None] for event in run]
    unfinished = open_calls(runs[-1]) if runs and run_id is None else ()
    if any(isinstance(it, ev.ApprovalDecided) and it.approved for it in unfinished):
        raise ResumeError(  # Each copy could finish it, on the one approval.
            "a call was approved and has not finished. Let it finish, or fork before its run."
        )
    if not kept:
        opening = [it for run in runs[:1] for it in run if not it.path]
        kept = [it for it in opening if isinstance(it, ev.StateChanged) and not it.key.startswith(TEMP)]
        model = next((it.model for it in opening if isinstance(it, ev.UserMessage)), None)
        kept.append(ev.RunEnded("completed", detail="forked", model=model, run=ids[0] if ids else "fork"))
    return [copy(event) for event in kept]
