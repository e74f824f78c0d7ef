"""What a server answers, as a function's result."""

import json
from contextlib import suppress
from typing import Any

from mcp import types

from kernel_app import Secrets, ToolError


def tool_result(answer: dict[str, Any], secrets: Secrets) -> Any:
    """The text, and the structured content unless the text says the same."""
    # The call has taken effect, so a block that cannot be read must not make it look failed.
    texts, data = [_text_of(it) for it in answer.get("content") or ()], answer.get("structuredContent")
    only_data = not any(texts)
    if data is not None and not _repeats(texts, data):
        texts.append(json.dumps(data, ensure_ascii=False))
    text = "\n".join(filter(None, texts))
    if answer.get("isError"):
        raise ToolError(secrets.hide(text)[:2000] or "The tool failed.")
    text = secrets.hide_keys(text)
    return _parsed(text) if only_data else text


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


def _text_of(block: Any) -> str:
    try:
        [content] = types.CallToolResult(content=[block]).content
    except ValueError:
        return json.dumps(block, ensure_ascii=False)
    match content:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"{content.name}: {content.uri}"
        case types.EmbeddedResource():
            return f"[{content.resource.uri} is not text, and cannot be shown]"
        case _:
            return f"[{content.mimeType} data, which cannot be shown]"
