"""Writing to a terminal, so that text from users, models and tools can never act on it."""

import json
import logging
import re
import sys
from collections.abc import Iterable
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.console import Console

from kernel_app.inert import CONTROL, one_line, unbroken


def as_json(data: Any, indent: int | None = None) -> str:
    text = json.dumps(data, ensure_ascii=False, indent=indent)
    return re.sub(f"{CONTROL.pattern}|[\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text)


def table(*rows: Iterable[object]) -> str:
    """The last column is not padded, and a narrow terminal cuts nothing off."""
    cells = [list(map(one_line, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells)


def console(*, stderr: bool = False) -> Console:
    """Colours on a terminal, plain when piped, and no markup."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def note(text: object) -> None:
    console(stderr=True).print(one_line(text), style="dim")


def tell(text: object) -> None:
    """What the user must see whole, whatever standard output is for."""
    console(stderr=True).print(unbroken(text))


def complain(error: object, label: str = "error") -> None:
    sys.stdout.flush()
    console(stderr=True).print(f"{label}: {one_line(error)}", style="red")


def set_up_logging(*, debug: bool) -> None:
    if debug:
        logging.basicConfig()
        logging.getLogger("kernel_app").setLevel(logging.DEBUG)
    else:
        logging.basicConfig(handlers=[_OneLine(logging.WARNING)])


class _OneLine(logging.Handler):
    """Our own warnings, without their tracebacks. Those of libraries repeat errors that we report better."""

    def emit(self, record: logging.LogRecord) -> None:
        cause = record.exc_info[1] if record.exc_info else None
        if record.name.startswith("kernel_app"):
            complain(
                record.getMessage() + (f" ({type(cause).__name__}; --debug shows more)" if cause else ""), "warning"
            )
