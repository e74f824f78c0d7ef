"""Loading the team of a stored session."""

import asyncio
from collections.abc import Iterable

from kernel_app.errors import ConfigError
from kernel_app.events import StateChanged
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
) -> Team:
    """`team`, or else the one that the session remembers. The state keys that the session holds count as inputs."""
    if team is None:
        info = await store.require(session or "")
        if not (team := info.source):
            raise ConfigError(f'session "{session}" was not run from a team file. Give --team, or go on in Python.')
    held = {event.key for event in await store.load(session) if isinstance(event, StateChanged)} if session else ()
    return await asyncio.to_thread(load_team, team, model, base_url, inputs=[*inputs, *held])
