"""The one loop: select, speak, judge. Group chats, sequences, loops and transfers differ only in its strategies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count

from kernel_app import events as ev
from kernel_app.agents.agent import Agent
from kernel_app.agents.speculation.guesser import Guesser
from kernel_app.agents.speculation.lookahead import Lookahead
from kernel_app.agents.strategy import Choice, Floor, Selection, Termination
from kernel_app.errors import AgentError, ResumeError
from kernel_app.log.merge import MISSING
from kernel_app.run.run import Run
from kernel_app.run.turn import take_turn


@dataclass(frozen=True, slots=True)
class Conversation:
    members: Sequence[Agent]
    selection: Selection
    termination: Termination | None
    max_turns: int
    at_limit: str | None
    """What to report on reaching `max_turns`. None if that is simply its end."""
    allow_repeat: bool = True
    guesser: Guesser | None = None
    step: Callable[[int], str] = "turn:{}".format
    fails_at_limit: bool = False

    async def converse(self, run: Run) -> Floor:
        floor = Floor(run, self.members, allow_repeat=self.allow_repeat)
        async with Lookahead(self.guesser, self.selection) as ahead:
            for number in count(1):
                if number > self.max_turns and not self.selection.finishes:
                    break
                floor = replace(floor, run=Run(run.place.at(self.step(number))))
                await ahead.look(floor, speaks=number <= self.max_turns)
                speaker = await self._select(floor, number)
                if speaker is None:
                    return floor
                if number > self.max_turns:
                    break
                await ahead.chosen(floor, speaker)
                floor = replace(floor, turns=(*floor.turns, turn := await take_turn(floor.run.place, speaker)))
                if turn.reply or turn.gathered is not MISSING:
                    run.place.gathered = turn.gathered
                if run.escalated or await self._is_done(floor, ahead):
                    return floor
        if self.at_limit is not None:
            run.place.capped = self.at_limit
            await run.place.emit(ev.Judged(run.agent.name, True, "max_iterations", self.at_limit))
            if self.fails_at_limit:
                raise AgentError(self.at_limit, code="exhausted")
        return floor

    async def _select(self, floor: Floor, number: int) -> Agent | None:
        run = floor.run
        if logged := run.place.recall(ev.Selected):
            if logged.agent not in (member.name for member in self.members):
                raise ResumeError(f'the log no longer fits the team: "{run.agent.name}" has lost "{logged.agent}"')
            return floor.member(logged.agent)
        if self.selection.announces and self.selection.finishes and run.place.recall(ev.Judged):
            return None
        choice = await self._choose(floor)
        if self.selection.announces and choice.agent is None:
            await run.place.emit(ev.Judged(run.agent.name, True, choice.by, choice.reason))
        elif self.selection.announces and choice.agent and number <= self.max_turns:
            await run.place.emit(ev.Selected(choice.agent.name, choice.by, choice.reason))
        return choice.agent

    async def _choose(self, floor: Floor) -> Choice:
        if self.selection.initial_agent and not floor.turns:
            return Choice(floor.member(self.selection.initial_agent), "initial_agent", "starts each request")
        if not floor.candidates:
            return Choice(None, "allow_repeat", "nobody else can speak")
        choice = await self.selection.choose(floor)
        if choice.agent and floor.last and choice.agent is floor.last.agent and not floor.allow_repeat:
            following = floor.members[(floor.members.index(choice.agent) + 1) % len(floor.members)]
            return Choice(following, "fallback", f"{choice.by} chose {choice.agent.name}, who has just spoken")
        return choice

    async def _is_done(self, floor: Floor, ahead: Lookahead) -> bool:
        judge, run = self.termination, floor.run
        if judge is None or not judge.covers(floor):
            return False
        if not judge.pure:
            if logged := run.place.recall(ev.Judged):
                return logged.done
            if len(floor.turns) < self.max_turns:
                await ahead.look(floor)
        verdict = await judge.judge(floor)
        if verdict.done or not judge.pure:
            await run.place.emit(ev.Judged(run.agent.name, verdict.done, verdict.by, verdict.reason))
        return verdict.done
