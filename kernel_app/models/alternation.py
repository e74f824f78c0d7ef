"""The message order that the strictest chat templates demand."""

import re
from collections.abc import Sequence

from kernel_app.messages import Message

_OUT_OF_TURN = re.compile("s|uu|aa|tu")
_GO_ON = Message("user", "Continue.")
_STOPPED = Message("assistant", "(My turn ended here.)")


def alternating(messages: Sequence[Message]) -> list[Message]:
    """One leading system message, then user and assistant by turns, ending where the model is to speak.

    A later request repeats an earlier one and adds to it, so a server's prompt cache stays valid.
    """
    roles = "".join([message.role[0] for message in messages]).removeprefix("s")
    if roles[:1] == "u" and roles[-1] != "a" and not _OUT_OF_TURN.search(roles):
        return list(messages)  # Nearly always.
    system: list[str] = []
    ordered: list[Message] = []
    heard: list[Message] = []
    last = "assistant"
    for message in messages:
        role = message.role
        if role == "system":
            system.append(message.text)
            continue
        if role == "user":
            if last == "tool":
                ordered.append(_STOPPED)
            heard.append(message)
        else:
            if heard:
                ordered.append(_joined(heard))
                heard = []
            elif role == last == "assistant":
                ordered.append(_GO_ON)
            ordered.append(message)
        last = role
    if last != "tool":
        ordered.append(_joined(heard) if heard else _GO_ON)
    return [Message("system", "\n\n".join(system)), *ordered] if system else ordered


def _joined(heard: list[Message]) -> Message:
    if len(heard) == 1:
        return heard[0]
    images = tuple(url for message in heard for url in message.images)
    files = [file for message in heard for file in message.files]
    return Message("user", "\n\n".join([message.text for message in heard]), images=images, parts=files)
