"""The messages of a model request. Light and immutable, so a long history costs little to send again."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic_core import to_json


@dataclass(frozen=True, slots=True)
class Call:
    """A function call as a model wrote it. `arguments` is text that should be JSON."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Message:
    """One message. `name` is the agent that it comes from, and empty for the user's own words."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str
    name: str = ""
    images: tuple[str, ...] = ()
    calls: tuple[Call, ...] = ()
    reasoning: str = ""
    answers: Call | None = None
    """On a tool message, the call whose result this is."""

    @property
    def from_user(self) -> bool:
        """True for the user's own words, as against a peer's words shown on the user's side."""
        return self.role == "user" and not self.name


def as_text(value: Any) -> str:
    """JSON data as a model reads it: text as it is, anything else as JSON."""
    return value if isinstance(value, str) else to_json(value).decode()


def well_formed(text: str) -> str:
    """The text with lone surrogates replaced, since no server or database takes them."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def as_lines(messages: Iterable[Message]) -> str:
    """A conversation as text for a prompt, with one `Speaker: words` entry a message."""
    return "\n".join(_line(message) for message in messages if message.text or message.images)


def _line(message: Message) -> str:
    if message.answers:
        return f"{message.answers.name}({message.answers.arguments}) returned: {message.text}"
    if message.role == "user" and message.name:
        return message.text
    return f"{message.name or message.role.title()}: {message.text or '[image]'}"
