"""The web page in Chromium, which `.ci/clients` installs.

To use a stock Firefox, set `KERNEL_APP_TEST_FIREFOX` to its path. Playwright 1.60 can drive Firefox 153; 1.66 cannot.
"""

import os
import shutil

import pytest

from tests.store.fixtures import postgres_url

__all__ = ["postgres_url"]


@pytest.fixture
def expect():
    api = pytest.importorskip("playwright.async_api", reason="Playwright is not installed: source .ci/clients")
    api.expect.set_options(timeout=20_000)
    return api.expect


@pytest.fixture
async def browser(serve, expect, tmp_path):
    """The test fails on a script's error, a breach of the content policy, or a request to another site."""
    from playwright.async_api import async_playwright

    firefox = os.environ.get("KERNEL_APP_TEST_FIREFOX")
    if not (program := firefox or os.environ.get("KERNEL_APP_TEST_CHROMIUM") or shutil.which("chromium")):
        pytest.skip("chromium is not on PATH: source .ci/clients")
    async with async_playwright() as playwright:
        if firefox:
            # The driver can neither emulate a dark scheme in it, nor see a download of a blob.
            (tmp_path / "downloads").mkdir()
            prefs = {"layout.css.prefers-color-scheme.content-override": 0}
            launched = await playwright.firefox.launch(
                executable_path=program,
                channel="moz-firefox",
                firefox_user_prefs=prefs,
                downloads_path=tmp_path / "downloads",
            )
        else:
            launched = await playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
        context, faults = await launched.new_context(viewport={"width": 1360, "height": 820}), []
        context.on("weberror", lambda it: faults.append(it.error))
        context.on(
            "console", lambda it: "Content Security Policy" in it.text.replace("-", " ") and faults.append(it.text)
        )
        context.on(
            "request", lambda it: it.url.startswith(("http://127.0.0.1:", "data:", "blob:")) or faults.append(it.url)
        )
        yield context
        await launched.close()
    assert not faults


@pytest.fixture
async def page(browser):
    return await browser.new_page()


@pytest.fixture
def download(page, tmp_path, eventually):
    """Presses the control, and gives the name and the bytes of what the browser saves."""

    async def saved_by(control):
        if os.environ.get("KERNEL_APP_TEST_FIREFOX"):
            await control.click()
            await eventually(lambda: [it.stat().st_size > 0 for it in tmp_path.glob("downloads/*")] == [True])
            [file] = tmp_path.glob("downloads/*")
            return file.name, file.read_bytes()
        async with page.expect_download() as saving:
            await control.click()
        saved = await saving.value
        return saved.suggested_filename, (await saved.path()).read_bytes()

    return saved_by


@pytest.fixture
def chromium_only():
    if os.environ.get("KERNEL_APP_TEST_FIREFOX"):
        pytest.skip("Playwright can do this in Chromium alone")
