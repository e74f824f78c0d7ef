"""Reading a choice or a verdict out of whatever a model wrote."""

import json
import re
from collections.abc import Sequence
from typing import Any

_THINKING = re.compile(r"^.*</think(?:ing)?>|<think(?:ing)?>.*$", re.DOTALL | re.IGNORECASE)
_ANSWER_KEYS = ("choice", "next", "agent", "next_speaker", "speaker", "name", "answer", "verdict", "done")
_YES = (
    "yes",
    "true",
    "done",
    "complete",
    "completed",
    "finished",
    "approved",
    "oui",
    "ja",
    "sí",
    "sim",
    "да",
    "네",
    "예",
)
_NO = (
    "no",
    "false",
    "not",
    "never",
    "cannot",
    "incomplete",
    "continue",
    "non",
    "nein",
    "não",
    "нет",
    "아니요",
    "아니오",
)
_UNSPACED_YES = re.compile(r"(?:是的?|對|对|はい|已?完成了?|完了)(?!\w)")
_UNSPACED_NO = re.compile(r"否|不|未|尚未|還沒|还没|沒有|没有|いいえ|まだ")
_LABEL = re.compile(
    r"^\W*(?:(?:answer|verdict|result|decision)\W+"
    r"|(?:done|completed?|finished|approved)[* ]*[:?=]\W*(?=(?:no|false)\W*$|not\b|no[,.]))"
)


def bare(reply: str) -> str:
    """The answer itself, without reasoning ahead of it or JSON around it."""
    text = _THINKING.sub("", reply).strip()
    start, end = text.find("{"), text.rfind("}")
    try:
        data: Any = json.loads(text[start : end + 1])
    except (ValueError, RecursionError):
        return text
    values = [data[key] for key in _ANSWER_KEYS if data.get(key) is not None] or list(data.values())[:1]
    return (values[0] if isinstance(values[0], str) else json.dumps(values[0])) if values else ""


def name_in(reply: str, names: Sequence[str]) -> str | None:
    """The one name that the reply is or, failing that, that its first or last line or its whole text mentions."""
    text = bare(reply)
    if text in names:
        return text
    if len(same := [name for name in names if _letters(name) == _letters(text)]) == 1:
        return same[0]
    lines = text.splitlines() or [""]
    for part in (lines[0], lines[-1]):
        if len(same := [name for name in names if _letters(name) == _letters(part)]) == 1:
            return same[0]
    longest_first = sorted(names, key=len, reverse=True)
    pattern = "|".join(rf"(?<![a-z0-9])({re.escape(name)})(?![a-z0-9])" for name in longest_first)
    mentioned = {longest_first[(it.lastindex or 1) - 1] for it in re.finditer(pattern, text, re.IGNORECASE)}
    return mentioned.pop() if len(mentioned) == 1 else None


def verdict_in(reply: str) -> bool | None:
    """Yes or no by the first word. Failing that, by a last line that is just that word. Otherwise unclear: None."""
    text = _LABEL.sub("", bare(reply).casefold())
    last = re.findall(r"\w+", _LABEL.sub("", text.rpartition("\n")[2]))
    for word in (*re.findall(r"\w+", text)[:1], *(last if len(last) == 1 else ())):
        if word in _YES or _UNSPACED_YES.match(word):
            return True
        if word in _NO or _UNSPACED_NO.match(word):
            return False
    return None


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text).casefold() or text
