"""Letting a model say whether the conversation is over."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from kernel_app import Floor, Message, Termination, Verdict
from kernel_app_strategies.parsing import bare, verdict_in
from kernel_app_strategies.prompted import Prompted, quoted

_JUDGE = "Any answer, draft or courtesy is a reply to the user. Passing work to another agent is not. Answer yes or no."
_QUESTION = "\n\nIs the last message a reply to the user?"
_EXAMPLES = (
    ("User: And Spain?\nGuide: Madrid.", "yes"),
    ("User: What is the fare?\nClerk: Not my field. A colleague will have to look.", "no"),
    ("User: 簡單一點。\nCopyWriter: 每日麥香。", "yes"),
    ("User: Write a toast.\nWriter: To us.\nEditor: Too short. Rewrite it.", "no"),
    ("User: Thanks!\nClerk: Any time.", "yes"),
)


class KernelFunctionTerminationStrategy(Prompted, Termination):
    """Asks a model for a yes or a no. If two answers are neither, the conversation goes on.

    A prompt can read `{{$history}}`, `{{$agent}}`, `{{$request}}`, `{{$lastmessage}}` and any state key.
    """

    purpose = "termination"
    ending = _QUESTION

    async def judge(self, floor: Floor) -> Verdict:
        done, answer = await self.decide(floor, self._read)
        if done is None:
            return Verdict(False, "fallback", f"the model's answer was neither yes nor no: {quoted(answer)}")
        return Verdict(done, "prompt", f"the model answered {quoted(bare(answer))}")

    def choices(self, floor: Floor) -> Sequence[str]:
        """The answers that the model may give."""
        return ("yes", "no")

    def agent_variable(self, floor: Floor) -> str:
        """The last speaker's name, for its prompt."""
        return str(floor.turns[-1].agent.name)

    def preamble(self, floor: Floor) -> list[Message]:
        pairs = ((Message("user", said + _QUESTION), Message("assistant", verdict)) for said, verdict in _EXAMPLES)
        return [Message("system", _JUDGE), *chain.from_iterable(pairs)]

    @staticmethod
    def _read(parsed: Any) -> bool | None:
        return verdict_in(parsed) if isinstance(parsed, str) else bool(parsed)
