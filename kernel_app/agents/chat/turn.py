"""One turn of a chat agent: ask the model, run its calls, and ask again until it answers."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase

from kernel_app import events as ev
from kernel_app.agents.chat.written_transfer import Gate, written_transfer
from kernel_app.agents.strategy import Reducer
from kernel_app.errors import ModelError, StoreError, ToolError
from kernel_app.messages import Message
from kernel_app.models.request import ModelReply, ModelRequest, OnText, ToolChoice
from kernel_app.run.model_calls import Question, ignore
from kernel_app.run.run import Run
from kernel_app.tools.arguments import parse_json
from kernel_app.tools.calls import run_calls
from kernel_app.tools.toolbox import Toolbox
from kernel_app.values import as_text

if TYPE_CHECKING:
    from kernel_app.agents.chat.agent import ChatCompletionAgent

_MAX_CORRECTIONS = 2


@dataclass(slots=True)
class ChatTurn:
    agent: ChatCompletionAgent
    run: Run
    service: ChatCompletionClientBase
    settings: dict[str, Any]
    toolbox: Toolbox
    tool_choice: ToolChoice
    max_rounds: int
    reducer: Reducer | None
    _rounds: int = 0
    _called: bool = False
    _corrections: list[Message] = field(default_factory=list)

    async def take(self) -> None:
        run = self.run
        while True:
            reply = await self._ask(await self.question())
            if reply.calls and self._choice != "none":
                if await self._call(reply):
                    return
            elif fault := self._fault_in(reply):
                self._correct(reply, fault)
            else:
                break
        if reply.text or not reply.calls:
            text = as_text(parse_json(reply.text)) if self.agent.output_shape and not reply.calls else reply.text
            await run.emit(ev.AgentMessage(self.agent.name, text, reply.incomplete))
        if self._rounds >= self.max_rounds and (reply.calls or self.max_rounds > 1):
            run.capped = f'"{self.agent.name}" reached its limit of {self.max_rounds} rounds of calls'
            await run.emit(ev.Judged(self.agent.name, True, "max_tool_rounds", run.capped))

    async def question(self) -> Question:
        """The next request."""
        agent, run = self.agent, self.run
        view: Any = run.transcript.view(agent.name)
        if self.reducer:
            view = await self.reducer.apply(view, run, agent.name)
        messages = [*await agent.system_message(run), *view, *self._corrections]
        # A server that enforces a schema leaves the model no way to call a function.
        constrained = (
            agent.output_shape and (not self.toolbox.specs or self._corrections) and self._choice != "required"
        )
        schema = agent.output_shape.schema if constrained and agent.output_shape else None
        settings = {**run.scope.settings, **self.settings}
        return Question(self.service, ModelRequest(messages, self.toolbox.specs, self._choice, settings, schema=schema))

    @property
    def _choice(self) -> ToolChoice:
        if self.tool_choice == "required" and self.toolbox.specs and not self._called:
            return "required"
        return "none" if self._rounds >= self.max_rounds or self.tool_choice == "none" else "auto"

    async def _ask(self, question: Question) -> ModelReply:
        """Text that may still be refused is not streamed. Text that was shown is kept, even if the call then fails."""
        run, shown, blank = self.run, list[str](), list[str]()

        async def show(text: str) -> None:
            if not shown:  # Many models put blank lines ahead of a call, and no message would follow them.
                blank.append(text)
                if not text.strip():
                    return
                text = "".join(blank)
            shown.append(text)
            await run.show(text)

        on_text: OnText = ignore if self._choice == "required" or self.agent.output_shape else show
        gate = Gate(on_text) if run.around.targets.get(self.agent.name) else None
        try:
            reply = await run.ask(question, gate or on_text)
        except StoreError:
            raise
        except BaseException:
            if shown:
                await run.record(ev.AgentMessage(self.agent.name, "".join(shown), incomplete=True, interrupted=True))
            raise
        if gate and (call := written_transfer(reply.text)):
            return replace(reply, text="", calls=reply.calls or (replace(call, id=run.call_id(f"text{self._rounds}")),))
        if gate:
            await gate.open()
        return reply

    async def _call(self, reply: ModelReply) -> bool:
        """Run the calls. True if that ends the turn."""
        run = self.run
        text = "" if self._choice == "required" else reply.text
        *calls, last = reply.calls
        if reply.incomplete and not last.arguments.strip():
            last = replace(last, arguments="{")  # Cut off before its arguments, which is not the same as having none.
        results = await run_calls(run, self.toolbox, text, [*calls, last], self._rounds)
        self._rounds += 1
        self._called = self._called or any(not result.rejected for result in results)
        self._corrections.clear()
        if self._choice == "required" and self._rounds > _MAX_CORRECTIONS:
            raise ModelError(f'"{self.agent.name}" made no valid call in {self._rounds} tries: {results[0].error}')
        if final := next((result for result in results if result.final), None):
            await run.say(final.result)
        return bool(final) or run.escalated or run.path in run.transcript.transfers

    def _fault_in(self, reply: ModelReply) -> str | None:
        if self._choice == "required":
            return f"It calls no function, and one must be called: {', '.join(it.name for it in self.toolbox.specs)}."
        if (shape := self.agent.output_shape) and not reply.calls:
            try:
                shape.check(parse_json(reply.text))
            except ValueError:
                return "It was cut off." if reply.incomplete else "It is not JSON."
            except ToolError as error:
                return f"It does not fit the schema: {error}."
        return None

    def _correct(self, reply: ModelReply, fault: str) -> None:
        if len(self._corrections) >= 2 * _MAX_CORRECTIONS:
            raise ModelError(f'"{self.agent.name}" gave no usable reply in {_MAX_CORRECTIONS + 1} tries. {fault}')
        ask_again = Message("user", f"That reply cannot be used. {fault} Try again.", self.agent.name)
        self._corrections += [Message("assistant", reply.text or "(nothing)", self.agent.name), ask_again]
