"""Other agents' words reach a model as `[Name] said: ...`, and a small one may start its own lines that way."""

from collections.abc import Sequence
from dataclasses import replace

from kernel_app import Message, ModelReply, OnText


def label_of(message: Message) -> str:
    return f"[{message.name}] said: "


def is_labelled(message: Message) -> bool:
    return message.role == "user" and message.text.startswith(label_of(message))


class Unlabelled:
    """Passes a streamed reply on without such labels, whole or cut to `[Name] `. What may be one is held back."""

    def __init__(self, messages: Sequence[Message], on_text: OnText | None) -> None:
        named = [it for it in messages if it.role == "user" and it.name]
        self._labels = [*{label_of(it) for it in named}, *{f"[{it.name}] " for it in named}]
        self._on_text, self._text, self._passed = on_text, "", 0

    async def __call__(self, text: str) -> None:
        self._text += text
        line = self._text.rpartition("\n")[2]
        undecided = any(label.startswith(line) for label in self._labels)
        await self._pass(self._text.removesuffix(line) if undecided else self._text)

    async def finish(self, reply: ModelReply) -> ModelReply:
        await self._pass(self._text)
        own = self._own(reply.text)
        return reply if own == reply.text else replace(reply, text=own)

    def _own(self, text: str) -> str:
        return "\n".join(
            line.removeprefix(next(filter(line.startswith, self._labels), "")) for line in text.split("\n")
        )

    async def _pass(self, text: str) -> None:
        fresh = self._own(text)[self._passed :]
        self._passed += len(fresh)
        if fresh and self._on_text:
            await self._on_text(fresh)
