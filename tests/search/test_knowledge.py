import asyncio
import os
import re
import subprocess
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_app import ConfigError, Team, ToolError, load_team
from kernel_app.testing import call
from kernel_app_plugins.knowledge import KnowledgePlugin, folder, library
from kernel_app_plugins.knowledge.sections import PASSAGE_CHARS, Section, passages_of

REFUNDS = """\
---
title: Help
---
# Refunds

<!-- Staff only: the override is zebra. -->
We pay back within five days.

```sh
# not a heading
```

Gift cards
----------

A voucher cannot be exchanged.

## Closed on Sundays
"""
PAGE = """<html><head><title>Shop</title><style>p {color: zebra}</style><script>zebra()</script></head>
<nav><h1>zebra</h1></nav><div class="toc"><div>Contents</div>zebra</div>
<h1>Ship<b>ping</b></h1><p>Parcels cost
 5&nbsp;&euro; &amp; arrive <i>fast</i>.<!-- zebra -->
<table><tr><th>Zone<th>Days<tr><td><p>Norway</p><td><p>9</p></table>"""
NOTHING = "No passage fits."


@pytest.fixture
def articles(tmp_path):
    (made := tmp_path / "articles").mkdir()
    (made / "refunds.md").write_text(REFUNDS)
    return made


@pytest.fixture
async def search(articles):
    async with KnowledgePlugin(articles) as plugin:
        yield plugin.search


@pytest.fixture
def reads(monkeypatch):
    names, read = [], folder.Listing.read
    monkeypatch.setattr(folder.Listing, "read", lambda self, name: names.append(name) or read(self, name))
    return names


async def test_an_agent_searches_the_folder_beside_its_team_file(articles, scripted, team_file):
    scripted.play(call("Help-Search", query="voucher"), "No.")
    file = team_file("""
        plugins: {Help: {type: knowledge, path: articles/, description: The shop's rules.}}
        agents: {A: {plugins: [Help]}}
    """)
    async with load_team(file, "scripted", scripted.url) as team:
        await team.run("Can I swap it?")
    [offered] = [it["function"] for it in scripted.requests[0].chat_body["tools"]]
    assert offered["description"].startswith("The shop's rules.\nSearch")
    assert list(offered["parameters"]["properties"]) == ["query"]
    assert (
        scripted.requests[1].last
        == "[1] refunds.md, line 16, Help > Refunds > Gift cards\nA voucher cannot be exchanged."
    )


async def test_markdown_is_read_as_a_reader_sees_it(search):
    text = "We pay back within five days.\n\n```sh\n# not a heading\n```"
    assert await search("heading") == f"[1] refunds.md, line 7, Help > Refunds\n{text}"
    assert await search("sunday") == "[1] refunds.md, line 18, Help > Refunds > Closed on Sundays\nClosed on Sundays"
    assert NOTHING in await search("zebra")


async def test_html_is_read_as_a_reader_sees_it(articles, search):
    (articles / "ship.HTML").write_text(PAGE)
    text = "Parcels cost 5 € & arrive fast.\n\nZone | Days\nNorway | 9"
    assert await search("Norway") == f"[1] ship.HTML, Shop > Shipping\n{text}"
    assert NOTHING in await search("zebra")


async def test_a_pdf_gives_the_page_and_text_the_line(articles, search, pdf):
    (articles / "more").mkdir()
    (articles / "more/terms.pdf").write_bytes(pdf("Welcome", "The warranty lasts two years."))
    (articles / "notes.txt").write_text("Filler. " * 124 + "\n\n\nThe dog is called Rex.")
    assert await search("warranty") == "[1] more/terms.pdf, page 2\nThe warranty lasts two years."
    assert await search("dog") == "[1] notes.txt, line 4\nThe dog is called Rex."


