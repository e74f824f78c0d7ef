"""A model call as a step of a run: replayed from the log, or else made, guarded and logged."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace

from kernel_app import events as ev
from kernel_app.errors import ResumeError, StoreError
from kernel_app.log.failures import error_of, failure_of
from kernel_app.messages import Call
from kernel_app.models.request import ModelReply, ModelRequest, OnText, Question, Service, ignore
from kernel_app.run.attempts import Attempts
from kernel_app.run.guardrails import Guardrail, Lines, is_a_choice, with_guarded_arguments, with_guarded_reasoning
from kernel_app.run.model_filters import CallContext, ModelFilter, filters_of, through_filters
from kernel_app.run.place import Place
from kernel_app.run.shown_files import with_files_read
from kernel_app.run.steps import Step

_DECISIONS = ("selection", "termination")


def reply_in(logged: ev.ModelCalled) -> ModelReply:
    if logged.failure:
        raise error_of(logged.failure)
    used = logged.usage
    counts = used.input_tokens, used.output_tokens, used.cached_tokens, used.reasoning_tokens
    reply = ModelReply(logged.reply, logged.calls, logged.reasoning, logged.outcome == "incomplete", *counts)
    return replace(reply, parts=logged.parts) if logged.parts else reply


@dataclass(slots=True)
class ModelCall:
    """`on_restart` is called when the text so far has come to nothing. `is_useless` is as in `Attempts`."""

    place: Place
    step: Step
    question: Question
    context: Callable[[Service, ModelRequest], CallContext]
    on_text: OnText = ignore
    on_restart: Callable[[], object] = lambda: None
    is_useless: Callable[[Sequence[str]], bool] | None = None
    guard_call: Callable[[Guardrail, Call], Awaitable[Call]] = with_guarded_arguments
    _pieces: list[str] = field(default_factory=list)
    _guardrail: Guardrail | None = None
    _lines: Lines | None = None

    async def make(self) -> ModelReply:
        async with self.place.steps.taking(self.step):
            if isinstance(logged := self.step.outcome, ev.ModelCalled):
                return reply_in(logged)
            question, inherited = self.question, self.place.scope.team.inherited(self.place.agent)
            self._guardrail = inherited.on_output
            attempts = Attempts(self.place, self._event, self._hear, self._restart, self.is_useless)
            try:
                if self._may_have_files:
                    messages = await with_files_read(question.request.messages, self.place.scope)
                    question = self.question = replace(question, request=replace(question.request, messages=messages))
                    attempts.has_files = True
                if filters := filters_of(inherited.kernels, question.kernel):
                    reply = await self._filtered(filters, attempts)
                else:
                    reply = await attempts.send(question.service, question.request, True)
                reply = await self._guarded(self._guardrail, reply) if self._guardrail else reply
            except BaseException as error:
                if not isinstance(error, StoreError):
                    await self._log_failure(attempts, error)
                raise
            return await self._log(attempts.latest or self._event(question.service.ai_model_id), reply)

    async def _filtered(self, filters: Sequence[ModelFilter], attempts: Attempts) -> ModelReply:
        context = self.context(self.question.service, self.question.request)
        reply = await through_filters(filters, context, attempts.send)
        if reply.text != "".join(self._pieces):
            await self._restart()
            await self._hear(reply.text)
        return reply

    def _hear(self, piece: str) -> Awaitable[None]:
        self._pieces.append(piece)
        if self._guardrail is None:
            return self.on_text(piece)
        if self._decides:  # Only the whole of a decision shows whether it is to be guarded.
            return ignore(piece)
        self._lines = self._lines or Lines(self._guardrail, self.on_text)
        return self._lines(piece)

    async def _restart(self) -> None:
        if self._pieces:
            self._pieces, self._lines = [], None
            self.on_restart()
            await self.place.interrupt()

    @property
    def _may_have_files(self) -> bool:
        """A chat agent's long history has only the session's, so it need not be looked through."""
        request = self.question.request
        own = request.purpose != "reply" or not self.place.agent.replays
        return bool(self.place.scope.log.files.infos) or (own and any(it.files for it in request.messages))

    @property
    def _decides(self) -> bool:
        return self.question.request.purpose in _DECISIONS or bool(self.question.request.choices)

    async def _guarded(self, guardrail: Guardrail, reply: ModelReply) -> ModelReply:
        reply = await with_guarded_reasoning(guardrail, reply)
        if reply.calls:
            parts = [await self.guard_call(guardrail, it) if isinstance(it, Call) else it for it in reply.parts]
            reply = replace(reply, parts=tuple(parts))
        if self._decides and is_a_choice(reply.text, [*self.question.request.choices, *self.place.scope.team.agents]):
            await self.on_text(reply.text)
            return reply
        text = await (self._lines or Lines(guardrail, self.on_text)).finish(reply.text)
        return reply if text == reply.text else replace(reply, text=text)

    async def _log(self, event: ev.ModelCalled, reply: ModelReply) -> ModelReply:
        reply = self._with_unique_ids(reply) if reply.calls else reply
        event.outcome, event.code = "incomplete" if reply.incomplete else "complete", None
        event.reply, event.calls, event.reasoning = reply.text, reply.calls, reply.reasoning
        if any(part.opaque for part in reply.parts):
            event.parts = reply.parts
        await self.place.commit(event)
        return reply

    async def _log_failure(self, attempts: Attempts, error: BaseException) -> None:
        if isinstance(error, Exception) and not isinstance(error, ResumeError):
            event = attempts.latest = attempts.latest or self._event(self.question.service.ai_model_id)
            event.outcome, event.failure = "failed", failure_of(error)
        await attempts.give_up_latest()

    def _event(self, model: str) -> ev.ModelCalled:
        return ev.ModelCalled(self.place.agent.name, self.question.request.purpose, model, "failed", step=self.step.key)

    def _with_unique_ids(self, reply: ModelReply) -> ModelReply:
        """Some servers give no ids, or the same ones in every reply."""
        taken, parts = self.place.scope.log.call_ids, list(reply.parts)
        for index, part in enumerate(parts):
            if isinstance(part, Call):
                id = part.id
                while not id or id in taken:
                    id = self.place.call_id(id + str(index))
                taken.add(id)
                parts[index] = part if id == part.id else replace(part, id=id)
        return reply if tuple(parts) == reply.parts else replace(reply, parts=tuple(parts))
