"""What a server answers, as a function's result."""

import json
from base64 import b64decode
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from mcp import types

from kernel_app import File, Secrets, ToolError
from kernel_app_plugins.credentials import file_without_keys


def tool_result(answer: dict[str, Any], secrets: Secrets) -> Any:
    """The text, the structured content unless the text says the same, and any files."""
    blocks, data = [_read(it, secrets) for it in answer.get("content") or ()], answer.get("structuredContent")
    texts, files = [it for it in blocks if isinstance(it, str)], [it for it in blocks if isinstance(it, File)]
    only_data = not any(texts)
    if data is not None and not _repeats(texts, data):
        texts.append(json.dumps(data, ensure_ascii=False))
    text = "\n".join(filter(None, texts))
    if answer.get("isError"):
        raise ToolError(secrets.hide(text)[:2000] or "The tool failed.")
    text = secrets.hide_keys(text)
    value = _parsed(text) if only_data else text
    parts = [value, *files] if text or not files else files
    return parts if len(parts) > 1 else parts[0]


def resource_result(answer: dict[str, Any], secrets: Secrets) -> Any:
    blocks = [{"type": "resource", "resource": it} for it in answer.get("contents") or ()]
    return tool_result({"content": [*answer.get("content", ()), *blocks]}, secrets)


def _repeats(texts: list[str], data: Any) -> bool:
    """Servers also write the data as text. Python's wrap a plain value in `result`, and write a list item by item."""
    value = data["result"] if isinstance(data, dict) and list(data) == ["result"] else data
    forms = texts, [_parsed(it) for it in texts]
    return bool(texts) and any(value == form or value in form or data in form for form in forms)


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def _read(block: Any, secrets: Secrets) -> str | File:
    """The call has taken effect, so a block that cannot be read must not make it look failed."""
    with suppress(ValueError):
        match types.CallToolResult(content=[block]).content[0]:
            case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
                return text
            case types.ResourceLink(name=name, uri=uri):
                return f"{name}: {uri}"
            case types.EmbeddedResource(resource=types.BlobResourceContents(uri=uri, blob=data, mimeType=kind)):
                name = unquote(uri.path or uri.host or "")
                return file_without_keys(name, b64decode(data + "=="), kind or "", secrets)
            case types.ImageContent(data=data, mimeType=kind) | types.AudioContent(data=data, mimeType=kind):
                return File("", b64decode(data + "=="), kind)
    return json.dumps(block, ensure_ascii=False)
