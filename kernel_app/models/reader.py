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
_NOTHING_YET = ModelReply()
_UNREADABLE = (ModelError, ValueError, AttributeError, LookupError, TypeError)


class ReplyReader(ABC):
    """Bytes go in, and text to show comes out. A failure is kept for `reply`, so the text before it is not lost."""

    protocol: ClassVar[str]

    def __init__(self, request: ModelRequest, dialect: Dialect, habit: ThinkingHabit) -> None:
        self._provider = dialect.provider
        self._splitter = ThinkSplitter(habit)
        self._size = 0
        self._line: list[bytes] = []
        self._document: list[bytes] = []
        self._streamed = False
        self._outcome: ModelReply | ModelError = _NOTHING_YET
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
        self._shown = []
        if self._size > MAX_REPLY_BYTES:
            self._fail(ModelError(f"the reply is larger than the limit of {MAX_REPLY_BYTES >> 20} MB"), b"")
        elif b"\n" in data:
            lines = (b"".join([*self._line, data]) if self._line else data).split(b"\n")
            self._line = [rest] if (rest := lines.pop()) else []
            self._take_lines(lines)
        else:
            self._line.append(data)
        return self._shown

    def end(self) -> Sequence[str]:
        """Take the end of the body, and return the text that was still waiting."""
        self.feed(b"\n")
        document = b"" if self._streamed else b"\n".join(self._document).strip()
        if not self.failed:
            try:
                if document.startswith((b"{", b"[", b"<")):
                    self._read(orjson.loads(document))
                self._outcome = self._finish()
            except _UNREADABLE as error:
                self._fail(error, document)
        return self._shown

    def reply(self) -> ModelReply:
        if isinstance(self._outcome, ModelError):
            raise self._outcome
        return self._outcome

    def _take_lines(self, lines: list[bytes]) -> None:
        for line in filter(None, lines):
            if line.startswith(b"data: {"):  # Nearly every line.
                payload = line[6:]
            elif not (payload := self._payload_in(line)):
                continue
            if self.done:
                return
            self._streamed = True
            try:
                self._read(orjson.loads(payload))
            except _UNREADABLE as error:
                self._fail(error, payload)

    def _payload_in(self, line: bytes) -> bytes:
        if line.startswith(b"data:"):
            payload = line[5:].strip()
            self.done |= payload == b"[DONE]"
            return payload
        if line.startswith(b"error:"):  # How llama.cpp used to fail.
            return b'{"error"%b}' % line[5:]
        if not self._streamed:
            self._document.append(line)
        return b""

    def _fail(self, error: Exception, payload: bytes) -> None:
        if not isinstance(error, ModelError):
            # Quoted at length, since the caller must hide keys in it before it is cut short.
            quote = f": {payload[:4000].decode(errors='replace')!r}" if payload else ""
            cut_off = isinstance(error, ValueError) and payload.startswith(b"{")
            error = ModelError(f"the reply is not in the {self.protocol} format{quote}", retry=cut_off)
        self._outcome, self.done = error, True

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
