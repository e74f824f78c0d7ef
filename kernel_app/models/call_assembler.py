"""Joins the fragments of streamed function calls, however a server labels and repeats them."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import Any

from kernel_app.messages import Call, Opaque
from kernel_app.values import as_text

_DECODER = json.JSONDecoder()


@dataclass(slots=True)
class _Partial:
    index: int | None
    id: str
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)

    @property
    def is_whole(self) -> bool:
        return bool(self.pieces and self.pieces[-1].rstrip().endswith("}") and _objects(_joined(self.pieces)))


class CallAssembler:
    """Copes with no index, always 0, a new id for each fragment, a name in pieces, and text that is sent again.

    `offered` are the functions' names, which tell a name's second half from the next call.
    """

    def __init__(self, offered: Collection[str] = ()) -> None:
        self._offered = offered
        self._calls: list[_Partial] = []

    def add(
        self, index: int | None, id: str | None, name: str | None, arguments: Any, data: Mapping[str, Any] | None = None
    ) -> None:
        """Take one fragment. `data` is what its provider wants back with the call."""
        call = self._addressed(index, id)
        if call is None or (name and call.name and not self._continues(call, index, id, name, arguments)):
            self._calls.append(call := _Partial(index, id or ""))
        call.id = call.id or id or ""
        if name:
            call.name = name if name.startswith(call.name) else call.name + name
        if arguments or arguments == {}:
            call.pieces.append(as_text(arguments))
        if data:
            call.data |= data

    def calls(self, provider: str = "") -> tuple[Call, ...]:
        """Each call once. Its `data` becomes opaque data of that provider."""
        kept: list[_Partial] = []
        for call in self._calls:
            call.pieces = [_joined(call.pieces)]
            if earlier := next((it for it in kept if _is_sent_again(it, call)), None):
                earlier.pieces, earlier.data = _fuller(earlier.pieces, call.pieces), earlier.data | call.data
            elif call.name or call.pieces[0]:
                kept.append(call)
        return tuple(
            Call(it.id, it.name, it.pieces[0], opaque=Opaque(provider, it.data) if it.data else None) for it in kept
        )

    def _addressed(self, index: int | None, id: str | None) -> _Partial | None:
        at_index = [call for call in self._calls if index is None or call.index == index]
        named = [call for call in at_index if call.id == id] if id else None
        return (named or at_index)[-1] if at_index else None

    def _continues(self, call: _Partial, index: int | None, id: str | None, name: str, arguments: Any) -> bool:
        """Some servers repeat the name in every fragment, so a name alone does not mean a new call."""
        same_id = not id or not call.id or id == call.id
        if name == call.name:
            return not call.is_whole if arguments else same_id or (bool(call.pieces) and not call.is_whole)
        if not same_id or call.name + name in self._offered:
            return same_id
        return not call.pieces and (bool(id) or index is not None) and call.name not in self._offered


def _joined(pieces: list[str]) -> str:
    """The arguments. Only where the pieces do not add up to one object are they searched for repeats."""
    text = "".join(pieces)
    if len(_objects(text)) == 1:
        return text
    grown = ""
    for piece in dropwhile(lambda it: it.strip() == "{}", pieces):
        grown = piece if piece.startswith(grown) else grown + piece
    objects = _objects(grown or text)
    fullest = (source for source, value in objects if all(_covers(value, other) for _, other in objects))
    return next(fullest, grown)


def _objects(text: str) -> list[tuple[str, dict[str, Any]]]:
    """The JSON objects that the text consists of, each with its source. Empty if it holds anything else."""
    found = []
    while text := text.lstrip():
        try:
            value, end = _DECODER.raw_decode(text)
        except (ValueError, RecursionError):
            return []
        if not isinstance(value, dict):
            return []
        found.append((text[:end], value))
        text = text[end:]
    return found


def _covers(fuller: dict[str, Any], other: dict[str, Any]) -> bool:
    return other.items() <= fuller.items()


def _is_sent_again(earlier: _Partial, call: _Partial) -> bool:
    """Some servers give every call the same id, so other arguments under one id are another call."""
    same_label = call.id == earlier.id if call.id else call.index is not None and call.index == earlier.index
    if not same_label or call.name != earlier.name:
        return False
    old, new = ([value for _, value in _objects(it.pieces[0] or "{}")] for it in (earlier, call))
    if None not in (call.index, earlier.index) and call.index != earlier.index:
        return bool(old) and old == new
    return old == [{}] or bool(old and new and _covers(new[0], old[0])) or new == [{}]


def _fuller(old: list[str], new: list[str]) -> list[str]:
    return old if new[0].strip() in ("", "{}") else new
