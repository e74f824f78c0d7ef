"""Text as the words that SQLite's FTS5 indexes. FTS5 then folds case and accents, and stems English."""

import re
import unicodedata

TOKENIZER = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'"

_HAN = "\u3005\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U000323af"
_LETTER = f"[{_HAN}\u3041-\u3096\u30a1-\u30fa\u30fc\uac00-\ud7a3\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]"
"""Chinese, Japanese, Korean, Thai, Lao, Burmese and Khmer, where spaces do not mark each word."""
_UNSPACED = re.compile(f"{_LETTER}+(?:\n{_LETTER}+)*")
"""A line may be wrapped in the middle of a word."""
_ONE_HAN = re.compile(f"[{_HAN}]")
_WORD = re.compile(r"[^\W_]+")
_HUMPED = re.compile(r"\b[A-Za-z][a-z\d]*+(?:[A-Z]++[a-z\d]*+)++")
_HUMP = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_FILLERS = frozenset(
    _WORD.findall(
        "a an the is are was were be been am do does did i me my we our you your it its s t this that these those of to"
        " in on at for with by from as and or if so what which who how when where why can could would should will"
        " please there 的 了 吗 嗎 呢 是 我 你"
    )
)


def indexed(text: str) -> str:
    """`getUser` is also `get User`, and unspaced scripts become overlapping pairs of characters."""
    text = unicodedata.normalize("NFKC", text).replace("_", " ").replace("\u00ad", "")
    if not text.isascii():
        text = _UNSPACED.sub(_pairs, text)
    return _HUMPED.sub(_humps, text)


def query_words(query: str) -> list[str]:
    """The distinct words, less those that say nothing of the subject, unless there are no others."""
    letters = (it if unicodedata.category(it)[0] in "LNM" else " " for it in indexed(query).lower())
    words = list(dict.fromkeys("".join(letters).split()))
    return [word for word in words if word not in _FILLERS] or words


def _pairs(match: re.Match[str]) -> str:
    """A Han character counts alone too, since it may be a whole word."""
    run = match[0].replace("\n", "")
    pairs = [run[at : at + 2] for at in range(len(run) - 1)]
    return f" {' '.join([*pairs, *_ONE_HAN.findall(run)] if pairs else run)} "


def _humps(match: re.Match[str]) -> str:
    parts = _HUMP.split(match[0])
    return " ".join([match[0], *parts]) if len(parts) > 1 else match[0]
