"""What a person's answers and a new message do to a run that waits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from kernel_app import events as ev
from kernel_app.errors import ConfigError, ResumeError, ToolError, unknown
from kernel_app.log.runs import awaiting_approval, awaiting_input
from kernel_app.run.guardrails import guarded
from kernel_app.run.pause import Decision
from kernel_app.run.scope import TeamLike


async def checked(decisions: Mapping[str, Decision], run: Sequence[ev.Event], team: TeamLike) -> dict[str, Decision]:
    """Refuses them all if one is for no waiting call, or has arguments that its function does not take."""
    waiting = {call.id: call for call in awaiting_approval(run)} if decisions else {}
    for id, decision in decisions.items():
        if id not in waiting:
            raise ResumeError(f'session "{run[0].session}" has {unknown("waiting call", id, waiting)}')
        try:
            if decision.approved and decision.arguments:
                await team.check_arguments(waiting[id], decision.arguments)
        except ToolError as error:
            raise refused_edit(waiting[id], str(error)) from None
    return {id: replace(it, reason=await guarded(team.on_input, it.reason)) for id, it in decisions.items()}


def refused_edit(call: ev.ApprovalNeeded, problem: str) -> ConfigError:
    message = f"{call.function} cannot run with those arguments, and still waits: {problem}"
    return ConfigError(message, code="invalid_arguments")


def answer_in(opening: Sequence[ev.Event], run: Sequence[ev.Event], id: str | None, by: str) -> ev.InputGiven:
    """The message as the answer to the question with that id, or else to the first that waits."""
    waiting = {question.id: question for question in awaiting_input(run)}
    if (id := id or next(iter(waiting), "")) not in waiting:
        raise ResumeError(f"there is {unknown('waiting question', id, waiting) if id else 'no question to answer'}")
    question = waiting[id]
    if len(opening) != 1 or not isinstance(message := opening[0], ev.UserMessage) or message.images:
        raise ConfigError(f'"{question.agent}" waits for an answer, which must be one message, with no image at a URL')
    return ev.InputGiven(
        question.agent,
        id,
        message.text or ", ".join(it.name for it in message.files or ()),
        by,
        message.files,
        path=question.path,
        step=question.step,
    )


def dropped_from(run: Sequence[ev.Event]) -> list[ev.Event]:
    return [ev.ApprovalDropped(it.agent, it.id, it.function, it.arguments, it.preview) for it in awaiting_approval(run)]
