"""Learns from labelled examples which label a text has, and how far to trust that.

It is kernel ridge regression, because that gives each example's leave-one-out prediction from a single matrix
inverse, and because a text unlike every example scores near zero for every label, and so is left undecided.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kernel_app_strategies.router.wording import Wording

Floats: TypeAlias = NDArray[np.floating[Any]]

_RIDGE = 0.1
_WORDING_SHARE = 0.25
_LEAST_LEAD = 0.25
"""Examples say nothing of requests that belong to nobody, so however well they separate, this much is asked."""
_ERROR_SHARE = 0.5
"""The part of the allowed errors that is planned for. Held-out examples erred twice as often as the curve said."""
_PRIOR_LEADS = np.linspace(0, 0.725, 30)
_PRIOR_RIGHT = 1 / (1 + np.exp(0.5 - 10 * _PRIOR_LEADS))
"""Thirty imagined trials on a cautious curve. They set the threshold until a team has examples to outweigh them."""


@dataclass(frozen=True, slots=True)
class Guess:
    """The best label, its lead over the next, and the lead that it takes to be sure."""

    label: str
    lead: float
    needed: float

    @property
    def sure(self) -> bool:
        return self.lead >= self.needed


class Classifier:
    """`vectors` are the texts' sentence embeddings, if there are any. Sure guesses aim to be `precision` right."""

    def __init__(self, texts: Sequence[str], labels: Sequence[str], vectors: Floats | None, precision: float) -> None:
        self._labels = list(dict.fromkeys(labels))
        self._wording = Wording(texts)
        # What all of a team's examples share says nothing; the mean of only a few is mostly their topics.
        self._centre = 0.0 if vectors is None else vectors.sum(axis=0) / (len(vectors) + 30)
        self._vectors = None if vectors is None else self._centred(vectors)
        truth = np.array([self._labels.index(label) for label in labels])
        targets = np.eye(len(self._labels))[truth]
        inverse = np.linalg.inv(self._likeness(texts, vectors) + _RIDGE * np.eye(len(texts)))
        self._weights = inverse @ targets
        left_out = targets - self._weights / np.diag(inverse)[:, None]
        self._needed = _threshold(_leads(left_out), left_out.argmax(axis=1) == truth, precision)

    def guess(self, text: str, vectors: Floats | None) -> Guess:
        """`vectors` holds the text's embedding as its one row, if the examples had them."""
        scores = self._likeness([text], vectors) @ self._weights
        return Guess(self._labels[scores.argmax()], float(_leads(scores)[0]), self._needed)

    def _likeness(self, texts: Sequence[str], vectors: Floats | None) -> Floats:
        likeness = np.array([self._wording.likeness(text) for text in texts])
        if vectors is not None and self._vectors is not None:
            meaning = np.maximum(self._centred(vectors) @ self._vectors.T, 0) ** 2
            likeness = _WORDING_SHARE * likeness + (1 - _WORDING_SHARE) * meaning
        return likeness

    def _centred(self, vectors: Floats) -> Floats:
        moved = vectors - self._centre
        unit: Floats = moved / np.linalg.norm(moved, axis=1, keepdims=True)
        return unit


def _leads(scores: Floats) -> Floats:
    """How far the best score is above both the next and zero."""
    ranked = np.sort(np.column_stack([scores, np.zeros(len(scores))]), axis=1)
    return np.diff(ranked)[:, -1]


def _threshold(leads: Floats, right: NDArray[np.bool_], precision: float) -> float:
    """The least lead above which the trials reach `precision`, read off a logistic curve: raw counts are too noisy."""
    leads, outcomes = np.concatenate([leads, _PRIOR_LEADS]), np.concatenate([right, _PRIOR_RIGHT])
    order = np.argsort(-leads)
    inputs, outcomes = np.column_stack([np.ones(len(leads)), leads[order]]), outcomes[order]
    curve = np.zeros(2)
    for _ in range(25):
        chances = 1 / (1 + np.exp(-inputs @ curve))
        curve += np.linalg.solve((inputs.T * chances * (1 - chances)) @ inputs, inputs.T @ (outcomes - chances))
    enough = np.cumsum(1 - chances) / np.arange(1, len(chances) + 1) <= _ERROR_SHARE * (1 - precision)
    return max(float(leads[order][enough].min(initial=np.inf)), _LEAST_LEAD)
