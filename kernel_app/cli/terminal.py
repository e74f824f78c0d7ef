"""Writing to a terminal, so that text from users, models and tools can never act on it."""

import json
import re
import sys
from typing import Any

from rich.console import Console

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def inert(text: object) -> str:
    """The text with each control character shown, not obeyed."""
    return _CONTROL.sub(lambda match: "" if match[0] == "\r" else ascii(match[0])[1:-1], str(text))


def unbroken(text: object) -> str:
    """In full and with its spacing, but on one line, so that no part of it can pass for a line of ours."""
    return inert(text).replace("\n", "\\n")


def one_line(text: object, width: int | None = None) -> str:
    line = " ".join(inert(text).split())
    return line if width is None or len(line) <= width else line[: width - 1] + "…"


def as_json(data: Any, indent: int | None = None) -> str:
    text = json.dumps(data, ensure_ascii=False, indent=indent)
    return re.sub(f"{_CONTROL.pattern}|[\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text)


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
