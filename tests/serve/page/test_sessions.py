"""Signing in and out, the list of sessions, and several tabs."""

import asyncio

import pytest
from fastapi import FastAPI, Response

from kernel_app.testing import Reply, call
from tests.serve.page.steps import STUCK, button, centre_of, say, sign_in

pytestmark = pytest.mark.slow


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
    await page.goto(await page.get_by_role("link", name="API reference").evaluate("it => it.href"))
    await page.locator(".opblock-summary-control", has_text="/healthz").click()
    await button(page, "Try it out").click()
    await button(page, "Execute").click()
    await expect(page.locator(".live-responses-table")).to_contain_text('"ok"')


async def test_nothing_of_one_user_is_left_for_the_next(page, expect, serve, scripted, chat_agent):
    users = {"Bearer ann": "ann", "Bearer bob": "bob"}
    scripted.respond(lambda request: "A secret reply.")
    await page.goto((await serve(chat_agent(), authenticate=lambda it: users.get(it.headers.get("authorization")))).url)

    async def leave_traces():
        await expect(page.locator("#sidebar")).to_contain_text("None yet.")
        await expect(page.get_by_placeholder("Message ")).to_have_value("")
        assert "secret" not in await page.content() + await page.evaluate("JSON.stringify(sessionStorage)")
        await say(page, "A secret request")
        await expect(page.locator(".reply")).to_contain_text("A secret reply.")
        await page.get_by_placeholder("Message ").fill("A secret draft")

    await sign_in(page, "ann")
    await leave_traces()
    await button(page, "Sign out").click()
    await sign_in(page, "bob")
    await leave_traces()
    users["Bearer bob"] = "cy"  # As when a host's cookie is another's.
    await sign_in(page, "bob")
    await leave_traces()
    users = {"Bearer di": "di"}  # The token is withdrawn.
    await sign_in(page, "di")
    await leave_traces()


async def test_the_list_is_true_and_can_be_searched(page, expect, serve, scripted, payer):
    broken = True

    def host(app):
        async def answer(scope, receive, send):
            await (Response(status_code=502) if broken and scope["path"].endswith("page/sessions") else app)(
                scope, receive, send
            )

        return answer

    scripted.play("Try 臺北 in spring.", call("pay", to="Bob", amount=5))
    server = await serve(payer, wrap=host)
    await server.say(await server.session(), "Where to?")
    await page.goto(server.url)
    await expect(page.locator("#sidebar .note")).to_have_text("The list could not be read. The server answered 502.")
    broken = False
    await page.mouse.move(*await centre_of(page.get_by_role("link", name="Where to?")))
    await page.mouse.down()
    await server.say(await server.session(), "Pay")  # This moves the row, but not while it is pressed.
    await asyncio.sleep(2.5)
    await page.mouse.up()
    await expect(page.locator(".user")).to_have_text("Where to?")
    await expect(page.locator("#sessions li").first).to_contain_text("Needs approval")
    await page.get_by_role("searchbox").fill("SPRING 臺北")
    await expect(page.locator("#sessions li")).to_contain_text(["Try 臺北 in spring."])
    await expect(page.locator("#sessions li")).to_have_count(1)
    await page.get_by_role("searchbox").fill("winter")
    await expect(page.locator("#sidebar .note")).to_have_text("Nothing found.")


async def test_two_tabs_approve_once_and_neither_is_left_with_an_error(
    browser, expect, serve, scripted, payer, payments
):
    scripted.play(call("pay", to="Bob", amount=5), "Paid.")
    server = await serve(payer)
    await server.say(session := await server.session())
    tabs = [await browser.new_page() for _ in range(2)]
    for tab in tabs:
        await tab.goto(f"{server.url}/#{session.rpartition('/')[2]}")
        await expect(button(tab, "Approve")).to_be_enabled()
        await button(tab, "Approve").evaluate("it => { window.approve = it }")
    await asyncio.gather(*(tab.evaluate("approve.click()") for tab in tabs))
    for tab in tabs:
        await expect(tab.locator(".approval .tag")).to_have_text(["Approved", "Done"])
        await expect(tab.get_by_role("alert")).to_have_count(0)
    assert payments == [("Bob", 5)]


async def test_many_tabs_with_runs_leave_the_browser_a_connection(browser, expect, serve, scripted, chat_agent):
    scripted.respond(lambda request: STUCK)
    server = await serve(chat_agent())
    for _ in range(7):
        await (tab := await browser.new_page()).goto(server.url)
        await say(tab, "Go")
        await expect(tab.locator(".reply strong")).to_have_text("Half")
    await button(first := browser.pages[0], "Stop").click()
    await expect(first.locator("#status")).to_have_text("Stopped")
