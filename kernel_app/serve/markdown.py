"""A reply's Markdown as nodes for the page: each is text, or `[tag, attributes, *children]`.

The page builds its elements from these and never parses HTML. HTML in a reply stays text, an image becomes a link,
and a link is http, https or mailto.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from markdown_it import MarkdownIt
from markdown_it.rules_block.table import escapedSplit
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

Node: TypeAlias = str | list[Any]

MAX_CHARS = 200_000
"""A longer text is shown as it is."""
_MAX_NESTING = 20
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_SCHEME = re.compile(r"(?<![a-z0-9])https?\Z", re.I)
# Chinese and Japanese put no space after an address, so their punctuation ends it.
_IN_ADDRESS = r"""[^\s<>()\[\]"`\u2018-\u201f\u2026\u3001-\u3003\u3008-\u301f\uff01-\uff0f\uff1a-\uff1f]"""
_ADDRESS = re.compile(rf"://(?:{_IN_ADDRESS}|\({_IN_ADDRESS}*\)|\[{_IN_ADDRESS}*\]){{1,2000}}(?<![.,:;!?'*_~])")


@dataclass(frozen=True, slots=True)
class Rendered:
    """More text cannot change the `finished` blocks. `rest` is the source of the `open` ones."""

    finished: list[Node]
    open: list[Node]
    rest: str


def render(text: str, *, whole: bool) -> Rendered:
    """While a reply is not `whole`, render only the last `rest` and what has been added to it."""
    tokens = [] if len(text) > MAX_CHARS or (whole and _is_json(text)) else _PARSER.parse(text)
    if not tokens or any(it.level >= _MAX_NESTING - 1 for it in tokens):  # The parser drops what lies deeper.
        plain: list[Node] = [["pre", {"class": "wrapped"}, ["code", {}, text]]] if text.strip() else []
        return Rendered(plain, [], "") if whole else Rendered([], plain, text)
    lines = _LINE.findall(text)
    tokens = _without_ragged_tables(tokens, lines)
    if whole:
        return Rendered(_nodes(tokens), [], "")
    # Until its first line has ended, a block may yet turn out to belong to the one before.
    ended = len(lines) - (not text.endswith("\n"))
    starts = [(index, it.map[0]) for index, it in enumerate(tokens) if it.level == 0 and it.map and it.map[0] < ended]
    cut, line = starts[-1] if starts else (0, 0)
    return Rendered(_nodes(tokens[:cut]), _nodes(tokens[cut:]), "".join(lines[line:]))


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def _without_ragged_tables(tokens: Sequence[Token], lines: Sequence[str]) -> list[Token]:
    """The parser drops the cells of a row that is wider than the head, so such a table is shown as it was written."""
    kept: list[Token] = []
    start = 0
    for token in tokens:
        start = len(kept) if token.type == "table_open" else start
        kept.append(token)
        if token.type == "table_close" and (span := kept[start].map):
            rows = lines[span[0] : span[1]]
            widths = [len(escapedSplit(row.lstrip("> \t").strip().strip("|"))) for row in rows[1:]]
            if max(widths) > widths[0]:
                kept[start:] = [Token("fence", "code", 0, map=span, level=token.level, content="".join(rows))]
    return kept


def _nodes(tokens: Sequence[Token]) -> list[Node]:
    stack: list[list[Any]] = [[]]
    for token in tokens:
        if token.hidden:  # The paragraphs of a tight list.
            continue
        if token.nesting > 0:
            stack[-1].append(element := _element(token, stack[-1]))
            stack.append(element)
        elif token.nesting < 0:
            stack.pop()
        else:
            stack[-1].extend(_leaves(token))
        if len(stack) > 5 * _MAX_NESTING:  # Emphasis can nest without end.
            return ["".join(it.content or it.markup for it in tokens)]
    return stack[0]


def _element(token: Token, parent: list[Any]) -> list[Any]:
    match token.type:
        case "heading_open":  # The page has the first two levels.
            return [f"h{min(6, int(token.tag[1]) + 2)}", {"dir": "auto"}]
        case "link_open":
            return _link(token.attrs["href"])
        case "ordered_list_open":
            return ["ol", {"start": token.attrs.get("start", 1)}]
        case "list_item_open" if token.info and int(token.info) != parent[1]["start"]:
            return ["li", {"value": int(token.info)}]
        case "th_open" | "td_open" if style := token.attrs.get("style"):
            return [token.tag, {"class": str(style).removeprefix("text-align:")}]
    return [token.tag, {"dir": "auto"} if token.tag == "p" else {}]


def _leaves(token: Token) -> list[Node]:
    match token.type:
        case "inline":
            return _nodes(token.children or ())
        case "fence" | "code_block":
            return [["pre", {}, ["code", {}, token.content]]]
        case "code_inline":
            return [["code", {}, token.content]]
        case "image":
            return [[*_link(token.attrs["src"]), f"[image: {token.content}]" if token.content else "[image]"]]
        case "definition":  # A list of sources is there to be read.
            address = token.meta["url"]
            label = f"[{token.meta['label']}]: "
            return [["p", {"class": "source"}, label, [*_link(address), _PARSER.normalizeLinkText(address)]]]
        case "hr" | "hardbreak":
            return [[token.tag, {}]]
    return [token.content] if token.content else []


def _link(address: object) -> list[Any]:
    safe = _PARSER.validateLink(str(address))
    return ["a", {"href": address, "target": "_blank", "rel": "noopener noreferrer"}] if safe else ["span", {}]


def _bare_address(state: StateInline, silent: bool) -> bool:
    """An inline rule, tried at the colon, so that no `_` or `*` further on in an address is taken for emphasis."""
    if silent or state.linkLevel or not (scheme := _SCHEME.search(state.pending[-6:])):
        return False
    if not (rest := _ADDRESS.match(state.src, state.pos, state.posMax)):
        return False
    state.pending, state.pos = state.pending.removesuffix(scheme[0]), rest.end()
    state.push("link_open", "a", 1).attrs["href"] = state.md.normalizeLink(scheme[0] + rest[0])
    state.push("text", "", 0).content = scheme[0] + rest[0]
    state.push("link_close", "a", -1)
    return True


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://", "mailto:"))


# Without the `newline` rule, a paragraph keeps its line breaks and the tabs that follow them.
_PARSER = _Parser("js-default", {"html": False, "maxNesting": _MAX_NESTING, "inline_definitions": True})
_PARSER.disable("newline").inline.ruler.after("text", "bare_address", _bare_address)
