"""A run's events as an A2A task. Nothing else is stored, so any replica can answer for it."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from a2a import types as a2a
from a2a.helpers import new_data_part
from a2a.types import TaskState

from kernel_app import events as ev
from kernel_app.files import FileInfo
from kernel_app.log.paths import effective_events, in_call
from kernel_app.log.runs import awaiting_approval, awaiting_input, is_reply
from kernel_app.log.session_files import files_in
from kernel_app.serve.outcomes import dropped_calls, paragraphs, public_failure, stopped, waiting_calls
from kernel_app.session.session import Session
from kernel_app.store.sql import SessionInfo
from kernel_app.values import digest

Update = a2a.TaskStatusUpdateEvent | a2a.TaskArtifactUpdateEvent

WORKING, WAITING = TaskState.TASK_STATE_WORKING, TaskState.TASK_STATE_INPUT_REQUIRED


@dataclass(slots=True)
class Task:
    info: SessionInfo
    session: Session
    context: str
    run: str
    events: list[ev.Event]
    is_last: bool = True
    running: bool = False
    stale: int = 0
    """How many of its events came before a turn that has now begun. An end among those is no longer its end."""
    note: str = ""
    """Why the caller's last message changed nothing."""

    @property
    def id(self) -> str:
        return f"{self.run}.{self.context}"

    @property
    def end(self) -> ev.RunEnded | None:
        """A run that was left for a new one has results for its open calls after its end."""
        ends = (it for it in reversed(self.events[self.stale :]) if self.is_last or not isinstance(it, ev.ToolResult))
        return last if isinstance(last := next(ends, None), ev.RunEnded) else None

    @property
    def state(self) -> TaskState:
        match self.end and self.end.reason:
            case None:
                return WORKING if self.running else TaskState.TASK_STATE_FAILED
            case "completed" | "max_iterations":
                return TaskState.TASK_STATE_COMPLETED
            case "error" | "budget":
                return TaskState.TASK_STATE_FAILED
            case "awaiting_approval" | "awaiting_input" if self.is_last:
                return WAITING
        return TaskState.TASK_STATE_CANCELED

    def status(self) -> a2a.TaskStatus:
        when = datetime.fromtimestamp(self.events[-1].time, UTC) if self.events else datetime.now(UTC)
        parts = self._request() if self.state == WAITING else [a2a.Part(text=it) for it in [self._remark()] if it]
        message = self.message(f"status-{self.events[-1].seq if self.events else 0}", parts) if parts else None
        return a2a.TaskStatus(state=self.state, message=message, timestamp=when)

    async def whole(self, *, with_artifacts: bool = True) -> a2a.Task:
        task = a2a.Task(id=self.id, context_id=self.context, status=self.status(), history=self._history())
        if with_artifacts:
            replies = Replies()
            said = [it for it in effective_events(self.events) if isinstance(it, ev.AgentMessage) and is_reply(it)]
            task.artifacts.extend(filter(lambda it: it.parts[0].text, [replies.finished(it) for it in said]))
            task.artifacts.extend([await self.artifact_of(it) for it in files_in(self.events, returned=True)])
        return task

    async def artifact_of(self, info: FileInfo) -> a2a.Artifact:
        part = a2a.Part(raw=(await self.session.file(info.id)).data, filename=info.name, media_type=info.media_type)
        return a2a.Artifact(artifact_id=f"file-{digest(info.id + info.name)}", name=info.name, parts=[part])

    def message(self, id: str, parts: list[a2a.Part], role: a2a.Role = a2a.Role.ROLE_AGENT) -> a2a.Message:
        id = f"{self.run}-{id}"
        return a2a.Message(message_id=id, task_id=self.id, context_id=self.context, role=role, parts=parts)

    def _history(self) -> Iterator[a2a.Message]:
        """The request, and each question with its answer. The replies are artifacts."""
        for event in self.events:
            if isinstance(event, ev.UserMessage | ev.InputGiven):
                text = event.text or ", ".join(it.name for it in event.files or ())
                yield self.message(str(event.seq), [a2a.Part(text=text)], a2a.Role.ROLE_USER)
            elif isinstance(event, ev.InputNeeded) and event not in awaiting_input(self.events):
                yield self.message(str(event.seq), [a2a.Part(text=event.prompt)])

    def _request(self) -> list[a2a.Part]:
        """What the task waits for, in words and as data. Questions come one at a time."""
        asked, calls = awaiting_input(self.events)[:1], awaiting_approval(self.events)
        shown = [f'{waiting_calls([it])}\n\nAnswer "approve {it.id}" or "deny {it.id}".' for it in calls]
        parts = [a2a.Part(text=paragraphs(self.note, dropped_calls(self.events), *(it.prompt for it in asked), *shown))]
        data = {
            "calls": [{"call": it.id} | _fields(it, "agent", "function", "arguments", "preview") for it in calls],
            "questions": [_fields(it, "agent", "question", "choices", "schema") for it in asked],
        }
        if calls or any(it.choices or it.schema for it in asked):
            parts.append(new_data_part(data))
            parts[-1].metadata["restates_text"] = True
        return parts

    def _remark(self) -> str:
        if (end := self.end) is None:
            return "" if self.running else "The task was interrupted before its end."
        if self.state == TaskState.TASK_STATE_CANCELED and end.reason != "cancelled":
            return "A new message came while the task waited."
        limit = f"[Stopped: {end.detail}.]" if end.reason == "max_iterations" and end.detail else stopped(end)
        return paragraphs(dropped_calls(self.events), public_failure(end) if end.reason == "error" else limit)


