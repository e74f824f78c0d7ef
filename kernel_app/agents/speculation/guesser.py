"""A cheap guess at who speaks next. It decides only what is asked early, never what is said."""

import math
import re
from collections import Counter, defaultdict, deque
from collections.abc import Sequence

from kernel_app.agents.agent import Agent

_WORD = re.compile(r"[^\W\u2e80-\u9fff]+|[\u2e80-\u9fff]")
_FILLER = frozenset(
    re.findall(
        r"\w+",
        "a an the and or of to in on at for from with by about as up is are am was be been do does did has have "
        "can could will would i me my we us our you your it its this that what which who how s please need want",
    )
)
"""With a few words known of each agent, one of these would outweigh a word that says something."""
_MAX_WORDS = 5000
_WINDOW, _MIN_HITS = 6, 2
END = ""


class Guesser:
    """Learns from a conversation's decisions in all its sessions: word counts by agent, and who follows whom."""

    def __init__(self) -> None:
        self._words: dict[str, Counter[str]] = {}
        self._follows: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
        self._record: defaultdict[bool, deque[bool]] = defaultdict(lambda: deque(maxlen=_WINDOW))

    def guess(self, among: Sequence[Agent], request: str, last: str | None) -> str:
        """A name, or `END`. The first speaker follows from the request, and later ones from the one before."""
        names = [agent.name for agent in among]
        followers = self._follows[last]
        if last is not None:
            seen = [name for name, _ in followers.most_common() if name in (END, *names)]
            return seen[0] if seen else names[(names.index(last) + 1) % len(names) if last in names else 0]
        known = [self._words_of(agent) for agent in among]
        scores = dict.fromkeys(names, 0.0)
        for word in _words(request):
            if users := [(name, words[word]) for name, words in zip(names, known, strict=True) if word in words]:
                for name, times in users:
                    scores[name] += math.log1p(times) * math.log(len(names) / len(users) + 0.1)
        return max(names, key=lambda name: (scores[name], followers[name]))

    def trusted(self, last: str | None) -> bool:
        """False while guesses keep failing. They are still scored then, unsent, so trust can come back."""
        record = self._record[last is None]
        return record.count(False) <= _WINDOW - _MIN_HITS

    def learn(self, guessed: str, actual: str, request: str, last: str | None) -> None:
        self._record[last is None].append(guessed == actual)
        self._follows[last][actual] += 1
        words = self._words.get(actual)
        if last is None and words is not None:
            words.update(word for word in _words(request) if word in words or len(words) < _MAX_WORDS)

    def _words_of(self, agent: Agent) -> Counter[str]:
        if agent.name not in self._words:
            texts = [agent.name, agent.description or agent.instructions or "", *agent.examples]
            self._words[agent.name] = Counter(word for text in texts for word in _words(text))
        return self._words[agent.name]


def _words(text: str) -> set[str]:
    """Five letters of each word stand in for its stem."""
    return {word.removesuffix("s")[:5] for word in _WORD.findall(text[:2000].casefold()) if word not in _FILLER}
