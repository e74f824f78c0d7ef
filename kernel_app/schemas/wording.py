"""Comparing the short things that people and models say, such as a choice or a yes."""

import unicodedata

_YES = "yes y true ok okay 是 是的 好 好的 對 对 可以 同意 はい ええ"
_NO = "no n false 否 不 不是 不要 不好 不對 不对 不可以 不行 不同意 いいえ いえ"
_YES_OR_NO = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)


def bare(text: str) -> str:
    """In characters of the usual width, and without a final full stop."""
    return unicodedata.normalize("NFKC", text).strip().rstrip(".!。")


def plain(text: str) -> str:
    return bare(text).casefold()


def yes_or_no(text: str) -> bool | None:
    """None if the text is anything more than one or the other."""
    return _YES_OR_NO.get(plain(text))


def means(text: str, wanted: str) -> bool:
    """True if they are the same words, or if a yes or a no is wanted and the text is one in other words."""
    if plain(wanted) in ("yes", "no", "true", "false"):
        return yes_or_no(text) == yes_or_no(wanted)
    return plain(text) == plain(wanted)
