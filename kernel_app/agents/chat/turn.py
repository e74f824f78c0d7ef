"""One turn of a chat agent: ask the model, run its calls, and ask again until it answers."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from kernel_app import events as ev
from kernel_app.agents.chat.context import Context
from kernel_app.agents.chat.large_toolbox import FIND_TOOLS, LargeToolbox
from kernel_app.agents.chat.written_calls import Gate, may_be_call, written_calls
from kernel_app.agents.reducer import Reducer
from kernel_app.errors import ModelError, ToolError
from kernel_app.messages import Message
from kernel_app.models.request import ModelReply, ModelRequest, Question, Service, ToolChoice, ignore
from kernel_app.run.guardrails import Lines
from kernel_app.run.model_calls import ModelCall, reply_in
from kernel_app.run.run import ModelCallContext, Run
from kernel_app.schemas.arguments import json_in
from kernel_app.schemas.shape import Shape
from kernel_app.sk.filters import execute
from kernel_app.tools.calls import run_calls
from kernel_app.tools.guarding import guarded_call
from kernel_app.tools.toolbox import Toolbox
from kernel_app.values import as_text

_TRIES = 3
_PREAMBLE_CHARS = 400
"""How much prose may come ahead of a required call, at the first try. It is doubled at each further one."""
_WRITTEN = "It writes a call as text. To call a function, use the tool-calling interface; otherwise say it again."


@dataclass(slots=True)
class ChatTurn:
    run: Run
    system_message: Callable[[Run], Awaitable[list[Message]]]
    service: Service
    settings: dict[str, Any]
    toolbox: Toolbox
    concurrency: int
    tool_choice: ToolChoice
    max_rounds: int
    reducer: Reducer | None
    shape: Shape | None
    fixed: Sequence[str] = ()
    current_toolbox: Callable[[], Awaitable[Toolbox]] | None = None
    """Asked after each round of calls, which may have changed what a server offers."""
    _rounds: int = 0
    _called: bool = False
    _corrections: list[Message] = field(default_factory=list)
    _faults: int = 0
    _counts: bool = True
    """False for a reply from before the run last failed, so that resuming gives the model its tries again."""

    async def take(self) -> None:
        place, name = self.run.place, self.run.agent.name
        while True:
            # What the log says became of a reply stands, whatever would be made of it today.
            logged = place.recall(ev.ModelCalled, "reply")
            then = place.scope.journal.upcoming(place.path) if logged else None
            reply, fault = await self._next_reply(logged)
            if isinstance(then, ev.AgentMessage) and not (then.interim or then.interrupted):
                place.queue([then])
                break
            if isinstance(then, ev.ModelCalled):
                await self._correct(reply, fault or self._fault_in(reply) or _WRITTEN)
            elif reply.calls and self._choice != "none":
                if await self._call(replace(reply, text="") if isinstance(then, ev.ToolCall) else reply):
                    return
            elif fault := fault or self._fault_in(reply):
                await self._correct(reply, fault)
            else:
                await self._say(reply)
                break
        if self._rounds >= self.max_rounds and (reply.calls or self.max_rounds > 1):
            place.capped = f'"{name}" reached its limit of {self.max_rounds} rounds of calls'
            await place.emit(ev.Judged(name, True, "max_tool_rounds", place.capped))

    async def question(self, context: Context | None = None) -> Question:
        """The next request."""
        context = context or await self._context()
        messages = [*await self.system_message(self.run), *context.messages, *self._corrections]
        # A server that enforces a schema leaves the model no way to call a function.
        constrained = (not self.toolbox.specs or self._corrections) and self._choice != "required"
        schema = self.shape.schema if self.shape and constrained else None
        settings = {**self.run.place.scope.settings, **self.settings}
        toolbox = self.toolbox
        specs = await toolbox.on_offer(self.run, self.fixed) if isinstance(toolbox, LargeToolbox) else toolbox.specs
        request = ModelRequest(messages, specs, self._choice, settings, schema=schema, fixed=self.fixed)
        return Question(self.service, request)

    @property
    def _choice(self) -> ToolChoice:
        if self.tool_choice == "required" and self.toolbox.specs and not self._called:
            return "required"
        return "none" if self._rounds >= self.max_rounds or self.tool_choice == "none" else "auto"

    async def _context(self) -> Context:
        name = self.run.agent.name
        view: Sequence[Message] = self.run.transcript.view(name)
        return Context(
            self.run, await self.reducer.apply(view, self.run, name) if self.reducer else view, bool(self.reducer)
        )

    async def _next_reply(self, logged: ev.ModelCalled | None) -> tuple[ModelReply, str | None]:
        """The reply, with written calls taken as calls, and what is already known to be wrong with it."""
        place, gate = self.run.place, Gate(self.run.place.show, self.toolbox)
        self._counts = logged is None or (logged.seq or 0) > place.scope.journal.failed_at
        try:
            reply = reply_in(logged) if logged else await self._ask(gate)
        except ModelError as error:
            if error.code != "invalid_call":
                raise
            return ModelReply(), f"Its function call was not valid: {error.reason[:500]}"
        written = None if reply.calls or self._fits_schema(reply) else written_calls(reply.text, self.toolbox)
        if written and written.calls:
            ids = (place.call_id(f"text{self._rounds}{index or ''}") for index in range(len(written.calls)))
            calls = [replace(call, id=id) for call, id in zip(written.calls, ids, strict=True)]
            return replace(reply, text=written.prose, calls=tuple(calls)), None
        if written and not (written.prose and any(_WRITTEN in it.text for it in self._corrections)):
            return reply, _WRITTEN
        await gate.open()
        return reply, None

    async def _ask(self, gate: Gate) -> ModelReply:
        """Text that may still be refused is not streamed."""
        run, context, required = self.run, await self._context(), self._choice == "required"
        if isinstance(self.toolbox, LargeToolbox):
            await self.toolbox.choose(run, self.fixed)
        question = await self.question(context)
        if await context.make_room(question):
            question = await self.question(context)
        while True:
            call = ModelCall(
                run.place, run.place.steps.claim("ask", "reply"), question, partial(ModelCallContext, run=run)
            )
            call.on_text, call.on_restart = ignore if required or self.shape else gate, gate.reset
            call.is_useless = self._rambles if required else None
            call.guard_call = partial(guarded_call, self.toolbox, run.place.scope)
            try:
                return await call.make()
            except ModelError as error:
                if not await context.recover(question, error):
                    raise
            question = await self.question(context)

    def _rambles(self, pieces: Sequence[str]) -> bool:
        text = "".join(pieces[: _PREAMBLE_CHARS << _TRIES])
        return len(text) > _PREAMBLE_CHARS << self._faults and not may_be_call(text, self.toolbox)

    async def _say(self, reply: ModelReply) -> None:
        if reply.text.strip() or not reply.calls:
            text = as_text(json_in(reply.text, self.shape.schema)) if self.shape and not reply.calls else reply.text
            await self.run.place.emit(ev.AgentMessage(self.run.agent.name, text, reply.incomplete))

    async def _call(self, reply: ModelReply) -> bool:
        """Run the calls. True if that ends the turn."""
        place = self.run.place
        text = "" if self._choice == "required" else reply.text
        if not text.strip():
            await place.interrupt()
        *calls, last = reply.calls
        if reply.incomplete and not last.arguments.strip():
            last = replace(last, arguments="{")  # Cut off before its arguments, which is not the same as having none.
        results = await run_calls(place, self.toolbox, text, [*calls, last], self._rounds, execute, self.concurrency)
        self._rounds += 1
        made = {result.function for result in results if not result.rejected}
        self._called = self._called or bool(made - {FIND_TOOLS} if isinstance(self.toolbox, LargeToolbox) else made)
        self._corrections.clear()
        if self.current_toolbox:
            self.toolbox = await self.current_toolbox()
        if self._choice == "required" and not (made and self._rounds < self.max_rounds):
            self._count_fault("made no valid call", results[0].error or "")
        else:
            self._faults = 0
        if final := next((result for result in results if result.final), None):
            said, guardrail = as_text(final.result), place.on_output
            await place.emit(
                ev.AgentMessage(place.agent.name, await Lines(guardrail).finish(said) if guardrail else said)
            )
        return bool(final) or self.run.escalated or place.path in self.run.transcript.transfers

    def _fault_in(self, reply: ModelReply) -> str | None:
        if self._choice == "required":
            return f"It calls no function, and one must be called: {self.toolbox.listing()}."
        if reply.calls:
            asks_anyway = self.tool_choice == "none" and not reply.text.strip()
            return "It calls a function, and none may be called. Answer in words." if asks_anyway else None
        if self.shape:
            return self._misfit(reply, self.shape)
        if not reply.text.strip() and (reply.incomplete or not self._rounds):
            return "It reached max_tokens before it said anything." if reply.incomplete else "It is empty."
        return None

    def _fits_schema(self, reply: ModelReply) -> bool:
        return self.shape is not None and self._choice != "required" and not self._misfit(reply, self.shape)

    @staticmethod
    def _misfit(reply: ModelReply, shape: Shape) -> str | None:
        try:
            shape.check(json_in(reply.text, shape.schema))
        except ValueError:
            return "It was cut off." if reply.incomplete else "It is not JSON."
        except ToolError as error:
            return f"It does not fit the schema: {error}."
        return None

    async def _correct(self, reply: ModelReply, fault: str) -> None:
        name = self.run.agent.name
        await self.run.place.interrupt()
        self._count_fault("gave no usable reply", fault)
        ask_again = Message("user", f"That reply cannot be used. {fault} Try again.", name)
        said = Message("assistant", (reply.text.strip() and reply.text) or "(nothing)", name)
        self._corrections[:] = [*self._corrections[-2:], said, ask_again]

    def _count_fault(self, what: str, fault: str) -> None:
        self._faults += self._counts
        if self._faults >= _TRIES:
            raise ModelError(f'"{self.run.agent.name}" {what} in {_TRIES} tries. {fault}', code="no_usable_reply")
