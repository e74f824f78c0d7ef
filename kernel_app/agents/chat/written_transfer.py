"""A transfer that a model wrote as its whole reply, in place of making the call."""

import re

from kernel_app.agents.chat.transfer import TRANSFER
from kernel_app.messages import Call
from kernel_app.models.request import OnText
from kernel_app.values import as_text

_WRAPPERS = ("python", "json", "toolcode", "toolcall", "print", "defaultapi", "functions", "function", "name")
_NAME = TRANSFER.replace("_", "")
_OPENING = re.compile(rf"(?:{'|'.join(_WRAPPERS)})*+(.*)")
_WRITTEN = re.compile(
    rf"""(?:\W|python|json|tool_code|tool_call|print|default_api|functions?|name)*+{TRANSFER}
    (?:\W|arguments|parameters)*?(?:agent_name\W*?[=:]|\()\s*(?:"([^"\n]+)"|'([^'\n]+)'|([^\s"'()=]+)\s*\))
    (?:\W|tool_call)*+""",
    re.VERBOSE,
)
_LONGEST = 400


def written_transfer(text: str) -> Call | None:
    match = _WRITTEN.fullmatch(text) if len(text) <= _LONGEST else None
    return Call("", TRANSFER, as_text({"agent_name": match[1] or match[2] or match[3]})) if match else None


class Gate:
    """Holds a stream back for as long as it may yet turn out to be a written transfer."""

    def __init__(self, show: OnText) -> None:
        self._show = show
        self._held: str | None = ""

    async def __call__(self, text: str) -> None:
        if self._held is None:
            await self._show(text)
            return
        self._held += text
        if len(self._held) > _LONGEST or not _may_be_transfer(self._held):
            await self.open()

    async def open(self) -> None:
        held, self._held = self._held, None
        if held:
            await self._show(held)


def _may_be_transfer(text: str) -> bool:
    letters = re.sub(r"[\W_]", "", text)
    rest = _OPENING.sub(r"\1", letters)
    return rest.startswith(_NAME) or any(word.startswith(it) for word in (*_WRAPPERS, _NAME) for it in (rest, letters))
