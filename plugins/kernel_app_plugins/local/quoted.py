"""Optional arguments that only the user can give. A small model fills them in: a haircut is at the "Salon".

A parameter asks for this with `"x-quoted": true` in its schema.
"""

import json
import re
from dataclasses import replace
from unicodedata import normalize

from kernel_app import Call, ModelReply, ModelRequest


def without_inventions(reply: ModelReply, request: ModelRequest) -> ModelReply:
    """The reply, less each marked argument with a word that is nowhere in the conversation."""
    marked = {tool.name: set(tool.quoted) - set(tool.parameters.get("required", ())) for tool in request.tools}
    if not any(marked.get(call.name) for call in reply.calls):
        return reply
    said = _plain("\n".join(message.text for message in request.messages))

    def was_said(value: object) -> bool:
        return all(word in said for word in re.findall(r"\w+", _plain(str(value))))

    def checked(call: Call) -> Call:
        given = json.loads(call.arguments)
        kept = {name: it for name, it in given.items() if name not in marked.get(call.name, ()) or was_said(it)}
        return replace(call, arguments=json.dumps(kept, ensure_ascii=False))

    return replace(reply, calls=tuple(map(checked, reply.calls)))


def _plain(text: str) -> str:
    return normalize("NFKC", text).casefold()
