"""`run.ask_user`: a question to a person, as a step."""

from collections.abc import Coroutine
from dataclasses import replace
from typing import Any

from kernel_app import events as ev
from kernel_app.errors import ConfigError, ToolError
from kernel_app.run.guardrails import guarded
from kernel_app.run.pause import Pause
from kernel_app.run.place import Place
from kernel_app.run.steps import Step
from kernel_app.schemas.answers import Form
from kernel_app.values import digest, well_formed


def ask_user(
    place: Place, question: str, form: Form, audience: ev.Audience = "all", *, guard: bool = True
) -> Coroutine[Any, Any, Any]:
    if not isinstance(question, str) or not question.strip():
        raise ConfigError("a question must be text, and not empty")
    text = well_formed(question)
    step = place.begin("ask_user", "", digest(repr([text, form.choices, form.schema])), exact=True)
    return _ask(place, step, text, form, audience, guard)


async def _ask(place: Place, step: Step, question: str, form: Form, audience: ev.Audience, guard: bool) -> Any:
    async with place.steps.taking(step):
        if isinstance(accepted := step.outcome, ev.InputAccepted):
            place.apply(accepted)
            return form.read(accepted.text)
        asked, given = (step.logged.asked, step.logged.given) if step.logged else (None, None)
        if asked is None:
            id, shown = place.call_id(repr(step.key.id)), await guarded(place.on_output if guard else None, question)
            asked = ev.InputNeeded(place.agent.name, id, shown, form.choices, form.schema, step=step.key)
            asked.may_decline = form.may_decline
            await place.commit(asked)
        elif given:
            try:
                answer = form.read(given.text)
            except ToolError as problem:
                await place.commit(replace(asked, problem=str(problem)))
            else:
                accepted = ev.InputAccepted(asked.agent, asked.id, asked.question, given.text, audience, step=step.key)
                accepted.files = given.files
                await place.commit(accepted)
                return answer
        raise Pause(f'"{asked.agent}" waits for an answer', asked.id)
