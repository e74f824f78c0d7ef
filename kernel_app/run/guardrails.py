"""A team's `on_input` and `on_output`."""

import asyncio
import inspect
import json
import re
from collections.abc import Awaitable, Callable, Container, Iterable
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from kernel_app.errors import AgentError, KernelAppError
from kernel_app.files import File, info_of
from kernel_app.messages import Call, Message, Opaque, Reasoning
from kernel_app.models.request import ModelReply, OnText, ignore
from kernel_app.values import as_text, well_formed

Guardrail: TypeAlias = Callable[[str], str | Awaitable[str]]
Said = TypeVar("Said", ModelReply, Message)

_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*+"|-?\d[\d.eE+-]*)')
_LONG_NUMBER = re.compile(r"\d{7,}")
"""Long enough to be a card's, a telephone's or a person's. A shorter one is a count or an amount."""


async def guarded(guardrail: Guardrail | None, text: str) -> str:
    if guardrail is None or not text:
        return text
    name = getattr(guardrail, "__name__", type(guardrail).__name__)
    try:
        checked = await result if inspect.isawaitable(result := guardrail(text)) else result
    except KernelAppError:
        raise
    except Exception as error:  # Its message may quote the very text that was to be kept out of the log.
        raise AgentError(f'the guardrail "{name}" raised {type(error).__name__}', code="guardrail") from error
    if not isinstance(checked, str):
        raise AgentError(f'the guardrail "{name}" must return text, not {type(checked).__name__}', code="guardrail")
    return well_formed(checked)


def chained(first: Guardrail | None, second: Guardrail | None) -> Guardrail | None:
    if first is None or second is None or first is second:
        return first or second

    async def both(text: str) -> str:
        return await guarded(second, await guarded(first, text))

    return both


async def with_guarded_reasoning(guardrail: Guardrail, reply: Said) -> Said:
    """A thought that is changed loses its opaque data, which signs or repeats the old words, and so is never sent."""
    parts = list(reply.parts)
    for index, part in enumerate(parts):
        if isinstance(part, Reasoning) and (text := await Lines(guardrail).finish(part.text)) != part.text:
            parts[index] = Reasoning(text, opaque=Opaque("guardrail", {}))
    return replace(reply, parts=tuple(parts))


async def with_guarded_arguments(guardrail: Guardrail, call: Call, fixed: Container[str] = ()) -> Call:
    """The call as it is logged and run. Arguments that are not JSON are guarded as the text that they are."""
    by_line = _line_by_line(guardrail)
    try:
        json.loads(call.arguments)
    except (ValueError, RecursionError):
        arguments = await by_line(call.arguments)
    else:
        arguments = await _guarded_json(by_line, call.arguments, fixed)
    return call if arguments == call.arguments else replace(call, arguments=arguments)


async def guarded_message(guardrail: Guardrail, message: Message) -> Message:
    """An earlier reply, call or result, or a system message, that a host or a client brings with a request."""
    message = await with_guarded_reasoning(guardrail, message)
    parts = [await with_guarded_arguments(guardrail, it) if isinstance(it, Call) else it for it in message.parts]
    message, text = replace(message, parts=tuple(parts)), await guarded(guardrail, message.text)
    return message if text == message.text else replace(message, text=text)


async def guarded_data(guardrail: Guardrail, value: Any) -> Any:
    """JSON data, with each text and long number in it guarded by itself, so that it keeps its shape."""
    if isinstance(value, str):
        return await guarded(guardrail, value)
    if (passed := await _guarded_json(guardrail, text := as_text(value))) == text:
        return value
    data = json.loads(passed)
    return data if as_text(data) == passed else passed  # Two keys may have become one, and neither may be lost.


async def guarded_file(guardrail: Guardrail, file: File) -> File:
    """A file whose text the guardrail changes is replaced by that text, so that its own bytes are never kept."""
    info, name = await asyncio.to_thread(info_of, file), await guarded(guardrail, file.name)
    text = await asyncio.to_thread(lambda: file.text) if info.form in ("text", "pdf") else ""
    if (passed := await guarded(guardrail, text)) != text:
        return File(f"{name}.txt", passed) if info.form == "pdf" else File(name, passed, file.media_type)
    return file if name == file.name else replace(info, name=name).with_data(file.data)


async def _guarded_json(guardrail: Guardrail, text: str, fixed: Container[str] = ()) -> str:
    """Whatever the guardrail leaves alone stays as it was written, down to a number's digits."""
    pieces, changed = _TOKEN.split(text), {}
    for token in dict.fromkeys(pieces[1::2]):
        words = json.loads(token) if token[0] == '"' else token if _LONG_NUMBER.fullmatch(token) else ""
        if words not in fixed and (passed := await guarded(guardrail, words)) != words:
            changed[token] = as_text([passed])[1:-1]
    return "".join(changed.get(piece, piece) for piece in pieces)


def _line_by_line(guardrail: Guardrail) -> Callable[[str], Awaitable[str]]:
    return lambda text: Lines(guardrail).finish(text)


def is_a_choice(answer: str, choices: Iterable[str]) -> bool:
    """True for an answer with no words of the model's own, which a guardrail for prose could only spoil."""
    known = re.findall(r"\w+", " ".join(["choice yes no", *choices]).casefold())
    return set(re.findall(r"\w+", answer.casefold())) <= set(known)


class Lines:
    """Passes a stream on a line at a time, each as the guardrail has it."""

    def __init__(self, guardrail: Guardrail, show: OnText = ignore) -> None:
        self._guardrail, self._show = guardrail, show
        self._given: list[str] = []
        self._held: list[str] = []
        self._passed: list[str] = []

    async def __call__(self, piece: str) -> None:
        self._given.append(piece)
        *ends, rest = piece.split("\n")
        for end in ends:
            await self._pass(end, "\n")
        self._held.append(rest)

    async def finish(self, whole: str) -> str:
        """The guarded form of the whole text. What has been streamed of it is not put through the guardrail again."""
        given = "".join(self._given)
        if not whole.startswith(given):
            await self._pass("", "")
            return await Lines(self._guardrail).finish(whole)
        await self(whole[len(given) :])
        await self._pass("", "")
        return "".join(self._passed)

    async def _pass(self, end: str, newline: str) -> None:
        line, self._held = "".join([*self._held, end]), []
        if text := await guarded(self._guardrail, line) + newline:
            self._passed.append(text)
            await self._show(text)
