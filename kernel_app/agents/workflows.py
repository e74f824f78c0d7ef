"""Agents in a fixed order: once through, or round and round."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from pydantic import AliasChoices, Field, PositiveInt

from kernel_app.agents.agent import Agent
from kernel_app.agents.conversation import Conversation
from kernel_app.agents.strategy import Choice, Floor, Selection, Termination, Verdict, agent_name
from kernel_app.agents.traits import Traits
from kernel_app.errors import AgentError, refuse_unknown
from kernel_app.log.merge import MISSING
from kernel_app.log.state import lookup
from kernel_app.run.run import Run
from kernel_app.schemas.conditions import Condition
from kernel_app.values import as_text


class StateCondition(Condition):
    """A condition on a state key, which may reach into a value (`review.score`). It is false if that is not set."""

    state: str = Field(validation_alias=AliasChoices("state", "key"))

    def holds_in(self, state: Mapping[str, Any]) -> bool:
        """True if the condition holds in that state. It does not if its key is not set."""
        try:
            return (value := lookup(state, self.state)) is not MISSING and self.holds(value)
        except ValueError:
            shown = as_text(value)[:80]
            raise AgentError(f'state "{self.state}" is {shown!r}, not a number. Use an output_schema.') from None

    def __str__(self) -> str:
        return self.about(self.state)


class Until(StateCondition, Termination):
    """Ends when the state key `equals` a value, is `at_least` or `at_most` a number or, with none of these, is true."""

    @property
    def pure(self) -> bool:
        return True

    @property
    def state_keys(self) -> Collection[str]:
        """The state keys that it reads."""
        return [self.state]

    async def judge(self, floor: Floor) -> Verdict:
        value = lookup(floor.run.state, self.state)
        if value is MISSING or floor.run.place.branch.values.is_stale(self.state):
            return Verdict(False, "state", f"{self.state} has not been set in this run")
        return Verdict(self.holds_in(floor.run.state), "state", f"{self.state} is {as_text(value)[:80]}")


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
    exit_loop: bool | None = None
    """Whether the models in this loop are offered that function. By default they are, unless there is an `until`."""
    on_exhausted: Literal["continue", "fail"] = "continue"
    """What reaching `max_iterations` does to the run."""

    @property
    def seeks_end(self) -> bool:
        """True if it has an end to reach, so that running out of passes means that it gave up."""
        return self.until is not None or self.exit_loop is not False

    def reads_at_end(self) -> Collection[str]:
        return self.until.state_keys if self.until else []

    def model_post_init(self, context: Any, /) -> None:
        super().model_post_init(context)
        judged = map(agent_name, self.until.agents if self.until else ())
        refuse_unknown("member", judged, [member.name for member in self.sub_agents])

    async def speak(self, run: Run) -> None:
        offered = self.until is None if self.exit_loop is None else self.exit_loop
        run.place.parents = replace(run.place.parents, loop=run.path, exit_loop=offered)
        size, unmet = len(self.sub_agents), f", without reaching its goal: {self.until}" if self.until else ""
        await Conversation(
            self.sub_agents,
            _IN_ORDER,
            self.until,
            size * self.max_iterations,
            f'"{self.name}" stopped after {self.max_iterations} passes{unmet}',
            step=lambda turn: f"pass:{(turn - 1) // size + 1}",
            fails_at_limit=self.on_exhausted == "fail",
        ).converse(run)
