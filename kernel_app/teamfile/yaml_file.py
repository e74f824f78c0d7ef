"""A YAML file as plain data that remembers its lines."""

from io import BytesIO
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from kernel_app.errors import ConfigError

Where = tuple[str | int, ...]

MAX_BYTES, MAX_VALUES, MAX_DEPTH = 1_000_000, 100_000, 50
_TAG = "tag:yaml.org,2002:"
_MAX_EXPANDED = 10 * MAX_BYTES


class YamlFile:
    """YAML 1.2, in which `yes` is text. Dates stay text too, and so does an integer such as `007`."""

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        self.name = path.name
        self._lines: dict[Where, int] = {}
        self._values = self._size = 0
        reader = YAML(typ="safe", pure=True)
        reader.max_depth = MAX_DEPTH
        try:
            with path.open("rb") if content is None else BytesIO(content) as file:
                if len(content := file.read(MAX_BYTES + 1)) > MAX_BYTES:
                    raise ConfigError(f"{self.name}: larger than the limit of {MAX_BYTES:,} bytes")
            root = reader.compose(content)
        except OSError as error:
            raise ConfigError(f"{path}: {error.strerror}") from None
        except MarkedYAMLError as error:
            hint = (
                " (The file has no-break spaces, which YAML reads as text.)" if b"\xc2\xa0" in (content or b"") else ""
            )
            raise ConfigError(f"{self.name}:{error.problem_mark.line + 1}: {_explained(error)}{hint}") from None
        except YAMLError as error:
            raise ConfigError(f"{self.name}: save it as UTF-8 text: {str(error).splitlines()[0]}") from None
        self.data = self._plain(root, ()) if root else None

    def place(self, where: Where) -> str:
        """`file:line` of the value, or of the nearest thing around it that is in the file."""
        line = next((self._lines[where[:n]] for n in range(len(where), 0, -1) if where[:n] in self._lines), 1)
        return f"{self.name}:{line}"

    def error(self, where: Where, message: object) -> ConfigError:
        """An error to raise, which names the file and the line that the keys in `where` lead to."""
        error = ConfigError(str(message))
        error.place = self.place(where)
        return error

    def _plain(self, node: Node, where: Where) -> Any:
        self._values += 1
        self._size += len(node.value)
        if self._values > MAX_VALUES or self._size > _MAX_EXPANDED or len(where) > MAX_DEPTH:
            limits = f"{MAX_VALUES:,} values, {_MAX_EXPANDED:,} characters or {MAX_DEPTH} levels"
            raise self.error(where, f"with its aliases written out, the file is past the limit of {limits}")
        if not str(node.tag).startswith(_TAG) or "python/" in str(node.tag):
            raise self.error(where, f'"{node.tag}" reads as a YAML tag. Put the text in quotes.')
        if isinstance(node, ScalarNode):
            return _scalar(node)
        if isinstance(node, MappingNode):
            return self._mapping(node, where)
        self._lines |= {(*where, index): item.start_mark.line + 1 for index, item in enumerate(node.value)}
        return [self._plain(item, (*where, index)) for index, item in enumerate(node.value)]

    def _mapping(self, node: MappingNode, where: Where) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise self.error(where, "text that starts with { reads as a mapping. Put it in quotes.")
            self._lines[(*where, key.value)] = key.start_mark.line + 1
            if key.value in own:
                raise self.error((*where, key.value), f'"{key.value}" is given twice')
            plain = self._plain(value, (*where, key.value))
            if key.tag != f"{_TAG}merge":
                own[key.value] = plain
                continue
            for source in plain if isinstance(plain, list) else [plain]:
                if not isinstance(source, dict):
                    raise self.error((*where, key.value), "<< merges mappings only")
                merged = source | merged
        return merged | own


def _scalar(node: ScalarNode) -> Any:
    kind, text = str(node.tag).removeprefix(_TAG), node.value
    if kind in ("null", "bool"):
        return None if kind == "null" else text.lower() == "true"
    try:
        number = {"int": int, "float": float}[kind](text)
    except (KeyError, ValueError):
        return text
    return text if kind == "int" and str(number) != text else number


def _explained(error: MarkedYAMLError) -> str:
    problem = str(error.problem)
    if "'\\t'" in problem:
        return "YAML is indented with spaces, not tabs"
    if "depth" in problem:
        return f"nested deeper than the limit of {MAX_DEPTH} levels"
    if "mapping values are not allowed" in problem:
        return 'a ": " inside text, or wrong indentation. Put such text in quotes.'
    if "expected <block end>" in problem:
        return "not valid YAML: wrong indentation, or text that starts with {, [ or a quote and is not all in quotes"
    return f"not valid YAML: {problem}"
