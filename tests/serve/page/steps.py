"""What a user does in the page."""

from kernel_app.testing import Reply

STUCK = Reply(deltas=[{"content": "**Half** a"}, {"content": " thought"}], pause=600)
LIT = ".node[aria-current=true] b"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def say(page, text):
    await button(page, "Send").and_(page.locator(":enabled")).wait_for()
    await page.get_by_placeholder("Message ").fill(text)
    await page.keyboard.press("Enter")


async def sign_in(page, token):
    await page.get_by_label("Token", exact=True).fill(token)
    await page.keyboard.press("Enter")


async def centre_of(control):
    await control.click(trial=True)
    box = await control.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
