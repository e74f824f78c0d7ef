"""What all the places in one run share."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from kernel_app.events import Event
from kernel_app.log.journal import Journal
from kernel_app.log.session_log import SessionLog
from kernel_app.run.limits import Clock, Meter
from kernel_app.run.pause import Decision

if TYPE_CHECKING:
    from kernel_app.run.model_calls import EarlyCall
    from kernel_app.team.team import Team

OnEvent: TypeAlias = Callable[[Event], Awaitable[None]]


@dataclass(slots=True)
class Scope:
    id: str
    team: Team
    log: SessionLog
    journal: Journal
    meter: Meter
    clock: Clock
    on_event: OnEvent | None
    values: Mapping[str, Any]
    decisions: Mapping[str, Decision]
    copies: dict[int, Any] | None
    """The session's own copies of strategies that keep state, or None to use them as they are."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The session's model settings."""
    prepared: set[int] = field(default_factory=set)
    early: list[EarlyCall] = field(default_factory=list)

    async def report(self, events: Sequence[Event]) -> None:
        if self.on_event:
            for event in events:
                await self.on_event(event)
