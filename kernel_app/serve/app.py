"""`create_app`, which can be imported without the `serve` extra."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from kernel_app.errors import ConfigError, needs_extra
from kernel_app.serve.limits import ServerLimits
from kernel_app.store.sql import SqlStore
from kernel_app.team.team import Team
from kernel_app.teamfile.loader import load_team

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

    from kernel_app.serve.application import TeamApp
    from kernel_app.serve.authentication import Authenticate


def create_app(
    teams: Team | str | Path | Iterable[Team | str | Path],
    *,
    store: SqlStore | AsyncEngine | str | None = None,
    tokens: Iterable[str] | None = None,
    authenticate: Authenticate | None = None,
    hosts: Collection[str] = (),
    origins: Collection[str] = (),
    limits: ServerLimits | None = None,
) -> TeamApp:
    """An ASGI application with a web page, an OpenAI-compatible endpoint and a sessions API, to run or to mount.

    `teams` are teams, team files or names of samples. With neither bearer `tokens` nor `authenticate` it serves its
    own machine alone. `hosts` are the names that it answers to besides loopback's; with authentication the default is
    any. `origins` are other sites whose pages may call it.
    """
    with needs_extra("serve", "create_app"):
        from kernel_app.serve.application import TeamApp
        from kernel_app.serve.authentication import by_tokens
    from kernel_app.serve.service import Service

    if tokens is not None and authenticate:
        raise ConfigError("give either tokens or authenticate, not both")
    given = [teams] if isinstance(teams, Team | str | Path) else list(teams)
    loaded = [team if isinstance(team, Team) else load_team(team) for team in given]
    sessions = store if isinstance(store, SqlStore) else SqlStore(store)
    made: list[Team | SqlStore] = [*loaded, sessions]
    return TeamApp(
        Service(loaded, sessions, limits or ServerLimits()),
        owned=[it for it in made if it not in (*given, store)],
        authenticate=authenticate if tokens is None else by_tokens(tokens),
        hosts=hosts,
        origins=origins,
    )
