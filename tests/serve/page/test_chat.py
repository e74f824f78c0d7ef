"""Writing, stopping, editing and answering."""

import pytest
from pydantic import BaseModel

from kernel_app import HumanAgent, ParallelAgent, ServerLimits, agent
from kernel_app.testing import Reply
from tests.serve.page.steps import STUCK, button, centre_of, say

pytestmark = pytest.mark.slow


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


async def test_enter_during_composition_does_not_send(page, expect, serve, scripted, chat_agent, chromium_only):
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


async def test_questions_are_shown_and_the_next_message_answers_the_first(page, expect, serve, flaky):
    people = [HumanAgent(name="L", question="Colour?", choices=["red", "blue"]), HumanAgent(name="R", question="Size?")]
    await page.goto((await serve(ParallelAgent(name="both", sub_agents=[*people, flaky]))).url)
    await say(page, "Go")
    following = page.locator(".question", has_text="Your next message answers this")
    for shown, answer in (("Colour?", "green"), ("not one of the choices", "red"), ("Size?", "large")):
        await expect(following).to_contain_text(shown)
        await expect(page.locator("#status")).to_have_text("Needs an answer")
        await say(page, answer)
    await expect(page.locator(".step.done")).to_have_text("Completed")
    await expect(page.locator(".user")).to_have_text(["Go", "green", "red", "large"])
    await expect(page.locator(".reply .markdown")).to_have_text(["Done."])
    await expect(page.locator(".question.waiting, .notice")).to_have_count(0)


async def test_a_double_click_on_send_or_stop_is_one_action(page, expect, serve, scripted, chat_agent):
    scripted.play(STUCK)
    await page.goto((await serve(chat_agent())).url)
    box = page.get_by_placeholder("Message ")
    await box.fill("Go")
    send = await centre_of(button(page, "Send"))
    await page.mouse.dblclick(*send, delay=40)
    await expect(page.locator(".reply strong")).to_have_text("Half")
    await page.mouse.click(*send)  # However late the second click comes.
    await box.fill("Half typed")
    stop = await centre_of(button(page, "Stop"))
    await page.mouse.dblclick(*stop, delay=40)
    await expect(button(page, "Resume")).to_be_enabled()
    await page.mouse.click(*stop)
    await expect(page.locator(".step.wait")).to_have_text(["Stopped"])
    await expect(box).to_have_value("Half typed")
    assert len(scripted.requests) == 1


async def test_a_stopped_reply_stays_until_another_has_come_to_its_end(page, expect, serve, scripted, chat_agent):
    scripted.play(STUCK, Reply(deltas=[{"content": "Ag"}], drop=True), "Whole.")
    await page.goto((await serve(chat_agent())).url)
    await say(page, "Go")
    await expect(page.locator(".reply strong")).to_have_text("Half")
    await button(page, "Stop").click()
    await button(page, "Resume").click()
    for _ in range(2):
        await expect(page.locator(".notice")).to_contain_text("dropped the connection")
        await expect(page.locator(".reply .markdown")).to_have_text(["Half a", "Ag"])
        await page.reload()
    await button(page, "Resume").click()
    await expect(page.locator(".reply .markdown")).to_have_text(["Whole."])


async def test_waiting_for_a_model_its_retries_and_the_cause_are_shown(page, expect, serve, scripted, chat_agent):
    scripted.play(Reply(deltas=[{"content": "A"}], drop=True), Reply(delay=600), Reply(delay=600))
    await page.goto((await serve(chat_agent(service=scripted.service(max_retries=1, timeout=6)))).url)
    await say(page, "Go")
    for words in ("dropped the connection or went silent. Trying again", "Waiting for A", "Trying again (2 of 2)"):
        await expect(page.locator(".pending")).to_contain_text(words)
    await expect(page.locator(".notice.error")).to_contain_text(
        "The model server dropped the connection or went silent"
    )


async def test_a_draft_and_the_team_outlast_a_reload(page, expect, serve, scripted, chat_agent, pair):
    scripted.play("One.", "Two.")
    await page.goto((await serve(chat_agent(), pair)).url)
    await page.get_by_label("Team", exact=True).select_option("pair")
    box = page.get_by_placeholder("Message pair")
    await box.fill("草稿")
    await page.reload()
    await expect(box).to_have_value("草稿")
    await button(page, "Send").click()
    await expect(page.locator(".reply")).to_have_count(2)
    await box.fill("For this session")
    await button(page, "New session").click()
    await expect(box).to_have_value("")
    await page.go_back()
    await expect(box).to_have_value("For this session")


async def test_an_edited_message_runs_in_a_copy_of_the_session(page, expect, serve, scripted, chat_agent):
    scripted.respond(lambda request: f"Heard {request.last}")
    await page.goto((await serve(chat_agent())).url)
    for text in ("one", "tow", "three"):
        await say(page, text)
        await expect(page.locator(".reply .markdown").last).to_have_text(f"Heard {text}")
    await button(page, "Edit message").nth(1).click()
    await page.get_by_label("Edited message").fill("two")
    await page.keyboard.press("Enter")
    await expect(page.locator(".reply .markdown")).to_have_text(["Heard one", "Heard two"])
    assert "tow" not in scripted.requests[-1].text
    await expect(page.locator("#sessions li")).to_have_count(2)
    await page.go_back()
    await expect(page.locator(".user")).to_have_text(["one", "tow", "three"])


async def test_a_question_is_answered_with_a_button_or_a_form_or_dismissed(page, expect, serve):
    class Trip(BaseModel):
        code: str
        seats: int
        meal: bool

    @agent
    async def Clerk(run):
        sides = [await run.ask_user(f"{way}?", choices=["Aisle", "Window"]) for way in ("Out", "Back")]
        await run.say(f"{sides} {await run.ask_user('Details?', schema=Trip)}")
        await run.ask_user("Anything else?")

    await page.goto((await serve(Clerk)).url)
    await say(page, "Book")
    await button(page, "Window").dblclick(delay=100)
    await page.locator(".question", has_text="Back?").get_by_role("button", name="Aisle").click()
    await page.get_by_label("Code").fill("42")
    await page.get_by_label("Seats").fill("2")
    await page.get_by_label("Meal").select_option("No")
    await button(page, "Answer").click()
    await expect(page.locator(".reply")).to_contain_text("['Window', 'Aisle'] code='42' seats=2 meal=False")
    await button(page, "Dismiss").click()
    await expect(page.locator(".question .tag")).to_have_text(["Not answered"])


async def test_a_first_message_that_is_refused_is_kept_and_leaves_no_session(page, expect, serve, scripted, chat_agent):
    scripted.play(STUCK)
    server = await serve(chat_agent(), limits=ServerLimits(runs=1))
    await server.say(await server.session(), wait=False)
    await page.goto(server.url)
    await say(page, "One too many")
    await expect(page.locator("#problem")).to_contain_text("limit of 1 runs")
    await expect(page.get_by_placeholder("Message ")).to_have_value("One too many")
    assert len((await server.http.get("/v1/sessions")).json()) == 1
