"""A small model answers thanks in Chinese with thanks. Told of that in its instructions, it brings it up unasked."""

import re
from dataclasses import replace

from kernel_app import Message, ModelRequest

_THANKS = re.compile(r"[^?？ぁ-ヿ]{0,10}(謝[謝你您啦了]|[多感]謝|辛苦了)[^?？ぁ-ヿ]{0,4}")
_HINT = "（如果這只是道謝，請回答不客氣。）"


def with_thanks_noted(request: ModelRequest) -> ModelRequest:
    """The request, with a hint after a short last message that may be nothing but thanks."""
    last = request.messages[-1]
    in_prose = request.tool_choice != "required" and not request.choices and request.schema is None
    if not (in_prose and request.purpose == "reply" and last.from_user and _THANKS.fullmatch(last.text)):
        return request
    return replace(request, messages=[*request.messages[:-1], Message("user", last.text + _HINT)])
