"""Reading cases from JSON Lines, CSV or YAML."""

import csv
import io
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from kernel_app.errors import ConfigError
from kernel_app.evals.cases import EXPECTATIONS, Case
from kernel_app.teamfile.yaml_file import YamlFile
from kernel_app.values import folded

logger = logging.getLogger("kernel_app.evals")

MAX_BYTES = 20_000_000
MAX_CASES = 100_000
_TITLE_ROWS = 20
_COLUMNS = ("text", "conversation", "arguments", "given", *EXPECTATIONS)

Row = tuple[str, Iterable[tuple[str, Any]]]
"""A place in the file, and the names and values found there."""


def read_cases(path: str | Path) -> list[Case]:
    """The cases of a CSV or TSV table, a YAML list, or else JSON Lines. A mistake raises `ConfigError`."""
    path = Path(path)
    readers = {".csv": _table_rows, ".tsv": _table_rows, ".yaml": _yaml_rows, ".yml": _yaml_rows}
    read = readers.get(path.suffix.lower(), _json_rows)
    rows = list(islice(read(path, _text_of(path)), MAX_CASES + 1))
    if len(rows) > MAX_CASES:
        raise ConfigError(f"{path}: it has more than the limit of {MAX_CASES:,} cases")
    cases = [_case(*row) for row in rows]
    if not cases:
        raise ConfigError(f"{path}: it has no cases")
    if not any(case.expects for case in cases):
        raise ConfigError(f"{path}: no case expects anything. Add a column named one of: {', '.join(EXPECTATIONS)}")
    for heading in dict.fromkeys(heading for case in cases for heading in case.extra):
        for meant in get_close_matches(folded(heading).removeprefix("expected"), _COLUMNS, n=1, cutoff=0.8):
            logger.warning('%s: "%s" is not checked. Did you mean "%s"?', path, heading, meant)
    return cases


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ConfigError(f"{path}: it is larger than the limit of {MAX_BYTES // 1_000_000} MB")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f'{path}: it is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, "CSV UTF-8").') from None


def _json_rows(path: Path, text: str) -> Iterator[Row]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        try:
            row = from_json(line.strip())
        except ValueError as error:
            cause = str(error).replace("line 1 ", "")
            raise ConfigError(f"{path}:{number}: {cause}. Put one JSON object on each line, or use a .csv") from None
        if not isinstance(row, dict):
            raise ConfigError(f'{path}:{number}: each line must be one JSON object, such as {{"text": "Hello"}}')
        yield f"{path}:{number}", row.items()


def _yaml_rows(path: Path, text: str) -> Iterator[Row]:
    file = YamlFile(path, text.encode())
    for index, row in enumerate(file.data if isinstance(file.data, list) else [None]):
        if not isinstance(row, dict):
            raise ConfigError(f"{file.place((index,))}: write a list of cases, each such as - {{text: Hi, agent: A}}")
        yield file.place((index,)), row.items()


def _table_rows(path: Path, text: str) -> Iterator[Row]:
    delimiter, titles = _layout(path, text)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        header = next(islice(reader, titles, None))
        line = reader.line_num + 1
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise ConfigError(f'{path}:{line}: more cells than headings. Put quotes around text with "{delimiter}"')
            if any(map(str.strip, cells)) and cells != header:
                yield f"{path}:{line}", zip_longest(header, cells[: len(header)])
            line = reader.line_num + 1
    except csv.Error as error:
        raise ConfigError(f"{path}:{line}: {error}. Is a quote left open, or not doubled inside a cell?") from None


def _layout(path: Path, text: str) -> tuple[str, int]:
    """The delimiter, and the number of rows above the header: the first row with the most known headings."""
    found: dict[tuple[str, int], int] = {}
    for delimiter in ",;\t|":
        rows = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):
            for number, cells in enumerate(islice(rows, _TITLE_ROWS)):
                if "text" in (names := set(map(folded, cells))):
                    found[delimiter, number] = len(names.intersection(_COLUMNS))
    if not found:
        raise ConfigError(f'{path}: no column is headed "text". Start with a row such as: text,agent')
    return max(found, key=found.__getitem__)


def _case(place: str, cells: Iterable[tuple[str, Any]]) -> Case:
    known: dict[str, Any] = {}
    extra: dict[str, Any] = {}
    for heading, value in cells:
        if value is None or (isinstance(value, str) and not value.strip()):
            continue
        if (name := folded(heading)) in known:
            raise ConfigError(f'{place}: "{name}" is given twice')
        if name in _COLUMNS:
            known[name] = value
        elif name:
            extra[heading.strip()] = value.strip() if isinstance(value, str) else value
    if "text" not in known:
        raise ConfigError(f'{place}: the case has no "text"')
    try:
        return Case(**known, extra=extra, place=place)
    except ValidationError as error:
        first = error.errors()[0]
        parts = place, ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
        raise ConfigError(": ".join(filter(None, parts))) from None
