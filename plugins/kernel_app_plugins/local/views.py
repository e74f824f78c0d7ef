"""Two views of a conversation for a small model whose chat template knows nothing of tools.

It calls well when it sees only requests and calls, and answers well when it sees only results and the question.
Given both at once, it repeats calls and invents results.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from kernel_app import Call, Message, ToolSpec
from kernel_app_plugins.local.results import readable

_CALLING = """\
You are an expert in composing functions. Given a question and a set of functions, make the calls that achieve its \
purpose. If none of the functions can be used, point it out and refuse to answer.

You have access to the following tools:
<tools>{tools}</tools>

The output must follow this format. If no function call is needed, make it an empty list.
{opening}[{{"name": "function_name", "arguments": {{"argument": "value"}}}}]"""
_ANSWERING = "{results}\n\n{request}\nAnswer from the result above, and leave no item out."


def split_turn(messages: Sequence[Message]) -> tuple[Sequence[Message], Sequence[Message]]:
    """What the agent has heard, and the calls and results of the turn that it is taking."""
    start = len(messages)
    while start and (messages[start - 1].calls or messages[start - 1].answers):
        start -= 1
    return messages[:start], messages[start:]


def for_calling(messages: Sequence[Message], tools: Sequence[ToolSpec], opening: str) -> list[Message]:
    """The tools, the instructions, the requests and the calls that they led to; results of this turn only."""
    listed = [{"name": it.name, "description": it.description, "parameters": _parameters(it)} for it in tools]
    view = [Message("system", _CALLING.format(tools=_dumps(listed), opening=opening))]
    heard, _ = split_turn(messages)
    for index, message in enumerate(messages):
        if message.calls:
            view.append(Message("assistant", f"{opening}[{', '.join(map(_written, message.calls))}]"))
        elif message.answers and index >= len(heard):
            view.append(Message("user", f"<tool_response>{readable(message.text)}</tool_response>"))
        elif not message.answers and not (message.role == "assistant" and index and messages[index - 1].answers):
            view.append(message)
    return view


def for_answering(messages: Sequence[Message]) -> list[Message]:
    """The conversation without calls. Fresh results come as plain lines, and displace all before the request."""
    heard, turn = split_turn(messages)
    said = [message for message in heard if not (message.calls or message.answers)]
    results = [f"{_heading(it.answers)}\n{readable(it.text)}" for it in turn if it.answers]
    if not results:
        return said
    asked = max((index for index, message in enumerate(said) if message.from_user), default=None)
    request, since = ("Continue.", []) if asked is None else (said[asked].text, said[asked + 1 :])
    question = Message("user", _ANSWERING.format(results="\n\n".join(results), request=request))
    return [
        *(message for message in said if message.role == "system"),
        *(it for it in since if it.role == "user"),
        question,
    ]


def _parameters(tool: ToolSpec) -> dict[str, Any]:
    """Only what the grammar does not enforce: on a CPU, every 30 tokens of prompt are a second of waiting."""
    return {name: _hint(schema) for name, schema in tool.parameters.get("properties", {}).items()}


def _hint(schema: Any) -> Any:
    if not isinstance(schema, Mapping) or schema.keys() & {"properties", "enum"}:
        return schema
    return schema.get("description") or schema.get("type", "")


def _heading(call: Call) -> str:
    """It ties "Friday" in the question to the date in the result."""
    return f"Result of {call.name.rpartition('-')[2]} ({', '.join(readable(call.arguments).splitlines())}):"


def _written(call: Call) -> str:
    return f'{{"name": {_dumps(call.name)}, "arguments": {call.arguments or "{}"}}}'


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=dict)
