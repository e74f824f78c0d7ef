"""Takes page.png. Start `kernel-app serve secretary` with an empty data folder, then run this with its URL."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1360, "height": 820}, device_scale_factor=1.5)
    page.set_default_timeout(600_000)
    page.goto(sys.argv[1])
    page.get_by_placeholder("Message secretary").fill("幫我安排星期三下午兩點到三點的產品會議。")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Approve", exact=True).click()
    page.mouse.move(0, 0)
    page.locator("#timeline").get_by_text("Completed").wait_for()
    page.screenshot(path=Path(__file__).with_name("page.png"), animations="disabled")
