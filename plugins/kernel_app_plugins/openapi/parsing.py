"""From a document's bytes to data. YAML goes through libyaml: the reader of team files is too slow at this size."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from kernel_app import ConfigError

MAX_BYTES, MAX_VALUES, MAX_DEPTH = 20_000_000, 2_000_000, 100
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})|([-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]{1,2})?)")
_NOT_YAML = {b"\n\t": "is indented with tabs", b"\xc2\xa0": "has no-break spaces, which YAML reads as text"}


def parse(content: bytes, name: str, *, is_json: bool) -> Any:
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{name}: larger than the limit of {MAX_BYTES:,} bytes")
    try:
        return json.loads(content) if is_json else _Yaml(content, name).document()
    except json.JSONDecodeError as error:
        raise ConfigError(f"{name}:{error.lineno}: not valid JSON: {error.msg}{_hint(content)}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{name}:{line}: not valid YAML: {error.problem}{_hint(content, _NOT_YAML)}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise ConfigError(f"{name}: save it as UTF-8 text: {str(error).splitlines()[0]}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{name}: not valid JSON: {error}") from None


def _hint(content: bytes, signs: dict[bytes, str] | None = None) -> str:
    """The text itself is not quoted, since a reference may name a file that holds keys."""
    if content.lstrip().startswith(b"```"):
        return " (The file is wrapped in a Markdown fence.)"
    return next((f" (The file {cause}.)" for sign, cause in (signs or {}).items() if sign in content), "")


class _Yaml:
    """YAML 1.2, in which `no` and dates are text. Built from events, since libyaml's own nesting has no bound."""

    def __init__(self, content: bytes, name: str) -> None:
        self._events: Iterator[Any] = iter(yaml.parse(content, _LOADER))
        self._name, self._values = name, 0
        self._anchors: dict[str, tuple[Any, int]] = {}

    def document(self) -> Any:
        nodes = (it for it in self._events if isinstance(it, yaml.NodeEvent))
        data = self._value(first, 0) if (first := next(nodes, None)) else None
        if (second := next(nodes, None)) and getattr(second, "value", True):
            raise self._error(second, "a second YAML document starts here")
        return data

    def _value(self, event: Any, depth: int) -> Any:
        before = self._values
        self._values += 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, f"the alias *{event.anchor} stands for nothing. Put such text in quotes.")
            value, size = self._anchors[event.anchor]
            self._values += size
        elif isinstance(event, yaml.ScalarEvent):
            self._values += len(event.value) // 100  # So that aliases cannot multiply a long text.
            value = _scalar(event.value) if not event.style and event.tag != "tag:yaml.org,2002:str" else event.value
        elif depth >= MAX_DEPTH:
            raise self._error(event, f"nested deeper than the limit of {MAX_DEPTH} levels")
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(it, depth + 1) for it in self._inside()]
        else:
            value = self._mapping(depth + 1)
        if self._values > MAX_VALUES:
            raise self._error(event, f"with its aliases written out, it is past the limit of {MAX_VALUES:,} values")
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key in self._inside():
            read = self._value(key, depth)
            if not isinstance(name := getattr(key, "value", read), str):
                raise self._error(key, "text that starts with { reads as a mapping. Put it in quotes.")
            if name in own:
                raise self._error(key, f'"{name}" is given twice')
            value = self._value(next(self._events), depth)
            if name != "<<" or getattr(key, "style", None):
                own[name] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise self._error(key, "<< merges mappings only")
                merged = source | merged
        return merged | own if merged else own

    def _inside(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _error(self, event: Any, message: str) -> ConfigError:
        return ConfigError(f"{self._name}:{event.start_mark.line + 1}: {message}")


def _scalar(text: str) -> Any:
    if number := _NUMBER.fullmatch(text):
        return float(text) if number[2] else int(text)
    return _WORDS.get(text.lower(), text)
