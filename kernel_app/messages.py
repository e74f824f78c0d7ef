"""Messages and their parts. They are immutable, so a long history costs little to send again."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from kernel_app.files import MAX_NATIVE_BYTES, File, FileInfo, default_name

WHOLE_BYTES = 200_000
"""A model is shown a text file up to this size whole, and of a longer one the first `START_BYTES`."""
START_BYTES = 20_000

Role: TypeAlias = Literal["system", "user", "assistant", "tool"]


@dataclass(frozen=True, slots=True)
class Opaque:
    """What a provider wants back with a part, such as a signature. It is stored, and sent to no other provider."""

    provider: str
    data: dict[str, Any] = field(hash=False)


@dataclass(frozen=True, slots=True)
class _Part:
    opaque: Opaque | None = field(default=None, kw_only=True)

    def data_for(self, provider: str) -> dict[str, Any] | None:
        """The opaque data, if that provider is the one that gave it."""
        return self.opaque.data if self.opaque and self.opaque.provider == provider else None


@dataclass(frozen=True, slots=True)
class Text(_Part):
    """Words for the reader."""

    text: str
    kind: Literal["text"] = field(default="text", kw_only=True, repr=False)


@dataclass(frozen=True, slots=True)
class Reasoning(_Part):
    """What a model thought. It is never part of a reply's text."""

    text: str
    kind: Literal["reasoning"] = field(default="reasoning", kw_only=True, repr=False)


@dataclass(frozen=True, slots=True)
class Image(_Part):
    """An image, at an http(s) or data: URL."""

    url: str
    kind: Literal["image"] = field(default="image", kw_only=True, repr=False)


@dataclass(frozen=True, slots=True)
class FileRef(_Part):
    """A session's file, which is read only when a request is sent.

    The model gets an image or a PDF as it is if that is `native`, and otherwise `limit` bytes of its text.
    """

    info: FileInfo
    limit: int
    native: bool
    kind: Literal["file"] = field(default="file", kw_only=True, repr=False)

    @classmethod
    def of(cls, info: FileInfo, most: int = WHOLE_BYTES) -> "FileRef":
        limit = START_BYTES if info.form == "text" and info.size > most else most
        return cls(info, min(limit, most), info.form in ("image", "pdf") and info.size <= MAX_NATIVE_BYTES)

    @property
    def size(self) -> int:
        """About how many bytes a model reads of it."""
        text = self.info.text_size if self.native else min(self.info.text_size, self.limit)
        return 200 + min(text, WHOLE_BYTES) + 3000 * self.native


@dataclass(frozen=True, slots=True)
class Call(_Part):
    """A function call as a model wrote it. `arguments` is text that should be JSON."""

    id: str
    name: str
    arguments: str
    kind: Literal["call"] = field(default="call", kw_only=True, repr=False)


@dataclass(frozen=True, slots=True)
class Result(_Part):
    """Says that the text and files of its message are what `call` returned."""

    call: Call
    kind: Literal["result"] = field(default="result", kw_only=True, repr=False)


Part: TypeAlias = Text | Reasoning | Image | FileRef | Call | Result | File
"""One piece of a message."""


class Content:
    """A list of parts, and each kind of part on its own. Those are worked out once, as every request reads them."""

    parts: tuple[Part, ...]
    text: str
    reasoning: str
    images: tuple[str, ...]
    files: tuple[File | FileRef, ...] = ()
    calls: tuple[Call, ...]
    answers: Call | None
    """On a tool message, the call whose result this is."""

    def _fill(self, parts: tuple[Part, ...], **fields: Any) -> None:
        text = reasoning = ""
        images, calls, answers = [], [], None
        for part in parts:
            if type(part) is Text:
                text += part.text
            elif type(part) is Call:
                calls.append(part)
            elif type(part) is Result:
                answers = part.call
            elif type(part) is Reasoning:
                reasoning += part.text
            elif type(part) is Image:
                images.append(part.url)
            elif isinstance(part, File | FileRef):
                fields["files"] = (*fields.get("files", ()), part)
        fields.update(
            parts=parts, text=text, reasoning=reasoning, images=tuple(images), calls=tuple(calls), answers=answers
        )
        object.__setattr__(self, "__dict__", fields)


