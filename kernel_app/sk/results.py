"""What a function returned, as JSON data and files."""

from typing import Any

from semantic_kernel.contents import ChatMessageContent, TextContent
from semantic_kernel.contents.binary_content import BinaryContent
from semantic_kernel.functions import FunctionResult

from kernel_app.errors import ToolError
from kernel_app.files import File
from kernel_app.sk.contents import file_of
from kernel_app.tools.files import WithFiles, mapped
from kernel_app.values import jsonable

_FILES = frozenset((File, bytes, bytearray, memoryview))


def as_result(value: Any) -> Any:
    """JSON data or, if there are files, `WithFiles`."""
    while isinstance(value, FunctionResult):
        value = value.value
    if isinstance(value, str):
        return jsonable(value)
    parts = value if isinstance(value, list | tuple) else value.values() if type(value) is dict else [value]
    kinds = set(map(type, parts))
    if any(kind in _FILES or issubclass(kind, BinaryContent | ChatMessageContent | TextContent) for kind in kinds):
        return _with_files(value)
    try:
        return jsonable(value)
    except ValueError:
        pass
    if isinstance(found := _with_files(value, strict=False), WithFiles):
        return found
    if str(value) != repr(value):
        return jsonable(str(value))
    raise _no_json_form(value)


def _with_files(value: Any, *, strict: bool = True) -> Any:
    files: list[File] = []

    def collect(item: Any) -> Any:
        if isinstance(item, BinaryContent):
            item = file_of(item) if item.can_read else str(item.uri)
        elif isinstance(item, bytes | bytearray | memoryview):
            item = File("", bytes(item))
        if isinstance(item, File):
            files.append(item)
        return str(item) if isinstance(item, TextContent) else item

    given = value if isinstance(value, list | tuple) else [value]
    items = [it for part in given for it in (_items_of(part) if isinstance(part, ChatMessageContent) else [part])]
    try:
        parts = mapped(items, collect)
    except RecursionError:
        raise _no_json_form(value) from None
    rest = [it for it in parts if not isinstance(it, File)]
    data = "\n".join(rest) if all(isinstance(it, str) for it in rest) else rest[0] if len(rest) == 1 else parts
    if files or not strict:
        return WithFiles(data, files) if files else None
    try:
        return jsonable(data)
    except ValueError:
        raise _no_json_form(value) from None


def _items_of(message: ChatMessageContent) -> list[Any]:
    files = [it for it in message.items if isinstance(it, BinaryContent)]
    return [message.content, *files] if message.content or not files else files


def _no_json_form(value: Any) -> ToolError:
    return ToolError(f"The function ran, but its result ({type(value).__name__}) has no JSON form.")
