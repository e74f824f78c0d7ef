"""Shortening what is sent. Whatever is cut, the instructions and the user's current request stay."""

import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import PositiveInt

from kernel_app import (
    SUMMARIZE,
    ConfigError,
    Message,
    ModelError,
    Reducer,
    Run,
    as_lines,
    events,
    recap,
    shortened,
    summarize,
)

logger = logging.getLogger("kernel_app")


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
    """Keeps the latest messages that fit in `max_tokens`, counting a cautious three bytes of UTF-8 a token.

    If the current turn alone is longer, its results are clipped.
    """

    max_tokens: PositiveInt = 4000
    pure = True

    async def reduce(self, messages: Sequence[Message], run: Run, view: str) -> Sequence[Message]:
        start, room = len(messages), self.max_tokens
        while start and (room := room - messages[start - 1].size // 3) >= 0:
            start -= 1
        kept = messages[_cut(messages, min(start, len(messages) - 1)) :]
        return shortened(kept, self.max_tokens, next((it for it in reversed(messages) if it.from_user), None))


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
    prompt: str = SUMMARIZE

    async def reduce(self, messages: Sequence[Message], run: Run, view: str) -> Sequence[Message]:
        known = run.transcript.latest(events.Summarized, view)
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
        return [*recap(known.summary if known else ""), *messages[start:]]

    async def _summary(
        self, run: Run, view: str, known: events.Summarized | None, old: Sequence[Message], covers: int
    ) -> events.Summarized | None:
        service = run.model(self.model) if self.model else run.agent.own_model() or run.model()
        summary = await summarize(run, service, as_lines(old), known.summary if known else "", prompt=self.prompt)
        await run.emit(events.Summarized(view, covers, _digest(old[-1]), summary))
        return run.transcript.latest(events.Summarized, view)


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


def _digest(message: Message) -> int:
    return zlib.crc32(message.text.encode())