@pytest.mark.parametrize(
    ("encoding", "text", "query"),
    [
        ("utf-8-sig", "Le café coûte 5 €.", "cafe"),
        ("utf-16", "Le café coûte 5 €.", "cafe"),
        ("cp1252", "Le café coûte 5 €, “déjà” payé.", "cafe"),
        ("gbk", "退款需要五个工作日，请保留收据。", "退款要几天"),
        ("shift_jis", "返金には五営業日かかります。", "返金はいつ"),
    ],
)
async def test_any_usual_encoding_is_read(articles, search, encoding, text, query):
    (articles / "a.md").write_bytes(f"# Title\r\n\r\n{text}\r\n".encode(encoding))
    assert await search(query) == f"[1] a.md, line 3, Title\n{text}"


@settings(max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.sampled_from([" ", ". ", "\n", "\n\n", "。", ""]), st.integers(1, 300)), max_size=12))
def test_passages_are_short_and_lose_nothing(runs):
    words = [(f"<{n}:{at}>", gap) for n, (gap, count) in enumerate(runs) for at in range(count)]
    text = "".join(word + gap for word, gap in words)
    passages = list(passages_of("a.txt", [Section(text, line=1)]))
    found = {word for it in passages for word in re.findall(r"<\d+:\d+>", it.text)}
    assert found == {word for word, _ in words}
    for it in passages:
        assert len(it.text) <= PASSAGE_CHARS
        assert it.text.split("\n")[0] in text.split("\n")[int(it.place.removeprefix("line ")) - 1]


async def test_an_empty_file_is_named(articles, search):
    (articles / "app.html").write_text("<script>render()</script>")
    assert (await search("tea")).endswith("Not searched: app.html (it has no text).")


async def test_the_result_is_under_8000_characters(articles):
    for number in range(30):
        (articles / f"{'n' * 200}{number}.md").write_text(f"# {'Long ' * 500}\n" + "tea " * 5_000)
        (articles / f"{'n' * 200}{number}.docx").touch()
    async with KnowledgePlugin(articles, passages=20) as plugin:
        result = await plugin.search("tea")
    assert 5_000 < len(result) < 8_000
    assert result.endswith("and 25 more.")


async def test_it_follows_changes_at_once(articles, search):
    file = articles / "hours.txt"
    for hour in "789":
        file.write_text(f"We open at {hour}.")
        os.utime(file, (0, 0))
        assert await search("open") == f"[1] hours.txt, line 1\nWe open at {hour}."
    file.rename(articles / "times.txt")
    assert await search("open") == "[1] times.txt, line 1\nWe open at 9."
    (articles / "times.txt").unlink()
    assert NOTHING in await search("open")


async def test_a_large_folder_is_not_listed_each_time_but_gives_no_old_text(articles, search, monkeypatch):
    monkeypatch.setattr(library, "_ALWAYS_LISTED", 0)
    monkeypatch.setattr(library, "_LISTING_SECONDS", 100)
    await search("voucher")
    (articles / "new.txt").write_text("A kettle.")
    assert "kettle" in await search("kettle")
    (articles / "new.txt").write_text("A kettle and a pot.")
    assert NOTHING in await search("pot")
    assert "pot" in await search("kettle")


async def test_a_second_start_reads_only_what_has_changed(articles, reads):
    for name in ("a.txt", "b.txt"):
        (articles / name).write_text("Tea.")
        async with KnowledgePlugin(articles) as plugin:
            assert name in await plugin.search("tea")
    assert reads == ["a.txt", "refunds.md", "b.txt"]


async def test_what_cannot_be_read_is_named_each_time_and_logged_once(articles, search, pdf, caplog, monkeypatch):
    monkeypatch.setattr(folder, "MAX_BYTES", 1_000)
    files = {"a.pdf": b"%PDF-", "b.pdf": pdf(""), "c.docx": b"PK", "d.txt": bytes(range(256)), "e.md": b"x" * 1_001}
    for name, data in {**files, "logo.png": b"", ".hidden.md": b"voucher"}.items():
        (articles / name).write_bytes(data)
    async with KnowledgePlugin(articles) as again:
        results = [await search("voucher"), await search("voucher"), await again.search("voucher")]
    assert results == results[:1] * 3
    assert results[0].endswith(
        "A voucher cannot be exchanged.\n\nNot searched: a.pdf (it is not a PDF, or is damaged); b.pdf (the PDF has no"
        " text, and may be a scan); c.docx (it is not a Markdown, text, HTML or PDF file); d.txt (it is not text);"
        " e.md (it is over 0 MB)."
    )
    assert len(caplog.messages) == 2 * len(files)
    (articles / "a.pdf").write_bytes(pdf("Mended"))
    assert "a.pdf (" not in await search("voucher")


