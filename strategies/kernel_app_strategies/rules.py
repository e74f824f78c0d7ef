"""Ending a conversation by a rule, with no model call."""

import re
from enum import StrEnum
from typing import Any

from pydantic import AliasChoices, Field, field_validator

from kernel_app import Floor, Termination, Verdict, as_termination
from kernel_app_strategies.negation import is_negated


class Answered(Termination):
    """The first full reply ends it. A person's counts only if `agents` names them."""

    @property
    def pure(self) -> bool:
        return True

    async def judge(self, floor: Floor) -> Verdict:
        turn = floor.turns[-1]
        if turn.agent.traits.person and not self.agents:
            return Verdict(False, "answered", f"no agent has replied to {turn.agent.name}")
        whole = bool(turn.reply and turn.text.strip() and not turn.reply.incomplete)
        return Verdict(whole, "answered", f"{turn.agent.name} {'replied' if whole else 'gave no full reply'}")


class Keyword(Termination):
    """Ends when a reply holds the keyword as a whole word, in any letter case. "Not approved" does not count."""

    keyword: list[str] = Field(min_length=1, validation_alias=AliasChoices("keyword", "keywords"))

    @property
    def pure(self) -> bool:
        return True

    async def judge(self, floor: Floor) -> Verdict:
        turn = floor.turns[-1]
        for word in self.keyword:
            for match in re.finditer(rf"(?<![a-z0-9]){re.escape(word)}(?![a-z0-9])", turn.text, re.IGNORECASE):
                if not is_negated(turn.text, *match.span()):
                    return Verdict(True, "keyword", f'{turn.agent.name} said "{word}"')
        return Verdict(False, "keyword", f"{turn.agent.name} did not say it")

    @field_validator("keyword", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return given if isinstance(given, list | tuple) else [given]


class AggregateTerminationCondition(StrEnum):
    """Whether all of an aggregator's strategies must agree to end the chat, or any one is enough."""

    ALL = "All"
    ANY = "Any"


class AggregatorTerminationStrategy(Termination):
    """Ends when all of `strategies` say so or, by `condition`, any. Those that cost nothing are asked first."""

    strategies: list[Any] = Field(min_length=1, validation_alias=AliasChoices("strategies", "of"))
    condition: AggregateTerminationCondition = AggregateTerminationCondition.ALL

    @property
    def pure(self) -> bool:
        return all(as_termination(strategy).pure for strategy in self.strategies)

    @property
    def state_keys(self) -> list[str]:
        """The state keys that its strategies read."""
        return [key for strategy in self.strategies for key in getattr(strategy, "state_keys", ())]

    async def judge(self, floor: Floor) -> Verdict:
        decisive = self.condition == AggregateTerminationCondition.ANY
        reasons = []
        for strategy in sorted(map(as_termination, self.strategies), key=lambda it: not it.pure):
            verdict = (
                await strategy.judge(floor) if strategy.covers(floor) else Verdict(False, "agents", "not its turn")
            )
            if verdict.done == decisive:
                return verdict
            reasons.append(f"{verdict.by}: {verdict.reason}")
        return Verdict(not decisive, self.condition.lower(), "; ".join(reasons))


class AnyOf(AggregatorTerminationStrategy):
    condition: AggregateTerminationCondition = AggregateTerminationCondition.ANY
