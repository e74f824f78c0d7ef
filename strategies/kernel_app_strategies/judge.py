"""Letting a model say whether the conversation is over."""

from collections.abc import Sequence
from typing import Any

from kernel_app import Floor, Message, Termination, Verdict
from kernel_app_strategies.parsing import bare, verdict_in
from kernel_app_strategies.prompted import Prompted, quoted

_JUDGE = (
    "Has the user's latest request been answered? Any response counts, in any language and however brief, "
    "unless it leaves work for another agent. Answer yes or no."
)
_EXAMPLES = (
    ("User: 幫麵包店取個名字。\nAgent: 每日麥香。", "yes"),
    ("User: What is the fare?\nAgent: That is not my field. A colleague will have to look.", "no"),
    ("User: Thanks!\nAgent: Any time. Anything else?", "yes"),
    ("User: Write a toast.\nWriter: To us.\nEditor: Too short. Please rewrite it.", "no"),
    ("User: Any mail?\nAgent: There is none.", "yes"),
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

    def preamble(self, floor: Floor) -> list[Message]:
        turns = [it for said, verdict in _EXAMPLES for it in (Message("user", said), Message("assistant", verdict))]
        return [Message("system", _JUDGE), *turns]

    @staticmethod
    def _read(parsed: Any) -> bool | None:
        return verdict_in(parsed) if isinstance(parsed, str) else bool(parsed)
