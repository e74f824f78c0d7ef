"""The page on several workers, among which the system shares out its connections."""

import pytest

from kernel_app.testing import call
from tests.serve.page.steps import STUCK, button, say
from tests.serve.test_workers import TEAM

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


async def test_streaming_stopping_and_approving_work(
    page, expect, serve_command, scripted, team_file, tmp_path_factory
):
    env = {"TMPDIR": str(tmp_path_factory.mktemp("t"))}
    await page.goto((await serve_command(team_file(TEAM), "--workers", 3, env=env)).url)
    for turn in range(1, 4):
        scripted.play(STUCK, call("MemoryPlugin-Remember", fact="Tea."), "Noted.")
        await say(page, "Go")
        for _ in range(2):  # Before and after a reload in mid-reply.
            await expect(page.locator(".reply[aria-busy] strong")).to_have_text("Half")
            await page.reload()
        for name in ("Stop", "Resume", "Approve"):
            await button(page, name).click()
        await expect(page.get_by_text("Noted.", exact=True)).to_have_count(turn)
