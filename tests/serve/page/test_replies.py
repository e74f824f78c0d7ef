"""How a reply is drawn."""

from queue import Queue

import pytest

from kernel_app import agent
from kernel_app.testing import Reply
from tests.serve.page.steps import button, say

pytestmark = pytest.mark.slow


async def test_markdown_is_drawn_and_everything_else_stays_text(page, expect, serve, scripted, chat_agent):
    markup = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
    scripted.play(
        f"# Title\n{markup}\n\n![cat](http://127.0.0.1:9/cat.png) [click](javascript:window.ran=1) a_b_c 2 * 3 * 4\n\n"
        "| a | b |\n|--|--:|\n| `x` | *y* |\n\n3. three\n   - inner\n4. four\n\n```html\n<b>**raw**</b>\n```\n> quoted",
        Reply(deltas=[{"content": "> " * 3000 + "\n\n" + "[*_`**" * 500 + "\n\nThe end."}]),
    )
    await page.goto((await serve(chat_agent())).url)
    await say(page, markup)
    reply = page.locator(".reply:not([aria-busy])")
    for selector, text in {
        "h3": "Title",
        "td code": "x",
        "em": "y",
        "ol[start='3'] ul li": "inner",
        "pre": "<b>**raw**</b>",
        "blockquote": "quoted",
        "a": "[image: cat]",
    }.items():
        await expect(reply.locator(selector)).to_have_text(text)
    await expect(reply).to_contain_text(markup)
    await expect(page.locator(".user")).to_have_text(markup)
    assert await page.evaluate("[window.ran ?? 0, document.querySelectorAll('main img, body script').length]") == [0, 0]
    await expect(page.get_by_role("button", name="Send")).to_be_visible()
    await say(page, "More")
    await expect(reply.last).to_contain_text("The end.")


async def test_a_reply_is_shown_and_copied_as_it_was_written(page, expect, serve, scripted, chat_agent):
    text = "見https://zh.wikipedia.org/wiki/臺北市。使用者_資料_表 [doc][1]\n\n```\nall:\n\tcc a.c\n```\n\n[1]: https://a.example/"
    data = '{"price": 1.10, "id": 12345678901234567890}'
    scripted.play(text, data)
    await page.goto((await serve(chat_agent())).url)
    await say(page, "Go")
    await expect(page.locator(".reply a")).to_have_text(
        ["https://zh.wikipedia.org/wiki/臺北市", "doc", "https://a.example/"]
    )
    await expect(page.locator(".reply p").first).to_contain_text("。使用者_資料_表")
    box = page.get_by_placeholder("Message ")
    for name, copied in (("Copy block", "all:\n\tcc a.c\n"), ("Copy reply", text)):
        await button(page, name).click()
        await expect(button(page, name)).to_have_attribute("data-label", "Copied")
        await box.fill("")
        await box.press("ControlOrMeta+v")
        await expect(box).to_have_value(copied)
    await say(page, "As JSON")
    await expect(page.locator(".reply pre").last).to_have_text(data)


@pytest.fixture
def pieces(scripted, monkeypatch):
    """A queue of the pieces of the model's reply, which None ends."""
    queue = Queue()
    monkeypatch.setattr(Reply, "stream", lambda *_: ({"content": it} for it in iter(queue.get, None)))
    scripted.play("")
    yield queue
    queue.put(None)


async def test_a_selection_stays_while_the_reply_streams_and_ends(page, expect, serve, chat_agent, pieces):
    await page.goto((await serve(chat_agent())).url)
    await say(page, "Go")
    pieces.put("First block.\n\nSecond, still")
    await expect(page.locator(".reply p")).to_have_count(2)
    await page.evaluate(
        """const [a, b] = document.querySelectorAll(".reply p");
        getSelection().setBaseAndExtent(a.firstChild, 6, b.firstChild, 6)"""
    )
    for piece in (" open and **bold**.", "\n\n- third\n", "\nLast."):
        pieces.put(piece)
        await expect(page.locator(".reply")).to_contain_text(piece.strip("\n-. *")[-4:])
    pieces.put(None)
    await expect(page.locator(".step.done")).to_have_text("Completed")
    assert (await page.evaluate("getSelection().toString()")).split() == ["block.", "Second"]


@pytest.mark.parametrize(("start", "line"), [("", "A paragraph {}.\n\n"), ("```\n", "print({})\n")])
async def test_the_work_of_rendering_grows_no_faster_than_the_reply(
    page, expect, serve, chat_agent, pieces, start, line
):
    sent, text = [], start

    def counted(app):
        async def host(scope, receive, send):
            if scope["path"].endswith("/markdown"):
                sent.append(int(dict(scope["headers"])[b"content-length"]))
            await app(scope, receive, send)

        return host

    await page.goto((await serve(chat_agent(), wrap=counted)).url)
    await say(page, "Go")
    pieces.put(start or "\n")
    for step in range(40):
        pieces.put(piece := "".join(line.format(step * 20 + it) for it in range(20)))
        text += piece
        await page.wait_for_function(
            "it => document.querySelector('.reply')?.textContent.includes(it)", arg=line.format(step * 20 + 19).strip()
        )
    assert sum(sent) < 8 * len(text)  # Rendering all of it at each step would make that 20.


async def test_a_wide_chinese_table_scrolls_on_a_phone(page, expect, serve, scripted, chat_agent):
    scripted.play("|項目名稱" * 6 + "|\n" + "|-" * 6 + "|\n" + "|每週產品進度會議" * 6 + "|")
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.goto((await serve(chat_agent())).url)
    await say(page, "Go")
    await expect(page.locator("td")).to_have_count(6)
    assert (await page.locator("td").first.bounding_box())["height"] < 65  # Two lines.
    assert await page.evaluate("[document.body, scroller].every(it => it.scrollWidth <= it.clientWidth)")


async def test_an_empty_reply_and_no_reply_are_said_to_be_so(page, expect, serve, scripted, chat_agent):
    @agent
    async def Silent(run):
        pass

    @agent
    async def Blank(run):
        await run.say(" ")

    scripted.respond(lambda request: "")
    await page.goto((await serve(chat_agent(), Blank, Silent)).url)
    for team, words in (("A", "gave no usable reply"), ("Blank", "The reply was empty."), ("Silent", "No reply")):
        await page.get_by_label("Team", exact=True).select_option(team)
        await say(page, "Go")
        await expect(page.locator("#chat")).to_contain_text(words)