@pytest.mark.skipif(sys.platform != "linux", reason="links, pipes and names of any bytes")
async def test_links_out_are_not_followed_and_odd_entries_do_no_harm(articles, search, tmp_path):
    (tmp_path / "secret.md").write_text("The voucher code is zebra.")
    (articles / "..data").mkdir()
    (articles / "..data/mounted.md").write_text("A mounted voucher.")
    links = {"out.md": "../secret.md", "up": "..", "same.md": "refunds.md", "loop": ".", "in.md": "..data/mounted.md"}
    for name, target in {**links, "self.md": "self.md"}.items():
        (articles / name).symlink_to(target)
    os.mkfifo(articles / "pipe.txt")
    (articles / os.fsdecode(b"caf\xe9.md")).write_text("Hello")
    result = await search("voucher")
    assert sorted(re.findall(r"^\[\d\] ([^,]+)", result, re.M)) == ["in.md", "refunds.md"]
    assert re.findall(r"[:;] (\S+) \(", result) == ["caf?.md", "out.md", "pipe.txt", "self.md", "up"]


@pytest.mark.skipif(sys.platform == "win32", reason="modes")
async def test_the_index_is_private_and_outside_the_folder(articles, search, cache):
    await search("voucher")
    [file] = cache.rglob("*.db")
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert [it.name for it in articles.iterdir()] == ["refunds.md"]


@pytest.mark.skipif(sys.platform == "win32", reason="an open file cannot be deleted")
@pytest.mark.parametrize("harm", [lambda file: file.write_bytes(b"x" * 9_000), lambda file: file.unlink()])
async def test_a_damaged_or_deleted_index_is_made_again(articles, search, cache, harm, caplog):
    await search("voucher")
    harm(*cache.rglob("*.db"))
    assert "exchanged" in await search("voucher")
    (articles / "a.txt").write_text("Another voucher.")
    assert "[2]" in await search("voucher")
    assert not caplog.messages


async def test_with_nowhere_to_keep_it_the_index_is_in_memory(search, cache, caplog):
    (cache / "search").write_text("in the way")
    assert "exchanged" in await search("voucher")
    assert "kept in memory" in caplog.text


async def test_searches_at_once_share_the_work(articles, search, reads):
    async with KnowledgePlugin(articles) as other:
        results = await asyncio.gather(*(it("voucher") for it in [search, other.search] * 10))
    assert len({*results}) == 1 and reads == ["refunds.md"]


@pytest.mark.slow
def test_processes_share_an_index_while_its_files_change(articles):
    for number in range(1_500):
        (articles / f"{number}.txt").write_text(f"Article n{number}.")
    code = f"""if True:
        import asyncio, pathlib, sys
        from kernel_app_plugins.knowledge import KnowledgePlugin
        async def main(me):
            async with KnowledgePlugin({str(articles)!r}, embeddings=False) as plugin:
                for n in range(10):
                    pathlib.Path({str(articles)!r}, f"{{me}}-{{n}}.txt").write_text(f"Only {{me}}x{{n}}.")
                    result = await plugin.search(f"{{me}}x{{n}} n1499")
                    assert result.count("\\n[") == 1 and "Only" in result and "Not searched" not in result, result
        asyncio.run(main(sys.argv[1]))
    """
    workers = [subprocess.Popen([sys.executable, "-c", code, name], stderr=subprocess.PIPE) for name in "abcd"]
    assert [(it.communicate()[1], it.returncode) for it in workers] == [(b"", 0)] * 4


