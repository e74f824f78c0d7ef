"""Choosing the speaker on this machine when that is safe, and asking another selection when it is not."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import Field, PrivateAttr, field_validator

from kernel_app import Choice, Classifier, Embedder, Floor, Forecast, Guess, Selection, as_selection
from kernel_app_strategies.selector import KernelFunctionSelectionStrategy


@dataclass
class _Learnt:
    """What is known of one set of examples. Sessions that arrive together wait for one of them to learn it."""

    classifier: Classifier | None = None
    embedder: Embedder | None = None
    latest: tuple[str, Guess] | None = None
    """With `speculate` a request is asked about twice, and need be embedded only once."""
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Router(Selection):
    """Gives a request to the member whose `examples` and description it is clearly like, with no model call.

    `otherwise` gets the requests that it is unsure of, and every turn after a request's first. `precision` is the
    share of its own choices that should be right. `embeddings` is true to use the `local` extra where it is
    installed, false to compare wording alone, or the name of another embedding model.
    """

    otherwise: Selection = Field(default_factory=KernelFunctionSelectionStrategy)
    precision: float = Field(default=0.97, gt=0.5, lt=1)
    embeddings: bool | str = True

    _learnt: dict[tuple[tuple[str, str], ...], _Learnt] = PrivateAttr(default_factory=dict)

    @field_validator("otherwise", mode="before")
    @classmethod
    def _any_selection(cls, given: Any) -> Selection:
        return as_selection(given)

    @property
    def finishes(self) -> bool:  # type: ignore[override]
        return self.otherwise.finishes

    @property
    def state_keys(self) -> Sequence[str]:
        """The state keys that its `otherwise` reads."""
        return getattr(self.otherwise, "state_keys", ())

    async def choose(self, floor: Floor) -> Choice:
        guess = await self._guess(floor)
        if guess and guess.sure:
            reason = f"most like its examples, by {guess.lead:.2f} where {guess.needed:.2f} is enough"
            return Choice(floor.member(guess.label), "router", reason)
        choice = await self.otherwise.choose(floor)
        return replace(choice, reason=f"the router was unsure; {choice.reason}") if guess else choice

    async def foresee(self, floor: Floor) -> Forecast | None:
        guess = await self._guess(floor)
        forecast = None if guess and guess.sure else await self.otherwise.foresee(floor)
        return replace(forecast, embeddings=self.embeddings) if forecast else None

    async def _guess(self, floor: Floor) -> Guess | None:
        request = floor.run.request
        if floor.turns or not request.strip():
            return None
        examples = tuple(
            (text, member.name) for member in floor.members for text in (*member.examples, member.description) if text
        )
        if len({name for _, name in examples}) < 2:
            return None
        learnt = self._learnt.get(examples)
        if not learnt or not (learnt.classifier or learnt.loop is asyncio.get_running_loop()):
            learnt = self._learnt[examples] = _Learnt()
        if not learnt.classifier:
            with floor.run.untimed():  # A first download is not the run's doing.
                async with learnt.lock:
                    learnt.classifier = learnt.classifier or await self._learn(floor, examples, learnt)
        if not learnt.latest or learnt.latest[0] != request:
            vectors = await learnt.embedder.embed([request]) if learnt.embedder else None
            learnt.latest = request, learnt.classifier.guess(request, vectors)
        return learnt.latest[1]

    async def _learn(self, floor: Floor, examples: Sequence[tuple[str, str]], learnt: _Learnt) -> Classifier:
        texts, names = zip(*examples, strict=True)
        embedder = floor.run.kernel.embedder(self.embeddings)
        vectors = await embedder.embed(texts) if embedder else None
        learnt.embedder = None if vectors is None else embedder
        return await asyncio.to_thread(Classifier, texts, names, vectors, self.precision)
