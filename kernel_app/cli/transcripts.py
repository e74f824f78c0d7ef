"""A stored session for people to read: on a terminal, or as Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby
from typing import TYPE_CHECKING

from kernel_app import events as ev
from kernel_app.cli.display import Display, call_text, describe, dropped_text, verdict
from kernel_app.inert import inert, one_line, unbroken
from kernel_app.log.paths import effective_events
from kernel_app.log.runs import awaiting_approval, awaiting_input

if TYPE_CHECKING:
    from kernel_app.store.sql import SessionInfo


async def show_transcript(events: Sequence[ev.Event], *, quiet: bool) -> None:
    display = Display(quiet=quiet)
    for event in _in_reading_order(events, run_ids=not quiet):
        if isinstance(event, str):
            print(f"  {unbroken(event)}")
        elif isinstance(event, ev.AgentMessage) and event.path:
            await display(event)
        elif speech := _speech(event):
            print(f"{unbroken(speech[0])}: {inert(speech[1])}")
        elif remark := _remark(event):
            print(f"  {unbroken(remark)}")
        else:
            await display(event)


def markdown(info: SessionInfo, events: Sequence[ev.Event]) -> Iterator[str]:
    """What was said is fenced and what was done is a code span, so that neither can become a link, image or HTML."""
    yield f"# Session {_span(info.id)} of {_span(info.team)}"
    for event in _in_reading_order(events, run_ids=True):
        if isinstance(event, str):
            yield f"\n- {_span(event)}"
        elif speech := _speech(event):
            speaker, text = speech
            fence = _ticks(inert(text), 3)
            yield f"\n## {_span(speaker)}\n\n{fence}text\n{inert(text)}\n{fence}"
        elif aside := _remark(event) or describe(event):
            yield f"\n- {_span(aside)}"


def _in_reading_order(events: Sequence[ev.Event], *, run_ids: bool) -> Iterator[ev.Event | str]:
    """Each run's id, its effective events, what still waits for a person, and its end."""
    for id, group in groupby(events, lambda event: event.run):
        run = list(group)
        if run_ids:
            yield f"run {id}, {_when(run[0])}"
        yield from (event for event in effective_events(run) if not isinstance(event, ev.ApprovalNeeded))
        for call in awaiting_approval(run):
            refused = f" (an edit was refused: {call.problem})" if call.problem else ""
            yield f"{call.agent} waits for approval of {call_text(call)} [{call.id}]{refused}"
        for question in awaiting_input(run):
            yield f"{question.agent} waits for an answer to: {question.question} [{question.id}]"
        if isinstance(run[-1], ev.RunEnded):
            yield run[-1]


def _speech(event: ev.Event) -> tuple[str, str] | None:
    match event:
        case ev.UserMessage():
            return "You", event.text + " [image]" * len(event.images) + _file_names(event)
        case ev.InputNeeded():
            return event.agent, event.prompt
        case ev.InputGiven():
            return f"You ({event.by})" if event.by else "You", event.text + _file_names(event)
        case ev.Instruction():
            return "System", event.text
        case ev.AgentMessage():
            return event.agent or "Assistant", event.text + " [cut off]" * event.incomplete
    return None


def _file_names(event: ev.UserMessage | ev.InputGiven) -> str:
    return "".join(f" [{it.name}]" for it in event.files or ())


def _remark(event: ev.Event) -> str | None:
    match event:
        case ev.ApprovalDecided():
            what = f": {call_text(event)}" if event.approved else f". {event.reason}"
            return f"{event.function} was {verdict(event)} at {_when(event)}{what}".strip()
        case ev.ApprovalDropped():
            return dropped_text(event)
        case ev.RunEnded(reason="completed", detail="") | ev.RunEnded(reason="awaiting_approval" | "awaiting_input"):
            return None
        case ev.RunEnded():
            return ": ".join(filter(None, ["ended", event.reason, event.error or event.detail]))
    return None


def _when(event: ev.Event) -> str:
    return datetime.fromtimestamp(event.time).astimezone().strftime("%Y-%m-%d %H:%M:%S %z")


def _span(text: str) -> str:
    line = one_line(text)
    ticks, gap = _ticks(line, 1), " " * ("`" in line or not line)
    return f"{ticks}{gap}{line}{gap}{ticks}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
