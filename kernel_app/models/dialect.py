"""How one server departs from its protocol. We learn that from its refusals, as no list of servers stays true."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from itertools import compress, count, filterfalse
from operator import not_
from typing import Any

import orjson

from kernel_app.messages import Call, Message, Part, Result
from kernel_app.models.alternation import alternating
from kernel_app.models.request import ToolSpec
from kernel_app.values import digest

PLAIN_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
"""A call id that every provider but Mistral takes."""
_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")
_TOOLBOXES = 256
"""How many agents' functions are kept encoded."""


class Quirk(StrEnum):
    """Those that start with NO_ and name a field are for what we add of our own accord, never for a user's setting."""

    NO_STREAM = "stream"
    NO_STREAM_OPTIONS = "stream_options"
    NO_TEMPERATURE = "temperature"
    NO_INCLUDE = "include"
    NO_FORMAT = "response_format"
    NO_REQUIRED = "tool_choice=required"
    NO_NONE = "tool_choice=none"
    NO_REASONING = "takes no reasoning back"
    STALE_REASONING = "cannot verify this conversation's reasoning"
    NEEDS_REASONING = "demands reasoning with every reply"
    NEEDS_SIGNATURE = "demands a signature with every call"
    SHORT_IDS = "takes only ids of nine characters"
    MAX_COMPLETION_TOKENS = "has another name for max_tokens"
    RESPONSES = "takes functions only on the Responses API"


_MISSING = r"(?!.*(not permitted|unsupported|unknown|unrecogni))(?=.*(missing|requir|must be (passed|provided|sent)))"
"""A demand for a field. A refusal of one may quote its value, which can hold any word."""
_SIGNS = {
    Quirk.RESPONSES: r"/responses\b|responses (api|endpoint)",
    Quirk.MAX_COMPLETION_TOKENS: r"max_completion_tokens",
    Quirk.NO_STREAM_OPTIONS: r"stream_options|include_usage",
    Quirk.NO_TEMPERATURE: r"temperature",
    Quirk.NO_INCLUDE: r"['\"`]include\b|encrypted content is not supported",
    Quirk.NO_REQUIRED: r"tool.?choice|forced tool",
    Quirk.NO_NONE: r"tool.?choice",
    Quirk.SHORT_IDS: r"call.?id.*(\b9\b|nine)",
    Quirk.NEEDS_SIGNATURE: rf"^{_MISSING}.*thought.?signature",
    Quirk.NEEDS_REASONING: rf"^{_MISSING}.*reasoning_content",
    Quirk.STALE_REASONING: r"encrypted.content|(of type|its required) 'reasoning'|signature is (not |in)valid"
    r"|(invalid|corrupted) (thought |`)?signature",
    Quirk.NO_REASONING: rf"^(?!{_MISSING}).*(reasoning_(content|details)|[.'\"`]reasoning['\"`:]|extra_content"
    r"|thought_signature|thinking_blocks|provider_specific_fields)",
    Quirk.NO_FORMAT: r"response_format|text\.format|json_schema",
    Quirk.NO_STREAM: r"['\"`]stream['\"`]|to stream|streaming is not",
}


@dataclass(frozen=True)
class Dialect:
    """One model at one server. `provider` marks the opaque data that it gives."""

    model: str
    provider: str = ""
    quirks: frozenset[Quirk] = frozenset()
    _tools: dict[int, tuple[object, orjson.Fragment]] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def takes_reasoning(self) -> bool:
        return Quirk.NO_REASONING not in self.quirks and Quirk.STALE_REASONING not in self.quirks

    def tool_choice(self, wanted: str) -> str:
        """The run enforces `required` and `none` itself, so `auto` will do where they are refused."""
        return "auto" if f"tool_choice={wanted}" in self.quirks else wanted

    def with_usable_ids(self, messages: list[Message], conversation: Sequence[Message]) -> list[Message]:
        """With new call ids where the server would refuse the old. They are the same in every request."""
        given = [call.id for it in messages for call in ((it.answers,) if it.answers else it.calls)]
        if Quirk.SHORT_IDS in self.quirks:
            ids = {id: digest(id)[:9] for id in filterfalse(_SHORT_ID.fullmatch, given)}
        elif ids := {id: f"call_{digest(id)}" for id in filterfalse(PLAIN_ID.fullmatch, given)}:
            own = {call.id for it in conversation for call in it.calls if call.data_for(self.provider) is not None}
            ids = {id: new for id, new in ids.items() if id not in own}
        if not ids:
            return messages
        return [replace(it, parts=tuple(_renamed(part, ids) for part in it.parts)) for it in messages]

    def encoded_messages(
        self, messages: Sequence[Message], write: Callable[[Message, "Dialect"], list[dict[str, Any]]]
    ) -> orjson.Fragment:
        """The conversation as a JSON array. Each message is encoded once, for all the requests that repeat it."""
        key, messages = self._key, alternating(messages)
        encoded = [it.encoded.get(key) for it in messages]
        new = [*compress(count(), map(not_, encoded))]
        for at, usable in zip(new, self.with_usable_ids([messages[at] for at in new], messages), strict=True):
            encoded[at] = messages[at].encoded[key] = orjson.dumps(write(usable, self), default=dict)[1:-1]
        return orjson.Fragment(b"[%b]" % b",".join(filter(None, encoded)))

    def encoded_tools(self, tools: Sequence[ToolSpec], write: Callable[[ToolSpec], dict[str, Any]]) -> orjson.Fragment:
        """The same for functions. Only a tuple is known not to have changed since the last request."""
        if known := self._tools.get(id(tools)):
            return known[1]
        encoded = orjson.Fragment(orjson.dumps([*map(write, tools)], default=dict))
        if type(tools) is tuple:
            if len(self._tools) >= _TOOLBOXES:
                self._tools.clear()
            self._tools[id(tools)] = tools, encoded
        return encoded

    @cached_property
    def _key(self) -> str:
        return f"{self.provider} {sorted(self.quirks)}"


def _renamed(part: Part, ids: dict[str, str]) -> Part:
    if type(part) is Result:
        return Result(replace(part.call, id=ids.get(part.call.id, part.call.id)))
    return replace(part, id=ids[part.id]) if type(part) is Call and part.id in ids else part


def quirks_by_name(model: str) -> frozenset[Quirk]:
    """Those that do no harm where the guess is wrong. Mistral's tokenizer demands its ids on any server."""
    return frozenset([Quirk.SHORT_IDS] if re.search(r"(?i)(s|x)tral", model) else [])


def suspects(status: int | None, said: str) -> Iterator[Quirk]:
    """The quirks that a refusal may be a sign of, the likeliest first."""
    if status in (400, 404, 422, 500, 501):
        yield from (quirk for quirk, sign in _SIGNS.items() if re.search(sign, said[:4000], re.I))
    if status in (400, 422, 501):
        yield Quirk.NO_FORMAT  # Servers word their refusal of a schema in too many ways to list.
