"""One agent's turn, wherever in the tree it is given."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from kernel_app import events as ev
from kernel_app.errors import AgentError, KernelAppError
from kernel_app.log.merge import MISSING
from kernel_app.log.paths import in_call
from kernel_app.log.state_mapping import State
from kernel_app.log.transcript import Transcript
from kernel_app.messages import Message, marked_text
from kernel_app.run.place import ParentContext, Place
from kernel_app.run.retry import with_retries
from kernel_app.run.scope import Speaker


@dataclass(frozen=True, slots=True)
class Turn:
    """What came of letting one agent speak."""

    agent: Any
    reply: ev.AgentMessage | None
    transferred_to: str | None = None
    capped: str = ""
    """Which limit of its own stopped the agent, if one did."""
    gathered: Any = MISSING
    """What a map has in place of one reply."""

    @property
    def text(self) -> str:
        """The turn's last reply, or empty text if there was none."""
        return self.reply.text if self.reply else ""

    @property
    def output(self) -> Any:
        """The reply as state or a calling agent gets it: data if it has a schema, and marked if it was cut off."""
        if self.gathered is not MISSING:
            return self.gathered
        if self.reply and self.reply.incomplete:
            return marked_text(self.text, incomplete=True)
        return self.agent.output_of(self.text)

    @property
    def last_output(self) -> Any:
        """`output`, by the schema of whichever member spoke last. None if nothing was said."""
        if self.reply is None:
            return None if self.gathered is MISSING else self.gathered
        return replace(self, agent=self.agent.find_agent(self.reply.agent) or self.agent).output

    @property
    def to_log(self) -> dict[str, Any]:
        """What `from_log` needs besides the turn's events."""
        gathered = {} if self.gathered is MISSING else {"gathered": self.gathered}
        return ({"capped": self.capped} if self.capped else {}) | gathered

    @classmethod
    def from_log(cls, agent: Speaker, logged: dict[str, Any], events: Iterable[ev.Event], depth: int) -> "Turn":
        """A finished turn, rebuilt from its events when a run is resumed."""
        said = [it for it in events if isinstance(it, ev.AgentMessage) and not it.interim]
        return cls(agent, next((it for it in reversed(said) if not in_call(it.path[depth:])), None), **logged)


async def take_turn(above: Place, agent: Speaker) -> Turn:
    """Let `agent` speak just below that place."""
    if agent.retry:
        return await with_retries(above, agent, _take)
    return await _take(above.at(agent.name, agent))


async def speak_apart(
    place: Place, agent: Speaker, said: Iterable[str | Message], instructions: str | None = None
) -> Turn:
    """Give the agent a turn in a conversation of its own, which opens with those messages. `place` must be a fork."""
    transcript = Transcript(depth=len(place.path))
    transcript.instructions = (*place.branch.transcript.instructions, *filter(None, [instructions]))
    for message in said:
        if isinstance(message, str):  # Servers refuse an empty message, so blank text goes as JSON.
            message = Message("user", message if message.strip() else json.dumps(message))
        transcript.add(message)
    place.branch.transcript, place.parents = transcript, ParentContext()
    return await take_turn(place, agent)


async def _take(place: Place) -> Turn:
    agent, transcript = place.agent, place.branch.transcript
    before, ending = transcript.last_reply, list[ev.Event]()
    if not agent.replays and place.scope.journal.peek(place.path, ev.TurnEnded):
        place.replay()
        return Turn(agent, None if transcript.last_reply is before else transcript.last_reply)
    try:
        if agent.replays:
            await agent.take_turn(place)
        else:
            place.stay_paused()
            await place.steps.supervisor.run(agent.take_turn(place))
            ending.append(ev.TurnEnded(agent.name))
    except (Exception, SystemExit) as error:
        ours = _as_ours(error, agent.name)
        raise ours from ours.__cause__
    reply = None if transcript.last_reply is before else transcript.last_reply
    turn = Turn(agent, reply, transcript.transfers.get(place.path), place.capped, place.gathered)
    changes = place.changes()
    if agent.output_key and (reply or place.gathered is not MISSING):
        (written := State(place.branch.values))[agent.output_key] = turn.output
        changes += written.changes()
    await place.emit(*changes, *ending)
    return turn


def _as_ours(error: BaseException, agent: str) -> KernelAppError:
    if isinstance(error, ExceptionGroup) and (ours := error.subgroup(KernelAppError)):
        return _as_ours(ours.exceptions[0], agent)
    if isinstance(error, KernelAppError):
        error.agent = error.agent or agent
        return error
    failure = AgentError(f'agent "{agent}" failed: {type(error).__name__}: {error}', agent=agent)
    failure.__cause__ = error
    return failure
