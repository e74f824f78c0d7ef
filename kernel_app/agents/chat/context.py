"""Keeping an agent's requests within its model's context, so that no session is ever too long to go on.

Files are cut to half of the room first. Then old results are clipped, then old turns are summarised, and last of all
the latest messages are clipped. Each reduction is logged and kept, and goes well below the limit, so that the prompt's
prefix stays the same for many turns.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernel_app import events as ev
from kernel_app.agents.reducer import SUMMARIZE, recap, summarize
from kernel_app.errors import ModelContextError, ModelError
from kernel_app.log.runs import REFUSED
from kernel_app.messages import FileRef, Message, as_lines, request_index
from kernel_app.models.fitting import (
    BYTES_A_TOKEN,
    CLIPPED_CHARS,
    cannot_fit,
    clipped,
    file_limits,
    longest_that_fits,
    reply_tokens_in,
    start_within,
    tokens_in,
    tokens_of,
    with_less_of_files,
)
from kernel_app.models.request import Question
from kernel_app.run.run import Run
from kernel_app.values import digest

_AFTER = 0.6
"""How much of the room a reduction leaves in use."""
_RESULT_CHARS = 2000
"""How much of each old result a summary is made from."""


@dataclass(slots=True)
class Context:
    """One request's view. If a reducer has shaped it, nothing is summarised, and no earlier reduction applies."""

    run: Run
    view: Sequence[Message]
    shaped: bool
    reduction: ev.ContextReduced | None = None

    def __post_init__(self) -> None:
        known = None if self.shaped else self.run.transcript.latest(ev.ContextReduced, self.run.agent.name)
        # The view is another if the reduction was made in a parallel branch, or under a reducer.
        self.reduction = known if known and known.digest == self._digest(known.covers) else None
        if self.reduction and (limits := self.reduction.file_limits):
            self.view = with_less_of_files(self.view, limits)

    @property
    def messages(self) -> Sequence[Message]:
        return self._reduced(self.reduction) if self.reduction else self.view

    async def make_room(self, question: Question) -> bool:
        """Reduce the view ahead of the request, if the model's `context` is known. True if that changed it."""
        context, known = self.run.place.scope.team.as_model(question.service).context, self.reduction
        if known and not context and known.model == question.service.ai_model_id:
            context = known.limit
        if not context:
            return False
        budget = self._budget(question, context)
        return tokens_of(question.request) > budget and await self._reduce(question, budget, context, self._known())

    async def recover(self, question: Question, error: ModelError) -> bool:
        """Reduce the view after the server has refused it. True if there is a point in asking again."""
        if isinstance(error, ModelContextError):
            budget, known = tokens_of(question.request) * 7 // 8, self._known()
            if error.limit:
                budget = min(budget, self._budget(question, error.limit))
                if not self.run.place.scope.team.as_model(question.service).fallback:  # Or it may be another's.
                    known = replace(known, model=question.service.ai_model_id, limit=error.limit)
            return await self._reduce(question, budget, error.limit, known)
        earlier = request_index(self.view)
        if error.code == "refused" and any(_has_media(it) for it in self.messages if it is not self.view[earlier]):
            return await self._log(replace(self._known(), without_images=earlier))
        return False

    def _budget(self, question: Question, context: int) -> int:
        """What a request may take, leaving room for the reply."""
        model = self.run.place.scope.team.as_model(question.service)
        wanted = reply_tokens_in(question.request.settings) or model.reply_tokens
        return context - min(wanted or min(context // 8, 16_000), context // 2)

    async def _reduce(self, question: Question, budget: int, limit: int | None, known: ev.ContextReduced) -> bool:
        besides, cut = tokens_of(question.request) - tokens_in(self.messages), False
        if self.run.files and (cut := await self._cut_files(known, (budget - besides) // 2)):
            known = self._known()
            if besides + tokens_in(self.messages) <= budget * 0.9:
                return True
        return await self._reduce_messages(question, besides, budget, limit, known) or cut

    async def _cut_files(self, known: ev.ContextReduced, tokens: int) -> bool:
        limits = file_limits(self.messages, tokens)
        if (left := tokens_in(with_less_of_files(self.messages, limits))) >= tokens_in(self.messages):
            return False
        new = replace(known, file_limits={**(known.file_limits or {}), **limits}, tokens=left, path=(), seq=None)
        [self.reduction] = await self.run.place.emit(new)
        self.view = with_less_of_files(self.view, self.reduction.file_limits or {})
        return True

    async def _reduce_messages(
        self, question: Question, besides: int, budget: int, limit: int | None, known: ev.ContextReduced
    ) -> bool:
        """`besides` is what the instructions and the functions take."""
        index = request_index(self.view)
        fixed = besides + tokens_in(self.view[index : index + 1])
        if cannot_fit(fixed, limit):
            return False
        room = max(budget - fixed, budget // 10)

        def rest(reduction: ev.ContextReduced) -> list[Message]:
            return [it for it in self._reduced(reduction) if it is not self.view[index]]

        new = replace(known, clipped=index, without_images=index, capped=0)
        if tokens_in(rest(new)) > room * _AFTER:
            at_least = replace(new, capped=len(self.view), max_chars=max(CLIPPED_CHARS, room * BYTES_A_TOKEN // 8))
            small = [self._small(at_least, at, -1) for at in range(new.covers, len(self.view))]
            if cut := start_within(small, int(room * _AFTER * 2 / 3)):
                new = await self._summarised(question, new, new.covers + cut, budget, room)
        if tokens_in(rest(new)) > room * 0.9:
            new = replace(new, capped=len(self.view), max_chars=longest_that_fits(rest(new), int(room * 0.9)))
        return await self._log(new)

    async def _summarised(
        self, question: Question, known: ev.ContextReduced, covers: int, budget: int, room: int
    ) -> ev.ContextReduced:
        summary, chars = known.summary, max(CLIPPED_CHARS, room * BYTES_A_TOKEN // 5)
        if not self.shaped:
            old = as_lines(clipped(it, _RESULT_CHARS) if it.answers else it for it in self.view[known.covers : covers])
            prompt = f"{SUMMARIZE} Use at most {min(chars // 8, 1000)} words."
            try:
                summary = await summarize(
                    self.run, question.service, old, summary, prompt=prompt, tokens=budget * 2 // 3
                )
            except ModelError as error:
                if error.code not in (*REFUSED, "no_summary"):
                    raise
                summary = f"{summary}\n({covers - known.covers} more messages could not be summarised.)".strip()
        summary = clipped(Message("user", summary), chars).text
        return replace(known, summary=summary, covers=covers, digest=self._digest(covers))

    async def _log(self, reduction: ev.ContextReduced) -> bool:
        if (tokens := tokens_in(self._reduced(reduction))) >= tokens_in(self.messages):
            return False
        [self.reduction] = await self.run.place.emit(replace(reduction, tokens=tokens, path=(), seq=None))
        return True

    def _reduced(self, reduction: ev.ContextReduced) -> list[Message]:
        index, start = request_index(self.view), reduction.covers
        end = min(len(self.view), max(start, reduction.clipped, reduction.without_images, reduction.capped))
        request = self.view[index : index + 1] if index < start else ()
        return [
            *recap(reduction.summary),
            *request,
            *(self._small(reduction, at, index) for at in range(start, end)),
            *self.view[end:],
        ]

    def _small(self, reduction: ev.ContextReduced, at: int, request: int) -> Message:
        message = self.view[at]
        if at == request:
            return message
        if message.images and at < reduction.without_images:
            message = replace(message, images=(), text=f"{message.text}\n[An image is left out.]".lstrip())
        if message.files and at < reduction.without_images:
            [message] = with_less_of_files([message], {}, native=False)
        if message.answers and at < reduction.clipped:
            return clipped(message, CLIPPED_CHARS)
        return clipped(message, reduction.max_chars) if at < reduction.capped else message

    def _known(self) -> ev.ContextReduced:
        return self.reduction or ev.ContextReduced(self.run.agent.name, digest=self._digest(0))

    def _digest(self, covers: int) -> str:
        return digest(repr([self.shaped, *(it.text for it in self.view[max(covers - 2, 0) : covers + 1])]))


def _has_media(message: Message) -> bool:
    return bool(message.images) or any(isinstance(it, FileRef) and it.native for it in message.files)
