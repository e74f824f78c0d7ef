"""The body of a request for a response, put as the chat messages that it stands for."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from kernel_app.schemas.shape import Shape
from kernel_app.serve.openai.chat_request import Attachment, ChatMessage, Function, Image, ImageUrl, Part, ToolCall
from kernel_app.serve.openai.request import Format, TeamRequest
from kernel_app.serve.refusals import Refusal
from kernel_app.values import well_formed

_ECHOED = {"instructions", "previous_response_id", "metadata", "temperature", "top_p", "max_output_tokens", "text"}


class Content(Attachment):
    type: Literal["input_text", "output_text", "text", "refusal", "input_image", "input_file"]
    text: str | None = None
    refusal: str | None = None
    image_url: ImageUrl | None = None

    def part(self) -> Part:
        if self.type == "input_file" or self.file_id:
            return Part(type="file", file=self)
        if self.type == "input_image":
            return Part(type="image_url", image_url=Image(url=self.image_url) if self.image_url else None)
        return Part(type="text", text=self.refusal if self.type == "refusal" else self.text)


def _as_contents(given: object) -> object:
    return [{"type": "input_text", "text": given}] if isinstance(given, str) else [] if given is None else given


Contents = Annotated[list[Content], BeforeValidator(_as_contents, json_schema_input_type=str | list[Content] | None)]


class Item(BaseModel):
    type: Literal["message", "function_call", "function_call_output", "item_reference"] | None = None
    id: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: Contents = []
    call_id: str = ""
    name: str = ""
    arguments: str = "{}"
    output: Contents = []

    @property
    def refers_to(self) -> str | None:
        return self.id if self.type == "item_reference" or not (self.type or self.role) else None


def _as_items(given: object) -> object:
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    if isinstance(given, list):  # Another model's reasoning means nothing to the team's.
        return [it for it in given if not (isinstance(it, dict) and it.get("type") == "reasoning")]
    return given


class TextFormat(Format):
    name: str | None = None
    json_schema: dict[str, Any] | None = Field(None, alias="schema")


class Text(BaseModel):
    format: TextFormat | None = None


class Reasoning(BaseModel):
    effort: str | None = None


class ResponseRequest(TeamRequest):
    input: Annotated[list[Item], BeforeValidator(_as_items, json_schema_input_type=str | list[Item])]
    instructions: str | None = None
    previous_response_id: str | None = None
    question: str | None = Field(None, description="The id of the question that the input answers.")
    store: bool | None = None
    metadata: dict[str, str] | None = None
    max_output_tokens: int | None = Field(None, ge=1, lt=2**31)
    reasoning: Reasoning | None = None
    text: Text | None = None

    def settings(self) -> dict[str, Any]:
        own = {"max_tokens": self.max_output_tokens, "reasoning_effort": self.reasoning and self.reasoning.effort}
        return super().settings() | {key: it for key, it in own.items() if it}

    def shape(self) -> Shape | None:
        wanted = self.text.format if self.text else None
        return wanted.shape_with(wanted.json_schema, "text.format") if wanted else None

    def echo(self) -> dict[str, Any]:
        given = self.model_dump(include=_ECHOED, by_alias=True, exclude_none=True)
        given = json.loads(well_formed(json.dumps(given, ensure_ascii=False)))
        text = given.get("text") or {"format": {"type": "text"}}
        return {**dict.fromkeys(sorted(_ECHOED)), "metadata": {}, **given, "text": text}

    def messages(self, referred: Mapping[str, str]) -> list[ChatMessage]:
        """`referred` has the text of each earlier answer that an item refers to."""
        messages: list[ChatMessage] = []
        for index, item in enumerate(self.input):
            if item.refers_to:
                messages.append(
                    ChatMessage(role="assistant", content=[Part(type="text", text=referred[item.refers_to])])
                )
            elif item.type == "function_call":
                if not (messages and messages[-1].tool_calls):
                    messages.append(ChatMessage(role="assistant"))
                call = ToolCall(id=item.call_id, function=Function(name=item.name, arguments=item.arguments))
                messages[-1].tool_calls = [*(messages[-1].tool_calls or ()), call]
            elif item.type == "function_call_output":
                output = [it.part() for it in item.output]
                messages.append(ChatMessage(role="tool", content=output, tool_call_id=item.call_id))
            elif item.role:
                messages.append(ChatMessage(role=item.role, content=[it.part() for it in item.content]))
            else:
                raise Refusal(400, "invalid_value", f"input[{index}]: a message needs a role.", f"input[{index}]")
        return messages
