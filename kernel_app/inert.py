"""Text from users, models and tools, made unable to act on a screen."""

import re

CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def inert(text: object) -> str:
    """The text with each control character shown, not obeyed."""
    return CONTROL.sub(lambda match: "" if match[0] == "\r" else ascii(match[0])[1:-1], str(text))


def unbroken(text: object) -> str:
    """In full and with its spacing, but on one line, so that no part of it can pass for a line of ours."""
    return inert(text).replace("\n", "\\n")


def one_line(text: object, width: int | None = None) -> str:
    """With each run of spacing as one space, and cut to that `width`."""
    line = inert(" ".join(str(text).split()))
    return line if width is None or len(line) <= width else line[: width - 1] + "…"
