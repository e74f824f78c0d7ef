"""How one server departs from its protocol. We learn that from its refusals, as no list of servers stays true."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property, lru_cache

from kernel_app.messages import Call, Message, Part, Result
from kernel_app.values import digest

PLAIN_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
"""A call id that every provider but Mistral takes."""
_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")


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

    @cached_property
    def takes_reasoning(self) -> bool:
        return Quirk.NO_REASONING not in self.quirks and Quirk.STALE_REASONING not in self.quirks

    def tool_choice(self, wanted: str) -> str:
        """The run enforces `required` and `none` itself, so `auto` will do where they are refused."""
        return "auto" if f"tool_choice={wanted}" in self.quirks else wanted

    def with_usable_ids(self, messages: list[Message]) -> list[Message]:
        """With new call ids where the server would refuse the old. They are the same in every request."""
        calls = [call for message in messages if message.calls for call in message.calls]
        if Quirk.SHORT_IDS in self.quirks:
            ids = {it.id: digest(it.id)[:9] for it in calls if not _SHORT_ID.fullmatch(it.id)}
        else:
            odd = [it for it in calls if not _is_plain(it.id) and it.data_for(self.provider) is None]
            ids = {it.id: f"call_{digest(it.id)}" for it in odd}
        if not ids:
            return messages
        return [replace(it, parts=tuple(_renamed(part, ids) for part in it.parts)) for it in messages]


_is_plain = lru_cache(4096)(PLAIN_ID.fullmatch)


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
