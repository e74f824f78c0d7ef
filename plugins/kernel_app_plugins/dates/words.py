"""The vocabulary of date phrases, and the one spelling that every phrase is brought to before it is matched."""

import re
import unicodedata

from kernel_app import ToolError

MAX_PHRASE = 100

WEEKDAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTH_NAMES = "january february march april may june july august september october november december"
_NUMBER_NAMES = "one two three four five six seven eight nine ten eleven twelve"


def _table(groups: dict[int, str]) -> dict[str, int]:
    return {word: value for value, words in groups.items() for word in words.split("|")}


WEEKDAYS = {name.lower()[:size]: n for n, name in enumerate(WEEKDAY_NAMES) for size in (3, 4, 5, 9)}
JAPANESE_WEEKDAYS = "月火水木金土日"
MONTHS = {name[:size]: n for n, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
NUMBERS = {"a": 1} | {name: n for n, name in enumerate(_NUMBER_NAMES.split(), 1)}

DAYS_AWAY = _table(
    {
        -3: "大前天",
        -2: "day before yesterday|前天|1昨日|おととい",
        -1: "yesterday|昨天|昨日|きのう",
        0: "today|now|今天|今日|本日|きょう",
        1: "tomorrow|明天|明日|あした|あす",
        2: "day after tomorrow|後天|明後日|あさって",
        3: "大後天|明々後日|しあさって",
    }
)
STEPS = _table({-2: "上上|先々", -1: "last|上|先|去|昨", 0: "this|这|本|今", 1: "next|下|来|明", 2: "下下|再来"})
UNITS = {
    word: unit
    for unit, words in {"days": "day 天 日", "weeks": "week 週", "months": "month 月", "years": "year 年"}.items()
    for word in words.split()
}

_DIGITS = str.maketrans("〇零一二两三四五六七八九", "001223456789")
_ONE_SCRIPT = str.maketrans("周后這個禮號點兩時鐘來現", "週後这个礼号点两点钟来现")
_SPELLINGS = {
    r"星期|礼拜": "週",
    r"\b(?:on|at|the|of|o'clock)\b|[,、。?!的の]|\.$": " ",
    r"(?<=\d)(?:st|nd|rd|th)\b|(?<=[a-z])\.": "",
    r"\btonight\b": "today evening",
    r"\bthis (?=morning|afternoon|evening)": "today ",
    r"([今明昨])[晚晩夜]": r"\1天晚上",
    r"([今明])[早朝]": r"\1天早上",
}


def normalized(phrase: str) -> str:
    """Lower case, half width, one Chinese script, digits for numerals, and no filler words."""
    if len(phrase) > MAX_PHRASE:
        raise ToolError(f"A date or time is at most {MAX_PHRASE} characters long.")
    text = unicodedata.normalize("NFKC", phrase).strip().lower().translate(_ONE_SCRIPT)
    for pattern, spelling in _SPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    # The space keeps a weekday's number apart from an hour that follows it: 週五3点.
    text = re.sub(r"週([一二三四五六])", r"週\1|", text).translate(_DIGITS)
    text = re.sub(r"(\d?)十(\d?)", lambda tens: f"{tens[1] or 1}{tens[2] or 0}", text)
    return " ".join(re.sub(r"(?<=[^ -~]) +| +(?=[^ -~])", "", text).replace("|", " ").split())