def _fields(event: ev.Event, *names: str) -> dict[str, object]:
    return {name: value for name, value in event.to_dict().items() if name in names}


@dataclass(slots=True)
class Replies:
    """Gives a reply the same artifact while it is written as when it is read back from the log."""

    _counts: Counter[ev.Path] = field(default_factory=Counter)

    def draft(self, event: ev.AgentMessage | ev.TextDelta, text: str) -> a2a.Artifact:
        id = f"reply-{digest(repr((event.path, self._counts[event.path])))}"
        return a2a.Artifact(artifact_id=id, name=event.agent, parts=[a2a.Part(text=text)])

    def finished(self, event: ev.AgentMessage) -> a2a.Artifact:
        artifact = self.draft(event, event.text)
        self._counts[event.path] += not event.interrupted
        if event.incomplete:
            artifact.metadata["incomplete"] = True
        return artifact


class Updates:
    """What a stream is to say of each event that follows a task's snapshot."""

    def __init__(self, task: Task) -> None:
        self._task, self._replies, self._notes = task, Replies(), 0
        self._writing: set[ev.Path] = set()
        for event in task.events:
            if isinstance(event, ev.AgentMessage) and is_reply(event):
                self._replies.finished(event)

    async def hear(self, event: ev.Event) -> AsyncIterator[Update]:
        if event.run != self._task.run:
            return
        if event.seq:
            self._task.events.append(event)
        if isinstance(event, ev.Progress):
            yield self._working(event.text)
        elif isinstance(event, ev.TextDelta) and not in_call(event.path):
            yield self._chunk(self._replies.draft(event, event.text), append=event.path in self._writing, last=False)
            self._writing.add(event.path)
        elif isinstance(event, ev.AgentMessage) and event.path and not in_call(event.path):
            for update in self._said(event):
                yield update
        for info in files_in([event], returned=True):
            yield self._chunk(await self._task.artifact_of(info))

    def status(self, status: a2a.TaskStatus) -> Update:
        return a2a.TaskStatusUpdateEvent(task_id=self._task.id, context_id=self._task.context, status=status)

    def _said(self, event: ev.AgentMessage) -> Iterator[Update]:
        written = event.path in self._writing
        self._writing.discard(event.path)
        if event.interim:  # A remark beside a call is no reply, so what was streamed of it is taken back.
            if written:
                yield self._chunk(self._replies.draft(event, ""), last=False)
            if event.text:
                yield self._working(event.text)
            return
        artifact = self._replies.finished(event)
        if written or event.text:  # Whole, since ADK keeps only the last chunk, and it may differ from the draft.
            yield self._chunk(artifact, last=not event.interrupted)

    def _working(self, text: str) -> Update:
        self._notes += 1
        message = self._task.message(f"note-{len(self._task.events)}-{self._notes}", [a2a.Part(text=text)])
        return self.status(a2a.TaskStatus(state=WORKING, message=message, timestamp=datetime.now(UTC)))

    def _chunk(self, artifact: a2a.Artifact, *, append: bool = False, last: bool = True) -> Update:
        return a2a.TaskArtifactUpdateEvent(
            task_id=self._task.id, context_id=self._task.context, artifact=artifact, append=append, last_chunk=last
        )