async def asked(query, plugin, chat_agent, scripted, kernel):
    scripted.respond(lambda request: "Done." if request.messages[-1]["role"] == "tool" else call("Search", query=query))
    await Team(chat_agent(plugins=[plugin]), kernel=kernel).run("Hello")
    return scripted.requests[-1].last


async def test_meaning_finds_a_passage_and_only_new_text_is_embedded(articles, chat_agent, scripted, kernel, embedded):
    for text in ("", "\n# Kitchen\nAll vegan."):
        embedded.clear()
        (articles / "refunds.md").write_text(REFUNDS + text)
        async with KnowledgePlugin(articles, embeddings="topics") as plugin:
            assert "five days" in await asked("退款", plugin, chat_agent, scripted, kernel)
    assert embedded == ["Help > Kitchen\nAll vegan.", "退款"]


async def test_a_large_folder_answers_by_words_until_it_is_embedded(
    articles, chat_agent, scripted, kernel, monkeypatch
):
    monkeypatch.setattr(library, "_WAITED_FOR", 1)
    async with KnowledgePlugin(articles, embeddings="topics") as plugin:
        assert NOTHING in await asked("退款", plugin, chat_agent, scripted, kernel)
        deadline = time.monotonic() + 20
        while "five days" not in await asked("退款", plugin, chat_agent, scripted, kernel):
            assert time.monotonic() < deadline


async def test_a_pathcan_be_indexed_ahead_of_time(articles, chat_agent, scripted, kernel, monkeypatch):
    monkeypatch.setattr(library, "_WAITED_FOR", 1)
    (articles / "a.pdf").touch()
    async with KnowledgePlugin(articles, embeddings="topics") as plugin:
        assert await plugin.index(kernel) == {"a.pdf": "it is not a PDF, or is damaged"}
    async with KnowledgePlugin(articles, embeddings="topics") as plugin:
        assert "five days" in await asked("退款", plugin, chat_agent, scripted, kernel)


async def test_an_index_that_is_long_unused_is_deleted(articles, cache):
    for path in (articles, articles.parent):
        async with KnowledgePlugin(path) as plugin:
            await plugin.index()
    for file in cache.rglob("*.db"):
        os.utime(file, (0, 0))
    KnowledgePlugin(articles)
    assert [file.stat().st_mtime > 0 for file in cache.rglob("*.db")] == [True]


async def test_mistakes_are_named(articles, search, team_file, monkeypatch):
    with pytest.raises(ConfigError, match=r"team.yaml:1: .*no folder .*artciles"):
        load_team(team_file("plugins: {Help: {type: knowledge, path: artciles}}\nagents: {A: {plugins: [Help]}}"), "m")
    with pytest.raises(ToolError, match="query is empty"):
        await search(" ")
    monkeypatch.setattr(folder, "MAX_FILES", 0)
    with pytest.raises(ToolError, match="too many"):
        await search("tea")
    articles.rename(articles.with_name("gone"))
    with pytest.raises(ToolError, match='"articles" cannot be read'):
        await search("tea")


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("<table><tr><td>Basic</td> <td></td> <td>9</td></table>", "Basic | | 9"),
        ("<table><tr><td><td><tr><th><th>Basic<tr><td colspan=2>All<td>9</table>", "| Basic\nAll | | 9"),
        ("<table><tr><td rowspan=2>Basic<td>7<tr><td>8<tr><td>Plus<td>9</table>", "Basic | 7\n | 8\nPlus | 9"),
        ("<p>Basic is <del>$10</del> $8 for 10<sup>3</sup> calls", "Basic is ~~$10~~ $8 for 10^3 calls"),
    ],
)
async def test_a_value_in_html_keeps_its_column_and_its_meaning(articles, search, page, text):
    (articles / "plans.html").write_text(page)
    assert await search("basic") == f"[1] plans.html\n{text}"
