"""One run for an OpenAI client, as chat completions and responses both make it."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from kernel_app import events as ev
from kernel_app.messages import Message
from kernel_app.run.guardrails import guarded
from kernel_app.run.scope import OnEvent
from kernel_app.serve.caller import Caller
from kernel_app.serve.forks import last_seq, owned_fork, removed_if_unused
from kernel_app.serve.inputs import checked_state
from kernel_app.serve.openai.answers import Answer, Boundary, Part, Requested, answer_of, reference_in
from kernel_app.serve.openai.reply_format import CallersFormat
from kernel_app.serve.openai.request import TeamRequest
from kernel_app.serve.refusals import NO_RETRY, Refusal, busy, stopping
from kernel_app.serve.service import WAITING, Service
from kernel_app.serve.speakers import Narrator
from kernel_app.serve.streams import Outlet
from kernel_app.session.session import Session
from kernel_app.sk.contents import ChatMessageContent, to_content
from kernel_app.team.team import Team


@dataclass(slots=True)
class Exchange:
    """It goes on from `previous` or, if `messages` end in the answer to a question of ours, from that question.

    A run that waits for a person is stored whatever `store` says, and so is the rest of it.
    """

    service: Service
    caller: Caller
    url: str
    team: Team
    body: TeamRequest
    messages: list[Message]
    previous: Part | None = None
    store: bool = False
    instructions: str = ""
    """For this run alone."""
    echo: dict[str, Any] | None = None
    question: str | None = None
    """The one that the caller means to answer. By default, the one that `previous` was answered with."""
    id: str = field(init=False, default="")
    created: int = field(init=False, default_factory=lambda: int(time.time()))
    answer: Answer = field(init=False)
    """There once the run has ended."""
    _shaped: bool = field(init=False, default=False)

    async def whole(self) -> Answer:
        await self._run(None)
        return self.answer

    async def stream(self, outlet: Outlet, encode: Callable[[str], bytes], begin: Callable[[], bytes] = bytes) -> None:
        """Write the answer's text as it comes, each piece as `encode` has it, after what `begin` says of the run."""
        narrator, begun = Narrator(self.service.speakers[self.team.name]), False

        async def hear(event: ev.Event) -> None:
            nonlocal begun
            if not begun:
                begun = True
                if opening := begin():
                    outlet.add(opening)
            if not self._shaped and (text := narrator.hear(event)):
                if isinstance(event, ev.TextDelta):
                    await outlet.write(encode(text))
                else:  # A reader who has stalled must not keep a run from ending.
                    outlet.add(encode(text))

        await self._run(hear)
        answer = self.answer
        if rest := answer.text if self._shaped else answer.note and narrator.gap + answer.note:
            outlet.add(encode(rest))

    @property
    def refuses(self) -> bool:
        return hasattr(self, "answer") and self.answer.refusal

    async def _run(self, hear: OnEvent | None) -> None:
        service, shape = self.service, self.body.shape()
        checked_state(self.team, self.body.state)
        await service.prepare(self.team)
        session = await self._session()
        self.id, self._shaped = f"{session.id}_{uuid.uuid4().hex[:12]}", shape is not None
        session.settings = self.body.settings()
        session.reply_format = CallersFormat(self.team, shape) if shape else None

        async def run(on_event: OnEvent | None) -> None:
            await session.run(await self._input(session), state=self.body.state, on_event=on_event, by=self.caller.id)

        if self.store:
            made = not (self.previous and self.previous.session is session)
            async with removed_if_unused(session.id, service.store, made=made, after=last_seq(session)):
                with service.attending(session, self.caller, hear) as turn:
                    await run(turn.hear)
        else:
            with service.admitted(session):
                await run(hear)
        await self._finish(session)

    async def _session(self) -> Session:
        """The stored one if nothing has followed `previous` in it, and otherwise a fork or a new one."""
        service, caller, named = self.service, self.caller, self.previous
        previous = self.previous = named or await self._question_answered()
        self._check_question(previous)
        if previous is None:
            if self.store:
                return service.session(await service.create(self.team, caller), caller)
            return Session(self.team, None, None, {}, caller.values, caller.user, service.store)
        session, through = previous.session, previous.events[-1].seq
        if previous.end is None:
            raise Refusal(409, "session_busy", "The previous response has not finished.", "previous_response_id")
        idle = not await service.store.is_busy(session.id)
        await session.refresh()
        unchanged = idle and session.events[-1].seq == through and session.id not in service.turns
        if unchanged and (self.store or previous.end.reason in WAITING):
            self.store = True
            session.expect(through or 0)
            return session
        if not named:
            raise busy()
        if self.store:
            return await owned_fork(session, None, service.store, caller.id, through=through)
        return await session.fork(through=through, store=None)

    def _check_question(self, previous: Part | None) -> None:
        """The run may have gone on elsewhere, and an answer must not go to a question that its sender never saw."""
        waits = previous.question if previous else None
        meant = self.question or (previous.question_shown if previous and waits else None)
        if meant != waits:
            message = 'The run has gone on. Retrieve the previous response, and name the question as "question".'
            message = message if waits else "No question waits after the previous response."
            raise Refusal(409, "question_changed", message, "question", NO_RETRY)

    async def _question_answered(self) -> Part | None:
        """A question that no longer waits is only history, so sending an answer twice does not resume it twice."""
        said = [it for it in self.messages if it.role != "system"]
        if len(said) < 2 or said[-2].role != "assistant" or not (id := reference_in(said[-2].text)):
            return None
        asked = await Part.stored(id, self.service, self.caller)
        if not (asked and asked.still_asks and asked.session.team is self.team):
            return None
        self.messages = [*(it for it in self.messages if it.role == "system"), said[-1]]
        return asked

    async def _input(self, session: Session) -> list[ChatMessageContent]:
        """The messages to run on. Instructions go ahead of them, less those that are in force already."""
        log, answers = session.events, bool(session.questions)
        own_run = log[-1].run if answers else None
        known = {it.text for it in log if isinstance(it, ev.Instruction) and (not it.once or it.run == own_run)}
        wanted = [ev.Instruction(self.instructions, once=True)] if self.instructions else []
        wanted += [ev.Instruction(it.text) for it in self.messages if it.role == "system"]
        wanted = [replace(it, text=await guarded(self.team.on_input, it.text)) for it in wanted]
        echo = {**self.echo, "instructions": wanted[0].text} if self.echo and self.instructions else self.echo
        session.preface = [
            Boundary(self.id),
            Requested(self.id, self.created, self._shaped, echo),
            *(it for it in wanted if it.text not in known),
        ]
        return [to_content(it) for it in self.messages if it.role != "system"]

    async def _finish(self, session: Session) -> None:
        service, part = self.service, Part.of(session, self.id)
        assert part
        assert part.end
        if part.end.reason == "cancelled":
            raise stopping() if service.stopping else cancelled()
        if part.end.reason in WAITING and not self.store:
            await service.create(self.team, self.caller, session.id)
            await session.fork(id=session.id, store=service.store)
            self.store = True
            if session.pending:
                service.approvers.remember(session.id, self.caller)
        self.answer = await answer_of(part, service, self.caller, self.url, stored=self.store)


def cancelled() -> Refusal:
    return Refusal(409, "cancelled", "The run was cancelled.", headers=NO_RETRY)
