"""The public routing sets: each a folder with `examples.jsonl` and `test.jsonl`, of lines `{"text", "agent"}`."""

import html
import json
import random
import re
from pathlib import Path

SETS = ("routing-clinc", "routing-xsid")


def read(path: Path) -> list[dict[str, str]]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def members(folder: Path) -> dict[str, list[str]]:
    """Each agent's examples."""
    examples: dict[str, list[str]] = {}
    for row in read(folder / "examples.jsonl"):
        examples.setdefault(row["agent"], []).append(row["text"])
    return examples


def sample(folder: Path, size: int) -> dict[str, str]:
    """Requests with their agents. None is part of an example, or the mock would find it in every prompt."""
    shown = letters(" ".join(text for texts in members(folder).values() for text in texts))
    rows = [row for row in read(folder / "test.jsonl") if letters(row["text"]) not in shown]
    return {row["text"]: row["agent"] for row in random.Random(0).sample(rows, size)}


def letters(text: str) -> str:
    """What is left the same by each framework's way of quoting a request."""
    return re.sub(r"\W", "", html.unescape(text))
