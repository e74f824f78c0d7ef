"""Reading a response body: server-sent events, or the one JSON document of a server that does not stream."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import orjson

from kernel_app.errors import ModelError
from kernel_app.messages import Part
from kernel_app.models.dialect import Dialect
from kernel_app.models.request import ModelReply, ModelRequest
from kernel_app.models.think_tags import ThinkingHabit, ThinkSplitter

MAX_REPLY_BYTES = 64 * 2**20
"""The most that one response may send: about 250,000 tokens at the protocols' 250 bytes a chunk."""


class ReplyReader(ABC):
    """Bytes go in, and text to show comes out. A failure is kept for `reply`, so the text before it is not lost."""

    protocol: ClassVar[str]

    def __init__(self, request: ModelRequest, dialect: Dialect, habit: ThinkingHabit) -> None:
        self._provider = dialect.provider
        self._splitter = ThinkSplitter(habit)
        self._size = 0
        self._line = bytearray()
        self._document: list[bytearray] = []
        self._streamed = False
        self._outcome: ModelReply | ModelError = ModelReply()
        self._shown: list[str] = []
        self.done = False
        """True once the server has said that the stream is over, or it has failed."""
        self.fingerprint = ""
        """What the server calls its software, if it says."""

    @property
    def failed(self) -> bool:
        return isinstance(self._outcome, ModelError)

    def feed(self, data: bytes) -> Sequence[str]:
        """Take the next bytes, and return the reply's text in them."""
        self._size += len(data)
        self._line += data
        self._shown = []
        if self._size > MAX_REPLY_BYTES:
            self._outcome, self.done = ModelError(f"the reply is larger than {MAX_REPLY_BYTES >> 20} MB"), True
        elif b"\n" in data:
            *lines, self._line = self._line.split(b"\n")
            for line in lines:
                if not line.startswith((b"data:", b"error:")):  # The second is how llama.cpp used to fail.
                    if not self._streamed:
                        self._document.append(line)
                elif (payload := line[5:].strip()) == b"[DONE]":
                    self.done = True
                elif payload and not self.done:
                    self._streamed = True
                    self._parse(payload if line.startswith(b"d") else b'{"error"' + payload + b"}")
        return self._shown

    def end(self) -> Sequence[str]:
        """Take the end of the body, and return the text that was still waiting."""
        self.feed(b"\n")
        if not self._streamed and not self.failed and (document := b"\n".join(self._document).strip()):
            self._parse(document if document[:1] in b"{[<" else b"{}")
        if not self.failed:
            try:
                self._outcome = self._finish()
            except ModelError as error:
                self._outcome = error
            except (AttributeError, LookupError, TypeError):
                self._outcome = ModelError(f"the reply is not in the {self.protocol} format")
        return self._shown

    def reply(self) -> ModelReply:
        if isinstance(self._outcome, ModelError):
            raise self._outcome
        return self._outcome

    def _parse(self, payload: bytes | bytearray) -> None:
        try:
            self._read(orjson.loads(payload))
        except ModelError as error:
            self._outcome, self.done = error, True
        except (ValueError, AttributeError, LookupError, TypeError):
            # Quoted whole, since the caller must hide keys in it before it is cut short.
            reason = f"the reply is not in the {self.protocol} format: {payload[:4000].decode(errors='replace')!r}"
            cut_off = self._streamed or payload.startswith(b"{")
            self._outcome, self.done = ModelError(reason, retry=cut_off), True

    @abstractmethod
    def _read(self, event: dict[str, Any]) -> None:
        """Take one event, or the whole document."""

    @abstractmethod
    def _finish(self) -> ModelReply:
        """The reply, if it has had a good ending."""

    def _write(self, text: str) -> None:
        if text := self._splitter.feed(text):
            self._shown.append(text)

    def _flush(self, *, incomplete: bool) -> None:
        if text := self._splitter.end(incomplete=incomplete):
            self._shown.append(text)


def reply_of(parts: Sequence[Part], usage: dict[str, Any], *, incomplete: bool) -> ModelReply:
    """A reply with its usage, which may be in either protocol's words."""
    read = usage.get("prompt_tokens") or usage.get("input_tokens") or 0
    written = usage.get("completion_tokens") or usage.get("output_tokens") or 0
    of_input = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    of_output = usage.get("completion_tokens_details") or usage.get("output_tokens_details") or {}
    cached = of_input.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens") or 0
    # Gemini and Grok count thinking in the total alone.
    unlisted = max(0, (usage.get("total_tokens") or 0) - read - written) if read else 0
    return ModelReply(
        parts=parts,
        incomplete=incomplete,
        input_tokens=read,
        output_tokens=written + unlisted,
        cached_tokens=cached,
        reasoning_tokens=of_output.get("reasoning_tokens") or usage.get("reasoning_tokens") or unlisted,
    )
