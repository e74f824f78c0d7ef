"""Loading the team of a stored session."""

import asyncio
from collections.abc import Iterable

from kernel_app.errors import ConfigError
from kernel_app.events import RunEnded, StateChanged, UserMessage
from kernel_app.store.sql import SqlStore
from kernel_app.team.team import Team
from kernel_app.teamfile.loader import load_team


async def team_for(
    store: SqlStore,
    session: str | None,
    team: str | None,
    model: str | None,
    base_url: str | None,
    inputs: Iterable[str] = (),
    *,
    own_model: bool = True,
) -> Team:
    """`team`, or else the one that the session remembers. The state keys that the session holds count as inputs.

    With `own_model`, the session goes on with the model and address that it last ran on, unless others are given.
    """
    if team is None:
        info = await store.require(session or "")
        if not (team := info.source):
            raise ConfigError(f'session "{session}" was not run from a team file. Give --team, or go on in Python.')
    events = await store.load(session) if session else []
    held = {event.key for event in events if isinstance(event, StateChanged)}
    last = next((it.model for it in reversed(events) if own_model and isinstance(it, UserMessage | RunEnded)), None)
    return await asyncio.to_thread(load_team, team, model, base_url, inputs=[*inputs, *held], last_model=last)
