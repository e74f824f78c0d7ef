"""Tells a damaged property from one that we merely do not know. Passing over the first would change an event."""

import re
from collections.abc import Collection
from difflib import get_close_matches
from functools import lru_cache

_RULE = re.compile(rb"[:; ]FREQ=")
_TIME = re.compile(rb"[: ](?:(?:19|20)\d{6}(?:T\d{6}Z?)?(?:,|$)|P(?:T?\d+[WDHMS])+$)")
_NAME = re.compile(rb"([^:;a-z]{1,20})[:;]")


def is_garbled(name: bytes, line: bytes, lacking: frozenset[bytes]) -> bool:
    """Whether the line has a rule, a time under no legal `name`, or nearly a name that the event is `lacking`."""
    written = _NAME.match(line)
    return bool(_RULE.search(line) or (not name and _TIME.search(line)) or (written and _is_near(written[1], lacking)))


def may_set_days(line: bytes) -> bool:
    return bool(_RULE.search(line) or _TIME.search(line))


@lru_cache(maxsize=1024)
def _is_near(written: bytes, names: Collection[bytes]) -> bool:
    return bool(get_close_matches(written.decode(errors="replace"), [it.decode() for it in names], cutoff=0.75))
