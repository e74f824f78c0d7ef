"""How a run ended, in words that a remote caller may read.

An error's own text can hold an exception's message, a file's path or what a model server said. None of it is
passed on: the sentence is rebuilt from the few facts that are safe, and the whole text goes to the log.
"""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace

from kernel_app import events as ev
from kernel_app.session.result import RunResult, given_up
from kernel_app.session.session import Session

logger = logging.getLogger("kernel_app")

SEE_LOG = "The server's log has the details."

_SENTENCES = {
    "agent_failed": 'The agent "{agent}" failed.',
    "no_usable_reply": 'The agent "{agent}" gave no usable reply.',
    "exhausted": 'The loop "{agent}" gave up at its limit.',
    "no_key": "The server has no key for its model.",
    "unreachable": "The model server cannot be reached.",
    "context_length": "The message is too long for the model.",
    "filtered": "The model's provider withheld the reply.",
    "connection_lost": "The model server dropped the connection or went silent.",
    **dict.fromkeys(("model_failed", "rate_limited", "refused"), "A model call failed."),
}


def public_failure(failed: Exception | ev.RunEnded | ev.Retried) -> str:
    """What to say of a run that failed with this error, or that ended or was tried again so."""
    code, agent, status = (getattr(failed, name, None) for name in ("code", "agent", "status"))
    sentence = _SENTENCES.get(str(code), "The run failed.").format(agent=agent)
    if status and code not in ("context_length", "filtered"):
        sentence = f"The model server answered HTTP {status}."
    return f"{sentence} {SEE_LOG}"


def log_retry(event: ev.Retried) -> None:
    """The caller is sent to the log for this too."""
    logger.warning("%s tries again after: %s", event.agent, event.error)


def public_mistake(error: Exception) -> str:
    """What is wrong with a caller's input, less the place in the team file that needed it."""
    return str(error.args[0])


def public_event(event: ev.Event) -> ev.Event:
    """The event without what only the server may read: exceptions, a provider's opaque data, a model's address."""
    match event:
        case ev.RunEnded():
            return replace(event, error=event.error and public_failure(event), model=None)
        case ev.Retried():
            return replace(event, error=public_failure(event))
        case ev.AgentMessage(parts=parts) if parts:
            return replace(event, parts=None)
        case ev.UserMessage():
            return replace(event, model=None)
        case ev.ModelCalled():  # An empty failure still says that the call is not tried again.
            return replace(event, failure=ev.Failure((), ()) if event.failure else None, parts=None)
        case ev.StepEnded():
            return replace(event, failure=None, result=None)
    return event


def exhausted_in(run: Sequence[ev.Event], session: Session) -> list[str]:
    return [*dict.fromkeys(it.agent for it in given_up(run, session.team.agents))]


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def stopped(end: ev.RunEnded | RunResult) -> str:
    if end.reason == "cancelled":
        return "[The run was cancelled.]"
    return f"[Stopped: {end.detail}.]" if end.reason == "budget" else ""


def dropped_calls(events: Sequence[ev.Event]) -> str:
    names = [it.function for it in events if isinstance(it, ev.ApprovalDropped)]
    return paragraphs(*(f"[`{it}` was waiting for approval. This message dropped it: it has not run.]" for it in names))


def waiting_questions(questions: Sequence[ev.InputNeeded]) -> str:
    return paragraphs(*(f"{question.agent} asks: {question.prompt}" for question in questions))


def waiting_calls(calls: Sequence[ev.ApprovalNeeded]) -> str:
    """Markdown that shows each call with its preview and arguments, indented so that neither can end the block."""
    blocks = []
    for call in calls:
        arguments = json.dumps(call.arguments, ensure_ascii=False, indent=2).replace("\n", "\n    ")
        preview = f"    {call.preview}\n\n" if call.preview else ""
        blocks.append(f"{call.agent} needs approval to run `{call.function}` with:\n\n{preview}    {arguments}")
    return "\n\n".join(blocks)
