"""The outcome of each case, and the figures over them all."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from kernel_app.evals.cases import Case
from kernel_app.events import Usage
from kernel_app.values import as_text

NOBODY = "(nobody)"


@dataclass(frozen=True, slots=True)
class Outcome:
    """What the team did with one case. `faults` says why it failed, and `error` is set if the run itself did."""

    case: Case
    faults: list[str]
    error: str | None
    agent: str | None
    calls: list[dict[str, Any]]
    reply: str
    usage: Usage
    seconds: float

    @property
    def passed(self) -> bool:
        return not self.faults

    def to_dict(self) -> dict[str, Any]:
        return {"passed": self.passed, **asdict(self), "case": self.case.model_dump(exclude_defaults=True)}


@dataclass(frozen=True, slots=True)
class Report:
    """The outcomes, in the order of their cases."""

    outcomes: Sequence[Outcome]
    seconds: float

    @property
    def failures(self) -> list[Outcome]:
        """The outcomes of the cases that did not pass."""
        return [outcome for outcome in self.outcomes if not outcome.passed]

    @property
    def passed(self) -> int:
        """How many cases passed."""
        return len(self.outcomes) - len(self.failures)

    @property
    def errors(self) -> int:
        """How many runs failed or went over budget."""
        return sum(outcome.error is not None for outcome in self.outcomes)

    @property
    def accuracy(self) -> float:
        """The share of cases that passed, from 0 to 1."""
        return self.passed / len(self.outcomes)

    @property
    def usage(self) -> Usage:
        """What all the cases spent together."""
        return sum((outcome.usage for outcome in self.outcomes), Usage())

    @property
    def confusion(self) -> dict[str, dict[str, int]]:
        """For each expected agent, how many of its cases each agent got."""
        counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for outcome in self.outcomes:
            if outcome.case.agent:
                counts[outcome.case.agent][outcome.agent or NOBODY] += 1
        return {name: dict(counts[name].most_common()) for name in sorted(counts)}

    @property
    def latency(self) -> dict[str, float]:
        """Seconds for one case, by nearest rank."""
        times = sorted(outcome.seconds for outcome in self.outcomes)
        ranks = {"median": 0.5, "p95": 0.95, "max": 1}
        return {name: times[math.ceil(share * len(times)) - 1] for name, share in ranks.items()}

    def by(self, column: str) -> dict[str, "Report"]:
        """A report for each value of a column."""
        groups: defaultdict[str, list[Outcome]] = defaultdict(list)
        for outcome in self.outcomes:
            value = outcome.case.column(column)
            groups["" if value is None else as_text(value)].append(outcome)
        return {value: Report(groups[value], self.seconds) for value in sorted(groups)}

    def to_dict(self, by: Sequence[str] = ()) -> dict[str, Any]:
        """What `kernel-app eval --json` prints."""
        return {
            **self._score(),
            "confusion": self.confusion,
            "by": {column: {value: it._score() for value, it in self.by(column).items()} for column in by},
            "usage": asdict(self.usage),
            "latency": self.latency,
            "seconds": self.seconds,
            "results": [outcome.to_dict() for outcome in self.outcomes],
        }

    def _score(self) -> dict[str, float]:
        return {"cases": len(self.outcomes), "passed": self.passed, "errors": self.errors, "accuracy": self.accuracy}
