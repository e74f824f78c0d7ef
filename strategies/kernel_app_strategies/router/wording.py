"""How alike two texts are in their wording: the cosine of their character n-grams, with rare ones counting most."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
"""Thai, kana and Chinese characters, which are written without spaces."""
_RUNS = re.compile(rf"([{_UNSPACED}]+)|([^\W{_UNSPACED}]+)")
_CHARACTERS = 2000


class Wording:
    """An index of examples by n-gram."""

    def __init__(self, examples: Sequence[str]) -> None:
        grams = [_grams(example) for example in examples]
        holders = defaultdict(list)
        for row, each in enumerate(grams):
            for gram in each:
                holders[gram].append(row)
        self._size = len(examples)
        self._holders = {gram: np.array(rows) for gram, rows in holders.items()}
        self._lengths = np.array([self._length(each) for each in grams])

    def likeness(self, text: str) -> NDArray[np.float64]:
        """From 0 to 1, for each example. Words that no example has make the text less like all of them."""
        grams, shared = _grams(text), np.zeros(self._size)
        for gram in grams & self._holders.keys():
            shared[self._holders[gram]] += self._weight(gram)
        shared /= self._lengths * self._length(grams)
        return shared

    def _weight(self, gram: str) -> float:
        return (1 + math.log((1 + self._size) / (1 + len(self._holders.get(gram, ()))))) ** 2

    def _length(self, grams: set[str]) -> float:
        return math.sqrt(sum(map(self._weight, grams))) or 1


def _grams(text: str) -> set[str]:
    grams: set[str] = set()
    for unspaced, word in _RUNS.findall(unicodedata.normalize("NFKC", text[:_CHARACTERS]).casefold()):
        run, sizes = (unspaced, (1, 2)) if unspaced else (f" {word} ", (3, 4, 5, len(word) + 2))
        grams.update(run[start : start + size] for size in sizes for start in range(len(run) - size + 1))
    return grams
