"""A team's `on_input` and `on_output`."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import TypeAlias

from kernel_app.errors import AgentError, KernelAppError
from kernel_app.messages import Opaque, Reasoning
from kernel_app.models.request import ModelReply, OnText, ignore
from kernel_app.values import well_formed

Guardrail: TypeAlias = Callable[[str], str | Awaitable[str]]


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


async def with_guarded_reasoning(guardrail: Guardrail, reply: ModelReply) -> ModelReply:
    """A thought that is changed loses its opaque data, which signs or repeats the old words, and so is never sent."""
    parts = list(reply.parts)
    for index, part in enumerate(parts):
        if isinstance(part, Reasoning) and (text := await Lines(guardrail).finish(part.text)) != part.text:
            parts[index] = Reasoning(text, opaque=Opaque("guardrail", {}))
    return replace(reply, parts=tuple(parts))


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
