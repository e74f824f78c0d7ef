"""Calls that wait for a person."""

import asyncio
import re

import pytest

from kernel_app import ToolError, tool
from kernel_app.testing import call
from tests.plugins.office.test_caldav import PASSWORD, office_at, url
from tests.serve.page.steps import button, centre_of, say, sign_in

__all__ = ["url"]

pytestmark = pytest.mark.slow


async def test_approving_and_denying_on_a_phone(page, expect, serve, scripted, payer, payments):
    scripted.play(call("pay", to="Eve\u202e" + "x" * 90, amount=2**70 + 1), call("pay", to="Bob", amount=5), "Paid.")
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.goto((await serve(payer)).url)
    await say(page, "Pay")
    await expect(page.locator(".approval dd").first).to_contain_text("Eve\\u{202e}x")
    await expect(page.locator(".approval dd").last).to_have_text(str(2**70 + 1))
    assert await page.evaluate("[document.body, scroller].every(it => it.scrollWidth <= it.clientWidth)")
    await page.get_by_label("Reason to deny").fill("Not Eve.")
    await expect(button(page, "Deny")).to_be_enabled()
    await page.keyboard.press("Enter")
    await expect(page.locator(".approval.waiting dd")).to_have_text(['"Bob"', "5"])
    await expect(page.locator(".approval.waiting .preview")).to_have_text("Pay <b>5</b> to Bob")
    await page.get_by_role("button", name="Approve").click()
    await expect(page.locator(".reply .markdown")).to_have_text("Paid.")
    await expect(page.locator(".approval .tag")).to_have_text(["Denied", "Approved", "Done"])
    assert payments == [("Bob", 5)]
    assert "Not Eve." in scripted.requests[1].last
    await page.get_by_role("button", name="Run", exact=True).click()
    await expect(page.locator("#timeline .tool").last).to_contain_text("paid")


async def test_a_dropped_call_and_an_edited_one_are_shown_as_they_ended(page, expect, serve, scripted, payer):
    scripted.play(call("pay", to="Eve", amount=9), call("pay", to="Bob", amount=600), "Paid.")
    server = await serve(payer)
    await page.goto(server.url)
    await say(page, "Pay Eve")
    await expect(page.locator("#status")).to_have_text("Needs approval")
    await page.get_by_placeholder("Message ").fill("No")
    await expect(page.locator("#composer")).to_contain_text("Sending this drops it")
    await say(page, "No, Bob")
    await expect(page.locator(".notice.dropped")).to_contain_text("pay was waiting for approval")
    await expect(page.locator(".approval .tag")).to_have_text(["Not run", "Needs approval"])
    await expect(page.locator("#status")).to_have_text("Needs approval")
    (waiting,) = (await server.http.get("/v1/approvals")).json()
    await server.post(f"/v1/sessions/{waiting['session']}", "approve", call=waiting["id"], arguments={"amount": 250})
    await expect(page.locator(".approval .tag")).to_have_text(["Not run", "Approved with changes", "Done"])
    await expect(page.locator(".approval").last).to_contain_text("250")
    await expect(page.locator(".approval").last).not_to_contain_text("600")
    await expect(page.locator("#timeline .tool").last).not_to_contain_text("600")


async def test_a_second_click_does_not_approve_the_next_call(page, expect, serve, scripted, payer, payments):
    scripted.play(*(call("pay", to=to, amount=1) for to in ("Ann", "Bob", "Eve")))
    await page.goto((await serve(payer)).url)
    await say(page, "Pay")
    await button(page, "Approve").click()
    await page.evaluate(  # In the very frame in which the next card appears.
        """async () => {
            const next = () => document.querySelector(".waiting")?.textContent.includes("Bob");
            while (!next()) await new Promise(requestAnimationFrame);
            document.querySelector(".waiting .primary").click();
        }"""
    )
    await expect(button(page, "Approve")).to_be_enabled()
    await button(page, "Approve").evaluate(  # The second half of a slow double click.
        "it => it.dispatchEvent(new MouseEvent('click', {detail: 2, bubbles: true, cancelable: true}))"
    )
    await button(page, "Deny").click()
    await expect(page.locator(".approval .tag")).to_have_text(["Approved", "Done", "Denied", "Needs approval"])
    assert payments == [("Ann", 1)]


async def test_arguments_are_edited_in_the_card(page, expect, serve, scripted, payer, payments):
    scripted.play(call("pay", to="Bob", amount=600), "Paid.")
    await page.goto((await serve(payer)).url)
    await say(page, "Pay")
    await button(page, "Edit").click()
    await page.get_by_label("to", exact=True).fill("陳")
    for amount, problem in (("a lot", "amount must be JSON"), ("[1]", "still waits")):
        await page.get_by_label("amount").fill(amount)
        await button(page, "Approve").click()
        await expect(page.get_by_role("alert")).to_contain_text(problem)
    await page.get_by_label("amount").fill(str(2**60 + 1))
    await button(page, "Approve").click()
    await expect(page.locator(".approval .tag")).to_have_text(["Approved with changes", "Done"])
    await expect(page.get_by_role("alert")).to_have_count(0)
    assert payments == [("陳", 2**60 + 1)]


