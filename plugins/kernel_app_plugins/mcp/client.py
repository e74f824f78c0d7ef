"""Calling a server: over a connection that is made again when it is lost, and across a pause for a question."""

import asyncio
import math
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

from mcp import McpError, types

from kernel_app import Run, ToolError
from kernel_app_plugins.mcp.calls import Call, Elicitation, WithdrawnError
from kernel_app_plugins.mcp.connection import Connection, LostError
from kernel_app_plugins.mcp.elicitation import Answer, Question, ask, earlier_answers
from kernel_app_plugins.mcp.transports import Child, Remote

T = TypeVar("T")
Result = dict[str, Any]
Key = tuple[str, str, int]
"""A session, a call in it, and the number of answers that the call had when it asked."""

_TOO_LATE = "The server went on without waiting for the user's answer."


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    params: dict[str, Any]
    tool: str
    repeatable: bool
    asks_first: bool = False
    """Whether the tool is known to do nothing before its first question."""


@dataclass(frozen=True, slots=True)
class _Held:
    """A call that is left open at the server while its run is paused."""

    connection: Connection
    call: Call
    asked: Elicitation
    expiry: asyncio.TimerHandle


class Client:
    """It belongs to the event loop on which it is made, and may be called from any."""

    def __init__(self, name: str, server: Child | Remote, startup_timeout: float, hold: float) -> None:
        self._name, self._server, self._startup_timeout, self._hold = name, server, startup_timeout, hold
        self.secrets, self._loop = server.secrets, asyncio.get_running_loop()
        self._connections: list[Connection] = []
        self._held: dict[Key, _Held] = {}
        self.closed = False
        self.changed = False
        """Set when what the server offers may have changed."""

    async def connected(self) -> Connection:
        if self.closed:
            raise ToolError(f'The server "{self._name}" has been closed.')
        if not self._connections or self._connections[-1].over:
            # The one before is kept until the next is lost too, since it may still be stopping its child.
            made = Connection(self._server, self._startup_timeout, lambda: setattr(self, "changed", True))
            self._connections = [*self._connections[-1:], made]
        await (connection := self._connections[-1]).started()
        return connection

    async def aclose(self) -> None:
        self.closed = True
        for key in list(self._held):
            self._release(key)
        await asyncio.gather(*(connection.aclose() for connection in self._connections))

    async def on_loop(self, job: Coroutine[Any, Any, T]) -> T:
        """A team that was opened by `run_sync` may be awaited from another loop later."""
        return await _on(self._loop, job)

    async def call(self, request: Request, run: Run | None) -> Result:
        """At a question the run pauses. It then starts here again, with one more answer."""
        answers, report = await earlier_answers(run) if run else [], _reporter(run, self.secrets.hide_keys)
        while True:
            key = (run.session, run.idempotency_key, len(answers)) if run else ("", "", id(request))
            outcome = await self.on_loop(_Attempt(self, request, answers, key, report).advance())
            if not isinstance(outcome, Question):
                return outcome
            try:
                if run is None:
                    raise ToolError(f"The server has a question, and outside a run nobody can answer: {outcome.text}")
                answers.append(await ask(run, outcome))
            except ToolError:
                self._loop.call_soon_threadsafe(self._release, key)
                raise

    def hold(self, key: Key, connection: Connection, call: Call, asked: Elicitation) -> None:
        self._release(key)
        self._held[key] = _Held(connection, call, asked, self._loop.call_later(self._hold, self._release, key))

    def take(self, key: Key) -> _Held | None:
        if held := self._held.pop(key, None):
            held.expiry.cancel()
        return held

    def _release(self, key: Key) -> None:
        if held := self.take(key):
            held.connection.calls.cancel(held.call)


Report = Callable[[types.ProgressNotificationParams], Coroutine[Any, Any, None]]


async def _on(loop: asyncio.AbstractEventLoop, job: Coroutine[Any, Any, T]) -> T:
    is_here = asyncio.get_running_loop() is loop
    return await (job if is_here else asyncio.wrap_future(asyncio.run_coroutine_threadsafe(job, loop)))


