"""The times of day in a request. A small model turns a Chinese or Japanese one into the wrong hour."""

import re
from datetime import datetime

from kernel_app import Message, ToolError
from kernel_app_plugins.dates.clocks import clock_text
from kernel_app_plugins.dates.phrases import read_moment

_IN_DIGITS = re.compile(r"(?<![\d:])\d\d?(:[0-5]\d(?!\d)| ?[ap]\.?m\b)", re.IGNORECASE)
_NUMBER = r"[\d一二兩两三四五六七八九十]{1,3}"
_TIME = re.compile(
    rf"(?:[上中下]午|[早晚]上|傍晚|午[前後]|夕方) ?{_NUMBER} ?[點点時](?:半|{_NUMBER}分)?(?![間\d一二三四五])"
)


def names_a_time(text: str) -> bool:
    return bool(_TIME.search(text) or _IN_DIGITS.search(text))


def with_times_in_digits(message: Message) -> Message:
    """A user's message, with the 24-hour time after each such phrase."""
    text = _TIME.sub(_glossed, message.text) if message.from_user else message.text
    return message if text == message.text else Message(message.role, text, message.name)


def _glossed(phrase: re.Match[str]) -> str:
    try:
        clock = read_moment(phrase[0], datetime.now(), None).clock
    except ToolError:
        return phrase[0]
    return f"{phrase[0]} ({clock_text(clock.offset)})" if clock and not clock.offset.days else phrase[0]
