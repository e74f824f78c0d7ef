"""The requests that are open on one connection, and which of them a server's question belongs to.

The protocol does not say which call an elicitation is for. It can only be one that was at work when it came, so the
others are ruled out as they end. A question is never given to a call on a guess.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from mcp import types

_HEAD_START = 0.25
"""Seconds that a call gets alone, to ask its question, while it is not known whether its tool asks any."""
_LINGER = 10
"""Seconds for which a server may still be at work on a call that was cancelled."""
_MAX_UNREAD = 100


class WithdrawnError(Exception):
    """We cancelled the call. A caller that is still there gets this if several calls asked at once."""


@dataclass(frozen=True, slots=True)
class Elicitation:
    id: types.RequestId
    params: types.ElicitRequestParams


Incoming = types.ProgressNotificationParams | Elicitation | dict[str, Any] | Exception
"""What a request gets from the server. A result or an error is the last."""


@dataclass(slots=True, eq=False)
class Call:
    id: int
    tool: str
    """The tool's name. Empty for a request that cannot lead to a question."""
    inbox: asyncio.Queue[Incoming] = field(default_factory=asyncio.Queue)
    question: Elicitation | None = None
    sent: bool = False
    cancelled: bool = False


class Calls:
    def __init__(self, post: Callable[[dict[str, Any]], None]) -> None:
        self.open: dict[types.RequestId, Call] = {}
        self._post, self._ids = post, count()
        self._unclaimed: list[tuple[Elicitation, set[Call]]] = []
        self._asks: dict[str, bool] = {}
        self._changed = asyncio.Event()

    async def start(self, method: str, params: dict[str, Any], tool: str = "") -> Call:
        await self._wait_for_turn(tool)
        call = Call(next(self._ids), tool)
        self.open[call.id] = call
        meta = {"_meta": {"progressToken": call.id}} if tool else {}
        self._post({"id": call.id, "method": method, "params": params | meta})
        return call

    async def answer(self, call: Call, question: Elicitation, result: dict[str, Any]) -> bool:
        """False if the server no longer waits for that."""
        await self._wait_for_turn(call.tool)
        if waits := call.question is question and call.id in self.open:
            self._post({"id": question.id, "result": result})
            call.question = None
        return waits

    def cancel(self, call: Call, *, linger: bool = True) -> None:
        if call.id in self.open and not call.cancelled:
            call.cancelled = True
            self._post({"method": "notifications/cancelled", "params": {"requestId": call.id}})
            if call.question:
                self._refuse(call.question)
            if linger and not call.question:
                asyncio.get_running_loop().call_later(_LINGER, self.end, call.id, WithdrawnError())
            else:
                self.end(call.id, WithdrawnError())

    def end(self, id: types.RequestId, outcome: dict[str, Any] | Exception) -> None:
        if call := self.open.pop(id, None):
            call.inbox.put_nowait(outcome)
            if not call.cancelled:
                self._asks.setdefault(call.tool, False)
            self._settle()

    def end_all(self, error_for: Callable[[Call], Exception]) -> None:
        self._unclaimed.clear()
        for call in list(self.open.values()):
            self.end(call.id, error_for(call))

    def on_progress(self, progress: types.ProgressNotificationParams) -> None:
        if (call := self.open.get(progress.progressToken)) and call.inbox.qsize() < _MAX_UNREAD:
            call.inbox.put_nowait(progress)

    def on_question(self, question: Elicitation) -> None:
        self._unclaimed.append((question, {it for it in self._working() if it.sent}))
        self._settle()

    def on_withdrawn(self, id: types.RequestId | None) -> None:
        """The server has stopped waiting for the answer to that question."""
        self._unclaimed = [it for it in self._unclaimed if it[0].id != id]
        for call in self.open.values():
            if call.question and call.question.id == id:
                call.question = None

    def _working(self) -> list[Call]:
        return [it for it in self.open.values() if it.tool and not it.question]

    async def _wait_for_turn(self, tool: str) -> None:
        """Tools that are known to ask work one call at a time. A call that waits for its answer is not at work."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_HEAD_START):
                while tool and tool not in self._asks and any(self._may_ask(it, True) for it in self._working()):
                    await self._changed.wait()
        while self._asks.get(tool) and any(self._may_ask(it, False) for it in self._working()):
            await self._changed.wait()

    def _may_ask(self, call: Call, if_unknown: bool) -> bool:
        return self._asks.get(call.tool, if_unknown or call.cancelled)

    def _settle(self) -> None:
        while self._claim_one():
            pass
        candidates = {call for _, calls in self._unclaimed for call in calls}
        if candidates and len(self._unclaimed) >= len(candidates):  # All of them wait, so none will be ruled out.
            ambiguous, self._unclaimed = self._unclaimed, []
            for call in candidates:
                self._asks[call.tool] = True
                self.cancel(call, linger=False)
            for question, _ in ambiguous:
                self._refuse(question)
        self._changed.set()
        self._changed = asyncio.Event()

    def _claim_one(self) -> bool:
        for index, (question, calls) in enumerate(self._unclaimed):
            # That a cancelled call has ended does not show that the question was another's.
            calls -= {it for it in calls if not it.cancelled and (it.question or it.id not in self.open)}
            if all(it.cancelled for it in calls):
                self._refuse(question)
            elif len(calls) == 1:
                [call] = calls
                call.question, self._asks[call.tool] = question, True
                call.inbox.put_nowait(question)
            else:
                continue
            del self._unclaimed[index]
            return True
        return False

    def _refuse(self, question: Elicitation) -> None:
        """An error stops the tool, where `cancel` would tell it to go on as if a person had closed the form."""
        self._post({"id": question.id, "error": {"code": types.INTERNAL_ERROR, "message": "The call was cancelled."}})
