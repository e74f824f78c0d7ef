"""A small model wants to call whatever is on offer, so an expert hands back the question that it was just given."""

from dataclasses import replace

from kernel_app import ModelRequest, request_index

TRANSFER = "transfer_to_agent"


def without_bounce(request: ModelRequest) -> ModelRequest:
    """Only an agent that kept the floor from the last request may hand this one back, and only once."""
    tools = [it for it in request.tools if not it.hands_back]
    if len(tools) == len(request.tools) or request.tool_choice == "required":
        return request
    messages = request.messages
    latest = request_index(messages)
    kept_floor = latest > 0 and messages[latest - 1].role == "assistant"
    handed_back = any(call.name == TRANSFER for message in messages[latest:] for call in message.calls)
    return request if kept_floor and not handed_back else replace(request, tools=tools)
