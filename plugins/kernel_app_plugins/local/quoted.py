"""Optional arguments that only the user can give. A small model fills them in: a haircut is at the "Salon".

A parameter asks for this with `"x-quoted": true` in its schema.
"""

import json
import re
from dataclasses import replace

from kernel_app import Call, ModelReply, ModelRequest, folded
from kernel_app_plugins.dates.words import normalized

_TIME = re.compile(r"(?<!\d)(\d\d?):\d\d")
_WORD = re.compile(r"[\d:]+|[^\W\d]{1,20}")
_LENGTH = re.compile(
    r"hour|(\b|\d)(h|hrs?|mins?|minutes?)\b|\b(until|till|ends?|noon|midnight|longer|shorter)\b|小[時时]|分[鐘钟間]|時間|まで",
    re.IGNORECASE,
)


def without_inventions(reply: ModelReply, request: ModelRequest) -> ModelReply:
    """The reply, less each marked argument with a word that is nowhere in the conversation."""
    marked = {tool.name: set(tool.quoted) - set(tool.parameters.get("required", ())) for tool in request.tools}
    if not any(marked.get(call.name) for call in reply.calls):
        return reply
    said = folded("\n".join(message.text for message in request.messages))

    def was_said(value: object) -> bool:
        if time := _TIME.search(str(value)):
            return _may_follow(int(time[1]), [it.text for it in request.messages if it.from_user])
        return all(word in said for word in re.findall(r"\w+", folded(str(value))))

    def checked(call: Call) -> Call:
        given = json.loads(call.arguments)
        kept = {name: it for name, it in given.items() if name not in marked.get(call.name, ()) or was_said(it)}
        return replace(call, arguments=json.dumps(kept, ensure_ascii=False))

    return replace(reply, calls=tuple(map(checked, reply.calls)))


def _may_follow(hour: int, requests: list[str]) -> bool:
    """A time is seldom copied letter for letter. It stands if the user gave its hour, or a length or an end."""
    text = "\n".join(requests)
    in_digits = " ".join(normalized(word) if word.isalpha() else word for word in set(_WORD.findall(text)))
    numbers = {int(it) % 12 for it in re.findall(r"(?<![\d:])\d\d?(?!\d)", in_digits)}
    return hour % 12 in numbers or bool(_LENGTH.search(text))
