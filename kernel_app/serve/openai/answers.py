"""What one OpenAI request was answered, read from its part of a session's log."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from kernel_app import events as ev
from kernel_app.errors import ToolError
from kernel_app.log.paths import effective_events
from kernel_app.log.runs import awaiting_approval, awaiting_input, is_reply, usage_of
from kernel_app.log.session_files import files_in
from kernel_app.schemas.arguments import json_in
from kernel_app.serve.caller import Caller
from kernel_app.serve.openai.reply_format import callers_shape
from kernel_app.serve.outcomes import dropped_calls, exhausted_in, paragraphs, stopped, waiting_calls, waiting_questions
from kernel_app.serve.refusals import Refusal
from kernel_app.serve.service import WAITING, Service
from kernel_app.session.session import Session
from kernel_app.values import as_text

_REFERENCE = re.compile(r"\(reference ([0-9a-f]{16}_[0-9a-f]{12})\)\Z")


@dataclass(slots=True)
class Requested(ev.Event):
    """Opens a request's part of the log. Its `id` starts with its session's. `echo` is what a response repeats."""

    type: ClassVar[str] = "openai.request"
    id: str
    created: int
    shaped: bool = False
    echo: dict[str, Any] | None = None


@dataclass(slots=True)
class Boundary(ev.Event):
    """Comes ahead of each `Requested`, and outlasts its deletion: the part before must not run on into this one."""

    type: ClassVar[str] = "openai.boundary"
    id: str


@dataclass(frozen=True, slots=True)
class Part:
    """A request's events, with all that a person's approval or answer elsewhere has added to its run since."""

    session: Session
    request: Requested
    events: Sequence[ev.Event]
    is_last: bool

    @classmethod
    def of(cls, session: Session, id: str) -> Self | None:
        log: Sequence[ev.Event] = session.events
        for start, request in reversed([*enumerate(log)]):
            if isinstance(request, Requested) and request.id == id:
                later = (at for at in range(start, len(log)) if log[at].run != request.run or type(log[at]) is Boundary)
                if (stop := next(later, None)) is None:
                    return cls(session, request, log[start:], is_last=True)
                ends = [at for at in range(start, stop) if isinstance(log[at], ev.RunEnded)]
                return cls(session, request, log[start : ends[-1] + 1 if ends else stop], is_last=False)
        return None

    @classmethod
    async def stored(cls, id: str, service: Service, caller: Caller) -> Self | None:
        """Another caller's is treated like one that does not exist."""
        try:
            session = service.session(await service.find(id.partition("_")[0], caller), caller)
        except Refusal:
            return None
        await session.refresh()
        return cls.of(session, id)

    @property
    def end(self) -> ev.RunEnded | None:
        """None while it runs, and after a crash."""
        return last if isinstance(last := self.events[-1], ev.RunEnded) else None

    @property
    def run(self) -> list[ev.Event]:
        """Its run so far, which began earlier if the request was an answer."""
        last = self.events[-1]
        return [it for it in self.session.events if it.run == last.run and (it.seq or 0) <= (last.seq or 0)]

    @property
    def went_on(self) -> bool:
        """True if its run has gone on elsewhere since the request was answered."""
        return sum(isinstance(it, ev.RunEnded) for it in self.events) > 1

    @property
    def question(self) -> str | None:
        """The id of the question that a message after it would answer."""
        return next((it.id for it in awaiting_input(self.run)), None)

    @property
    def question_shown(self) -> str | None:
        """`question`, as it was when the request was answered."""
        end = next((at for at, it in enumerate(self.events) if isinstance(it, ev.RunEnded)), len(self.events))
        return replace(self, events=self.events[: end + 1]).question

    @property
    def still_asks(self) -> bool:
        """True while the very question that it ended with waits."""
        return self.is_last and not self.went_on and bool(self.end and self.session.questions)


def is_spent(log: Sequence[ev.Event], session: str) -> bool:
    """True if all that was added to the session are requests, and no response among them is left."""
    own = [it for it in log if isinstance(it, Boundary | Requested) and it.id.startswith(session)]
    if not own or any(isinstance(it, Requested) and it.echo for it in own):
        return False
    requested = {it.run for it in own}
    return all(it.run in requested for it in log[log.index(own[0]) :] if isinstance(it, ev.UserMessage))


