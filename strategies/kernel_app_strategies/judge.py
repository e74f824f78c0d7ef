"""Letting a model say whether the conversation is over."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from kernel_app import Floor, Message, Termination, Verdict
from kernel_app_strategies.parsing import bare, verdict_in
from kernel_app_strategies.prompted import Prompted, quoted

_JUDGE = (
    "Answer yes or no. "
    "Say yes if the user got a response, of any quality. Say no only if another agent still has work to do."
)
_QUESTION = "\n\nDid the user get a response?"
"""Asked for a "full" one, or an "answer", a small model grades the reply and turns down good ones."""
_EXAMPLES = (
    ("User: Write an ad for our soap.\nWriter: Meet Foam, the soap that works.", "yes"),
    ("User: What is the fare?\nClerk: A colleague will have to look.", "no"),
    ("User: 謝謝！\nClerk: 不客氣。", "yes"),
    ("User: Write a toast.\nWriter: To us.\nEditor: Rewrite it.", "no"),
    ("User: Any mail?\nClerk: No, none.", "yes"),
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
