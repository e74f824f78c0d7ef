"""Shortening what is sent. Whatever is cut, the instructions and the user's current request stay."""

import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import PositiveInt

from kernel_app import ConfigError, Message, ModelError, ModelRequest, Question, Reducer, Run, as_lines, events

logger = logging.getLogger("kernel_app")

_SUMMARIZE = (
    "Summarize this conversation for someone who must carry it on. Keep every name, number, date, decision and "
    "open question, and the facts that functions returned. Write only the summary."
)


@dataclass(frozen=True)
class Truncate(Reducer):
    """Keeps about the last `keep` messages."""

    keep: PositiveInt = 20
    pure = True

    def __post_init__(self) -> None:
        if self.keep < 1:
            raise ConfigError("keep must be at least 1")

    async def reduce(self, messages: Sequence[Message], run: Run, view: str) -> Sequence[Message]:
        return messages[_cut(messages, len(messages) - self.keep) :]


@dataclass(frozen=True)
class Tokens(Reducer):
    """Keeps the latest messages that fit in `max_tokens`, counting a cautious three bytes of UTF-8 a token."""

    max_tokens: PositiveInt = 4000
    pure = True

    async def reduce(self, messages: Sequence[Message], run: Run, view: str) -> Sequence[Message]:
        start, room = len(messages), self.max_tokens
        while start and (room := room - _tokens(messages[start - 1])) >= 0:
            start -= 1
        return messages[_cut(messages, min(start, len(messages) - 1)) :]


@dataclass(frozen=True)
class Summarize(Reducer):
    """Keeps about the last `keep` messages, and has `model` sum up the rest once `threshold` more have gathered.

    The summary is logged and built on. If the model fails or says nothing, this one request goes without the part
    that was to be summed up, and the next tries again.
    """

    keep: PositiveInt = 10
    threshold: PositiveInt | None = None
    """By default as many as `keep`."""
    model: str | None = None
    prompt: str = _SUMMARIZE

    async def reduce(self, messages: Sequence[Message], run: Run, view: str) -> Sequence[Message]:
        known = run.transcript.summaries.get(view)
        if known and (known.covers > len(messages) or known.digest != _digest(messages[known.covers - 1])):
            known = None  # Made in a parallel branch, of a view that has since changed.
        start = known.covers if known else 0
        cut = _cut(messages, len(messages) - self.keep)
        if len(messages) - start > self.keep + (self.threshold or self.keep) and cut > start:
            try:
                known = await self._summary(run, view, known, messages[start:cut], cut)
            except ModelError as error:
                logger.warning("the summary failed, so the oldest messages are left out of this request: %s", error)
            start = cut
        return [*_recap(known), *messages[start:]]

    async def _summary(
        self, run: Run, view: str, known: events.Summarized | None, old: Sequence[Message], covers: int
    ) -> events.Summarized | None:
        messages = [Message("system", self.prompt), Message("user", as_lines([*_recap(known), *old]))]
        service = run.model(self.model) if self.model else run.agent.own_model() or run.model()
        reply = await run.ask(Question(service, ModelRequest(messages, purpose="summary")))
        if not reply.text.strip() or reply.incomplete:
            raise ModelError("the model's summary was empty or cut off")
        await run.emit(events.Summarized(view, covers, _digest(old[-1]), reply.text.strip()))
        return run.transcript.summaries[view]


def _cut(messages: Sequence[Message], at: int) -> int:
    """The nearest place to cut: on at the next user-side message or, if there is none, back at the last one.

    So no reply is parted from what it answers, and no call from its result.
    """
    if at <= 0:
        return 0
    for index in range(at, len(messages)):
        if messages[index].role == "user":
            return index
    if not (messages[-1].answers or messages[-1].calls):
        return next((index for index in range(at, len(messages)) if not messages[index].answers), at)
    return next((index for index in range(at, 0, -1) if messages[index].role == "user"), 0)


def _recap(summary: events.Summarized | None) -> list[Message]:
    return [Message("user", f"[Summary of the conversation so far] {summary.summary}", "summary")] if summary else []


def _tokens(message: Message) -> int:
    size = len(message.text.encode()) + sum(len(call.name) + len(call.arguments.encode()) for call in message.calls)
    return 4 + size // 3 + 1000 * len(message.images)


def _digest(message: Message) -> int:
    return zlib.crc32(message.text.encode())
