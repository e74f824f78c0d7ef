"""The server's half of the page: Markdown and search."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernel_app.serve.markdown import MAX_CHARS, render
from tests.store.fixtures import postgres_url, sqlite_url, url

__all__ = ["postgres_url", "sqlite_url", "url"]

TAGS = {"p", "a", "span", "em", "strong", "s", "code", "pre", "br", "hr", "blockquote", "ul", "ol", "li"}
TAGS |= {"h3", "h4", "h5", "h6", "table", "thead", "tbody", "tr", "th", "td"}
PIECES = [
    "\n",
    "\n\n",
    "\r\n",
    "a",
    "字",
    " ",
    "    ",
    "\t",
    "- ",
    "1",
    ". ",
    "> ",
    "#",
    "```",
    "|",
    "-",
    "=",
    "*",
    "_",
]
LINKS = ["[", "]", "(", ")", "![", ": ", "<", ">", "<b>", "http://a.example/", "javascript:a", "data:image/png;a"]


def elements(nodes):
    for node in nodes:
        if not isinstance(node, str):
            yield node
            yield from elements(node[2:])


def text_of(nodes):
    return "".join(it if isinstance(it, str) else text_of(it[2:]) for it in nodes)


def whole(text):
    return render(text, whole=True).finished


@pytest.mark.parametrize(
    "text",
    [
        "all: a.c\n\tcc a.c",
        "使用者_資料_表 and snake_case_name, 2 * 3 * 4",
        "<script>alert(1)</script> <!-- note -->",
        "[click](javascript:alert(1)) ![x](data:image/png;base64,AAAA) [here](/v1/sessions)",
        '[\n  {"price": 1.10, "a": "*b*"},\n\n  1e3\n]',
        "[1]: https://a.example/source",
        "| a | b |\n|---|---|\n| x | y | dropped? |",
        "> " * 3000 + "deep",
        "a" * (MAX_CHARS + 1),
    ],
    ids=range(9),
)
def test_what_is_not_safe_markdown_stays_as_written(text):
    assert text_of(whole(text)) == text


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("見https://zh.wikipedia.org/wiki/臺北市，然後", "https://zh.wikipedia.org/wiki/臺北市"),
        ("(see https://a.example/Set_(maths)).", "https://a.example/Set_(maths)"),
        ("**https://a.example/pkg/__init__.py**", "https://a.example/pkg/__init__.py"),
        ("Is it http://a.example/?q=1&copy=2?", "http://a.example/?q=1&copy=2"),
        ("[https://a.example](https://a.example)", "https://a.example"),
    ],
)
def test_a_bare_address_is_one_whole_link(text, address):
    assert [text_of([it]) for it in elements(whole(text)) if it[0] == "a"] == [address]


def test_a_list_keeps_its_numbers():
    assert [it[1].get("value") for it in elements(whole("2. a\n5. b")) if it[0] == "li"] == [None, 5]


@given(st.lists(st.sampled_from(PIECES + LINKS), max_size=30))
def test_only_plain_elements_and_web_links_are_made(pieces):
    for tag, attributes, *_ in elements(whole("".join(pieces))):
        assert tag in TAGS
        assert attributes.keys() <= {"class", "dir", "start", "value", "href", "target", "rel"}
        assert attributes.get("href", "http://").startswith("http://")


@given(st.lists(st.sampled_from(PIECES), max_size=40))
def test_a_block_that_is_called_finished_never_changes(pieces):
    finished, rest = [], ""
    for piece in pieces:
        rendered = render(rest + piece, whole=False)
        finished, rest = finished + rendered.finished, rendered.rest
    assert whole("".join(pieces))[: len(finished)] == finished


@pytest.mark.parametrize("piece", ["[", "*a ", "![a](", "http://(", "`a``", "**a *b "])
def test_a_text_full_of_unclosed_marks_is_rendered_in_time(piece):
    started = time.process_time()
    assert whole(piece * (10_000 // len(piece)) + "c*" * 500)
    assert time.process_time() - started < 2


async def test_a_search_finds_what_was_said_in_the_callers_own_sessions(serve, scripted, chat_agent, url):
    scripted.respond(lambda request: f'Привет, 100% "sure" of {len(request.last)}')
    server = await serve(chat_agent(), store=url, authenticate=lambda request: request.headers.get("user", "ann"))
    for user, text in (("ann", "Lunch in 臺北"), ("ann", "Dinner"), ("bob", "Lunch")):
        session = await server.session(headers={"user": user})
        await server.post(session, "messages", text=text, headers={"user": user})

    async def found(words):
        response = await server.http.get("/v1/page/sessions", params={"team": "A", "limit": 9, "q": words})
        return [it["title"] for it in response.json()["sessions"]]

    assert await found("臺北 LUNCH") == await found("lunch") == await found("of 11") == ["Lunch in 臺北"]
    assert await found("привет") == await found('0% "sure"') == ["Dinner", "Lunch in 臺北"]
    assert await found("session") == await found("L_nch") == await found("\0") == []
