"""Calls that a model wrote as its reply's text, in place of making them."""

import json
import re
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from typing import Any

from kernel_app.agents.chat.transfer import TRANSFER
from kernel_app.messages import Call
from kernel_app.models.request import OnText
from kernel_app.tools.toolbox import Toolbox
from kernel_app.values import as_text

_TAG = re.compile(r"<\|?(?:tool_call|tools|function_call|python_tag)\|?>|\[TOOL_CALLS\]|<function=")
_BETWEEN = re.compile(rf"(?:[\s,;]|```\w*|</\w+>|{_TAG.pattern})*+")
_NAMED = re.compile(r"([\w.-]+)(?:\[ARGS\]|>|\s)*+(?=\{)")
_JSON = re.compile(r"""(?:```\w*\s*)?(?:\[\s*)?\{\s*"(?:name|function|type|id|tool|arguments|parameters)"\s*:""")
_INVOKED = re.compile(
    r"(?:^|(?<=[.!:。]))[\s`\[]*(?:\w+\n)?(?:print\()?(?:default_api\.)?([\w.-]+)\(.*\)[\s`\]]*\Z", re.MULTILINE
)
_WRAPPERS = "python|json|tool_code|tool_call|print|default_api|functions?|name"
_TRANSFER = re.compile(
    rf"""(?:\W|{_WRAPPERS})*+{TRANSFER}
    (?:\W|arguments|parameters)*?(?:agent_name\W*?[=:]|\()\s*(?:"([^"\n]+)"|'([^'\n]+)'|([^\s"'()=]+)\s*\))
    (?:\W|tool_call)*+\Z""",
    re.VERBOSE,
)
_OPENING = re.compile(r"\s*(?:[<\[{`]|(?:print\(|default_api\.|functions\.))")
_PROBE, _TAIL = 160, 400


@dataclass(frozen=True, slots=True)
class Written:
    """With no `calls`, the reply only seems meant as one, so the model has to be asked."""

    prose: str
    calls: tuple[Call, ...] = ()


def written_calls(text: str, toolbox: Toolbox) -> Written | None:
    """A call counts if it is the whole reply, or ends it under a tag. After prose, it may be only an example."""
    if not toolbox.specs:
        return None
    if (tag := _TAG.search(text)) and not text[: tag.start()].endswith("`"):
        calls = _calls_from(text, tag.start())
        if calls or not text[: tag.start()].strip():
            return Written(text[: tag.start()].rstrip(), calls) if calls else _transfer_in(text, toolbox) or Written("")
        if any(spec.name in text[tag.end() :] for spec in toolbox.specs):
            return _transfer_in(text, toolbox) or Written(text)
    if start := _JSON.search(text):
        calls = _calls_from(text, start.start())
        if calls and all(toolbox.find(call.name) for call in calls):
            return Written(text) if text[: start.start()].strip() else Written("", calls)
    invoked = _INVOKED.search(text[-_TAIL:]) if text.rstrip("`] \n").endswith(")") else None
    return _transfer_in(text, toolbox) or (Written(text) if invoked and toolbox.find(invoked[1]) else None)


def _transfer_in(text: str, toolbox: Toolbox) -> Written | None:
    """A transfer has no effect but to ask another agent, so it is taken however it is written."""
    start = max(0, len(text) - _TAIL)
    if TRANSFER not in text[start:] or not toolbox.find(TRANSFER):
        return None
    for edge in re.finditer(r"\A|[.!:。！\n]", text[start:]):
        if match := _TRANSFER.match(text, start + edge.end()):
            call = Call("", TRANSFER, as_text({"agent_name": match[1] or match[2] or match[3]}))
            return Written(text[: match.start()].rstrip(), (call,))
    return None


def _calls_from(text: str, start: int) -> tuple[Call, ...]:
    """The calls that make up all the rest of the text, or else none."""
    calls: list[Call] = []
    try:
        while (start := _BETWEEN.match(text, start).end()) < len(text):  # type: ignore[union-attr]
            named = _NAMED.match(text, start)
            value, start = json.JSONDecoder().raw_decode(text, named.end() if named else start)
            calls += _calls_in({"name": named[1], "arguments": value} if named else value)
    except (ValueError, RecursionError):
        return ()
    return tuple(calls)


def _calls_in(value: Any) -> Iterator[Call]:
    for item in value if isinstance(value, list) else [value]:
        call = item["function"] if isinstance(item, dict) and isinstance(item.get("function"), dict) else item
        match call:
            case {"name": str(name), "arguments": given} | {"name": str(name), "parameters": given} if (
                "description" not in call
            ):
                yield Call("", name, as_text(given))
            case _:
                raise ValueError


def may_be_call(text: str, toolbox: Toolbox) -> bool:
    """Whether a reply that begins like this could still turn out to be nothing but a call."""
    start = text[:_PROBE].lstrip()
    if _OPENING.match(start):
        named = (spec.name.rpartition("-")[2] in start for spec in toolbox.specs)
        return len(text) < _PROBE or bool(_TAG.match(start)) or any(named)
    name, bracket, _ = start.partition("(")
    return " " not in name and any(
        it == name if bracket else it.startswith(name)
        for it in ("print", "default_api", *(it.name for it in toolbox.specs))
    )


class Gate:
    """Holds the start of a reply back while it is blank, or may be a written call."""

    def __init__(self, show: OnText, toolbox: Toolbox) -> None:
        self._show, self._toolbox = show, toolbox
        self._held: str | None = ""

    def __call__(self, text: str) -> Awaitable[None]:
        return self._show(text) if self._held is None else self._hold(self._held + text)

    async def _hold(self, held: str) -> None:
        self._held = held
        if not (held.isspace() or (self._toolbox.specs and may_be_call(held, self._toolbox))):
            await self.open()

    async def open(self) -> None:
        held, self._held = self._held, None
        if held and not held.isspace():
            await self._show(held)

    def reset(self) -> None:
        self._held = ""
