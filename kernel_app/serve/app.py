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
    from kernel_app.serve.caller import MayApprove, ValuesFor


def create_app(
    teams: Team | str | Path | Iterable[Team | str | Path],
    *,
    store: SqlStore | AsyncEngine | str | None = None,
    tokens: Iterable[str] | None = None,
    approver_tokens: Iterable[str] | None = None,
    authenticate: Authenticate | None = None,
    may_approve: MayApprove | None = None,
    values_for: ValuesFor | None = None,
    hosts: Collection[str] = (),
    origins: Collection[str] = (),
    limits: ServerLimits | None = None,
) -> TeamApp:
    """An ASGI application with a web page, an OpenAI-compatible endpoint and a sessions API, to run or to mount.

    `teams` are teams, team files or names of samples. With neither bearer `tokens` nor `authenticate` it serves its
    own machine alone. `hosts` are the names that it answers to besides loopback's; with authentication the default is
    any. `origins` are other sites whose pages may call it.

    A waiting call is its owner's to approve, unless `may_approve(caller, call)` says who may, or `approver_tokens` do.
    A run that somebody else lets go on has its owner's values: `values_for(owner_id)`, or else those last seen here.
    """
    with needs_extra("serve", "create_app"):
        from kernel_app.serve.application import TeamApp
        from kernel_app.serve.authentication import by_approvers, by_tokens, callers_of
    from kernel_app.serve.approvers import Approvers
    from kernel_app.serve.service import Service

    if tokens is not None and authenticate:
        raise ConfigError("give either tokens or authenticate, not both")
    if approver_tokens is not None and (tokens is None or may_approve):
        raise ConfigError("approver tokens need tokens for those who ask, and take the place of may_approve")
    if may_approve is not None and not callable(may_approve):
        raise ConfigError("may_approve must be a function of the caller and the call")
    if tokens is not None:
        approvers = set() if approver_tokens is None else callers_of(approver_tokens)
        authenticate = by_tokens(callers_of(tokens) | approvers)
        may_approve = by_approvers(approvers) if approvers else may_approve
        values_for = values_for or (lambda owner: {})  # A token has no values.
    given = [teams] if isinstance(teams, Team | str | Path) else list(teams)
    loaded = [team if isinstance(team, Team) else load_team(team) for team in given]
    sessions = store if isinstance(store, SqlStore) else SqlStore(store)
    made: list[Team | SqlStore] = [*loaded, sessions]
    return TeamApp(
        Service(loaded, sessions, limits or ServerLimits(), Approvers(may_approve, values_for)),
        owned=[it for it in made if it not in (*given, store)],
        authenticate=authenticate,
        hosts=hosts,
        origins=origins,
    )