def reference_in(answer: str) -> str | None:
    """The request that this answer was for, if it ends in a question. It is all that a client's history keeps."""
    found = _REFERENCE.search(answer.rstrip()[-100:])
    return found[1] if found else None


@dataclass(frozen=True, slots=True)
class Answer:
    """`note` says why the run stopped or waits. It is a `refusal` if it takes the place of the JSON that was wanted."""

    replies: str
    note: str
    refusal: bool
    cut: bool
    usage: ev.Usage
    extra: dict[str, Any]
    """What OpenAI's formats have no place for."""

    @property
    def text(self) -> str:
        return paragraphs(self.replies, self.note)


async def answer_of(part: Part, service: Service, caller: Caller, url: str, *, stored: bool) -> Answer:
    end, session, usage, run = part.end, part.session, usage_of(part.events), part.run
    assert end is not None
    replies = [it for it in effective_events(part.events) if isinstance(it, ev.AgentMessage) and is_reply(it)]
    dropped = [it.function for it in part.events if isinstance(it, ev.ApprovalDropped)]
    extra: dict[str, Any] = {"reason": end.reason, "detail": end.detail, "model_calls": usage.model_calls}
    extra |= {key: it for key, it in {"exhausted": exhausted_in(run, session), "dropped": dropped}.items() if it}
    extra |= {"session": session.id} if stored else {}
    if stored and (made := files_in(part.events, returned=True)):
        extra["files"] = [{"name": it.name, "url": f"{url}/v1/sessions/{session.id}/files/{it.id}"} for it in made]
    note = stopped(end)
    if end.reason in WAITING:
        questions, calls = awaiting_input(run), awaiting_approval(run)
        note = await _waiting(part, questions, calls, service, caller, url)
        extra |= {"pending": [it.id for it in calls], "questions": [it.id for it in questions]}
    cut = end.reason == "budget" or any(reply.incomplete for reply in replies[-1:])
    if part.request.shaped:
        data, note = ("", note) if note else _json_of(part)
        return Answer(data, note, bool(note), cut, usage, extra)
    said = service.speakers[session.team.name].join_replies(replies)
    return Answer(said, paragraphs(dropped_calls(part.events), note), False, cut, usage, extra)


def _json_of(part: Part) -> tuple[str, str]:
    """The last reply as JSON, or else why there is none. A run that went on elsewhere was not held to the format."""
    said = [it.text for it in effective_events(part.run) if isinstance(it, ev.AgentMessage) and is_reply(it)]
    try:
        data = json_in(said[-1])
        if part.went_on and part.request.echo:
            callers_shape(part.request.echo["text"]["format"].get("schema") or {"type": "object"}, "text").check(data)
    except (ValueError, IndexError, ToolError):
        return "", paragraphs("The run went on after its pause, and its reply does not fit the format:", *said[-1:])
    return json.dumps(data) if isinstance(data, str) else as_text(data), ""


async def _waiting(
    part: Part,
    questions: Sequence[ev.InputNeeded],
    calls: Sequence[ev.ApprovalNeeded],
    service: Service,
    caller: Caller,
    url: str,
) -> str:
    """What waits, and how to go on with it."""
    session, notes = part.session, []
    for call in calls:
        own = await service.approvers.allow_in(service.teams[session.team.name], caller.id, caller, call)
        request = f"`{json.dumps({'call': call.id})}` with `POST {url}/v1/sessions/{session.id}/approve`"
        how = f"To approve or deny, open the link below, or send {request} (or to `/deny`). A message approves nothing."
        notes += [waiting_calls([call]), how if own else "Somebody else must approve it."]
    link = f"{url}/#{session.id}"
    if not questions:
        return paragraphs(*notes, f"The run goes on at {link}")
    which = "the first question" if len(questions) > 1 else "it"
    how = f"Your next message answers {which}. The run is also at {link} (reference {part.request.id})"
    if part.question != part.question_shown:
        how = f'To answer {which}, add `"question": "{part.question}"` to your next request, or open {link}'
    return paragraphs(*notes, waiting_questions(questions), how)
