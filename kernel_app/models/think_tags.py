"""Splits reasoning that a model wrote between `<think>` tags from its reply, while the reply streams."""

import re
from typing import Literal

_CLOSING = "</think>"
_TAGS = {
    "<think>": _CLOSING,
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}
_STARTS_IN_THOUGHT = re.compile(r"\br1\b|qwq|think", re.I)
"""Names of models whose chat template writes the opening tag for them."""


class ThinkingHabit:
    """Whether one model's replies start in mid-thought, with no opening tag. Its name gives the first guess.

    Until the closing tag comes, such a thought looks like any reply. Holding every model's text back would end
    streaming, so it is held only for a model that is thought to do this.
    """

    def __init__(self, model: str = "") -> None:
        self.guessed = bool(_STARTS_IN_THOUGHT.search(model))
        self.seen = False


class ThinkSplitter:
    """Takes one reply's text in any pieces. After `end`, `text` and `reasoning` are right whatever was streamed."""

    def __init__(self, habit: ThinkingHabit | None = None) -> None:
        self._habit = habit or ThinkingHabit()
        self._holding = self._habit.guessed or self._habit.seen
        self._state: Literal["start", "thought", "unsure", "gap", "reply"] = "start"
        self._closing = _CLOSING
        self._pieces: list[str] = []
        self._waiting = ""
        """The newest text, which may turn out to be a tag."""
        self.reasoning = ""
        self.tags = "<think>", _CLOSING
        """Those that the reasoning stood between."""

    @property
    def text(self) -> str:
        """The reply so far, without its reasoning."""
        return "".join(self._pieces)

    def server_splits(self) -> None:
        """Say that reasoning has come in a field of its own, so that the text is not the middle of a thought."""
        if self._state == "start":
            self._holding, self._closing = False, ""

    def feed(self, piece: str) -> str:
        """Take the next piece, and return what may be shown now."""
        if self._state == "reply" or (self._state == "unsure" and not self._waiting and "<" not in piece):
            self._pieces.append(piece)
            return "" if self._holding else piece
        text, self._waiting = self._waiting + piece, ""
        return self._start(text) if self._state in ("start", "gap") else self._until_closing(text)

    def end(self, *, incomplete: bool = False) -> str:
        """Return what was still held back. `incomplete` says that the reply was cut short."""
        text, self._waiting = self._waiting, ""
        if self._state == "gap":
            text, self._closing = text.lstrip(), ""
        shown = self._until_closing(text, last=True)
        if self._state == "thought" or (self._holding and incomplete and self._habit.seen):
            self._take_thought(self.text)
        elif self._holding:
            shown = self.text
            self._habit.guessed &= incomplete or not shown
        return shown

    def _start(self, text: str) -> str:
        """A thought may open here: at the very start, or right after another."""
        start = text.lstrip()
        if not start or start[0] in "<[◁":
            for tag, closing in _TAGS.items():
                if start.startswith(tag):
                    self._state, self._closing, self._holding, self.tags = "thought", closing, True, (tag, closing)
                    return self._until_closing(start.removeprefix(tag))
                if tag.startswith(start):
                    self._waiting = text
                    return ""
        if self._state == "gap":
            text, self._closing = start, ""
        self._state = "unsure" if self._closing else "reply"
        return self.feed(text)

    def _until_closing(self, text: str, *, last: bool = False) -> str:
        tag, at = self._closing, -1
        while tag and (at := text.find(tag, at + 1)) >= 0:
            before, after = self.text + text[:at], text[at + len(tag) :]
            if self._state == "unsure" and len(after) < 2 and not last:
                break
            if self._state == "thought" or not _is_mention(before, after):
                self._habit.seen |= self._state == "unsure"
                self._take_thought(before)
                self._state, self._holding = "gap", False
                return self._start(after) + (self.end() if last else "")
        if at < 0:
            at = text.rfind(tag[:1])
            at = at if at >= 0 and not last and tag.startswith(text[at:]) else len(text)
        text, self._waiting = text[:at], text[at:]
        self._pieces.append(text)
        return "" if self._holding else text

    def _take_thought(self, text: str) -> None:
        self.reasoning, self._pieces = f"{self.reasoning}\n\n{text.strip()}".strip(), []


def _is_mention(before: str, after: str) -> bool:
    """Whether a closing tag is what the reply is about: in code, in quotes, in a pair or in mid-sentence."""
    line = before.rpartition("\n")[2]
    return bool(
        before.count("```") % 2
        or line.count("`") % 2
        or line.count('"') % 2
        or "<think>" in before
        or line.endswith((" '", "('", "\u2018", "\u201c", "\u300c"))
        or (re.search(r"\w $", line[-2:]) and re.match(r" [a-z]|[.,;:)]", after))
    )
