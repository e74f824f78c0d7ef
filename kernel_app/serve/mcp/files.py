"""The files that a run returned, as the content of an MCP tool's result."""

import base64
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from mcp import types
from pydantic import AnyUrl

from kernel_app.files import IMAGES, File, size_in_words

MAX_BYTES = 10_000_000
"""Of one result, since clients limit the size of a message."""


def file_blocks(files: Sequence[File], session: str, how: str) -> Iterator[types.ContentBlock]:
    room = MAX_BYTES
    for file in files:
        about = f"file: {file.name} ({file.media_type}, {size_in_words(len(file.data))})"
        if len(file.data) > room:
            yield types.TextContent(type="text", text=f"{about} is too large to send. {how}")
            continue
        room -= len(file.data)
        data, uri = base64.b64encode(file.data).decode(), f"kernel-app://sessions/{session}/files/{quote(file.name)}"
        yield types.TextContent(type="text", text=about)
        if file.media_type in IMAGES:
            yield types.ImageContent(type="image", data=data, mimeType=file.media_type)
        else:
            blob = types.BlobResourceContents(uri=AnyUrl(uri), mimeType=file.media_type, blob=data)
            yield types.EmbeddedResource(type="resource", resource=blob)
