"""Letting a model choose who speaks next."""

from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import Any, ClassVar

from semantic_kernel.agents import Agent

from kernel_app import Choice, Floor, Forecast, Message, Question, Selection
from kernel_app_strategies.parsing import bare, name_in, verdict_in
from kernel_app_strategies.prompted import Prompted, describe, quoted

DONE = "DONE"
_MAX_EXAMPLES = 8
_ROUTE = "You route a conversation. Choose who should speak next, from these agents:\n{}\nAnswer with the name alone."
_OR_DONE = f"\nIf the user's latest request has been fully answered, and nobody has more to do, answer {DONE}."


class KernelFunctionSelectionStrategy(Prompted, Selection):
    """Asks a model for a name. If two answers name nobody, `fallback` speaks: by default the next member in order.

    A prompt can read `{{$agents}}`, `{{$history}}`, `{{$request}}`, `{{$lastmessage}}` and any state key.
    """

    purpose = "selection"
    by: ClassVar[str] = "prompt"

    fallback: Agent | str | None = None

    async def choose(self, floor: Floor) -> Choice:
        name, answer = await self.decide(floor, lambda parsed: self._read(floor, parsed))
        if name is None:
            return Choice(
                self._fallback(floor), "fallback", f"the model's answer named no one member: {quoted(answer)}"
            )
        if name == DONE and self._may_finish(floor):
            return Choice(None, self.by, "the model found the request answered")
        return Choice(floor.member(name), self.by, f"the model answered {quoted(bare(answer))}")

    async def foresee(self, floor: Floor) -> Forecast | None:
        question = await self.question(floor) if self.foreseeable else None
        return Forecast(question.service, floor.candidates, question) if isinstance(question, Question) else None

    def choices(self, floor: Floor) -> Sequence[str]:
        """The answers that the model may give."""
        return [*(member.name for member in floor.candidates), *([DONE] if self._may_finish(floor) else [])]

    def agent_variable(self, floor: Floor) -> str:
        """The candidates, as its prompt is given them."""
        return describe(floor) if self.agent_variable_name == "agents" else ",".join(it.name for it in floor.candidates)

    def preamble(self, floor: Floor) -> list[Message]:
        """Small models follow worked examples far better than rules, so the agents' `examples` become turns."""
        examples = zip_longest(*([(text, it.name) for text in it.examples] for it in floor.candidates))
        shown = [example for example in chain.from_iterable(examples) if example]
        turns = [
            message
            for text, name in shown[: max(_MAX_EXAMPLES, len(floor.candidates))]
            for message in (Message("user", f"User: {text}"), Message("assistant", name))
        ]
        system = _ROUTE.format(describe(floor)) + (_OR_DONE if self.finishes else "")
        return [Message("system", system), *turns]

    def _may_finish(self, floor: Floor) -> bool:
        return self.finishes and any(not turn.agent.traits.person for turn in floor.turns)

    def _read(self, floor: Floor, parsed: Any) -> str | None:
        text = getattr(parsed, "name", None) or str(parsed or "")
        # Any member's name is read. The chat itself keeps one who has just spoken from speaking again.
        names = [*(member.name for member in floor.members), *([DONE] if self._may_finish(floor) else [])]
        name = name_in(text, names)
        if name == DONE and verdict_in(text) is False:
            return None  # "Not done."
        return name

    def _fallback(self, floor: Floor) -> Any:
        if self.fallback:
            return floor.member(self.fallback)
        after = floor.members.index(floor.last.agent) + 1 if floor.last else 0
        return floor.members[after % len(floor.members)]


class Moderator(KernelFunctionSelectionStrategy):
    """One model call says who speaks next or, once someone has replied, that the request is answered."""

    finishes = True
    by = "moderator"
