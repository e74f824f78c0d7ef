"""Agents in a fixed order: once through, or round and round."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, Self

from pydantic import AliasChoices, Field, PositiveInt, model_validator

from kernel_app.agents.agent import Agent
from kernel_app.agents.conversation import Conversation
from kernel_app.agents.strategy import Choice, Floor, Selection, Termination, Verdict
from kernel_app.agents.traits import Traits
from kernel_app.errors import AgentError, ConfigError
from kernel_app.log.merge import MISSING
from kernel_app.log.state import lookup
from kernel_app.run.run import Run
from kernel_app.values import as_text


class Until(Termination):
    """Ends when the state key (`review.score`) `equals` a value or is `at_least` one or, with neither, is true."""

    state: str = Field(validation_alias=AliasChoices("state", "key"))
    equals: Any = None
    at_least: float | None = None

    @property
    def pure(self) -> bool:
        return True

    @property
    def state_keys(self) -> Collection[str]:
        return [self.state]

    async def judge(self, floor: Floor) -> Verdict:
        value = lookup(floor.run.state, self.state)
        if value is MISSING or floor.run.place.branch.values.is_stale(self.state):
            return Verdict(False, "state", f"{self.state} has not been set in this run")
        return Verdict(self._holds(value), "state", f"{self.state} is {as_text(value)[:80]}")

    def __str__(self) -> str:
        if self.at_least is not None:
            return f"{self.state} is at least {self.at_least:g}"
        return f"{self.state} is {as_text(self.equals) if 'equals' in self.model_fields_set else 'true'}"

    def _holds(self, value: Any) -> bool:
        if self.at_least is not None:
            try:
                return float(value) >= self.at_least
            except (TypeError, ValueError):
                shown = as_text(value)[:80]
                raise AgentError(f'state "{self.state}" is {shown!r}, not a number. Use an output_schema.') from None
        if "equals" in self.model_fields_set:
            return bool(value == self.equals) or _plain(value) == _plain(self.equals)
        return bool(value) and _plain(value) not in ("false", "0")

    @model_validator(mode="after")
    def _one_test(self) -> Self:
        if {"equals", "at_least"} <= self.model_fields_set:
            raise ConfigError("give equals or at_least, not both")
        return self


def _plain(value: Any) -> str:
    """A model's "Yes." is the file's `yes` and its `true`."""
    text = as_text(value).strip().rstrip(".!。").casefold()
    return {"yes": "true", "no": "false"}.get(text, text)


class _InOrder(Selection):
    announces = False

    async def choose(self, floor: Floor) -> Choice:
        return Choice(floor.members[len(floor.turns) % len(floor.members)], "order")


class _OnceThrough(_InOrder):
    finishes = True

    async def choose(self, floor: Floor) -> Choice:
        return await super().choose(floor) if len(floor.turns) < len(floor.members) else Choice(None, "order")


_IN_ORDER, _ONCE_THROUGH = _InOrder(), _OnceThrough()


class SequentialAgent(Agent):
    """Runs its `sub_agents` one after another. Each sees what the earlier ones said."""

    kind = "sequential"
    traits = Traits(speaks=False, in_order=True)
    replays = True

    sub_agents: Sequence[Agent] = Field(min_length=1)

    async def speak(self, run: Run) -> None:
        await Conversation(self.sub_agents, _ONCE_THROUGH, None, len(self.sub_agents), "").converse(run)


class LoopAgent(Agent):
    """Runs its `sub_agents` in order, again and again, for at most `max_iterations` passes.

    It ends sooner when `until` holds after any member, a model calls `exit_loop`, or code calls `run.escalate()`.
    """

    kind = "loop"
    traits = Traits(speaks=False, in_order=True, repeats=True)
    replays = True

    sub_agents: Sequence[Agent] = Field(min_length=1)
    max_iterations: PositiveInt = 10
    until: Until | None = None
    exit_loop: bool = True
    """False withholds that function from the models in this loop."""

    def reads_at_end(self) -> Collection[str]:
        return self.until.state_keys if self.until else []

    async def speak(self, run: Run) -> None:
        run.place.parents = replace(run.place.parents, loop=run.path, exit_loop=self.exit_loop)
        size = len(self.sub_agents)
        await Conversation(
            self.sub_agents,
            _IN_ORDER,
            self.until,
            size * self.max_iterations,
            f'"{self.name}" stopped after {self.max_iterations} passes',
            step=lambda turn: f"pass:{(turn - 1) // size + 1}",
        ).converse(run)
