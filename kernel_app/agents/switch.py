"""The agent that chooses a member by the state."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, field_validator

from kernel_app.agents.agent import Agent, Member, refuse_keys
from kernel_app.agents.conversation import Conversation
from kernel_app.agents.strategy import Choice, Floor, Selection
from kernel_app.agents.traits import Traits
from kernel_app.agents.workflows import StateCondition
from kernel_app.run.run import Run


class When(StateCondition):
    """One case of a switch: if the condition holds, the turn goes `to` that agent."""

    to: Member


class SwitchAgent(Agent):
    """Gives the turn to the first of its `cases` that holds, or else to `otherwise`. With neither, nobody speaks."""

    kind = "switch"
    traits = Traits(speaks=False, selects=True)
    replays = True

    cases: Sequence[When | Mapping[str, Any]] = Field(min_length=1)
    otherwise: Member | None = None

    def model_post_init(self, context: Any, /) -> None:
        targets = [*(case.to for case in self._cases), *filter(None, [self.otherwise])]
        self.sub_agents = list({it.id: it for it in targets}.values())
        super().model_post_init(context)

    @classmethod
    def file_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        refuse_keys(given, 'the members of a switch are named in its "cases" and "otherwise"')
        return given

    def reads(self, global_instructions: str) -> Collection[str]:
        return [case.state for case in self._cases]

    def condition_for(self, member: Agent) -> str:
        conditions = [str(case) for case in self._cases if case.to.id == member.id]
        return " or ".join(conditions + ["otherwise"] * bool(self.otherwise and self.otherwise.id == member.id))

    async def speak(self, run: Run) -> None:
        selection = _FirstCase(cases=self._cases, otherwise=self.otherwise)
        floor = await Conversation(self.sub_agents, selection, None, 1, None).converse(run)
        if floor.last:
            run.place.capped = floor.last.capped

    @property
    def _cases(self) -> list[When]:
        return [case for case in self.cases if isinstance(case, When)]

    @field_validator("cases", mode="plain")
    @classmethod
    def _as_cases(cls, given: Any) -> list[When]:
        return _CASES.validate_python(given)


_CASES: TypeAdapter[list[When]] = TypeAdapter(Annotated[list[When], Field(min_length=1)])


class _FirstCase(Selection):
    cases: list[When]
    otherwise: Agent | None

    async def choose(self, floor: Floor) -> Choice:
        for case in self.cases:
            if case.holds_in(floor.run.state):
                return Choice(floor.member(case.to), "switch", str(case))
        return Choice(self.otherwise and floor.member(self.otherwise), "switch", "no case holds")
