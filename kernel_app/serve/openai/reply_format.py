"""A caller's JSON format for the team's last reply."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jsonschema import ValidationError
from pydantic_core import SchemaError, SchemaValidator, core_schema

from kernel_app import events as ev
from kernel_app.agents.chat.agent import ChatCompletionAgent
from kernel_app.agents.workflows import SequentialAgent
from kernel_app.errors import ConfigError, ToolError
from kernel_app.run.scope import Speaker, TeamLike
from kernel_app.schemas.arguments import json_in
from kernel_app.schemas.shape import Shape, shape_of
from kernel_app.serve.refusals import Refusal
from kernel_app.values import well_formed

MAX_SCHEMA_CHARS = 100_000
_FORMATTER = "reply_format"
_RESTATE = "Restate the answer that was given to the user's last request. Add nothing that nobody has said."


@dataclass(frozen=True, slots=True)
class CallersFormat:
    """A chat agent that is sure to speak last is given the schema. Any other last reply that misfits is restated."""

    team: TeamLike
    shape: Shape

    def shape_for(self, agent: Speaker) -> Shape | None:
        last = self.team.root
        while type(last) is SequentialAgent:
            last = last.sub_agents[-1]
        return self.shape if agent is last or agent.name == _FORMATTER else None

    def formatter(self, reply: ev.AgentMessage | None) -> Speaker | None:
        if reply:
            try:
                self.shape.check(json_in(reply.text, self.shape.schema))
            except (ValueError, ToolError):
                pass
            else:
                return None
        speaker = self.team.agents.get(reply.agent) if reply else None
        service: Any = speaker.service_in(self.team) if isinstance(speaker, ChatCompletionAgent) else None
        return ChatCompletionAgent(name=_FORMATTER, instructions=_RESTATE, plugins=[], service=service)


def callers_shape(given: dict[str, Any], param: str) -> Shape:
    """It is checked on the server's event loop, so no regular expression of the caller's may backtrack there."""
    schema = {key: it for key, it in given.items() if key != "$schema"}
    try:
        if len(text := json.dumps(schema, ensure_ascii=False)) > MAX_SCHEMA_CHARS:
            raise ConfigError(f"the schema is longer than the limit of {MAX_SCHEMA_CHARS:,} characters")
        if text != well_formed(text):
            raise ConfigError("the schema holds half of a surrogate pair")
        if found := re.search(r'"(patternProperties|\$schema)": ', text):
            raise ConfigError(f"{found[1]} is not supported inside the schema")
        return shape_of(schema, keywords={"pattern": _linear_pattern})
    except (ConfigError, RecursionError, ValueError) as error:
        raise Refusal(400, "invalid_value", f"{param}: {error}.", param) from None


def _linear_pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[ValidationError]:
    try:
        matcher = SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    except SchemaError:
        return  # It looks around or refers back, so only the model's provider can enforce it.
    if isinstance(value, str) and not matcher.isinstance_python(value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")
