"""Takes page.png. Start `kernel-app serve office --model local` on an empty store, then run this with its URL."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

MESSAGES = ("What is on my calendar tomorrow?", "Write a slogan for our new coffee")

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1280, "height": 720}, device_scale_factor=1.5)
    page.goto(sys.argv[1])
    for number, message in enumerate(MESSAGES, 1):
        page.get_by_placeholder("Message office").fill(message)
        page.keyboard.press("Enter")
        expect(page.locator(".turn > summary .meta:not(:empty)")).to_have_count(number, timeout=600_000)
    expect(page.locator("#sessions .running")).to_have_count(0)
    for turn in page.locator(".turn > summary").all():  # Show the first run's steps, which include a tool call.
        turn.click()
    page.get_by_placeholder("Message office").click()
    page.screenshot(path=Path(__file__).with_name("page.png"), animations="disabled")
