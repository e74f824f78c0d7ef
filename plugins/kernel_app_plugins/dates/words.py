"""The vocabulary of date phrases, and the one spelling that every phrase is brought to before it is matched."""

import re
from collections.abc import Callable, Iterable

from dateutil.relativedelta import relativedelta

from kernel_app import ToolError, folded

MAX_PHRASE = 100

WEEKDAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTH_NAMES = "January February March April May June July August September October November December"
MONTH_NAMES = _MONTH_NAMES.split()
_NUMBER_NAMES = "one two three four five six seven eight nine ten eleven twelve"
_ORDINAL_NAMES = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"


def _table(groups: dict[int, str]) -> dict[str, int]:
    return {word: value for value, words in groups.items() for word in words.split("|")}


def any_of(words: Iterable[str]) -> str:
    """A pattern for any of `words`, the longest first."""
    return "|".join(sorted(words, key=len, reverse=True))


WEEKDAYS = {name.lower()[:size]: n for n, name in enumerate(WEEKDAY_NAMES) for size in (3, 4, 5, 9)}
JAPANESE_WEEKDAYS = "月火水木金土日"
MONTHS = {name.lower()[:size]: n for n, name in enumerate(MONTH_NAMES, 1) for size in (3, 4, 9)}

DAYS_AWAY = _table(
    {
        -3: "大前天",
        -2: "前天|1昨日|おととい",
        -1: "yesterday|昨天|昨日|きのう",
        0: "today|now|今天|今日|本日|きょう",
        1: "tomorrow|tmrw|明天|明日|あした|あす",
        2: "後天|明後日|あさって",
        3: "大後天|明々後日|しあさって",
    }
)
STEPS = _table({-2: "上上|先々", -1: "last|上|先|去|昨", 0: "this|这|本|今", 1: "next|下|来|明", 2: "下下|再来"})
UNITS = {
    **dict.fromkeys(("day", "天", "日"), relativedelta(days=1)),
    **dict.fromkeys(("week", "週"), relativedelta(weeks=1)),
    **dict.fromkeys(("month", "月"), relativedelta(months=1)),
    **dict.fromkeys(("year", "年"), relativedelta(years=1)),
}

_NUMBERS = {name: f"{n}" for n, name in enumerate(_NUMBER_NAMES.split(), 1)}
_ORDINALS = {name: f"{n}th" for n, name in enumerate(_ORDINAL_NAMES.split(), 1)}
_ERAS = {"民国": 1911, "令和": 2018}
_DIGITS = str.maketrans("〇零一二两三四五六七八九", "001223456789")
_ONE_SCRIPT = str.maketrans("周后這個禮號點兩時时鐘來現间晩裡國", "週後这个礼号点两点点钟来现間晚里国")
_SPELLINGS: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"星期|礼拜": "週",
    r"\(([一二三四五六])\)": r"(週\1)",
    rf"\b(?:{any_of(_NUMBERS)})\b": lambda word: _NUMBERS[word[0]],
    rf"\b(?:{any_of(_ORDINALS)})(?= (?:of|day|{any_of(WEEKDAYS)})\b)": lambda word: _ORDINALS[word[0]],
    r"(?<=\d)(?:st|nd|rd)\b": "th",
    r"(?<=[a-z])\.": "",
    r"\b(?:at (\d\d?)(?: o'?clock|(?![^ ,]))|(\d\d?) ?o'?clock)": r"\1\2h",
    r"\b(?:on|at|the|of|in(?= (?:the )?(?:morning|afternoon|evening|night)))\b|[,、。?!的のに]|\.$": " ",
    r"\b(?:around|about)\b|ごろ|頃|左右|(?:から|まで)$": " ",
    r"\ba fortnight": "2 weeks",
    r"\b(week|month) after next\b": lambda unit: "下下週" if unit[1] == "week" else "下下月",
    r"\btonight\b": "today night",
    r"\blast night\b|ゆうべ": "yesterday night",
    r"\bthis (?=morning|afternoon|evening)": "today ",
    r"([今明昨])[晚夜]上?": r"\1天晚上",
    r"([今明])[早朝]": r"\1天早上",
    r"中午$": "正午",
    r"翌朝": "翌日早上",
    r"\b(?:next|following) day\b|翌日|隔天|次日|第二天": "1 day later|",
}


def normalized(phrase: str) -> str:
    """Lower case, half width, one Chinese script, digits for numerals, and no filler words."""
    if len(phrase) > MAX_PHRASE:
        raise ToolError(f"A date or time is at most {MAX_PHRASE} characters long.")
    text = folded(phrase).translate(_ONE_SCRIPT)
    if re.search("[\u3040-\u9fff]", text):  # Chinese and Japanese put the month first.
        text = re.sub(r"(?<![\d/])(1[0-2]|0?\d)/(\d\d?)(?![\d/])[日号]?", r"\1月\2日", text)
    for pattern, spelling in _SPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    # The bar keeps a weekday's number apart from an hour that follows it: 週五3点.
    text = re.sub(r"週([一二三四五六])", r"週\1|", text).translate(_DIGITS)
    text = re.sub(r"(\d?)十(\d?)", lambda tens: f"{tens[1] or 1}{tens[2] or 0}", text)
    text = re.sub(rf"({any_of(_ERAS)}) ?(\d+)", lambda era: str(_ERAS[era[1]] + int(era[2])), text)
    return single_spaced(text.replace("|", " "))


def single_spaced(text: str) -> str:
    """With single spaces, and none beside a Chinese or Japanese character."""
    return re.sub(r"(?<=[^ -~]) | (?=[^ -~])", "", " ".join(text.split()))
