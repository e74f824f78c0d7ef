"""Guesses which agent a request is for, from what the agents say of themselves and from past decisions."""

from __future__ import annotations

import asyncio
import re
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice, zip_longest
from typing import TYPE_CHECKING

from kernel_app.agents.agent import Agent
from kernel_app.errors import KernelAppError
from kernel_app.locks import exclusive

if TYPE_CHECKING:
    from kernel_app.search.classifier import Classifier
    from kernel_app.search.embedder import Embedder, Vectors

Examples = tuple[tuple[str, str], ...]
"""Texts, each with its agent's name."""

_MAX_GIVEN, _MAX_DECISIONS, _CHARACTERS = 1000, 500, 500
_MAX_UNLEARNT = 2000
"""It learns again when a quarter as many decisions have come as it has seen texts, or else after this many."""
_EMBEDDING_SECONDS = 0.05
"""The longest that a guess waits for the request's embedding."""
_HUMP = re.compile(r"(?<=[a-z\d])(?=[A-Z])|_")
_CLAUSE_END = re.compile(r"[,;.\n\u3001\u3002\uff0c\uff1b]")


class FirstSpeaker:
    """For one set of agents. Only the first guess waits for learning; the rest of it is done in the background."""

    def __init__(self, among: Sequence[Agent]) -> None:
        in_turn = chain.from_iterable(zip_longest(*map(_examples_of, among)))
        self._given: Examples = tuple(islice(filter(None, in_turn), _MAX_GIVEN))
        self._decisions: deque[tuple[str, str]] = deque(maxlen=_MAX_DECISIONS)
        self._seen, self._unlearnt = len(self._given), 0
        self._classifier: Classifier | None = None
        self._vectors: dict[str, Vectors] = {}
        self._asked_for_meaning = False
        self.learning: asyncio.Future[None] | None = None
        self._embedding: asyncio.Task[Vectors | None] | None = None

    async def guess(self, request: str, embedder: Embedder | None) -> str:
        """Meaning is compared only where the wording leaves a doubt, since it takes longer."""
        if self._classifier is None:
            async with exclusive(self):
                self._classifier = self._classifier or await asyncio.to_thread(_by_wording, self._given)
        request = request[:_CHARACTERS]
        guess = self._classifier.guess(request)
        if (
            not guess.sure
            and self._vectors
            and embedder
            and (vectors := await self._embed(request, embedder)) is not None
        ):
            guess = self._classifier.guess(request, vectors)
        if not self.learning or self.learning.done():
            self._learn_if_due(embedder, in_doubt=not guess.sure)
        return guess.label

    def note(self, request: str, name: str) -> None:
        """That agent was chosen for the request."""
        self._decisions.append((request[:_CHARACTERS], name))
        self._unlearnt += 1

    async def _embed(self, request: str, embedder: Embedder) -> Vectors | None:
        """One request at a time, so that a crowd falls back on wording and does not queue for the model."""
        if self._embedding and not self._embedding.done():
            return None
        task = self._embedding = embedder.in_background(_vectors_of(request, embedder))
        await asyncio.wait([task], timeout=_EMBEDDING_SECONDS)
        return task.result() if task.done() and not task.cancelled() else None

    def _learn_if_due(self, embedder: Embedder | None, *, in_doubt: bool) -> None:
        """The model is not started for a team's first request, which may be its only one."""
        starts = bool(in_doubt and self._decisions and not self._asked_for_meaning)
        if not starts and self._unlearnt < min(self._seen / 4, _MAX_UNLEARNT):
            return
        self._asked_for_meaning |= starts
        self._seen, self._unlearnt = self._seen + self._unlearnt, 0
        examples = (*self._given, *self._decisions)
        if embedder and self._asked_for_meaning and embedder.on_disk:
            self.learning = embedder.in_background(self._learn_meaning(examples, embedder))
        else:
            self.learning = asyncio.get_running_loop().run_in_executor(None, self._learn, examples, {})

    async def _learn_meaning(self, examples: Examples, embedder: Embedder) -> None:
        """One text at a time, so that a request's turn comes soon. If the model fails, the wording is learnt alone."""
        vectors: dict[str, Vectors] = {}
        for text, _ in examples:
            if (row := self._vectors[text] if text in self._vectors else await _vectors_of(text, embedder)) is None:
                vectors.clear()
                break
            vectors[text] = row
        await asyncio.to_thread(self._learn, examples, vectors)

    def _learn(self, examples: Examples, vectors: dict[str, Vectors]) -> None:
        self._classifier, self._vectors = _classifier(examples, vectors), vectors


def _examples_of(agent: Agent) -> list[tuple[str, str]]:
    """A description tends to list what the agent does, so each of its clauses counts as an example."""
    clauses = _CLAUSE_END.split((agent.description or agent.instructions or "")[:_CHARACTERS])
    texts = (text[:_CHARACTERS].strip() for text in (_HUMP.sub(" ", agent.name), *clauses, *agent.examples))
    return [(text, agent.name) for text in texts if text] or [(agent.name, agent.name)]


async def _vectors_of(text: str, embedder: Embedder) -> Vectors | None:
    with suppress(KernelAppError):  # A guess can do without.
        return await embedder.embed([text])
    return None


@lru_cache(maxsize=8)
def _by_wording(examples: Examples) -> Classifier:
    """Kept, since many programs build the same group chat again for each request."""
    return _classifier(examples, {})


def _classifier(examples: Examples, vectors: dict[str, Vectors]) -> Classifier:
    import numpy as np

    from kernel_app.search.classifier import Classifier

    texts, names = zip(*examples, strict=True)
    return Classifier(texts, names, np.concatenate([vectors[text] for text in texts]) if vectors else None)
