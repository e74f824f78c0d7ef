"""Splits reasoning that a model wrote between `<think>` tags from its reply, while the reply streams."""

import re
from typing import Literal

_OPENINGS = ("<think>", "<thinking>", "<thought>")
_CLOSING = "</think>"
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

    @property
    def text(self) -> str:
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
        if self._state == "start":
            return self._start(text)
        return self._after_thought(text) if self._state == "gap" else self._until_closing(text)

    def end(self, *, incomplete: bool = False) -> str:
        """Return what was still held back. `incomplete` says that the reply was cut short."""
        text, self._waiting = self._waiting, ""
        shown = self._until_closing(text, last=True) if self._state != "gap" else ""
        if self._state == "thought" or (self._holding and incomplete and self._habit.seen):
            self.reasoning, self._pieces = self.text.strip(), []
        elif self._holding:
            shown = self.text
            self._habit.guessed &= incomplete or not shown
        return shown

    def _start(self, text: str) -> str:
        start = text.lstrip()
        if not start or start[0] == "<":
            for tag in _OPENINGS:
                if start.startswith(tag):
                    self._state, self._closing, self._holding = "thought", f"</{tag[1:]}", True
                    return self._until_closing(start.removeprefix(tag))
                if tag.startswith(start):
                    self._waiting = text
                    return ""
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
                self.reasoning, self._pieces, self._state, self._holding = before.strip(), [], "gap", False
                return self._after_thought(after)
        if at < 0:
            at = text.rfind("<")
            at = at if at >= 0 and not last and tag.startswith(text[at:]) else len(text)
        text, self._waiting = text[:at], text[at:]
        self._pieces.append(text)
        return "" if self._holding else text

    def _after_thought(self, text: str) -> str:
        if text := text.lstrip():
            self._state = "reply"
            self._pieces.append(text)
        return text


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