async def test_a_card_says_that_its_call_failed_or_was_interrupted(page, expect, serve, scripted, chat_agent):
    started = asyncio.Event()

    @tool(approval=True)
    async def book(room: str) -> str:
        """Book a room."""
        if room == "A":
            raise ToolError("Room A is taken.")
        started.set()
        await asyncio.Event().wait()

    scripted.play(call("book", room="A"), call("book", room="B"))
    await page.goto((await serve(chat_agent(plugins=[book]))).url)
    await say(page, "Book")
    await button(page, "Approve").click()
    await expect(page.locator(".result")).to_have_text("Room A is taken.")
    await button(page, "Approve").click()
    await expect(page.locator(".approval .tag")).to_have_text(["Approved", "Failed", "Approved", "Running"])
    await started.wait()
    await button(page, "Stop").click()
    await expect(page.locator(".approval .tag").last).to_have_text("Outcome unknown")


async def test_a_supervisor_approves_on_another_replica(
    browser, page, expect, serve_command, scripted, team_file, postgres_url, tmp_path
):
    team_file(
        f"""
        from kernel_app import tool

        @tool
        def pay(to: str, amount: int) -> str:
            "Send money."
            with open({str(tmp_path / "paid")!r}, "a") as ledger:
                print(to, amount, file=ledger)
            return "receipt-77"
        """,
        "bank.py",
    )
    team = team_file("agents: {A: {instructions: Pay., plugins: [bank.py], approve: [pay]}}")
    tokens = {"KERNEL_APP_TOKENS": "c" * 16, "KERNEL_APP_APPROVER_TOKENS": "s" * 16}
    one, two = await asyncio.gather(*(serve_command(team, store=postgres_url, env=tokens) for _ in range(2)))
    scripted.respond(lambda request: "Paid." if request.after_result else call(request.tools[0], to="Me", amount=900))
    await page.goto(one.url)
    await sign_in(page, "c" * 16)
    await say(page, "Refund me")
    await expect(page.locator(".approval .tag")).to_have_text("Waits for a supervisor")
    await expect(button(page, "Approve")).to_have_count(0)
    desk = await browser.new_page()
    await desk.goto(two.url)
    await sign_in(desk, "s" * 16)
    await desk.get_by_role("link", name="Waiting calls").click()
    await button(desk, "Edit").click()
    await desk.get_by_label("amount").fill("90")
    await button(desk, "Approve").click()
    await expect(desk.locator(".approval .tag")).to_have_text(["Approved with changes"])
    await page.bring_to_front()
    await expect(page.locator(".approval .tag")).to_have_text(["Approved with changes", "Done"])
    await expect(page.locator(".reply .markdown")).to_have_text("Paid.")
    await expect(desk.locator("body")).not_to_contain_text(re.compile("Refund me|receipt-77"))
    assert (tmp_path / "paid").read_text() == "Me 90\n"


async def test_an_approved_meeting_is_written_to_a_caldav_server(page, expect, serve, scripted, chat_agent, url):
    import caldav

    with caldav.DAVClient(url, username="mei", password=PASSWORD) as client:
        calendar = client.principal().make_calendar(name="Work")
        scripted.play(call("OfficePlugin-AddEvent", summary="產品會議", start="2040-03-09 10:00"), "訂好了。")
        await page.goto((await serve(chat_agent(plugins=[office_at(calendar.url)]))).url)
        await say(page, "幫我訂會議")
        await expect(page.locator(".approval .preview")).to_contain_text("產品會議")
        assert not calendar.events()
        await button(page, "Approve").click()
        await expect(page.locator(".approval .tag")).to_have_text(["Approved", "Done"])
        assert [str(it.icalendar_component["summary"]) for it in calendar.events()] == ["產品會議"]


async def test_a_supervisor_is_told_that_their_answer_came_too_late(page, expect, serve, scripted, payer, payments):
    scripted.play(call("pay", to="Bob", amount=5), "Paid.")
    server = await serve(payer, may_approve=lambda caller, call: True)
    (waiting,) = (await server.say(session := await server.session())).json()["pending"]
    await page.goto(f"{server.url}/#approvals")
    await page.mouse.move(*await centre_of(button(page, "Deny")))
    await page.mouse.down()
    await server.post(session, "approve", call=waiting["id"])
    await page.mouse.up()
    await expect(page.locator(".approval .tag")).to_contain_text("your answer did not count")
    assert payments == [("Bob", 5)]
