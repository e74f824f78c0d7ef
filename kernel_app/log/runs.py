"""What can be read off one run's events."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from kernel_app import events as ev
from kernel_app.log.paths import effective_events, in_call
from kernel_app.log.transcript import Transcript
from kernel_app.messages import Message

Asked = TypeVar("Asked", ev.ApprovalNeeded, ev.InputNeeded)

REFUSED = ("context_length", "refused", "filtered")
"""The codes of failures that the same input would meet again in every later request."""


def unfinished(run: Sequence[ev.Event]) -> bool:
    """True for a run that crashed, failed, was cancelled or waits for a person."""
    return bool(run) and (not isinstance(end := run[-1], ev.RunEnded) or end.resumable)


def open_calls(run: Sequence[ev.Event]) -> list[ev.ToolEvent]:
    """The latest event of each call that has no result."""
    latest = {event.id: event for event in run if isinstance(event, ev.ToolEvent) and event.path}
    return [event for event in latest.values() if not isinstance(event, ev.ToolResult)]


def awaiting_approval(run: Sequence[ev.Event]) -> list[ev.ApprovalNeeded]:
    return _still_wanted([event for event in open_calls(run) if isinstance(event, ev.ApprovalNeeded)], run)


def open_questions(run: Sequence[ev.Event]) -> list[ev.InputNeeded]:
    """The questions that have no answer yet, in the order in which they were first asked."""
    latest = {it.id: it for it in run if isinstance(it, ev.InputNeeded | ev.InputGiven)}
    return [event for event in latest.values() if isinstance(event, ev.InputNeeded)]


def awaiting_input(run: Sequence[ev.Event]) -> list[ev.InputNeeded]:
    """After a cancel or a failure, the next message is a new request, so no question waits until a resume."""
    over = not run or (isinstance(end := run[-1], ev.RunEnded) and end.reason != "awaiting_input")
    return [] if over else _still_wanted(open_questions(run), run)


def last_pause(run: Sequence[ev.Event]) -> ev.RunEnded | None:
    return next((it for it in reversed(run) if isinstance(it, ev.RunEnded) and it.waiting), None)


def _still_wanted(asked: list[Asked], run: Sequence[ev.Event]) -> list[Asked]:
    """Code may have given up on one, as a task group does when another of its tasks fails."""
    pause = last_pause(run) if asked else None
    if pause is None:
        return asked
    wanted = set(pause.waiting or ())
    return [it for it in asked if it.id in wanted or (it.seq or 0) > (pause.seq or 0)]


def waits_for_person(events: Sequence[ev.Event]) -> bool:
    """True if the work that logged these has got no further than a question or a call that needs approval."""
    asked = {it.id: it for it in events if isinstance(it, ev.InputNeeded | ev.InputAccepted)}
    return any(isinstance(it, ev.InputNeeded) for it in asked.values()) or bool(awaiting_approval(events))


def usage_of(run: Sequence[ev.Event]) -> ev.Usage:
    return sum((event.usage for event in run if isinstance(event, ev.ModelCalled)), ev.Usage())


def is_reply(event: ev.AgentMessage) -> bool:
    """True for what the user is answered: not earlier history, a remark beside a call, or a called agent's words."""
    return bool(event.path) and not event.interim and not in_call(event.path)


def said_in(runs: Sequence[Sequence[ev.Event]]) -> Iterator[Message]:
    """All that the user and the agents said. A request that got no answer and was sent again is there once."""
    for index, run in enumerate(runs):
        transcript, request = Transcript(), _request_of(run)
        repeated = _is_repeated(run, runs[index + 1 : index + 2])
        transcript.join([event for event in effective_events(run) if not (repeated and event is request)])
        yield from transcript.spoken()


def fold(run: Sequence[ev.Event], following: Sequence[Sequence[ev.Event]], transcript: Transcript) -> None:
    """Add a past run to the conversation, in such a way that a request which was given up is not asked again."""
    events = [it for it in effective_events(run) if not (isinstance(it, ev.Instruction) and it.once)]
    request = _request_of(run)
    end = next((event for event in reversed(run) if isinstance(event, ev.RunEnded)), None)
    if (
        request is None
        or not (end is None or end.resumable or end.reason == "budget")
        or not any(map(_request_of, following))
    ):
        transcript.join(events)
    elif end and end.code in REFUSED:
        transcript.join([event for event in events if not event.path and event is not request])
        if made := [event.function for event in events if isinstance(event, ev.ToolResult) and event.path]:
            transcript.add(Message("user", "(A request that the model could not take is left out.)"))
            transcript.add(Message("assistant", f"(Called before it failed: {', '.join(dict.fromkeys(made))}.)"))
    elif not _is_answered(run) and ((end and end.reason == "cancelled") or _is_repeated(run, following)):
        transcript.join([event for event in events if event is not request])
    else:
        transcript.join(events)
        transcript.add(Message("assistant", "(That request was stopped. I go on with it only if I am asked again.)"))


def _request_of(run: Sequence[ev.Event]) -> ev.UserMessage | None:
    """The message that the run was to answer, as against earlier ones that came with it."""
    given = [
        it
        for it in run
        if not it.path and isinstance(it, ev.UserMessage | ev.AgentMessage | ev.ToolCall | ev.ToolResult)
    ]
    return given[-1] if given and isinstance(given[-1], ev.UserMessage) else None


def _is_answered(run: Sequence[ev.Event]) -> bool:
    return any(event.path and isinstance(event, ev.AgentMessage | ev.ToolCall | ev.InputAccepted) for event in run)


def _is_repeated(run: Sequence[ev.Event], following: Sequence[Sequence[ev.Event]]) -> bool:
    if not unfinished(run) or _is_answered(run) or not (first := _request_of(run)):
        return False
    return any(
        (again := _request_of(it))
        and (again.text, again.images, again.files) == (first.text, first.images, first.files)
        for it in following
    )
