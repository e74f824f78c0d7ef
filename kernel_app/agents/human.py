"""A person as a member of a team."""

from collections.abc import Collection
from typing import Any

from pydantic import BaseModel, Field

from kernel_app.agents.agent import Agent, refuse_keys
from kernel_app.agents.chat.instructions import render, required_keys
from kernel_app.agents.traits import Traits
from kernel_app.errors import ToolError
from kernel_app.run.questions import ask_user
from kernel_app.run.run import Run
from kernel_app.schemas.answers import Form


class HumanAgent(Agent):
    """At its turn the run pauses, and the session's next message is what it says."""

    kind = "human"
    traits = Traits(person=True)
    replays = True

    question: str = ""
    """What the person is asked. It may read state, as instructions do."""
    choices: list[str] = Field(default_factory=list)
    output_schema: type[BaseModel] | dict[str, Any] | None = None

    def model_post_init(self, context: Any, /) -> None:
        super().model_post_init(context)
        assert self._form  # A mistake in it is to show now.

    @classmethod
    def file_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        refuse_keys(given, 'a human has a "question"', "instructions")
        return given

    def reads(self, global_instructions: str) -> Collection[str]:
        return required_keys(self.question)

    def output_of(self, text: str) -> Any:
        try:
            return self._form.read(text)
        except ToolError:
            return text  # A guardrail has changed it.

    async def speak(self, run: Run) -> None:
        question = render(self.question, run.state, self.name).strip() or f"{self.name}, it is your turn."
        await run.say(await ask_user(run.place, question, self._form, "none"))

    @property
    def _form(self) -> Form:
        return Form(self.choices, self.output_schema)
