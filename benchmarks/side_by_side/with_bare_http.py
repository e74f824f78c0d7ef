"""No framework: aiohttp and the standard `json`, as a floor for the others."""

import json
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

import aiohttp

from side_by_side import work

_TOOLS = {tool.__name__: tool for tool in work.tools()}
_PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["city", "days"],
}
_OFFER = [
    {"type": "function", "function": {"name": name, "description": tool.__doc__, "parameters": _PARAMETERS}}
    for name, tool in _TOOLS.items()
]
_SYSTEM = {"role": "system", "content": work.INSTRUCTIONS}


def assistant(url: str, crowded: bool = False, model: str = work.ASSISTANT) -> Callable[[], work.Say]:
    http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

    async def say(messages: list[Any], text: str) -> str:
        messages.append({"role": "user", "content": text})
        while True:
            body = {"model": model, "messages": messages, "tools": _OFFER}
            async with http.post(f"{url}/chat/completions", json=body) as response:
                messages.append(reply := (await response.json())["choices"][0]["message"])
            if "tool_calls" not in reply:
                return str(reply["content"])
            for call in reply["tool_calls"]:
                result = await _TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    return lambda: partial(say, [_SYSTEM])


def talker(url: str) -> work.Stream:
    http = aiohttp.ClientSession()

    async def stream(text: str) -> AsyncIterator[str]:
        messages = [_SYSTEM, {"role": "user", "content": text}]
        body = {"model": work.TALKER, "messages": messages, "tools": _OFFER, "stream": True}
        async with http.post(f"{url}/chat/completions", json=body) as response:
            async for line in response.content:
                if line.startswith(b"data: {") and (choices := json.loads(line[6:])["choices"]):
                    yield choices[0]["delta"].get("content", "")

    return stream
