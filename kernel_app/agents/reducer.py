"""Shortening what an agent or a strategy is sent. The log keeps everything."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from semantic_kernel.contents import ChatHistoryReducer, ChatHistorySummarizationReducer

from kernel_app.errors import ConfigError, ModelContextError, ModelError
from kernel_app.log.transcript import SUMMARY
from kernel_app.messages import Message
from kernel_app.models.fitting import BYTES_A_TOKEN, clipped
from kernel_app.models.request import ModelRequest, Question, Service
from kernel_app.run.run import Run
from kernel_app.sk.contents import from_contents, to_content
from kernel_app.sk.tool_kernel import in_run

SUMMARIZE = (
    "Summarize this conversation for someone who must carry it on. Keep every name, number, date, decision and "
    "open question, and the facts that functions returned. Write only the summary."
)
"""The instructions with which a model is asked for a summary."""
_MAX_PIECES, _SMALLEST_PIECE = 40, 500


class Reducer(ABC):
    """Shortens what an agent or a strategy is sent. The log keeps everything."""

    pure: ClassVar[bool] = False
    """True if it calls no model and logs nothing, so that it may run on a guess."""

    @abstractmethod
    async def reduce(self, messages: Sequence[Message], run: Run, view: str) -> Sequence[Message]:
        """The messages to send. `view` names whose they are. Instructions are not among them."""

    async def apply(self, messages: Sequence[Message], run: Run, view: str) -> Sequence[Message]:
        """`reduce`, then mend what no request can do without: the user's current request, and each call's result."""
        kept = await self.reduce(messages, run, view)
        if kept is messages:
            return kept
        answered = {message.answers.id for message in kept if message.answers}
        whole = [message for message in kept if all(call.id in answered for call in message.calls)]
        asked = {call.id for message in whole for call in message.calls}
        whole = [message for message in whole if not message.answers or message.answers.id in asked]
        request = next((message for message in reversed(messages) if message.from_user), None)
        return whole if request is None or request in whole else [request, *whole]


def as_reducer(given: Any) -> Reducer:
    """Ours as it is, or Semantic Kernel's `ChatHistoryReducer` behind our protocol."""
    if isinstance(given, Reducer):
        return given
    if not isinstance(given, ChatHistoryReducer):
        raise ConfigError(f"{type(given).__name__} is not a history reducer")
    return _SkReducer(given)


class _SkReducer(Reducer):
    def __init__(self, reducer: ChatHistoryReducer) -> None:
        self._reducer = reducer

    async def reduce(self, messages: Sequence[Message], run: Run, view: str) -> Sequence[Message]:
        contents = [to_content(message) for message in messages]
        ours = {id(content): message for content, message in zip(contents, messages, strict=True)}
        own = self._reducer.model_copy(update={"messages": list(contents)})
        if isinstance(own, ChatHistorySummarizationReducer):
            own.service = in_run(own.service, lambda: run, "summary")
        reduced = await own.reduce()
        if reduced is None:
            return messages
        if any(id(content) not in ours and not content.content.strip() for content in reduced.messages):
            return messages  # An empty summary would lose what it replaces.
        return [kept for it in reduced.messages for kept in ([ours[id(it)]] if id(it) in ours else from_contents([it]))]


def recap(summary: str) -> list[Message]:
    """A summary as the message that stands for what it covers."""
    return [Message("user", f"{SUMMARY} {summary}", "summary")] if summary else []


async def summarize(
    run: Run, service: Service, text: str, summary: str = "", *, prompt: str = SUMMARIZE, tokens: int | None = None
) -> str:
    """`summary` with `text` worked into it, in pieces that the model can take: at first of about `tokens` each.

    Of a very long text only the last 40 pieces are read. Raises `ModelError` if the model gives no whole summary.
    """
    data = text.encode()
    size = tokens * BYTES_A_TOKEN if tokens else len(data)
    while data := data[-size * _MAX_PIECES :]:
        piece = data[:size].decode(errors="ignore")
        earlier = [clipped(it, max(size // 2, _SMALLEST_PIECE)) if size < len(data) else it for it in recap(summary)]
        messages = [Message("system", prompt), Message("user", "\n".join([*(it.text for it in earlier), piece]))]
        try:
            reply = await run.ask(Question(service, ModelRequest(messages, purpose="summary")))
        except ModelContextError:
            if (size := min(size, len(data)) // 2) < _SMALLEST_PIECE:
                raise
            continue
        if not reply.text.strip() or (reply.incomplete and not tokens):
            raise ModelError("the model's summary was empty or cut off", code="no_summary")
        summary, data = reply.text.strip(), data[len(piece.encode()) or size :]
    return summary
