"""The web page in Chromium, which `.ci/clients` installs."""

import os
import shutil

import pytest
from fastapi import FastAPI

from kernel_app import HumanAgent, ParallelAgent
from kernel_app.testing import Reply, call

pytestmark = pytest.mark.slow

STUCK = Reply(deltas=[{"content": "**Half** a"}, {"content": " thought"}], pause=600)


@pytest.fixture
def expect():
    api = pytest.importorskip("playwright.async_api", reason="Playwright is not installed: source .ci/clients")
    api.expect.set_options(timeout=30_000)
    return api.expect


@pytest.fixture
async def page(serve, expect):
    """A tab. The test fails on a script's error, a breach of the content policy, or a request to another site."""
    from playwright.async_api import async_playwright

    if not (chromium := os.environ.get("KERNEL_APP_TEST_CHROMIUM") or shutil.which("chromium")):
        pytest.skip("chromium is not on PATH: source .ci/clients")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        page, faults = await browser.new_page(viewport={"width": 1360, "height": 820}), []
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda it: it.url.startswith("http://127.0.0.1:") or faults.append(it.url))
        yield page
        await browser.close()
    assert not faults


async def say(page, text):
    await page.get_by_placeholder("Message ").fill(text)
    await page.keyboard.press("Enter")


async def test_chat_stop_resume_reopen_and_delete(page, expect, serve, scripted, chat_agent, pair):
    scripted.play("A draft.", STUCK, "Too short.")
    await page.goto((await serve(chat_agent(), pair)).url)
    await page.get_by_label("Team", exact=True).select_option("pair")
    await say(page, "Write it")
    for _ in range(2):  # Before and after a reload in mid-reply.
        await expect(page.locator(".reply strong")).to_have_text("Half")
        await expect(page.locator(".node[aria-current=true] b")).to_have_text(["Critic"])
        await page.reload()
    await page.get_by_role("button", name="Stop").click()
    await expect(page.locator(".reply .tag")).to_have_text("cut off")
    await page.get_by_role("button", name="Resume").click()
    await expect(page.locator(".turn > summary")).to_contain_text("3 model calls · 30 tokens")
    await page.get_by_role("button", name="New session").click()
    await expect(page.locator(".reply")).to_have_count(0)
    await page.get_by_role("link", name="Write it").click()
    await expect(page.locator(".reply .markdown")).to_have_text(["A draft.", "Too short."])
    await expect(page.locator(".reply header b")).to_have_text(["Writer", "Critic"])
    await expect(page.locator(".node[aria-current=true], .notice")).to_have_count(0)
    page.on("dialog", lambda dialog: dialog.accept())
    await page.get_by_label("Delete Write it").click()
    await expect(page.locator("#sessions li, .reply")).to_have_count(0)


async def test_approving_and_denying_on_a_phone(page, expect, serve, scripted, payer, payments):
    scripted.play(call("pay", to="Eve\u202e" + "x" * 90, amount=2**70 + 1), call("pay", to="Bob", amount=5), "Paid.")
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.goto((await serve(payer)).url)
    await say(page, "Pay")
    await expect(page.locator(".approval dd").first).to_contain_text("Eve\\u{202e}x")
    await expect(page.locator(".approval dd").last).to_have_text(str(2**70 + 1))
    assert await page.evaluate("[document.body, scroller].every(it => it.scrollWidth <= it.clientWidth)")
    await page.get_by_label("Reason to deny").fill("Not Eve.")
    await page.get_by_role("button", name="Deny").press("Enter")
    await expect(page.locator(".approval.waiting dd")).to_have_text(['"Bob"', "5"])
    await expect(page.locator(".approval.waiting .preview")).to_have_text("Pay <b>5</b> to Bob")
    await page.get_by_role("button", name="Approve").click()
    await expect(page.locator(".reply .markdown")).to_have_text("Paid.")
    await expect(page.locator(".approval .tag")).to_have_text(["Denied", "Approved"])
    assert payments == [("Bob", 5)]
    assert "Not Eve." in scripted.requests[1].last
    await page.get_by_role("button", name="Run", exact=True).click()
    await expect(page.locator("#timeline .tool").last).to_contain_text("paid")


