"""Our messages as A2A parts, and what a peer sends as plain text and files."""

import hashlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby

from a2a import types as a2a
from a2a.types import TaskState

from kernel_app import AgentError, File, Message, Run, read_a2a_part

MAX_FILES = 100
_BUSY = (TaskState.TASK_STATE_UNSPECIFIED, TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING)
_ASIDES = ("adk_thought", "adk_type", "restates_text")
"""The marks of parts that are no part of an answer: ADK's reasoning and tool traffic, and a served team's data."""


async def parts_of(messages: Sequence[Message], run: Run) -> list[a2a.Part]:
    parts = [a2a.Part(text="\n\n".join(it.text for it in messages if it.text))]
    for message in messages:
        parts += [a2a.Part(url=url) for url in message.images]
        for given in message.files:
            file = given if isinstance(given, File) else await run.file(given.info.id)
            name = given.name if isinstance(given, File) else given.info.name
            parts.append(a2a.Part(raw=file.data, filename=name, media_type=file.media_type))
    return [it for it in parts if it.text or not it.HasField("text")] or [a2a.Part(text="It is your turn again.")]


def read(parts: Iterable[a2a.Part]) -> list[str | File]:
    """Text parts run on, as the chunks of a stream do."""
    meant = [it for it in parts if not any(mark in it.metadata and it.metadata[mark] for mark in _ASIDES)]
    found: list[str | File] = []
    for is_text, group in groupby(meant, lambda it: it.HasField("text")):
        alike = list(group)
        found += ["".join(it.text for it in alike)] if is_text else map(read_a2a_part, alike)
    return found


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a task stands when it stops: the id and text of each artifact, and the `remark` that came with its state."""

    state: str
    artifacts: list[tuple[str, str]]
    remark: str
    remark_id: str


@dataclass(slots=True)
class RemoteTask:
    """A task as its updates have described it. An agent that answers with a bare message gives it no `id`."""

    id: str = ""
    context: str = ""
    status: a2a.TaskStatus = field(default_factory=a2a.TaskStatus)
    _artifacts: dict[str, list[a2a.Part]] = field(default_factory=dict)
    _last_words: Sequence[a2a.Part] = ()

    @property
    def is_busy(self) -> bool:
        return self.status.state in _BUSY

    @property
    def is_waiting(self) -> bool:
        return self.status.state == TaskState.TASK_STATE_INPUT_REQUIRED

    @property
    def remark_id(self) -> str:
        """A digest, since it is stored and the sender chose it."""
        return hashlib.sha256(self.status.message.message_id.encode()).hexdigest()[:16]

    def hear(self, update: a2a.StreamResponse) -> None:
        about = getattr(update, update.WhichOneof("payload") or "task")
        self.context = self.context or about.context_id
        if isinstance(about, a2a.Message):
            self.status = a2a.TaskStatus(state=TaskState.TASK_STATE_COMPLETED, message=about)
        elif isinstance(about, a2a.Task):
            self.id, self.status = self.id or about.id, about.status
            self._artifacts = {it.artifact_id: [*it.parts] for it in about.artifacts}
            last = about.history[-1] if about.history else a2a.Message()
            self._last_words = last.parts if last.role == a2a.Role.ROLE_AGENT else ()
        elif isinstance(about, a2a.TaskStatusUpdateEvent):
            self.id, self.status = self.id or about.task_id, about.status
            if about.status.message.role == a2a.Role.ROLE_AGENT:
                self._last_words = about.status.message.parts
        else:
            self.id, parts = self.id or about.task_id, self._artifacts.setdefault(about.artifact.artifact_id, [])
            parts[len(parts) if about.append else 0 :] = about.artifact.parts

    async def outcome(self, clean: Callable[[str], Awaitable[str]], keep: Callable[[File], Awaitable[str]]) -> Outcome:
        async def text_of(items: list[str | File]) -> str:
            texts = [it if isinstance(it, str) else f"[File: {await keep(it)}]" for it in items]
            return await clean("\n\n".join(filter(None, texts)))

        made = {id: read(parts) for id, parts in self._artifacts.items()}
        remark = read(self.status.message.parts or (() if made else self._last_words))
        if sum(isinstance(it, File) for it in chain(remark, *made.values())) > MAX_FILES:
            raise AgentError(f"the remote agent sent more than the limit of {MAX_FILES} files", code="remote_failed")
        state = TaskState.Name(self.status.state).removeprefix("TASK_STATE_").lower().replace("_", "-")
        artifacts = [(id, await text_of(it)) for id, it in made.items()]
        return Outcome(state, artifacts, await text_of(remark), self.remark_id)
