"""Whether a word in a reply is negated, in English, Chinese or Japanese.

A negation covers the rest of its clause, unless it is spent on a fault ("no changes needed") or is part of a set
phrase ("非常"). A doubtful case counts as negated, since one more turn costs less than a false approval.
"""

import re

_REACH = 80

_ASIDE = re.compile(r", (?:however|sadly|unfortunately|yet|in \w+(?: \w+){0,2}|as \w+(?: \w+)?),")
_CLAUSE_END = re.compile(
    r"[.,;:!?\n|—–，。；：！？、]| - |\b(?:so|but|and(?= it| this| i )|therefore|thus|hence)\b(?! far| much)"
)
_NEGATION = re.compile(
    r"\b(?:(?P<verb>not(?! only)|never|cannot|cant|wont|isnt|neither|nor|hardly|unable|far from|yet to|refuse to"
    r"|no (?:longer|way|means)|\w+n't)|no|nothing|none|non|un)\b"
)
_FAULT = re.compile(
    r"\b(?:bad|wrong|better|more|else|further|needed|necessary|required|add|fix|work|complain"
    r"|(?:change|edit|issue|problem|error|mistake|typo|concern|objection|comment|note|complaint|fault|flaw|bug)s?)\b"
)
_LINK = re.compile(r"\b(?:be|been|being|is|are|was|were|as|yet|gets?|got|say|considered|deemed)(?: \w+ly)? *\Z")
_NEW_SUBJECT = re.compile(r"\b(?:it|this|that|they|the \w+)(?:'s| is| are| can be)(?: \w+)? *\Z")

_CHINESE_FILLER = re.compile("非常|特[別别]|分[別别]|未[來来]|不得不|不能不|[無无]不|[無无][條条]件|[無无]比|不禁")
_CHINESE_END = re.compile(
    "不[錯错過过僅仅但愧]|[沒没][錯错]|所以|因此|但是?|故"
    "|[不未沒没無无][一-鿿]{0,4}"
    "(?:[問问][題题]|意[見见]|[異异][議议]|疑[問问]?|毛病|建[議议]|挑剔|[錯错]?[誤误]|修改|改[動动]?)"
)
_CHINESE_NEGATION = re.compile(
    r"(?:[不未沒没非無无別别勿]|[難难]以|[恕很礙碍][難难]|拒[絕绝]|[尚有]待)[一-鿿]{0,7} *\Z"
)
_NEGATION_AFTER = re.compile(
    r" *(?:不了|不可|[無无]望|待ち|[はを]?(?:見送|保留|却下)"
    r"|(?:(?!ので|から|ます|です|しか[なあ]|かまい|かまわ|ざる)[ぁ-ん出来致言思難]){0,12}?"
    r"(?:ない|なかっ|ません|[せきれ]ず|かね[まる]|難しい))"
)


def is_negated(text: str, start: int, end: int) -> bool:
    """True if the clause around `text[start:end]` denies it."""
    before, after = _plain(text[max(0, start - _REACH) : start]), _plain(text[end : end + _REACH])
    clause = _CLAUSE_END.split(_ASIDE.sub("", before))[-1]
    chinese = _CHINESE_END.split(_CHINESE_FILLER.sub("", clause))[-1]
    return _in_english(clause) or bool(_CHINESE_NEGATION.search(chinese) or _NEGATION_AFTER.match(after))


def _in_english(clause: str) -> bool:
    for negation in _NEGATION.finditer(clause):
        between = clause[negation.end() :].strip(" -")
        if _FAULT.search(between):
            negated = bool(_LINK.search(between)) and not _NEW_SUBJECT.search(between)
        else:
            negated = bool(negation["verb"] or not between or _LINK.search(between))
        if negated:
            return True
    return False


def _plain(text: str) -> str:
    """In lower case, without emphasis or quotation marks."""
    return re.sub(r"[*_`\"“”‘「」『』]|(?<!\w)'", "", text.lower().replace("’", "'"))
