"""`speculate`: send the requests that a conversation will probably make, while its strategies are still deciding."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from kernel_app import events as ev
from kernel_app.agents.agent import Agent
from kernel_app.agents.speculation.guesser import END, Guesser, Situation
from kernel_app.agents.strategy import Floor, Selection
from kernel_app.concurrency import Pipe
from kernel_app.errors import KernelAppError
from kernel_app.models.request import ModelReply, Question, Service
from kernel_app.run.attempts import spend
from kernel_app.run.model_filters import is_filtered
from kernel_app.run.run import Run


class EarlyCall:
    """A request sent on a guess. It is used only if the run goes on to ask the very same question."""

    def __init__(self, run: Run, question: Question) -> None:
        self._place, self._question, scope = run.place, question, run.place.scope
        self._model = scope.team.as_model(question.service)
        scope.meter.start_call()
        self.pipe: Pipe[str, ModelReply] = Pipe(partial(self._model.complete, question.request))
        scope.early[self.pipe] = question

    async def discard(self) -> None:
        """Cancel it and count it, unless it has been used."""
        place, request, task = self._place, self._question.request, self.pipe.task
        if place.scope.early.pop(self.pipe, None):
            await self.pipe.aclose()
            answered = not (task.cancelled() or task.exception())
            usage = await spend(place.scope, self._model, request, task.result()) if answered else ev.Usage(1)
            await place.commit(
                ev.ModelCalled(place.agent.name, request.purpose, self._model.ai_model_id, "discarded", usage=usage)
            )


@dataclass(frozen=True, slots=True)
class _Guess:
    turn: int
    name: str
    situation: Situation
    call: EarlyCall | None


class Lookahead:
    """Does nothing without a guesser. On leaving, whatever was sent and not used is cancelled and counted."""

    def __init__(self, guesser: Guesser | None, selection: Selection) -> None:
        self._guesser, self._selection = guesser, selection
        self._guesses: list[_Guess] = []
        self._sent: list[tuple[int, EarlyCall]] = []
        self._looked = -1

    async def look(self, floor: Floor, *, speaks: bool = True) -> None:
        """Start the next selection and the likely speaker's first request. Once between any two turns."""
        guesser, turn, run = self._guesser, len(floor.turns), floor.run
        if guesser is None or not speaks or turn == self._looked or run.place.scope.journal or is_filtered(run.kernels):
            return
        if run.place.scope.log.files.infos:  # They are read only for a request that is known to be wanted.
            return
        self._looked = turn
        try:
            forecast = await self._selection.foresee(floor)
        except KernelAppError:
            return  # The real selection will report it, if it comes to that.
        if not forecast or not forecast.among or not getattr(forecast.service, "speculative", True):
            return
        if self._selection.initial_agent and not floor.turns:
            return
        last = floor.last.agent.name if floor.last and not forecast.distance else None
        situation, call = Situation(tuple(agent.name for agent in forecast.among), run.request, last), None
        if last is None:  # Somebody will speak, so the selection need not wait for the guess.
            self._send(turn, run, forecast.question)
        if (name := await guesser.guess(situation, forecast, run)) != END:
            if last is not None:
                self._send(turn, run, forecast.question)
            if guesser.trusted(last):
                call = await self._speak_early(turn + forecast.distance, floor, name, forecast.service)
        self._guesses.append(_Guess(turn + forecast.distance, name, situation, call))

    async def chosen(self, floor: Floor, speaker: Agent) -> None:
        if self._guesser:
            await self._settle(len(floor.turns), speaker.name)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: type[BaseException] | None, *rest: Any) -> None:
        for guess in self._guesses if self._guesser and not failure else ():
            self._learn(guess, END)
        for _, call in self._sent:
            call.pipe.task.cancel()
        for _, call in self._sent:
            await call.discard()

    async def _speak_early(self, turn: int, floor: Floor, name: str, decider: Any) -> EarlyCall | None:
        agent = floor.member(name)
        run = Run(floor.run.place.at(name, agent))
        try:
            question = None if is_filtered(run.kernels) else await agent.first_question(run)
        except KernelAppError:
            return None
        return self._send(turn, run, question) if question and _same_endpoint(question.service, decider) else None

    def _send(self, turn: int, run: Run, question: Question | None) -> EarlyCall | None:
        # Room is left for a judge, a selection and a reply, so that a guess does not take a real call's place.
        if question is None or run.place.scope.meter.reached(4):
            return None
        self._sent.append((turn, call := EarlyCall(run, question)))
        return call

    async def _settle(self, turn: int, speaker: str) -> None:
        for guess in [guess for guess in self._guesses if guess.turn <= turn]:
            self._guesses.remove(guess)
            self._learn(guess, speaker)
            if guess.call and guess.name != speaker:
                await guess.call.discard()
        for sent in [sent for sent in self._sent if sent[0] < turn]:
            await sent[1].discard()
            self._sent.remove(sent)

    def _learn(self, guess: _Guess, actual: str) -> None:
        assert self._guesser
        self._guesser.learn(guess.situation, guess.name, actual)


def _same_endpoint(service: Service, decider: Service) -> bool:
    """A wrong guess must not show the conversation to a server that would not have seen it."""
    return service is decider or (service.service_url() is not None and service.service_url() == decider.service_url())