async def test_markdown_is_drawn_and_everything_else_stays_text(page, expect, serve, scripted, chat_agent):
    markup = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
    scripted.play(
        f"# Title\n{markup}\n\n![cat](http://127.0.0.1:9/cat.png) [click](javascript:window.ran=1) a_b_c 2 * 3 * 4\n\n"
        "| a | b |\n|--|--:|\n| `x` | *y* |\n\n3. three\n   - inner\n4. four\n\n```html\n<b>**raw**</b>\n```\n> quoted",
        Reply(deltas=[{"content": "> " * 3000 + "\n\n" + "[*_`**" * 8000 + "\n\nThe end."}]),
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


async def test_branches_are_lit_together_and_drawn_side_by_side(page, expect, serve, scripted, chat_agent):
    scripted.respond(lambda request: STUCK)
    await page.goto((await serve(ParallelAgent(name="both", sub_agents=[chat_agent("L"), chat_agent("R")]))).url)
    await say(page, "Go")
    await expect(page.locator(".reply")).to_have_count(2)
    await expect(page.locator(".node[aria-current=true] b")).to_have_text(["L", "R"])
    await page.keyboard.press("Escape")
    await expect(page.locator(".lane h3")).to_have_text(["L", "R"])
    left, right = [await lane.bounding_box() for lane in await page.locator(".lane").all()]
    assert left["y"] == right["y"]
    assert left["x"] + left["width"] <= right["x"]


async def test_enter_during_composition_does_not_send(page, expect, serve, scripted, chat_agent):
    scripted.play("你好。")
    await page.goto((await serve(chat_agent())).url)
    await page.get_by_placeholder("Message ").focus()
    keyboard = await page.context.new_cdp_session(page)
    await keyboard.send("Input.imeSetComposition", {"text": "nihao", "selectionStart": 5, "selectionEnd": 5})
    await keyboard.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 13})
    await keyboard.send("Input.insertText", {"text": "你好"})
    await keyboard.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 229})
    await page.keyboard.press("Shift+Enter")
    await page.keyboard.type("again")
    await page.keyboard.press("Enter")
    await expect(page.locator(".reply .markdown")).to_have_text("你好。")
    assert [request.last for request in scripted.requests] == ["你好\nagain"]


async def test_a_mounted_page_asks_for_its_token_and_has_themes_and_a_reference(page, expect, serve, scripted, pair):
    def mounted(app):
        host = FastAPI()
        host.mount("/agents", app)
        return host

    scripted.play("One.", Reply("private", status=500))
    await page.emulate_media(color_scheme="dark")
    await page.goto((await serve(pair, tokens=["t" * 16], wrap=mounted, prefix="/agents")).url)
    for token, note in (("wrong", "kept in this tab"), ("t" * 16, "refused")):
        await expect(page.get_by_role("dialog")).to_contain_text(note)
        await page.get_by_label("Token", exact=True).fill(token)
        await page.keyboard.press("Enter")
    await say(page, "Hi")
    await expect(page.locator(".notice")).to_contain_text("The model server answered HTTP 500.")
    await expect(page.locator("body")).to_have_css("background-color", "rgb(23, 24, 29)")
    await page.get_by_role("button", name="Theme").click()
    await expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    await page.get_by_role("link", name="API reference").click()
    await expect(page.get_by_role("heading", name="/v1/sessions/{id}/approve")).to_be_visible()


async def test_questions_are_shown_and_the_next_message_answers_the_first(page, expect, serve, flaky):
    people = [HumanAgent(name="L", question="Colour?", choices=["red", "blue"]), HumanAgent(name="R", question="Size?")]
    await page.goto((await serve(ParallelAgent(name="both", sub_agents=[*people, flaky]))).url)
    await say(page, "Go")
    following = page.locator(".question", has_text="Your next message answers this")
    for shown, answer in (("red / blue", "green"), ("not one of the choices", "red"), ("Size?", "large")):
        await expect(following).to_contain_text(shown)
        await expect(page.locator("#status")).to_have_text("Needs an answer")
        await say(page, answer)
    await expect(page.locator(".step.done")).to_have_text("Completed")
    await expect(page.locator(".user")).to_have_text(["Go", "green", "red", "large"])
    await expect(page.locator(".reply .markdown")).to_have_text(["Done."])
    await expect(page.locator(".question.waiting, .notice")).to_have_count(0)


async def test_a_dropped_call_and_an_edited_one_are_shown_as_they_ended(page, expect, serve, scripted, payer):
    scripted.play(call("pay", to="Eve", amount=9), call("pay", to="Bob", amount=600), "Paid.")
    server = await serve(payer)
    await page.goto(server.url)
    await say(page, "Pay Eve")
    await expect(page.locator("#status")).to_have_text("Needs approval")
    await say(page, "No, Bob")
    await expect(page.locator(".notice.dropped")).to_contain_text("pay was waiting for approval")
    await expect(page.locator(".approval .tag")).to_have_text(["Not run", "Needs approval"])
    await expect(page.locator("#status")).to_have_text("Needs approval")
    (waiting,) = (await server.http.get("/v1/approvals")).json()
    await server.post(f"/v1/sessions/{waiting['session']}", "approve", call=waiting["id"], arguments={"amount": 250})
    await expect(page.locator(".approval .tag").last).to_have_text("Approved with changes")
    await expect(page.locator(".approval").last).to_contain_text("250")
    await expect(page.locator(".approval").last).not_to_contain_text("600")
    await expect(page.locator("#timeline .tool").last).not_to_contain_text("600")
