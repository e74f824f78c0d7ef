"""What a caller's message does: it begins a task, answers a question, or decides on a call."""

import hashlib
import re
from dataclasses import dataclass, replace
from typing import ClassVar

from a2a import types as a2a
from a2a.utils.errors import InvalidParamsError, UnsupportedOperationError
from pydantic import StrictBool, ValidationError

from kernel_app import events as ev
from kernel_app.a2a_parts import data_in, read_a2a_part
from kernel_app.errors import ConfigError
from kernel_app.files import File
from kernel_app.run.pause import Decision
from kernel_app.serve.a2a.contexts import Contexts, task_among
from kernel_app.serve.a2a.tasks import WAITING, WORKING, Task
from kernel_app.serve.approvals import ApprovalDesk
from kernel_app.serve.forks import removed_if_unused
from kernel_app.serve.inputs import checked_state
from kernel_app.serve.live import LiveTurn
from kernel_app.serve.refusals import Refusal, busy, refusal_for
from kernel_app.serve.session_views import Approval
from kernel_app.session.result import RunResult
from kernel_app.store.sql import SessionInfo

_DECISION = re.compile(r"(?is)\s*(approve|deny)\s+(\S+)\s*(.*)")


class _Answer(Approval):
    approved: StrictBool
    reason: str = ""


@dataclass(slots=True)
class Received(ev.Event):
    """Is logged with a caller's message, so that one which is sent again is known."""

    type: ClassVar[str] = "a2a.received"
    key: str


async def deliver(message: a2a.Message, contexts: Contexts) -> tuple[SessionInfo, LiveTurn] | Task:
    """The turn that the message began, or the task that it left as it was."""
    (text, files), key, caller = _read(message), _key(message, contexts), contexts.caller
    state = checked_state(contexts.team, _state_in(message))
    info = await contexts.find(message.task_id.partition(".")[2] or message.context_id or key)
    tasks = await contexts.tasks(info) if info else []
    for task in tasks:
        if any(isinstance(it, Received) and it.key == key for it in task.events):
            return task
    if last := _named_task(message, tasks) or next(reversed(tasks), None):
        if decision := _decision_in(message, text, last):
            return await _decide(last, *decision, contexts)
        if message.task_id and not last.session.questions:
            return replace(last, note="That answer names no call, so nothing has run.")

    async def play(turn: LiveTurn) -> RunResult:
        turn.session.preface = [Received(key)]
        turn.session.expect((last.events[-1].seq or 0) if last else 0)
        return await turn.session.run(text, files=files, state=state, by=caller.id, on_event=turn.hear)

    made, info = info is None, info or await contexts.create(message.context_id, key)
    async with removed_if_unused(info.id, contexts.service.store, made=made):
        return info, await contexts.service.start(info, caller, play)


def _key(message: a2a.Message, contexts: Contexts) -> str:
    """The content counts too, so a client that uses one `messageId` for everything gets no stale answer."""
    sender = repr((contexts.caller.id, contexts.team.name)).encode()
    return hashlib.sha256(sender + message.SerializeToString(deterministic=True)).hexdigest()[:16]


def _state_in(message: a2a.Message) -> object:
    return data_in(a2a.Part(data=message.metadata.fields["state"])) if "state" in message.metadata else None


def _read(message: a2a.Message) -> tuple[str, list[File]]:
    if message.role != a2a.Role.ROLE_USER:
        raise InvalidParamsError("A message to an agent has the role of the user.")
    parts = [read_a2a_part(it) for it in message.parts]
    texts, files = [it for it in parts if isinstance(it, str)], [it for it in parts if isinstance(it, File)]
    if not (text := "\n\n".join(filter(None, texts))).strip() and not files:
        raise InvalidParamsError("The message is empty.")
    return text, files


def _named_task(message: a2a.Message, tasks: list[Task]) -> Task | None:
    if not message.task_id:
        return None
    task = task_among(tasks, message.task_id)
    if message.context_id not in ("", task.context):
        raise InvalidParamsError("The task is not in that context.")
    if task.state == WORKING:
        raise busy()
    if task.state != WAITING:
        raise UnsupportedOperationError("The task has ended. To go on, send its contextId with no taskId.")
    return task


def _decision_in(message: a2a.Message, text: str, task: Task) -> tuple[str | None, Decision] | None:
    """Words are a decision only if they name a call that this context has shown, as "approve invoices" does not."""
    for data in [data_in(it) for it in message.parts if it.HasField("data")]:
        if isinstance(data, dict) and {"call", "approved"} <= data.keys():
            try:
                answer = _Answer.model_validate(data)
            except ValidationError as error:
                fault = error.errors()[0]
                raise InvalidParamsError(f"{fault['loc'][0]}: {fault['msg']}") from None
            return answer.call, Decision(answer.approved, answer.reason, answer.arguments)
    shown = {it.id for it in task.session.events if isinstance(it, ev.ApprovalNeeded)}
    if (words := _DECISION.fullmatch(text)) and words[2] in shown:
        approved = words[1].lower() == "approve"
        return None if approved and words[3] else (words[2], Decision(approved, words[3]))  # A condition is no yes.
    return None


async def _decide(
    task: Task, call: str | None, decision: Decision, contexts: Contexts
) -> tuple[SessionInfo, LiveTurn] | Task:
    desk = ApprovalDesk(task.info.id, contexts.service, contexts.caller)
    try:
        info, turn = await desk.begin(call, decision)
        await turn.decision_on(call or "")  # Until then, the log would show the task as still waiting.
        return info, turn
    except (ConfigError, Refusal) as error:
        if error.code not in ("approval_not_allowed", "invalid_arguments"):
            raise
        return replace(await contexts.task(task.id), note=refusal_for(error).detail)