def with_parts(
    parts: Sequence[Part],
    *,
    reasoning: str | None = None,
    text: str | None = None,
    images: Sequence[str] | None = None,
    calls: Sequence[Call] | None = None,
) -> tuple[Part, ...]:
    """The parts, with each kind that is given in place of what there was of it. The others keep their order."""
    if reasoning is not None:
        parts = _replaced(parts, Reasoning, [Reasoning(reasoning)] if reasoning else [])
    if text is not None:
        parts = _replaced(parts, Text, [Text(text)] if text else [])
    if images is not None:
        parts = _replaced(parts, Image, [Image(url) for url in images])
    if calls is not None:
        parts = _replaced(parts, Call, calls)
    return tuple(parts)


def _replaced(parts: Sequence[Part], kind: type, new: Sequence[Part]) -> Sequence[Part]:
    if not parts:
        return new
    others = [part for part in parts if type(part) is not kind]
    place = next((index for index, part in enumerate(parts) if type(part) in (kind, Call)), len(parts))
    return [*others[:place], *new, *others[place:]]


@dataclass(frozen=True, init=False)
class Message(Content):
    """One message. `name` is the agent that it comes from, and empty for the user's own words.

    `text`, `images`, `calls` and `reasoning` are short for parts of those kinds, in `dataclasses.replace` too.
    """

    role: Role
    name: str
    parts: tuple[Part, ...]
    incomplete: bool
    """True for a reply that was cut off."""
    if TYPE_CHECKING:  # So that a type checker lets `replace` take them.
        text: str
        images: tuple[str, ...]
        calls: tuple[Call, ...]
        reasoning: str
        encoded: dict[str, Any]
        """Each provider's form of it, kept since every later request sends it again."""

    def __init__(
        self,
        role: Role,
        text: str | None = None,
        name: str = "",
        images: Sequence[str] | None = None,
        calls: Sequence[Call] | None = None,
        reasoning: str | None = None,
        answers: Call | None = None,
        *,
        parts: Sequence[Part] = (),
        incomplete: bool = False,
    ) -> None:
        parts = with_parts(parts, reasoning=reasoning, text=text, images=images, calls=calls)
        parts = (Result(answers), *(it for it in parts if type(it) is not Result)) if answers else parts
        self._fill(parts, role=role, name=name, incomplete=incomplete, encoded={})

    @cached_property
    def size(self) -> int:
        """About how many bytes a model reads of it. An image counts as 3,000."""
        written = self.text + self.reasoning + "".join([call.name + call.arguments for call in self.calls])
        size = 12 + len(written.encode(errors="replace")) + 3000 * len(self.images)
        return size + sum([it.size if isinstance(it, FileRef) else 3000 for it in self.files]) if self.files else size

    @property
    def from_user(self) -> bool:
        """True for the user's own words, as against a peer's words shown on the user's side."""
        return self.role == "user" and not self.name


CUT_OFF = "[The reply was cut off.]"


def marked_text(text: str, incomplete: bool) -> str:
    """A reply as others are given it, so that a fragment is never taken for the whole."""
    return f"{text}\n{CUT_OFF}" if incomplete else text


def request_index(view: Sequence[Message]) -> int:
    """Where the user's latest message is, or 0 if there is none."""
    return next((at for at in range(len(view) - 1, -1, -1) if view[at].from_user), 0)


def as_lines(messages: Iterable[Message], names: Iterable[str] = ()) -> str:
    """A conversation as text for a prompt, with one `Speaker: words` entry a message.

    A line that would pass for the entry of a speaker, or of one of `names`, is quoted with `>`.
    """
    said = [message for message in messages if message.text or message.images or message.files]
    speakers = {"user", "system", "assistant", *(name.casefold() for name in (*names, *(it.name for it in said)))}

    def quoted(line: re.Match[str]) -> str:
        return f"> {line[0]}" if line[1].strip(" \t*_#").casefold() in speakers - {""} else line[0]

    return "\n".join(_ENTRY.sub(quoted, _line(message)) for message in said)


_ENTRY = re.compile(r"(?<=[\n\r\u2028\u2029])([^\n\r:：]{1,100})[:：]")


def with_file_names(message: Message) -> str:
    """Its text, and which files came with it."""
    if not message.files:
        return message.text
    infos = [it.info if isinstance(it, FileRef) else it for it in message.files]
    named = (
        "[image]"
        if it.name == default_name(it.id, it.media_type) and it.name.startswith("image")
        else f"[File: {it.name}]"
        for it in infos
    )
    return " ".join([message.text, *named]).lstrip()


def _line(message: Message) -> str:
    text = with_file_names(message)
    if message.answers:
        return f"{message.answers.name}({message.answers.arguments}) returned: {text}"
    if message.role == "user" and message.name:
        return text
    return f"{message.name or message.role.title()}: {text or '[image]'}"
