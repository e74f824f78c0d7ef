"""A session's events for one reader: what is stored, then what happens."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from dataclasses import replace

import aiohttp
from fastapi import Request

from kernel_app import events as ev
from kernel_app.serve.live import Draft, LiveTurn
from kernel_app.serve.outcomes import public_event
from kernel_app.serve.refusals import Refusal
from kernel_app.serve.service import Service
from kernel_app.serve.siblings import Sibling, is_relayed
from kernel_app.serve.streams import PING, Outlet, sse

POLL_SECONDS = 0.5
"""How often the store is asked about a run in another process."""
IDLE_SECONDS = 30.0
"""A quiet stream ends and its client reconnects, so that it cannot keep a host's server from shutting down."""
_ID = re.compile(rb"^id: (\d+)$", re.MULTILINE)


class Feed:
    def __init__(self, service: Service, session: str, after: int) -> None:
        self._service, self._id, self._seq = service, session, after
        self._sent: dict[Draft, int] = {}
        self._finished: dict[ev.Path, int] = {}
        self._start, self._noted, self._active = after, 0, time.monotonic()
        self._turn: LiveTurn | None = None
        """The last turn seen, which may have ended with progress still to be sent."""

    async def write(self, outlet: Outlet, request: Request, *, follow: bool) -> None:
        """A turn that another worker runs is read from that one, which ends its stream with the turn."""

        async def relay() -> bool:
            sibling = self._service.runner_of(self._id, request.scope)
            return await self._relay(sibling, request, outlet) if sibling else not is_relayed(request.scope)

        async with aclosing(self.batches(follow=follow, between_turns=relay)) as batches:
            async for batch in batches:
                await outlet.write(_encoded(*batch) or PING)

    async def batches(
        self, *, follow: bool, between_turns: Callable[[], Awaitable[bool]] | None = None
    ) -> AsyncGenerator[Sequence[ev.Event], None]:
        """Stored events always come from the store, so none is lost or out of order, whoever wrote it.

        While this process runs no turn, `between_turns` is asked whether to go on after what is stored by then.
        """
        with self._subscribed() as woken:
            yield []
            while True:
                woken.clear()
                stays = (
                    await between_turns() if between_turns and follow and self._id not in self._service.turns else True
                )
                last, turn = self._service.stopping or not stays, self._service.turns.get(self._id)
                if follow and turn and turn is not self._turn:
                    self._turn, self._noted = turn, 0
                if turn is None or turn.seq > self._seq or not turn.begun.is_set():
                    for event in await self._stored():
                        yield [*self._progress(before=event.seq or 0), event]
                if live := [*self._progress(before=self._seq + 1), *(self._deltas(turn) if turn and follow else ())]:
                    yield live
                if not follow or (turn is None and (last or time.monotonic() - self._active > IDLE_SECONDS)):
                    return
                with suppress(TimeoutError):
                    async with asyncio.timeout(None if turn else POLL_SECONDS):
                        await woken.wait()

    async def _relay(self, sibling: Sibling, request: Request, outlet: Outlet) -> bool:
        """False if the worker was lost. The client must then connect again, and so drop the replies that broke off."""
        rest = b""
        try:
            async with sibling.ask(request, b"", f"after={self._seq}") as response:
                response.raise_for_status()
                async for data in response.content.iter_any():
                    whole, gap, rest = (rest + data).rpartition(b"\n\n")
                    if ids := _ID.findall(whole):
                        self._seq, self._active = int(ids[-1]), time.monotonic()
                    await outlet.write(whole + gap)
        except aiohttp.ClientResponseError:
            return True  # It has no room for another stream, but the store has all except the live text.
        except aiohttp.ClientError:
            return False
        return True

    async def _stored(self) -> list[ev.Event]:
        events = await self._service.store.load(self._id, self._seq)
        turn = self._service.turns.get(self._id)
        if turn and turn.run and any(isinstance(it, ev.RunEnded) and (it.seq or 0) > turn.after for it in events):
            await turn.ended.wait()  # Whoever reads the end may send the next message at once.
        for event in events:
            self._seq, self._active = event.seq or self._seq, time.monotonic()
            if turn and isinstance(event, ev.AgentMessage) and event.path in turn.drafts:
                self._finished[event.path] = self._seq
        return events

    def _progress(self, before: int) -> list[ev.Progress]:
        """What has not been sent of the progress that came ahead of the stored event with that `seq`."""
        kept = self._turn.notes if self._turn else ()
        notes = [it for it in kept if it.number > self._noted and self._start <= it.after < before]
        self._noted = notes[-1].number if notes else self._noted
        return [note.event for note in notes]

    def _deltas(self, turn: LiveTurn) -> list[ev.TextDelta]:
        """The new text of each draft. The store can be ahead of the drafts, or this reader behind them."""
        drafts = [it for it in turn.drafts.values() if self._finished.get(it.first.path, 0) <= it.after <= self._seq]
        texts = {draft: "".join(draft.pieces[self._sent.get(draft, 0) :]) for draft in drafts}
        self._sent = {draft: len(draft.pieces) for draft in drafts}
        return [replace(draft.first, text=text, time=time.time()) for draft, text in texts.items() if text]

    @contextmanager
    def _subscribed(self) -> Iterator[asyncio.Event]:
        followers, limit = self._service.followers, self._service.limits.followers
        if sum(map(len, followers.values())) >= limit:
            raise Refusal(429, "too_many_streams", f"The server is at its limit of {limit} event streams at once.")
        followers.setdefault(self._id, set()).add(woken := asyncio.Event())
        try:
            yield woken
        finally:
            followers[self._id].discard(woken)
            if not followers[self._id]:
                del followers[self._id]


def _encoded(*events: ev.Event) -> bytes:
    return b"".join(sse(public_event(event).to_dict(), event.seq) for event in events)
