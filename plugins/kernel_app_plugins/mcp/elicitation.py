"""A server's elicitation as a question to a person, and their answer as the server takes it."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from mcp import types

from kernel_app import ConfigError, Run, Secrets, ToolError, tool


@dataclass(frozen=True, slots=True)
class Question:
    """It is answered yes or no if it is no form, or one with an empty `schema`."""

    text: str
    schema: dict[str, Any] | None = None
    kind: Literal["during", "before", "again"] = "during"
    """The server asks `during` a call, or refuses one with what must be done `before` it. We ask `again`."""

    @classmethod
    def of(cls, asked: types.ElicitRequestParams, secrets: Secrets) -> "Question":
        text = secrets.hide_keys(asked.message).strip() or "The server asks for an answer."
        if isinstance(asked, types.ElicitRequestFormParams):
            return cls(text, asked.requestedSchema if asked.requestedSchema.get("properties") else {})
        if not asked.url.lower().startswith(("https://", "http://")):
            raise ToolError("The server asked the user to open something that is not a web address.")
        return cls(f"{text}\nOpen {secrets.hide_keys(asked.url)} and answer yes when you have finished there.")


@dataclass(frozen=True, slots=True)
class Answer:
    question: Question
    result: dict[str, Any]

    @property
    def accepted(self) -> bool:
        return bool(self.result["action"] == "accept")


async def earlier_answers(run: Run) -> list[Answer]:
    """Those that this call got before it paused. If a question is still open, the run pauses again."""
    answers = []
    while run.will_replay("mcp_question"):
        answers.append(await ask(run, None))
    return answers


async def ask(run: Run, new: Question | None) -> Answer:
    """The question is logged as a step of its own, so that a resumed run knows it without calling the server."""

    @tool(idempotent=True)
    async def mcp_question() -> dict[str, Any] | None:
        return asdict(new) if new else None

    question = Question(**await run.once(mcp_question))
    if not question.schema:
        agreed = await run.ask_user(question.text, choices=("yes", "no"), may_decline=True) == "yes"
        empty: dict[str, Any] = {} if question.schema is None else {"content": {}}
        return Answer(question, {"action": "accept", **empty} if agreed else {"action": "decline"})
    try:
        asking = run.ask_user(question.text, schema={**question.schema, "type": "object"}, may_decline=True)
    except ConfigError as error:
        raise ToolError(f"The server's question cannot be asked. Its form is {error}") from None
    if (given := await asking) is None:
        return Answer(question, {"action": "decline"})
    fields = question.schema["properties"]
    defaults = {name: it.get("default") for name, it in fields.items() if isinstance(it, dict)}
    content = {name: it for name, it in (defaults | given).items() if name in fields and it is not None}
    return Answer(question, {"action": "accept", "content": content})
