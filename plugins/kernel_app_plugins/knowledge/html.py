"""What a reader sees of an HTML page."""

import re
from html.parser import HTMLParser
from itertools import count

from kernel_app_plugins.knowledge.sections import Section

_LEVELS = {"title": 0, "h1": 1, "h2": 2, "h3": 3, "h4": 4, "h5": 5, "h6": 6}
_UNSEEN = {"script", "style", "template", "nav", "svg", "select"}
_NAVIGATION = {("role", "navigation"), ("class", "toc"), ("id", "toc")}
_PARAGRAPHS = {"p", "pre", "table", "ul", "ol", "dl", "blockquote", "section", "article", "details", "figure", "hr"}
_LINES = {"br", "div", "li", "tr", "dt", "dd", "summary", "caption", "header", "footer", "main", "aside", "body"}
_STRUCK = {"del", "s", "strike"}
_MOST_COLUMNS = 50


def html_sections(text: str) -> list[Section]:
    page = _Page()
    page.feed(text)
    page.close()
    page.end_section()
    return page.sections


class _Page(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.sections: list[Section] = []
        self._text: list[str] = []
        self._heading: list[str] = []
        self._level, self._in_heading = 0, False
        self._unseen: list[str] = []
        self._preformatted = self._in_cell = False
        self._gap = ""
        """What goes ahead of the next words."""
        self._column = 0
        """Where the row's latest cell began."""
        self._covered: dict[int, int] = {}
        """For each column that a cell has reached, the rows that it fills from this one on."""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _UNSEEN or tag in self._unseen[-1:] or (tag == "div" and not _NAVIGATION.isdisjoint(attrs)):
            self._unseen.append(tag)
        elif tag in _LEVELS and not self._unseen:
            self.end_section()
            self._level, self._in_heading = _LEVELS[tag], True
        elif tag in ("td", "th"):
            self._begin_cell(dict(attrs))
        elif tag in _STRUCK or tag == "sup":  # Or an old price would pass for today's, and 10 cubed for 103.
            self.handle_data("^" if tag == "sup" else "~~")
        else:
            if tag in ("tr", "table"):
                self._column = 0
                self._covered = {at: rows - 1 for at, rows in self._covered.items() if rows > 1 and tag == "tr"}
            self._in_heading = self._in_heading and tag not in _PARAGRAPHS  # A heading that was never closed
            self._preformatted = self._preformatted or tag == "pre"
            self._separate(tag)

    def handle_endtag(self, tag: str) -> None:
        if tag in self._unseen:
            while self._unseen.pop() != tag:
                pass
        elif tag in _LEVELS:
            self._in_heading = False
        elif tag in _STRUCK:
            self.handle_data("~~")
        else:
            self._preformatted = self._preformatted and tag != "pre"
            self._separate(tag)

    def handle_data(self, data: str) -> None:
        if self._unseen:
            return
        if self._in_heading:
            self._heading.append(data)
        elif self._preformatted:
            self._text += self._gap, data
            self._gap = ""
        else:
            self._gap = self._gap or " " * data[:1].isspace()
            if words := re.sub(r"\s+", " ", data).strip():
                self._text += self._gap, words
                self._gap = " " * data[-1].isspace()

    def end_section(self) -> None:
        if self._text or self._heading:
            self.sections.append(Section("".join(self._text), "".join(self._heading).strip(), self._level))
        self._text, self._heading = [], []

    def _begin_cell(self, attrs: dict[str, str | None]) -> None:
        """Empty and merged cells keep their bars, so that each value stays under its heading."""
        column = next(at for at in count(self._column) if at not in self._covered)
        if (bars := " |" * (column - self._column)) and len(self._gap) < 2 * _MOST_COLUMNS:
            self._gap = f"{self._gap.rstrip(' ')}{bars} "
        self._column, self._in_cell = column, True
        spans = attrs if column < _MOST_COLUMNS else {}
        columns = range(column, column + min(_span(spans.get("colspan")), _MOST_COLUMNS))
        self._covered |= dict.fromkeys(columns, _span(spans.get("rowspan")))

    def _separate(self, tag: str) -> None:
        """A table's row stays on one line."""
        if tag in ("tr", "table"):
            self._gap, self._in_cell = self._gap.rstrip(" |"), False
        if tag in _PARAGRAPHS or tag in _LINES:
            gap = " " if self._in_cell else "\n\n" if tag in _PARAGRAPHS else "\n"
            self._gap = max(self._gap, gap, key=lambda it: (it.count("\n"), len(it)))
            self._heading += " " * self._in_heading


def _span(given: str | None) -> int:
    return int(number[1]) if (number := re.match(r"\s*([1-9]\d{0,4})", given or "")) else 1
