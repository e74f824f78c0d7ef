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
FILLERS = frozenset(
    _WORD.findall(
        "a an the is are was were be been am do does did i me my we our you your it its s t this that these those of to"
        " in on at for with by from as and or if so what which who how when where why can could would should will"
        " please there have has had many much any some about than then into also just"
    )
)
_UNSPACED_FILLERS = re.compile(
    "[为為]?[什甚][么麼]|怎[么麼][样樣]?|怎[样樣]|如何|哪[里裡儿兒个個些]?|多少|是否|可以|能不能|有[没沒]有|[请請][问問]"
    "|(?<!目)的|了(?!解)|[吗嗎呢吧是我你您]|[でま]すか?|ください"
)
"""Pairs that span these are rare in documents, so they would count for more than the subject does."""


def indexed(text: str) -> str:
    """`getUser` is also `get User`, and unspaced scripts become overlapping pairs of characters."""
    text = unicodedata.normalize("NFKC", text).replace("_", " ").replace("\u00ad", "")
    if not text.isascii():
        text = _UNSPACED.sub(_pairs, text)
    return _HUMPED.sub(_humps, text)


def query_words(query: str) -> list[str]:
    """The distinct words, less those that say nothing of the subject, unless there are no others."""
    return [it for it in _words(_UNSPACED_FILLERS.sub(" ", query)) if it not in FILLERS] or _words(query)


def _words(text: str) -> list[str]:
    letters = (it if unicodedata.category(it)[0] in "LNM" else " " for it in indexed(text).lower())
    return list(dict.fromkeys("".join(letters).split()))


def _pairs(match: re.Match[str]) -> str:
    """A Han character counts alone too, since it may be a whole word."""
    run = match[0].replace("\n", "")
    pairs = [run[at : at + 2] for at in range(len(run) - 1)]
    return f" {' '.join([*pairs, *_ONE_HAN.findall(run)] if pairs else run)} "


def _humps(match: re.Match[str]) -> str:
    parts = _HUMP.split(match[0])
    return " ".join([match[0], *parts]) if len(parts) > 1 else match[0]
