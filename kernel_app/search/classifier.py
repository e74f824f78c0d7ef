"""Learns from labelled examples which label a text has, and how far to trust that.

It is kernel ridge regression, because that gives each example's leave-one-out prediction from a single matrix
inverse, and because a text unlike every example scores near zero for every label, and so is left undecided.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kernel_app.errors import ConfigError
from kernel_app.search.wording import Wording

Floats: TypeAlias = NDArray[np.floating[Any]]
Labels: TypeAlias = NDArray[np.intp]

_RIDGE = 0.05
_WORDING_SHARE = 0.4
_NEAREST = 0.5
"""The weight of a label's nearest example, since one close example says more than many distant ones."""
_RIVAL = 1.5
"""The weight of the second-best score in a lead. A text that is partly like another label is often neither's."""
_CATCH_ALL = 0.45
"""The part that a catch-all gets of the score that no label has earned."""
_LEAST_LEAD, _LEAST_LEAD_BY_WORDING = 0.2, 0.25
"""Examples say nothing of requests that belong to nobody, so however well they separate, this much is asked."""
_PRIOR_LEADS = np.linspace(-0.3, 0.9, 100)
_PRIOR_RIGHT = 1 / (1 + np.exp(-0.5 - 6 * _PRIOR_LEADS))
"""Imagined trials, which steady the curve. They set the threshold until a team has examples to outweigh them."""


@dataclass(frozen=True, slots=True)
class Guess:
    """The best label, its lead over the next, and the lead that it takes to be sure."""

    label: str
    lead: float
    needed: float

    @property
    def sure(self) -> bool:
        """True if the lead is enough."""
        return self.lead >= self.needed


class Classifier:
    """Learns the label of each of `texts` by wording and, given their embeddings as `vectors`, by meaning too.

    Its sure guesses aim to be right in the share `precision` of cases.
    """

    def __init__(
        self, texts: Sequence[str], labels: Sequence[str], vectors: Floats | None = None, precision: float = 0.97
    ) -> None:
        if not texts or len(labels) != len(texts) or (vectors is not None and len(vectors) != len(texts)):
            raise ConfigError("a classifier needs at least one text, and as many labels and vectors as texts")
        numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
        truth = np.array([numbers[label] for label in labels])
        self._labels, self._wording = list(numbers), Wording(texts)
        self._by_wording = _Regression(self._wording.among_examples, truth)
        self._alone = _Decision(self._by_wording.left_out, truth, precision, _LEAST_LEAD_BY_WORDING)
        self._meaning = None if vectors is None else _Meaning(vectors)
        if self._meaning and vectors is not None:
            self._by_meaning = _Regression(self._meaning.likeness(vectors), truth)
            left_out = _blend(self._by_wording.left_out, self._by_meaning.left_out)
            self._both = _Decision(left_out, truth, precision, _LEAST_LEAD)

    def guess(self, text: str, vectors: Floats | None = None) -> Guess:
        """`vectors` holds the text's embedding as its one row. Without it, the wording decides alone."""
        scores, decision = self._by_wording.scores(self._wording.likeness(text)[None]), self._alone
        if self._meaning and vectors is not None:
            scores, decision = _blend(scores, self._by_meaning.scores(self._meaning.likeness(vectors))), self._both
        best, leads = decision.best(scores)
        return Guess(self._labels[best[0]], float(leads[0]), decision.needed)


class _Meaning:
    def __init__(self, vectors: Floats) -> None:
        # What all of a team's examples share says nothing; the mean of only a few is mostly their topics.
        self._centre = vectors.sum(axis=0) / (len(vectors) + 30)
        self._examples = self._centred(vectors)

    def likeness(self, vectors: Floats) -> Floats:
        likeness: Floats = np.maximum(self._centred(vectors) @ self._examples.T, 0) ** 2
        return likeness

    def _centred(self, vectors: Floats) -> Floats:
        moved = vectors - self._centre
        unit: Floats = moved / np.linalg.norm(moved, axis=1, keepdims=True)
        return unit


class _Regression:
    """Scores each label from a text's likeness to the examples. `left_out` scores each example from the others."""

    def __init__(self, likeness: Floats, truth: Labels) -> None:
        targets, itself = np.eye(truth.max() + 1)[truth], np.eye(len(truth))
        inverse = np.linalg.inv(likeness + _RIDGE * itself)
        self._weights = inverse @ targets
        self._by_label = np.argsort(truth)
        self._starts = np.unique(truth[self._by_label], return_index=True)[1]
        fitted = targets - self._weights / np.diag(inverse)[:, None]
        self.left_out = np.array([fitted, self._nearest(likeness * (1 - itself))])

    def scores(self, likeness: Floats) -> Floats:
        """Two tables of texts by labels: the regression's scores, and the likeness of the nearest example."""
        return np.array([likeness @ self._weights, self._nearest(likeness)])

    def _nearest(self, likeness: Floats) -> Floats:
        return np.maximum.reduceat(likeness[:, self._by_label], self._starts, axis=1)


class _Decision:
    """Turns scores into a label and a lead. How the left-out examples fared sets the lead that is `needed`."""

    def __init__(self, left_out: Floats, truth: Labels, precision: float, least: float) -> None:
        self._catch_all = _catch_all(left_out[0], truth)
        best, leads = self.best(left_out)
        self.needed = max(_threshold(leads, best == truth, precision), least)

    def best(self, scores: Floats) -> tuple[Labels, Floats]:
        """What is like nothing may be the catch-all's. That can make it the best label, but never a sure one."""
        fitted, nearest = scores
        earned = fitted + _NEAREST * nearest
        raised = earned + _CATCH_ALL * self._catch_all * np.maximum(1 - fitted.sum(axis=1, keepdims=True), 0)
        best = raised.argmax(axis=1)
        chosen = np.arange(raised.shape[1]) == best[:, None]
        return best, earned[chosen] - _RIVAL * np.where(chosen, 0, raised).max(axis=1)


def _catch_all(left_out: Floats, truth: Labels) -> NDArray[np.bool_]:
    """Marks the label, if there is one, whose several examples have far less in common than the others' have."""
    counts = np.bincount(truth)
    own = np.bincount(truth, left_out[np.arange(len(truth)), truth]) / counts
    several = np.where(counts >= 5, own, np.inf)
    marked: NDArray[np.bool_] = (several == several.min()) & (several < np.median(own) / 2)
    return marked


def _blend(by_wording: Floats, by_meaning: Floats) -> Floats:
    return _WORDING_SHARE * by_wording + (1 - _WORDING_SHARE) * by_meaning


def _threshold(leads: Floats, right: NDArray[np.bool_], precision: float) -> float:
    """The least lead above which the trials reach `precision`, read off a logistic curve: raw counts are too noisy."""
    leads, outcomes = np.concatenate([leads, _PRIOR_LEADS]), np.concatenate([right, _PRIOR_RIGHT])
    order = np.argsort(-leads)
    inputs, outcomes = np.column_stack([np.ones(len(leads)), leads[order]]), outcomes[order]
    curve = np.zeros(2)
    for _ in range(25):
        chances = 1 / (1 + np.exp(-inputs @ curve))
        curve += np.linalg.solve((inputs.T * chances * (1 - chances)) @ inputs, inputs.T @ (outcomes - chances))
    enough = np.cumsum(1 - chances) / np.arange(1, len(chances) + 1) <= 1 - precision
    return float(leads[order][enough].min(initial=np.inf))
