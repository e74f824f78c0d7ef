"""The body of a chat completion request: what is honoured, what is of no consequence, and what is refused."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from kernel_app.files import File
from kernel_app.messages import Call, Message
from kernel_app.serve.refusals import Refusal
from kernel_app.serve.speakers import Speakers
from kernel_app.sk.contents import ChatMessageContent, to_content
from kernel_app.values import well_formed

_BOOKKEEPING = (
    "user",
    "metadata",
    "service_tier",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "parallel_tool_calls",
)
_OWN_TOOLS = "a team calls its own tools, and cannot call the caller's"
_ONLY: dict[str, tuple[list[Any], str]] = {
    "n": ([1], "a team gives one answer"),
    "tools": ([[]], _OWN_TOOLS),
    "functions": ([[]], _OWN_TOOLS),
    "tool_choice": (["none", "auto"], _OWN_TOOLS),
    "function_call": (["none", "auto"], _OWN_TOOLS),
    "response_format": ([{"type": "text"}], "give the agent an output_schema in the team file"),
    "logprobs": ([False], "a team has no probabilities to report"),
    "logit_bias": ([{}], "the agents of a team may use different tokenizers"),
    "modalities": ([["text"]], "a team answers in text"),
    "store": ([False], "use /v1/sessions for a stored conversation"),
}
"""Parameters that are accepted with these values alone, which ask for nothing, and why."""


def _image_url(url: str) -> str:
    if not re.fullmatch(r"https?://[!-~]+|data:image/[a-z0-9.+-]+;base64,[A-Za-z0-9+/]+={0,2}", url):
        raise ValueError("an image is an http(s) URL, or a data:image/...;base64 URL")
    try:
        to_content(Message("user", "", images=(url,)))
    except Exception:
        raise ValueError("the image's URL or its base64 cannot be read") from None
    return url


ImageUrl = Annotated[str, AfterValidator(_image_url)]


def _as_parts(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else [] if content is None else content


class Image(BaseModel):
    url: ImageUrl


class Attached(BaseModel):
    filename: str = Field(default="", max_length=1000)
    file_data: str = Field(description="A data: URL, or base64. There are no uploads for a `file_id` to name.")

    def as_file(self) -> File:
        given = File.from_url(
            self.file_data if self.file_data.startswith("data:") else f"data:;base64,{self.file_data}"
        )
        return File(self.filename, given.data, given.media_type)


class Part(BaseModel):
    type: Literal["text", "image_url", "file", "refusal"]
    text: str | None = None
    refusal: str | None = None
    image_url: Image | None = None
    file: Attached | None = None


class Function(BaseModel):
    name: str
    arguments: str = "{}"


class ToolCall(BaseModel):
    id: str
    function: Function


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[list[Part], BeforeValidator(_as_parts, json_schema_input_type=str | list[Part] | None)] = []
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class Settings(BaseModel):
    """Given to the model with each agent's own request."""

    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: Annotated[list[str] | None, BeforeValidator(lambda it: [it] if isinstance(it, str) else it or None)] = None
    max_tokens: int | None = Field(None, ge=1, lt=2**31)
    reasoning_effort: str | None = None


class ChatRequest(Settings):
    model_config = ConfigDict(extra="allow")

    model: str = Field(description="A team's name.")
    messages: list[ChatMessage] = Field(min_length=1, fail_fast=True)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    max_completion_tokens: int | None = Field(None, ge=1, lt=2**31)

    def check(self, max_messages: int) -> None:
        if len(self.messages) > max_messages:
            raise Refusal(413, "too_many_messages", f"At most {max_messages:,} messages are accepted.", "messages")
        if self.messages[-1].role != "user":
            raise Refusal(400, "invalid_value", "The last message must be the user's.", "messages")
        for name, value in (self.model_extra or {}).items():
            accepted, why = _ONLY.get(name, ([], "leave it out"))
            if value is not None and name not in _BOOKKEEPING and value not in accepted:
                raise Refusal(400, "unsupported_parameter", f'"{name}" cannot be honoured: {why}.', name)

    def settings(self) -> dict[str, Any]:
        given = self.model_dump(include=set(Settings.model_fields), exclude_none=True)
        return given | ({"max_tokens": self.max_completion_tokens} if self.max_completion_tokens else {})

    def history(self, speakers: Speakers) -> list[ChatMessageContent]:
        asked: dict[str, Call] = {}
        return [
            to_content(message)
            for index, given in enumerate(self.messages)
            for message in _messages(given, f"messages[{index}]", speakers, asked)
        ]


def _messages(given: ChatMessage, param: str, speakers: Speakers, asked: dict[str, Call]) -> Iterator[Message]:
    if any(getattr(part, part.type) is None for part in given.content):
        raise Refusal(400, "invalid_value", f"{param}: a part lacks the field that its type names.", param)
    text = well_formed(
        "\n".join(getattr(part, part.type) for part in given.content if part.type in ("text", "refusal"))
    )
    images = tuple(part.image_url.url for part in given.content if part.image_url)
    files = [part.file.as_file() for part in given.content if part.file]
    if (images or files) and given.role != "user":
        raise Refusal(400, "invalid_value", f"{param}: only the user's messages can hold images and files.", param)
    if given.role == "tool":
        if given.tool_call_id not in asked:
            raise Refusal(400, "invalid_value", f"{param}: tool_call_id answers no earlier call.", param)
        yield Message("tool", text, answers=asked.pop(given.tool_call_id))
    elif given.role == "assistant" and given.tool_calls:
        calls = tuple(Call(it.id, it.function.name, it.function.arguments) for it in given.tool_calls)
        asked.update({call.id: call for call in calls})
        yield Message("assistant", text, calls=calls)
    elif given.role == "assistant":
        yield from (Message("assistant", said, name) for name, said in speakers.split(text))
    else:
        yield Message("user" if given.role == "user" else "system", text, images=images, parts=files)
