"""What a scripted model is asked, and what it can be made to answer."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from kernel_app.testing.responses import as_chat


@dataclass(frozen=True)
class Reply:
    """One scripted answer. Plain text in a script is short for `Reply(text)`."""

    text: str = ""
    calls: Sequence[tuple[str, Any]] = ()
    """Function names with their arguments. Text is sent as it is, valid or not."""
    finish: str | None = "stop"
    delay: float = 0
    """Seconds before the first byte."""
    pause: float = 0
    """Seconds between chunks."""
    status: int = 200
    """Any other status sends `text` as the error's message."""
    headers: Mapping[str, str] = field(default_factory=dict)
    deltas: Sequence[Mapping[str, Any]] | None = None
    """The stream's deltas, in place of those made from `text` and `calls`."""
    body: str | None = None
    """The whole response body, for a server that breaks the protocol."""
    drop: bool = False
    """Close the connection after the deltas, before the stream's end."""
    reasoning: str = ""
    """What the model thinks first."""

    def stream(self, number: int) -> Iterator[Mapping[str, Any]]:
        """Its deltas on chat completions, as the answer to the request with that number."""
        if self.deltas is not None:
            yield from self.deltas
            return
        if self.reasoning:
            yield {"reasoning_content": self.reasoning}
        yield from ({"content": word} for word in re.findall(r"\s*\S+|\s+", self.text))
        for index, whole in enumerate(self.tool_calls(number)):
            arguments = whole["function"]["arguments"]
            first, second = arguments[: len(arguments) // 2], arguments[len(arguments) // 2 :]
            yield {"tool_calls": [{**whole, "index": index, "function": {**whole["function"], "arguments": first}}]}
            yield {"tool_calls": [{"index": index, "function": {"arguments": second}}]}

    def tool_calls(self, number: int) -> list[dict[str, Any]]:
        """Its calls as chat completions has them. Their ids come from the request's number."""
        return [
            {
                "id": f"call_{number}_{index}",
                "type": "function",
                "function": {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)},
            }
            for index, (name, given) in enumerate(self.calls)
        ]


def call(function: str, /, **arguments: Any) -> Reply:
    """A reply that calls one function, named as the model knows it: `Plugin-Function`."""
    return Reply(calls=[(function, arguments)])


def calls(*replies: Reply, text: str = "") -> Reply:
    """A reply that makes several calls at once."""
    return Reply(text, [each for reply in replies for each in reply.calls])


@dataclass(frozen=True)
class Request:
    """One request, as it arrived. All but `body` read alike on both protocols, in the words of chat completions."""

    body: dict[str, Any]
    headers: Mapping[str, str]
    api: str = "chat"
    """`chat` or `responses`."""

    @cached_property
    def chat_body(self) -> dict[str, Any]:
        """The body as chat completions would have it."""
        return as_chat(self.body) if self.api == "responses" else self.body

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The messages, each with its `role` and `content`."""
        return list(self.chat_body["messages"])

    @property
    def system(self) -> str:
        """The text of the system messages."""
        return "".join(message["content"] for message in self.messages if message["role"] == "system")

    @property
    def last(self) -> Any:
        """The last message's content."""
        return self.messages[-1].get("content")

    @property
    def text(self) -> str:
        """All the messages' text."""
        return "\n".join(str(message.get("content") or "") for message in self.messages)

    @property
    def tools(self) -> list[str]:
        """The names of the functions on offer, such as `Plugin-Function`."""
        return [tool["function"]["name"] for tool in self.chat_body.get("tools", ())]

    @property
    def choices(self) -> list[str]:
        """What a strategy's answer is constrained to. Empty for an agent's own request."""
        schema = self.chat_body.get("response_format", {}).get("json_schema", {}).get("schema", {})
        return list(schema.get("properties", {}).get("choice", {}).get("enum", ()))

    @property
    def wants_json(self) -> bool:
        """True if the reply is to be JSON, other than a strategy's choice."""
        return "response_format" in self.chat_body and not self.choices

    @property
    def after_result(self) -> bool:
        """True if the last message is a function's result."""
        return bool(self.messages[-1]["role"] == "tool")
