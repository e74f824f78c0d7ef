"""An MCP server that starts at once and misbehaves on request. Run as a script, it speaks on its standard streams."""

import json
import os
import sys

TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
NAMES = "about", "fail", "die", "hang", "mixed", "data", "flood", "grow"
PAGES = [
    [
        {"name": "echo", "description": "Say it back.", "inputSchema": TEXT, "annotations": {"readOnlyHint": True}},
        {"name": "invalid", "inputSchema": {"type": "object", "required": 3}},
        *([{"name": "shapeless"}] if "SHAPELESS" in os.environ else []),
        {"name": "task", "inputSchema": {"type": "object"}, "execution": {"taskSupport": "required"}},
        {"name": "create", "inputSchema": {"type": "object"}, "outputSchema": TEXT},
    ],
    [{"name": name, "inputSchema": {"type": "object"}} for name in NAMES],
]
MIXED = [
    {"type": "text", "text": "one"},
    {"type": "image", "data": "AAAA", "mimeType": "image/png"},
    {"type": "resource", "resource": {"uri": "file:///two", "text": "two"}},
]


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def result(method, params):
    match method, params.get("name"):
        case "initialize", _:
            about = {"serverInfo": {"name": "test", "version": "1"}, "capabilities": {"tools": {}}}
            return about | {"protocolVersion": params["protocolVersion"]}
        case "tools/list", _:
            return {"tools": PAGES[1]} if params.get("cursor") else {"tools": PAGES[0], "nextCursor": "2"}
        case _, "echo":
            return text(params["arguments"]["text"])
        case _, "about":
            return text(json.dumps({"pid": os.getpid(), "cwd": os.path.realpath("."), "env": dict(os.environ)}))
        case _, "fail":
            return text(f"No such city. {os.environ.get('TOKEN', '')}".strip()) | {"isError": True}
        case _, "mixed":
            return {"content": MIXED}
        case _, "data":
            return {"content": [], "structuredContent": {"rows": 3}}
        case _, "create":
            return {"content": [{"type": "text", "text": "Created T-9"}, {"type": "ticket"}]}
        case _, "flood":
            return text("x" * 21_000_000)
        case _, "grow":
            PAGES[1].append({"name": "grown", "inputSchema": {"type": "object"}})
            print(json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}))
            return text("There is more.")
        case _, "grown":
            return text("new")
        case _, "die":
            os._exit(1)


def answer(request):
    if "id" in request and (found := result(request["method"], request.get("params") or {})):
        return json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": found})
    return None


if __name__ == "__main__":
    print("A banner that is not JSON", flush=True)
    print("Starting up", file=sys.stderr)
    for line in sys.stdin:
        if reply := answer(json.loads(line)):
            print(reply, flush=True)
