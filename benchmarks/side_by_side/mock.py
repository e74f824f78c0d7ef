"""A loopback server that plays a model on both OpenAI protocols: `python -m side_by_side.mock` prints its address."""

import asyncio
import re
import socket
import time
from itertools import chain
from typing import Any

import orjson
from aiohttp import web

from kernel_app.testing.responses import ResponseWriter, as_chat
from side_by_side import routes, work

Json = dict[str, Any]
_USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
_HEAD = {"id": "mock", "created": 1, "model": "mock"}
_LABELS: dict[str, str] = {}
"""The agent of each request that will be routed, by its letters. The longest request comes first."""


class Mock:
    def __init__(self) -> None:
        self.latency, self.calls, self.first, self.serial = 0.0, 0, 0.0, 0
        self.long = _events({"content": "word " * work.CHUNKS})

    async def reset(self, request: web.Request) -> web.Response:
        """Sets the latency. Answers with the calls since the last reset, and when the first of them came."""
        seen = {"calls": self.calls, "first": self.first}
        self.latency, self.calls, self.first = float(request.query["latency"]), 0, 0.0
        return web.json_response(seen)

    async def label(self, request: web.Request) -> web.Response:
        labels = {routes.letters(text): name for text, name in (await request.json()).items()}
        _LABELS.clear()
        _LABELS.update(sorted(labels.items(), key=lambda label: -len(label[0])))
        return web.json_response({})

    async def complete(self, request: web.Request) -> web.StreamResponse:
        self.calls, self.first, self.serial = self.calls + 1, self.first or time.time(), self.serial + 1
        call_id, body = f"call_{self.serial}", orjson.loads(await request.read())
        await asyncio.sleep(self.latency)
        if body["model"] == work.RESPONDER:
            return _response(body, _message(as_chat(body), call_id), self.serial)
        if body["model"] == work.TALKER:
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await response.prepare(request)
            for event in self.long:
                await response.write(event)
            return response
        message = _message(body, call_id)
        if body.get("stream"):
            return web.Response(body=b"".join(_events(message)), content_type="text/event-stream")
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": _finish(message)}
        whole = {**_HEAD, "object": "chat.completion", "choices": [choice], "usage": _USAGE}
        return web.Response(body=orjson.dumps(whole), content_type="application/json")


def _message(body: Json, call_id: str) -> Json:
    tools = [tool["function"]["name"] for tool in body.get("tools") or ()]
    if body["model"] in (work.ASSISTANT, work.RESPONDER):
        said = [message for message in body["messages"] if message["role"] not in ("system", "developer")]
        if said[-1]["role"] != "tool" and tools[0].endswith("Search"):
            return _call(call_id, tools[0], {"query": "forecast Oslo"})
        if said[-1]["role"] != "tool":
            return _call(call_id, next(it for it in tools if it.endswith("lookup_3")), {"city": "Oslo", "days": 3})
        result = re.search(r"sun in \w+ for \d+ days", str(said[-1]["content"]))
        return {"content": work.answer(len(said), result[0] if result else "no result")}
    text = orjson.dumps(body).decode()
    turn = max(map(int, re.findall(r"\[turn (\d+)\]", text)), default=0)
    if body["model"] == work.SPEAKER:
        return {"content": work.speech(turn + 1, re.findall(r"You speak as (\w+)", text)[0])}
    name = _next_speaker(text, turn)
    if body["model"] == work.JUDGE:
        return {"content": "yes" if name == work.DONE else "no"}
    return _decision(name, tools, str(body.get("response_format")), call_id)


def _next_speaker(text: str, turn: int) -> str:
    if work.BRIEF in text:
        return work.DONE if turn >= work.TURNS else list(work.STUDIO)[turn % 2]
    if named := re.search(r"Ask (Member\d+)", text):
        return named[1]
    letters = routes.letters(text)
    return work.DONE if turn else next(name for request, name in _LABELS.items() if request in letters)


def _decision(name: str, tools: list[str], schema: str, call_id: str) -> Json:
    """The same decision in whichever form the framework asks for."""
    if "transfer_to_agent" in tools:
        return _call(call_id, "transfer_to_agent", {"agent_name": name})
    if handoff := next((tool for tool in tools if tool.endswith(name.lower())), None):
        return _call(call_id, handoff, {})
    if "terminate" in schema:
        done = name == work.DONE
        fields = {"terminate": done, "reason": "", "next_speaker": None if done else name, "final_message": None}
        return {"content": orjson.dumps(fields).decode()}
    if tools:
        return _call(call_id, tools[0], {"choice": name})
    return {"content": orjson.dumps({"choice": name}).decode() if "choice" in schema else name}


def _call(call_id: str, name: str, arguments: Json) -> Json:
    function = {"name": name, "arguments": orjson.dumps(arguments).decode()}
    return {"content": None, "tool_calls": [{"index": 0, "id": call_id, "type": "function", "function": function}]}


def _finish(message: Json) -> str:
    return "tool_calls" if "tool_calls" in message else "stop"


def _deltas(message: Json) -> list[Json]:
    return [{"content": word} for word in re.findall(r"\S+\s*", message["content"] or "")] or [message]


def _response(body: Json, message: Json, serial: int) -> web.Response:
    writer = ResponseWriter(serial)
    if not body.get("stream"):
        return web.Response(body=orjson.dumps(writer.whole([message], "stop")), content_type="application/json")
    events = chain(writer.start(), *map(writer.write, _deltas(message)), writer.end("stop"))
    lines = (b"event: %b\ndata: %b\n\n" % (it["type"].encode(), orjson.dumps(it)) for it in events)
    return web.Response(body=b"".join(lines), content_type="text/event-stream")


def _events(message: Json) -> list[bytes]:
    deltas = _deltas(message)
    deltas[0] = {"role": "assistant", **deltas[0]}
    chunks: list[Json] = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": _finish(message)}]})
    chunks.append({"choices": [], "usage": _USAGE})
    lines = [orjson.dumps({**_HEAD, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
    return [b"data: %b\n\n" % line for line in (*lines, b"[DONE]")]


if __name__ == "__main__":
    mock, app = Mock(), web.Application(client_max_size=2**28)
    app.add_routes([web.post("/v1/{api:chat/completions|responses}", mock.complete), web.post("/v1/reset", mock.reset)])
    app.add_routes([web.post("/v1/label", mock.label)])
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", flush=True)
    web.run_app(app, sock=listener, backlog=4096, print=None, access_log=None, handler_cancellation=True)
