"""The tree and the timeline."""

import asyncio
import re

import pytest

from kernel_app import LoopAgent, MapAgent, ParallelAgent, SequentialAgent, Team, agent
from kernel_app.testing import Reply, call
from tests.serve.page.steps import LIT, STUCK, button, say

pytestmark = pytest.mark.slow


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


@pytest.fixture
def hang():
    return Reply(delay=600)


async def test_the_agent_at_work_is_lit_before_it_has_said_anything(page, expect, serve, scripted, chat_agent, hang):
    answers = {"W": ["Draft.", hang], "C": ["No."], "Boss": [call("Helper", request="Look")], "Helper": [hang]}
    answers |= {"L": [Reply("No.", status=400)], "R": [hang]}
    scripted.respond(lambda request: answers[re.search(r"You are (\w+)", request.system)[1]].pop(0))
    teams = {
        "W": LoopAgent(name="loop", sub_agents=[chat_agent("W"), chat_agent("C")]),
        "Helper": chat_agent("Boss", tools=[chat_agent("Helper")]),
        "R": ParallelAgent(name="both", sub_agents=[chat_agent("L"), chat_agent("R")]),
    }
    await page.goto((await serve(*teams.values())).url)
    for (name, team), steps in zip(teams.items(), (2, 1, 1), strict=True):
        await page.get_by_label("Team", exact=True).select_option(team.name)
        await say(page, "Go")
        await expect(page.locator(".step.model")).to_have_count(steps)
        await expect(page.locator(LIT)).to_have_text([name])


def gated(name, gates):
    """An agent that logs nothing, and ends when its gate is given None, or fails with the error that it is given."""

    async def wait(run):
        if error := await gates[name].get():
            raise error

    wait.__name__ = name
    return agent(wait)


async def test_a_branch_is_lit_from_when_it_has_a_place_until_it_ends_or_fails(page, expect, serve):
    gates = {name: asyncio.Queue() for name in "ABCD"}
    team = ParallelAgent(name="all", sub_agents=[gated(name, gates) for name in gates], concurrency=2)
    await page.goto((await serve(team)).url)
    await say(page, "Go")
    for lit, name, error in (("AB", "A", ValueError()), ("BC", "C", None), ("BD", "B", None)):
        await expect(page.locator(LIT)).to_have_text([*lit])
        gates[name].put_nowait(error)
    await page.reload()
    await expect(page.locator(LIT)).to_have_text(["D"])
    await expect(page.locator(".lane .step.failed")).to_have_text("A fails")
    gates["D"].put_nowait(None)
    await button(page, "Resume").click()
    await expect(page.locator(LIT)).to_have_text(["A"])


async def test_what_follows_a_map_is_not_lit_between_its_items(page, expect, serve):
    gates = {name: asyncio.Queue() for name in ("Worker", "Editor")}
    each = MapAgent(name="each", over="topics", member=gated("Worker", gates), concurrency=1)
    team = Team(SequentialAgent(name="all", sub_agents=[each, gated("Editor", gates)]), state={"topics": [1, 2]})
    await page.goto((await serve(team)).url)
    await say(page, "Go")
    for lit in ("Worker", "Editor"):
        gates["Worker"].put_nowait(None)
        await expect(page.locator(".pending progress")).to_have_count(1 + (lit == "Editor"))
        await expect(page.locator(LIT)).to_have_text([lit])


async def test_a_resumed_run_goes_on_below_and_its_pause_is_not_counted(
    page, expect, serve, scripted, chat_agent, hang
):
    scripted.play(call("Helper", request="Look"), hang, "Found.", "Done.")
    service = scripted.service(price={"input": 1000, "output": 2000})
    boss = chat_agent("Boss", service=service, tools=[chat_agent("Helper", service=service)])
    await page.goto((await serve(boss)).url)
    await say(page, "Go")
    await expect(page.locator(LIT)).to_have_text(["Helper"])
    await button(page, "Stop").click()
    await asyncio.sleep(2)
    await button(page, "Resume").click()
    await expect(page.locator(".step .line")).to_contain_text(
        ["Boss picks", "Helper does not finish", "Stopped", "Helper replies", "Boss replies", "Completed"]
    )
    times = [await page.locator(it).last.inner_text() for it in (".tool > .line > .meta", ".turn > summary .meta")]
    called, whole = (float(it.split()[0]) / (1000 if it.split()[1] == "ms" else 1) for it in times)
    assert called <= whole
    for total in (".turn > summary", "#total"):
        await expect(page.locator(total)).to_contain_text("45 tokens · $0.0600")


async def test_a_loop_that_gave_up_is_not_shown_as_done(page, expect, serve):
    @agent
    async def Critic(run):
        run.state["score"] = 3
        await run.say("Weak.")

    loop = LoopAgent(name="polish", sub_agents=[Critic], max_iterations=2, until={"state": "score", "at_least": 8})
    await page.goto((await serve(SequentialAgent(name="all", sub_agents=[loop]))).url)
    await say(page, "Go")
    await expect(page.locator(".step.wait .line")).to_have_text(["polish gives up", re.compile("short of|its limit")])
    await expect(page.locator(".notice")).to_contain_text("without reaching its goal")
    await expect(page.locator(".step.done")).to_have_count(0)
