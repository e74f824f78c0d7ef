"""A cheap guess at who speaks next. It decides only what is asked early, never what is said."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass

from kernel_app.agents.speculation.first_speaker import FirstSpeaker
from kernel_app.agents.strategy import Forecast
from kernel_app.run.run import Run

_WINDOW, _MIN_HITS = 6, 2
END = ""


@dataclass(frozen=True, slots=True)
class Situation:
    """What a guess is made from. `last` has just spoken, and is None if the request itself decides."""

    among: tuple[str, ...]
    request: str
    last: str | None


class Guesser:
    """Learns from a conversation's decisions in all its sessions: who takes which requests, and who follows whom."""

    def __init__(self) -> None:
        self._first: dict[Sequence[str], FirstSpeaker] = {}
        self._follows: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._record: defaultdict[bool, deque[bool]] = defaultdict(lambda: deque(maxlen=_WINDOW))

    async def guess(self, situation: Situation, forecast: Forecast, run: Run) -> str:
        """A name, or `END`. The first speaker follows from the request, and later ones from the one before."""
        names, last = situation.among, situation.last
        if last is not None:
            seen = [name for name, _ in self._follows[last].most_common() if name in (END, *names)]
            return seen[0] if seen else names[(names.index(last) + 1) % len(names) if last in names else 0]
        if len(names) == 1:
            return names[0]
        if names not in self._first:
            self._first[names] = FirstSpeaker(forecast.among)
        return await self._first[names].guess(situation.request, run.kernel.embedder(forecast.embeddings))

    def trusted(self, last: str | None) -> bool:
        """False while guesses keep failing. They are still scored then, unsent, so trust can come back."""
        record = self._record[last is None]
        return record.count(False) <= _WINDOW - _MIN_HITS

    def learn(self, situation: Situation, guessed: str, actual: str) -> None:
        self._record[situation.last is None].append(guessed == actual)
        if situation.last is not None:
            self._follows[situation.last][actual] += 1
        elif actual in situation.among and (first := self._first.get(situation.among)):
            first.note(situation.request, actual)
