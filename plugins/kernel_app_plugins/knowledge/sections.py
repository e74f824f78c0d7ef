"""A document's sections, and how they are cut into passages."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernel_app import Passage

PASSAGE_CHARS = 1_000
_OVERLAP_CHARS = 250
_HEADING_CHARS = 100
_PARAGRAPH = re.compile(r"\n[ \t]*\n")
_SENTENCE = re.compile(r"[.!?][\"'”’)]?\s|[。！？]")
_BREAKS = (_PARAGRAPH, _SENTENCE, re.compile(r"\n"), re.compile(r"[\s，；、]"))
"""Where a passage may end, the best first."""
_WORDS = re.compile(r"\S")


@dataclass(frozen=True, slots=True)
class Section:
    """The text under a heading of that `level`, or under none. `line` and `page` are 0 where they mean nothing."""

    text: str
    heading: str = ""
    level: int = 0
    line: int = 0
    page: int = 0


def passages_of(name: str, sections: Sequence[Section]) -> Iterator[Passage]:
    """A passage's title is the headings that it is under or, with none, its file's name."""
    above: list[Section] = []
    path = name.rpartition(".")[0]
    for section, following in zip(sections, [*sections[1:], Section("")], strict=False):
        if section.heading:
            above = [*(it for it in above if it.level < section.level), section]
        headings = " > ".join(dict.fromkeys(" ".join(it.heading.split())[:_HEADING_CHARS] for it in above))
        is_empty = not section.text.strip() and following.level <= section.level
        text, line, counted = section.heading if is_empty else section.text, section.line, 0
        for start, end in _spans(text):
            line, counted = line + text.count("\n", counted, start), start
            where = f"page {section.page}" if section.page else f"line {line - is_empty}" if section.line else ""
            place = ", ".join(filter(None, [where, headings]))
            yield Passage(text[start:end].rstrip(), headings or path.rpartition("/")[2], place, keywords=path)


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """A passage that ends inside a paragraph shares its last sentences with the next."""
    start = 0
    while words := _WORDS.search(text, start):
        start = words.start()
        if (limit := start + PASSAGE_CHARS) >= len(text):
            yield start, len(text)
            return
        ends = ((kind, it.end()) for kind in _BREAKS for it in [*kind.finditer(text, limit - 600, limit)][-1:])
        kind, end = next(ends, (None, limit))
        yield start, end
        back = end - _OVERLAP_CHARS
        shared = None if kind is _PARAGRAPH else _SENTENCE.search(text, back, end - 2)
        start = shared.end() if shared else end if kind else back
