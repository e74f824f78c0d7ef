"""From a file's bytes to its sections."""

import re
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from kernel_app import ConfigError, File, pdf_pages
from kernel_app_plugins.knowledge.html import html_sections
from kernel_app_plugins.knowledge.sections import Section

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

MAX_CHARS = 5_000_000

_FRONT_MATTER = re.compile(r"---[ \t]*\n(?:[\w -]+:.*\n)(?:.*\n){0,100}?---[ \t]*$", re.MULTILINE)
_TITLE = re.compile(r"^title: *[\"']?(.*?)[\"']?$", re.MULTILINE)


def _decoded(data: bytes) -> str:
    if not (file := File("text", data)).encoding:
        raise ConfigError("it is not text")
    if len(text := file.text) > MAX_CHARS:
        raise ConfigError(f"it has over {MAX_CHARS:,} characters")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _text(data: bytes) -> list[Section]:
    return [Section(_decoded(data), line=1)]


def _html(data: bytes) -> list[Section]:
    return html_sections(_decoded(data))


def _markdown(data: bytes) -> list[Section]:
    """Comments are left out, as a reader would not see them. They and front matter keep their lines."""
    text, heading, level, start = _decoded(data), "", 0, 0
    if front := _FRONT_MATTER.match(text):
        heading = title[1] if (title := _TITLE.search(front[0])) else ""
        text = "\n" * front[0].count("\n") + text[front.end() :]
    lines, sections, tokens = text.split("\n"), [], _markdown_blocks().parse(text)
    for at, token in enumerate(tokens):
        first, last = token.map or (0, 0)
        if token.type == "heading_open":
            sections.append(Section("\n".join(lines[start:first]), heading, level, start + 1))
            heading, level, start = tokens[at + 1].content, int(token.tag[1]), last
        elif token.type == "html_block" and token.content.lstrip().startswith("<!--") and "-->" in token.content:
            lines[first:last] = [*[""] * (last - first - 1), lines[last - 1].partition("-->")[2]]
    return [*sections, Section("\n".join(lines[start:]), heading, level, start + 1)]


@cache
def _markdown_blocks() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt().disable("inline")


def _pdf(data: bytes) -> list[Section]:
    if not any(pages := pdf_pages(data, max_chars=MAX_CHARS)):
        raise ConfigError("the PDF has no text, and may be a scan")
    return [Section(text, page=number) for number, text in enumerate(pages, 1)]


READERS: dict[str, Callable[[bytes], list[Section]]] = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), _markdown),
    **dict.fromkeys((".txt", ".text", ".rst"), _text),
    **dict.fromkeys((".html", ".htm", ".xhtml"), _html),
    ".pdf": _pdf,
}
"""By suffix. Each raises `ConfigError`, with the reason, for a file that it cannot read."""
