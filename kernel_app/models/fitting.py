"""How large a request is, and making its messages smaller with no model's help."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from kernel_app.messages import FileRef, Message, Part
from kernel_app.models.request import ModelRequest
from kernel_app.values import as_text

BYTES_A_TOKEN = 3
"""A cautious count: English has about four bytes of UTF-8 a token, and Chinese about three."""
MOST_BYTES_A_TOKEN = 5
CLIPPED_CHARS = 300


def tokens_in(messages: Sequence[Message]) -> int:
    return sum([message.size for message in messages]) // BYTES_A_TOKEN


def tokens_of(request: ModelRequest) -> int:
    tools = sum(
        len(it.name) + len(it.description.encode()) + len(as_text(it.parameters).encode()) for it in request.tools
    )
    return tokens_in(request.messages) + tools // BYTES_A_TOKEN


def reply_tokens_in(settings: Mapping[str, Any]) -> int | None:
    """The `max_tokens` among the settings, under any of its names."""
    given = map(settings.get, ("max_tokens", "max_completion_tokens", "max_output_tokens"))
    return next((it for it in given if isinstance(it, int) and it > 0), None)


def cannot_fit(tokens: int, context: int | None) -> bool:
    """True if that many by our cautious count are too many by any."""
    return context is not None and tokens * BYTES_A_TOKEN / MOST_BYTES_A_TOKEN > context


def clipped(message: Message, chars: int) -> Message:
    """The message with the middle of its text left out, and marked."""
    text, tail = message.text, chars // 4
    mark = f"\n[... {len(text) - chars:,} characters are left out ...]\n"
    if len(text) <= chars + len(mark):
        return message
    return replace(message, text=text[: chars - tail] + mark + text[len(text) - tail :])


def file_limits(messages: Sequence[Message], tokens: int) -> dict[str, int]:
    """How many bytes of its text each file may show, for those that are too long to fit in `tokens` together.

    The latest message that has files gets two thirds of the room, the one before it two thirds of the rest, and so on.
    """
    limits: dict[str, int] = {}
    room, seen = tokens * BYTES_A_TOKEN, set[str]()
    held = [refs for it in messages if (refs := [f for f in it.files if isinstance(f, FileRef) and f.info.text_size])]
    for refs in reversed(held):
        share = room if refs is held[0] else room * 2 // 3
        for left, ref in zip(range(len(refs), 0, -1), sorted(refs, key=lambda it: it.size), strict=True):
            allowed = max(share // left, CLIPPED_CHARS)
            if ref.size > allowed and ref.info.id not in seen:
                limits[ref.info.id] = min(allowed, ref.limit)
            seen.add(ref.info.id)
            used = min(ref.size, limits.get(ref.info.id, ref.size))
            share, room = share - used, room - used
    return limits


def with_less_of_files(messages: Sequence[Message], limits: Mapping[str, int], *, native: bool = True) -> list[Message]:
    """The messages with their files' text cut to those limits and, unless `native`, no image or PDF as it is."""

    def less(part: Part) -> Part:
        if not isinstance(part, FileRef) or (native and part.info.id not in limits):
            return part
        return replace(part, limit=min(part.limit, limits.get(part.info.id, part.limit)), native=False)

    return [replace(it, parts=tuple(map(less, it.parts))) if it.files else it for it in messages]


def longest_that_fits(messages: Sequence[Message], tokens: int) -> int:
    """How many characters each message may keep, for all to fit in `tokens`. Short ones leave room for the others."""
    low, high = CLIPPED_CHARS // 3, max((len(message.text) for message in messages), default=0)
    while low < high:
        chars = (low + high + 1) // 2
        size = sum(it.size if len(it.text) <= chars else 50 + it.size * chars // len(it.text) for it in messages)
        low, high = (chars, high) if size // BYTES_A_TOKEN <= tokens else (low, chars - 1)
    return low


def start_within(messages: Sequence[Message], tokens: int) -> int:
    """Where the latest messages that fit begin. No call is parted from its result, and the last of all is kept."""
    start, room = len(messages), tokens * BYTES_A_TOKEN
    for index in range(len(messages) - 1, -1, -1):
        room -= messages[index].size
        if room < 0 and start < len(messages):
            break
        start = start if messages[index].answers else index
    return start if start < len(messages) else 0


def shortened(messages: Sequence[Message], tokens: int, request: Message | None = None) -> Sequence[Message]:
    """The latest messages that fit in `tokens`, clipped if need be. `request` is kept whole, with its files."""
    if any(it.files for it in messages):
        limits = file_limits([it for it in messages if it is not request], tokens // 2)
        less = zip(messages, with_less_of_files(messages, limits), strict=True)
        messages = [it if it is request else cut for it, cut in less]
        tokens += tokens_in([Message("user", parts=request.files)]) if request else 0
    if tokens_in(messages) <= tokens:
        return messages
    whole = [request] if request else []
    kept = messages[start_within(messages, tokens - tokens_in([it for it in whole if it not in messages[-1:]])) :]
    chars = longest_that_fits([it for it in kept if it is not request], tokens - tokens_in(whole))
    kept = [it if it is request else clipped(it, chars) for it in kept]
    return [*(it for it in whole if it not in kept), *kept]
