"""The body of a chat completion request, and the conversation that a caller's messages hold."""

import re
from collections.abc import Iterator, Sequence, Sized
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from kernel_app.files import File
from kernel_app.messages import Call, Message
from kernel_app.schemas.shape import Shape
from kernel_app.serve.openai.request import Format, TeamRequest
from kernel_app.serve.refusals import Refusal
from kernel_app.serve.speakers import Speakers
from kernel_app.serve.uploads import decoded_file
from kernel_app.sk.contents import to_content
from kernel_app.values import well_formed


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


class Attachment(BaseModel):
    filename: str | None = Field(default=None, max_length=1000)
    file_data: str | None = Field(None, description="Base64, or a data: URL.")
    file_id: str | None = None

    def read(self, param: str) -> File:
        if self.file_data is None:
            message = f"{param}: send the file itself. This server keeps no uploads, and fetches no file."
            raise Refusal(400, "invalid_value", message, param)
        about, _, content = self.file_data.rpartition(",")
        return decoded_file(self.filename or "", content, about.removeprefix("data:").removesuffix(";base64"), param)


class Part(BaseModel):
    type: Literal["text", "image_url", "file", "refusal"]
    text: str | None = None
    refusal: str | None = None
    image_url: Image | None = None
    file: Attachment | None = None


_Text = Annotated[str, AfterValidator(well_formed)]


class Function(BaseModel):
    name: _Text
    arguments: _Text = "{}"


class ToolCall(BaseModel):
    id: _Text
    function: Function


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[list[Part], BeforeValidator(_as_parts, json_schema_input_type=str | list[Part] | None)] = []
    refusal: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: _Text | None = None


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class NamedSchema(BaseModel):
    json_schema: dict[str, Any] | None = Field(None, alias="schema")


class ResponseFormat(Format):
    json_schema: NamedSchema | None = None


class ChatRequest(TeamRequest):
    messages: list[ChatMessage] = Field(min_length=1, fail_fast=True)
    stream_options: StreamOptions | None = None
    max_completion_tokens: int | None = Field(None, ge=1, lt=2**31)
    response_format: ResponseFormat | None = None

    def settings(self) -> dict[str, Any]:
        return super().settings() | ({"max_tokens": self.max_completion_tokens} if self.max_completion_tokens else {})

    def shape(self) -> Shape | None:
        if (wanted := self.response_format) is None:
            return None
        return wanted.shape_with(wanted.json_schema.json_schema if wanted.json_schema else None, "response_format")


def check_count(messages: Sized, limit: int, param: str) -> None:
    if len(messages) > limit:
        raise Refusal(413, "too_many_messages", f"At most {limit:,} messages are accepted.", param)


def history_of(messages: Sequence[ChatMessage], speakers: Speakers, param: str) -> list[Message]:
    """Instructions may come anywhere. Of the rest, the last message is the user's."""
    if [it.role for it in messages if it.role not in ("system", "developer")][-1:] != ["user"]:
        raise Refusal(400, "invalid_value", "The last message must be the user's.", param)
    asked: dict[str, Call] = {}
    return [it for at, given in enumerate(messages) for it in _messages(given, f"{param}[{at}]", speakers, asked)]


def _messages(given: ChatMessage, param: str, speakers: Speakers, asked: dict[str, Call]) -> Iterator[Message]:
    if any(getattr(part, part.type) is None for part in given.content):
        raise Refusal(400, "invalid_value", f"{param}: a part lacks the field that its type names.", param)
    texts = [getattr(part, part.type) for part in given.content if part.type in ("text", "refusal")]
    text = well_formed("\n".join(texts) or given.refusal or "")
    files = [part.file.read(param) for part in given.content if part.file]
    images = tuple(part.image_url.url for part in given.content if part.image_url)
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
