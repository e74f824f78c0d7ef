"""Letting a model say whether the conversation is over."""

from collections.abc import Sequence
from typing import Any

from kernel_app import Floor, Message, Termination, Verdict
from kernel_app_strategies.parsing import bare, verdict_in
from kernel_app_strategies.prompted import Prompted, lines, quoted

_JUDGE = "Has the user's latest request been answered, so that no agent needs to add anything? Answer yes or no."
_EXAMPLES = (
    ("User: Suggest a name for my bakery.\nAgent: The Daily Crumb.", "yes"),
    ("User: What does a ticket to Osaka cost?\nAgent: That is not my field. A colleague will have to look.", "no"),
    ("User: When is my dentist's appointment?\nAgent: It is on Monday at 14:00.", "yes"),
    ("User: Write a toast.\nWriter: To us.\nEditor: Too short. Please rewrite it.", "no"),
)


class KernelFunctionTerminationStrategy(Prompted, Termination):
    """Asks a model for a yes or a no. If two answers are neither, the conversation goes on.

    A prompt can read `{{$history}}`, `{{$agent}}`, `{{$request}}`, `{{$lastmessage}}` and any state key.
    """

    purpose = "termination"

    async def judge(self, floor: Floor) -> Verdict:
        done, answer = await self.decide(floor, self._read)
        if done is None:
            return Verdict(False, "fallback", f"the model's answer was neither yes nor no: {quoted(answer)}")
        return Verdict(done, "prompt", f"the model answered {quoted(bare(answer))}")

    def choices(self, floor: Floor) -> Sequence[str]:
        return ("yes", "no")

    def agent_variable(self, floor: Floor) -> str:
        return str(floor.turns[-1].agent.name)

    def built_in(self, floor: Floor, history: Sequence[Message]) -> list[Message]:
        turns = [it for said, verdict in _EXAMPLES for it in (Message("user", said), Message("assistant", verdict))]
        return [Message("system", _JUDGE), *turns, Message("user", lines(floor, history))]

    @staticmethod
    def _read(parsed: Any) -> bool | None:
        return verdict_in(parsed) if isinstance(parsed, str) else bool(parsed)
