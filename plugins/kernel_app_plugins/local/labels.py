"""Other agents' words reach a model as `[Name] said: ...`, and a small one may start its own reply that way."""

from collections.abc import Sequence
from dataclasses import replace

from kernel_app import Message, ModelReply, OnText


def label_of(message: Message) -> str:
    return f"[{message.name}] said: "


class Unlabelled:
    """Passes a streamed reply on without such a label. What may be the start of one is held back."""

    def __init__(self, messages: Sequence[Message], on_text: OnText | None) -> None:
        self._labels = {label_of(it) for it in messages if it.role == "user" and it.name}
        self._on_text, self._text, self._passed = on_text, "", 0

    async def __call__(self, text: str) -> None:
        self._text += text
        if not any(label.startswith(self._text) for label in self._labels):
            await self._pass()

    async def finish(self, reply: ModelReply) -> ModelReply:
        await self._pass()
        own = self._own(reply.text)
        return reply if own == reply.text else replace(reply, text=own)

    def _own(self, text: str) -> str:
        return next((text.removeprefix(label) for label in self._labels if text.startswith(label)), text)

    async def _pass(self) -> None:
        fresh = self._own(self._text)[self._passed :]
        self._passed += len(fresh)
        if fresh and self._on_text:
            await self._on_text(fresh)