def _reporter(run: Run | None, hide: Callable[[str], str]) -> Report:
    async def report(it: types.ProgressNotificationParams) -> None:
        done, total = it.progress, it.total
        fraction = min(max(done / total, 0), 1) if total and math.isfinite(done / total) else None
        if run:
            await run.progress(hide(it.message or (f"{done:g} of {total:g}" if total else f"{done:g}")), fraction)

    loop = asyncio.get_running_loop()
    return lambda it: _on(loop, report(it))


@dataclass(slots=True)
class _Attempt:
    """Takes a call as far as its result, or a question that has no answer yet."""

    client: Client
    request: Request
    answers: list[Answer]
    key: Key
    report: Report
    acted: bool = False
    """Whether the server may have done, during this attempt, some of the work of a call that was then lost."""

    async def advance(self) -> Result | Question:
        session, call, count = self.key
        if (held := self.client.take((session, call, count - 1))) and (outcome := await self._resume(held)) is not None:
            return outcome
        retried = False
        while not (consent := self._consent_needed()):
            connection = await self.client.connected()
            sent = await connection.start(self.request.method, self.request.params, self.request.tool)
            try:
                return await self._follow(connection, sent, [it for it in self.answers if it.question.kind == "during"])
            except WithdrawnError:
                if self.client.closed:
                    raise LostError("the team was closed") from None
                self.acted |= not self.request.asks_first
            except LostError as error:
                if error.delivered or retried:
                    raise
                retried = True
        return consent

    async def _resume(self, held: _Held) -> Result | Question | None:
        """None if the call has to be sent again, since it failed or was lost while it waited."""
        connection, call = held.connection, held.call
        try:
            answered = await connection.calls.answer(call, held.asked, self.answers[-1].result)
        except asyncio.CancelledError:
            connection.calls.cancel(call)
            raise
        self.acted = answered
        try:
            outcome = await self._follow(connection, call, [])
        except WithdrawnError:
            return None
        except (LostError, McpError):
            if answered:
                raise
            return None
        if answered or isinstance(outcome, Question):
            return outcome
        note = {"type": "text", "text": _TOO_LATE}
        return None if outcome.get("isError") else outcome | {"content": [note, *outcome.get("content", ())]}

    def _consent_needed(self) -> Question | None:
        """What a person must agree to before the call is sent. Raises `ToolError` if they have said no."""
        *earlier, last = self.answers or [Answer(Question(""), {"action": "accept"})]
        steps = earlier if self.request.asks_first else self.answers
        acted = self.acted or any(it.question.kind == "during" for it in steps)
        if not last.accepted:
            done = " What the server had done by then stands." if acted else ""
            raise ToolError(f"The user declined, so the call was given up.{done}")
        if not acted or self.request.repeatable or (last.question.kind == "again" and not self.acted):
            return None
        text = (
            f"{self.request.tool} was interrupted, and can only start again from the beginning. "
            "Your answers are kept, but anything that it had already done would be done a second time. Start it again?"
        )
        return Question(text, kind="again")

    async def _follow(self, connection: Connection, call: Call, answers: list[Answer]) -> Result | Question:
        """An answer is given only to the very question that the person saw, and only once."""
        try:
            while not isinstance(message := await call.inbox.get(), dict):
                if isinstance(message, Exception):
                    return self._required(message)
                if not isinstance(message, Elicitation):
                    await self.report(message)
                    continue
                question = Question.of(message.params, self.client.secrets)
                if not (answer := next((it for it in answers if it.question == question), None)):
                    self.client.hold(self.key, connection, call, message)
                    return question
                answers.remove(answer)
                self.acted |= await connection.calls.answer(call, message, answer.result)
        except BaseException:
            connection.calls.cancel(call)
            raise
        return message

    def _required(self, error: Exception) -> Question:
        """The pages that a server wants visited before it takes the call. Any other error is raised."""
        if not (isinstance(error, McpError) and error.error.code == types.URL_ELICITATION_REQUIRED):
            raise error
        if not (pages := types.ElicitationRequiredErrorData.model_validate(error.error.data).elicitations):
            raise error
        return Question("\n".join(Question.of(it, self.client.secrets).text for it in pages), kind="before")
