"""How alike two texts are in their wording: in the parts of their words, and in their pairs of words."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from kernel_app.search.words import FILLERS

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
"""Thai, kana and Chinese characters, which are written without spaces."""
_RUNS = re.compile(rf"([{_UNSPACED}]+)|([^\W_{_UNSPACED}]+)")
_CHARACTERS = 2000
"""How much of a text is read."""


class Wording:
    """An index of examples. `among_examples` is the likeness of each to each."""

    def __init__(self, examples: Sequence[str]) -> None:
        features = [_features(example) for example in examples]
        self._indexes = [_Index(kind) for kind in zip(*features, strict=True)]
        self.among_examples = np.array([self._likeness(each) for each in features])

    def likeness(self, text: str) -> NDArray[np.float64]:
        """From 0 to 1, for each example. Words that no example has make the text less like all of them."""
        return self._likeness(_features(text))

    def _likeness(self, features: tuple[set[str], set[str]]) -> NDArray[np.float64]:
        parts, pairs = (index.cosines(kind) for index, kind in zip(self._indexes, features, strict=True))
        return (parts + pairs) / 2


class _Index:
    """Sets of features, of which the rare ones count most."""

    def __init__(self, sets: Sequence[set[str]]) -> None:
        holders = defaultdict(list)
        for row, features in enumerate(sets):
            for feature in features:
                holders[feature].append(row)
        self._holders = {feature: np.array(rows) for feature, rows in holders.items()}
        self._unseen = (1 + math.log(1 + len(sets))) ** 2
        self._weights = {it: (1 + math.log((1 + len(sets)) / (1 + len(rows)))) ** 2 for it, rows in holders.items()}
        self._lengths = np.array([self._length(features) for features in sets])

    def cosines(self, features: set[str]) -> NDArray[np.float64]:
        shared = np.zeros(len(self._lengths))
        for feature in features & self._holders.keys():
            shared[self._holders[feature]] += self._weights[feature]
        shared /= self._lengths * self._length(features)
        return shared

    def _length(self, features: set[str]) -> float:
        return math.sqrt(sum(self._weights.get(feature, self._unseen) for feature in features)) or 1


def _features(text: str) -> tuple[set[str], set[str]]:
    """The character n-grams of the words that say something, and the stems of all words, alone and in pairs."""
    parts: set[str] = set()
    stems: list[str] = []
    for unspaced, word in _RUNS.findall(unicodedata.normalize("NFKC", text[:_CHARACTERS]).casefold()):
        stems += unspaced or [word.removesuffix("s")[:5] or word]
        if word not in FILLERS:
            run, sizes = (unspaced, (1, 2)) if unspaced else (f" {word} ", (3, 4, 5, len(word) + 2))
            parts.update(run[start : start + size] for size in sizes for start in range(len(run) - size + 1))
    return parts, {*stems, *map(" ".join, pairwise(["", *stems, ""] if stems else []))}
