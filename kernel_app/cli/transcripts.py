"""A stored session for people to read: on a terminal, or as Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from kernel_app import events as ev
from kernel_app.cli.display import Display, call_text, describe
from kernel_app.cli.terminal import inert, one_line
from kernel_app.log.paths import effective_events
from kernel_app.log.runs import awaiting_approval

if TYPE_CHECKING:
    from kernel_app.store.sql import SessionInfo


async def show_transcript(events: Sequence[ev.Event], *, quiet: bool) -> None:
    display = Display(quiet=quiet)
    for event in _in_reading_order(events):
        if isinstance(event, ev.AgentMessage) and event.path:
            await display(event)
        elif speech := _speech(event):
            print(inert(": ".join(speech)))
        elif remark := _remark(event):
            print(f"  {inert(remark)}")
        else:
            await display(event)


def markdown(info: SessionInfo, events: Sequence[ev.Event]) -> Iterator[str]:
    """What was said is fenced and what was done is a code span, so that neither can become a link, image or HTML."""
    yield f"# Session {_span(info.id)} of {_span(info.team)}"
    for event in _in_reading_order(events):
        if speech := _speech(event):
            speaker, text = speech
            fence = _ticks(inert(text), 3)
            yield f"\n## {_span(speaker)}\n\n{fence}text\n{inert(text)}\n{fence}"
        elif aside := _remark(event) or describe(event):
            yield f"\n- {_span(aside)}"


def _in_reading_order(events: Sequence[ev.Event]) -> Iterator[ev.Event]:
    """Each run's effective events, then the calls that still wait, then its end."""
    for _, group in groupby(events, lambda event: event.run):
        run = list(group)
        yield from (event for event in effective_events(run) if not isinstance(event, ev.ApprovalNeeded))
        yield from awaiting_approval(run)
        if isinstance(run[-1], ev.RunEnded):
            yield run[-1]


def _speech(event: ev.Event) -> tuple[str, str] | None:
    match event:
        case ev.UserMessage():
            return "You", event.text + " [image]" * len(event.images)
        case ev.Instruction():
            return "System", event.text
        case ev.AgentMessage():
            return event.agent or "Assistant", event.text + " [cut off]" * event.incomplete
    return None


def _remark(event: ev.Event) -> str | None:
    match event:
        case ev.ApprovalNeeded():
            return f"{event.agent} waits for approval of {call_text(event)} [{event.id}]"
        case ev.ApprovalDecided():
            return f"{event.function} was {'approved' if event.approved else 'denied'}. {event.reason}".strip()
        case ev.RunEnded() if event.reason not in ("completed", "awaiting_approval"):
            return ": ".join(filter(None, ["ended", event.reason, event.error or event.detail]))
    return None


def _span(text: str) -> str:
    line = one_line(text)
    ticks, gap = _ticks(line, 1), " " * ("`" in line or not line)
    return f"{ticks}{gap}{line}{gap}{ticks}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
