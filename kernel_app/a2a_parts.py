"""Reading a part of an A2A message, as both a served team and a remote member must. Neither trusts the sender."""

import json
from typing import TYPE_CHECKING, Any

from kernel_app.files import File

if TYPE_CHECKING:
    from a2a.types import Part


def read_a2a_part(part: "Part") -> str | File:
    """Data is read as JSON text. A file at an address is only named, since the sender chose that address."""
    if part.HasField("raw"):
        return File(part.filename, part.raw, part.media_type)
    if part.url.startswith("data:"):
        file = File.from_url(part.url)
        return File(part.filename, file.data, file.media_type)
    if part.url:
        return f"[A link to the file {part.filename or 'with no name'}, which was not fetched: {part.url}]"
    return json.dumps(data_in(part), ensure_ascii=False) if part.HasField("data") else part.text


def data_in(part: "Part") -> Any:
    """The protocol has only floats, and order 7 is not to become order 7.0."""
    from google.protobuf.json_format import MessageToJson

    def number(text: str) -> float:
        return int(value) if (value := float(text)).is_integer() and abs(value) <= 2**53 else value

    return json.loads(MessageToJson(part.data, sort_keys=True), parse_float=number)
