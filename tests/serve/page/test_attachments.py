"""Files that are attached and returned."""

import base64

import pytest

from kernel_app import File, ServerLimits, agent, tool
from kernel_app.testing import call
from tests.serve.page.steps import button, say, sign_in

pytestmark = pytest.mark.slow

PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")
BRING = """(box, [kind, name]) => {
    const data = new DataTransfer();
    data.items.add(new File([`text of ${name}`], name));
    const event = new Event(kind, { bubbles: true, cancelable: true });
    box.dispatchEvent(Object.assign(event, { clipboardData: data, dataTransfer: data }));
}"""


async def test_files_are_picked_pasted_and_dropped_and_kept_by_an_edit(page, expect, serve, scripted, chat_agent):
    scripted.play("Read.", "Read again.")
    await page.goto((await serve(chat_agent(), limits=ServerLimits(body_bytes=5000))).url)
    await page.locator("#picker").set_input_files({"name": "big.txt", "mimeType": "text/plain", "buffer": b"x" * 5000})
    for kind, name in (("paste", "報告.txt"), ("drop", "b.txt")):
        await page.get_by_placeholder("Message ").evaluate(BRING, [kind, name])
    await say(page, "Read")
    await expect(page.get_by_role("alert")).to_contain_text("5,000 bytes")
    await button(page, "Remove big.txt").click()
    await button(page, "Send").click()
    await expect(page.locator(".user .file span")).to_have_text(["報告.txt", "b.txt"])
    await button(page, "Edit message").click()
    await button(page, "Run again").click()
    await expect(page.locator(".reply .markdown")).to_have_text("Read again.")
    assert [("text of 報告.txt" in it.text, "text of b.txt" in it.text) for it in scripted.requests] == [
        (True, True)
    ] * 2


async def test_returned_files_are_shown_and_downloaded_with_a_token(
    page, expect, serve, scripted, chat_agent, download
):
    @tool
    def draw() -> list[File]:
        """Draw a chart."""
        return [File("chart.gif", PIXEL), File("圖.svg", "<svg onload='alert(1)'/>")]

    scripted.play(call("draw"), "Drawn.")
    await page.goto((await serve(chat_agent(plugins=[draw]), tokens=["t" * 16])).url)
    await sign_in(page, "t" * 16)
    await say(page, "Draw")
    await expect(page.locator("#chat img")).to_have_js_property("naturalWidth", 1)
    assert await download(button(page, "Download chart.gif")) == ("chart.gif", PIXEL)
    await expect(button(page, "Download 圖.svg")).to_be_visible()


async def test_a_file_that_an_agent_attaches_is_shown_as_returned(page, expect, serve):
    @agent
    async def Writer(run):
        await run.attach(File("report.txt", "All is well."))

    server = await serve(Writer)
    await page.goto(server.url)
    await say(page, "Report")
    await expect(button(page, "Download report.txt")).to_be_visible()
    await expect(page.locator(".step.done")).to_have_text("Completed")
    await expect(page.locator(".notice")).to_have_count(0)
    files = (await server.http.get(f"/v1/sessions/{page.url.partition('#')[2]}/files")).json()
    assert [it["origin"] for it in files] == ["returned"]
