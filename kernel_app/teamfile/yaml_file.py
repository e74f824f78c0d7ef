"""A YAML file as plain data that remembers its lines."""

import re
from collections.abc import Iterator
from copy import deepcopy
from io import BytesIO
from pathlib import Path
from typing import Any

from kernel_app.errors import ConfigError

Where = tuple[str | int, ...]

_LIMITS = {False: (1_000_000, 100_000, 50), True: (20_000_000, 2_000_000, 100)}
"""Bytes, values and levels, by whether the file is `large`."""
_TAG = "tag:yaml.org,2002:"
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})|([-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]{1,2})?)")
_TABS = "YAML is indented with spaces, not tabs"
_CAUSES = {
    r"'\t'": _TABS,
    "mapping values are not allowed": 'a ": " inside text, or wrong indentation. Put such text in quotes.',
    "expected <block end>": "not valid YAML: wrong indentation, or text that starts with {, [ or a quote and is not "
    "all in quotes",
}
_HINTS = {
    rb"\A\s*```": "The file is wrapped in a Markdown fence.",
    rb"\n\t": _TABS,
    rb"\xc2\xa0": "The file has no-break spaces, which YAML reads as text.",
}


class YamlFile:
    """YAML 1.2, in which `yes` is text. Dates stay text too, and so does an integer such as `007`.

    `data` is what the file holds. A `large` file may have 20 MB in place of 1, and `place` does not know its lines.
    """

    def __init__(self, path: Path, content: bytes | None = None, *, large: bool = False) -> None:
        self.name, self._large = path.name, large
        max_bytes, self._max_values, self._max_depth = _LIMITS[large]
        self._lines: dict[Where, int] = {}
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = self._deepest = 0
        try:
            with path.open("rb") if content is None else BytesIO(content) as file:
                if len(content := file.read(max_bytes + 1)) > max_bytes:
                    raise ConfigError(f"{self.name}: larger than the limit of {max_bytes:,} bytes")
        except OSError as error:
            raise ConfigError(f"{path}: {error.strerror}") from None
        self._events = _events(self.name, content, large)
        nodes = (it for it in self._events if hasattr(it, "anchor"))
        self.data = self._value(first, ()) if (first := next(nodes, None)) else None
        if (second := next(nodes, None)) and getattr(second, "value", True):
            raise self._error_at(second, "a second YAML document starts here")

    def place(self, where: Where) -> str:
        """`file:line` of the value, or of the nearest thing around it that is in the file."""
        line = next((self._lines[where[:n]] for n in range(len(where), 0, -1) if where[:n] in self._lines), 1)
        return f"{self.name}:{line}"

    def error(self, where: Where, message: object) -> ConfigError:
        """A `ConfigError` to raise, which names the file and the line of that value."""
        error = ConfigError(str(message))
        error.place = self.place(where)
        return error

    def _error_at(self, event: Any, message: str) -> ConfigError:
        return ConfigError(f"{self.name}:{event.start_mark.line + 1}: {message}")

    def _value(self, event: Any, where: Where) -> Any:
        """Built from the parser's events, so that each limit is checked before the work that it bounds."""
        kind, depth, before, outer = type(event).__name__, len(where), self._values, self._deepest
        if kind == "AliasEvent":
            if event.anchor not in self._anchors:
                raise self._error_at(event, f"the alias *{event.anchor} stands for nothing. Put such text in quotes.")
            value, size, height = self._anchors[event.anchor]
            self._count(event, size, depth + height)
            return value if self._large else deepcopy(value)
        if event.tag and (not event.tag.startswith(_TAG) or "python/" in event.tag):
            raise self._error_at(event, f'"{event.tag}" reads as a YAML tag. Put the text in quotes.')
        self._deepest = 0
        self._count(event, 1 + len(getattr(event, "value", "")) // 100, depth)
        if kind == "ScalarEvent":
            value = event.value if event.style or event.tag == f"{_TAG}str" else _scalar(event.value, where)
        elif kind == "SequenceStartEvent":
            value = [self._value(it, self._noted((*where, index), it)) for index, it in enumerate(self._inside())]
        else:
            value = self._mapping(where)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before, self._deepest - depth
        self._deepest = max(outer, self._deepest)
        return value

    def _mapping(self, where: Where) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key in self._inside():
            self._values -= 1  # A key is not a value.
            read = self._value(key, (*where, ""))
            if not isinstance(name := getattr(key, "value", read), str):
                raise self._error_at(key, "text that starts with { reads as a mapping. Put it in quotes.")
            if name in own:
                raise self._error_at(key, f'"{name}" is given twice')
            value = self._value(next(self._events), self._noted((*where, name), key))
            if name != "<<" or getattr(key, "style", None):
                own[name] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise self._error_at(key, "<< merges mappings only")
                merged = source | merged
        return merged | own if merged else own

    def _inside(self) -> Iterator[Any]:
        while hasattr(event := next(self._events), "anchor"):  # Only the end of a collection has none.
            yield event

    def _noted(self, where: Where, event: Any) -> Where:
        if not self._large:
            self._lines[where] = event.start_mark.line + 1
        return where

    def _count(self, event: Any, values: int, depth: int) -> None:
        """Each hundred characters count as a value too, so that aliases cannot multiply a long text."""
        self._values, self._deepest = self._values + values, max(self._deepest, depth)
        if depth > self._max_depth:
            raise self._error_at(event, f"nested deeper than the limit of {self._max_depth} levels")
        if self._values > self._max_values:
            limit = f"the limit of {self._max_values:,} values"
            raise self._error_at(event, f"with its aliases written out, the file is past {limit}")


class _Decimal(float):
    """A plugin's setting that keeps its zeros if the plugin wants text, as in `args: [--python, 3.10]`."""

    text: str

    def __str__(self) -> str:
        return self.text


def _scalar(text: str, where: Where) -> Any:
    if not (match := _NUMBER.fullmatch(text)):
        return _WORDS.get(text.lower(), text)
    if not match[2] or where[:1] != ("plugins",) or str(float(text)) == text:
        return float(text) if match[2] else int(text)
    number = _Decimal(text)
    number.text = text
    return number


def _events(name: str, content: bytes, large: bool) -> Iterator[Any]:
    """libyaml is many times faster. ruamel.yaml reads more of what people type, and explains mistakes better."""
    try:
        if large:
            import yaml

            yield from yaml.parse(content, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        else:
            from ruamel.yaml import YAML

            yield from YAML(typ="safe", pure=True).parse(content)
    except Exception as error:  # The two have errors of the same shape, with no base in common.
        if not (mark := getattr(error, "problem_mark", None)):
            raise ConfigError(f"{name}: save it as UTF-8 text: {str(error).splitlines()[0]}") from None
        problem = getattr(error, "problem", "")
        cause = next((it for sign, it in _CAUSES.items() if sign in problem), f"not valid YAML: {problem}")
        hint = next((f" ({it})" for sign, it in _HINTS.items() if it != cause and re.search(sign, content)), "")
        raise ConfigError(f"{name}:{mark.line + 1}: {cause}{hint}") from None
