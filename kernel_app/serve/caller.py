"""Who is asking, and what a host is asked about them."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

from kernel_app.events import ApprovalNeeded

MCP_OWNER = "mcp:"
"""Owns the sessions that were begun over MCP."""


@dataclass(frozen=True, slots=True)
class Caller:
    """`id` owns the sessions that the caller creates. `values` are for the parameters of tools marked `Host()`."""

    id: str
    values: Mapping[str, Any] = field(default_factory=dict)

    @property
    def user(self) -> str | None:
        """Whose `user:` state its sessions have. Nobody's, if the server does not know who calls."""
        return None if self.id in ("", MCP_OWNER) else self.id


@dataclass(frozen=True, slots=True)
class WaitingCall:
    """A call that has waited for approval `since` that time, in a session of the caller whose id is `owner`.

    `preview` is one line of plain text about what it will do, and `problem` is why the last edit was refused.
    """

    id: str
    agent: str
    function: str
    arguments: dict[str, Any]
    preview: str
    problem: str
    session: str
    team: str
    owner: str
    since: float

    @classmethod
    def of(cls, call: ApprovalNeeded, team: str, owner: str | None) -> Self:
        """The call that an `approval_needed` event asks about."""
        about = call.id, call.agent, call.function, call.arguments, call.preview, call.problem
        return cls(*about, call.session, team, owner or "", call.time)


MayApprove: TypeAlias = Callable[[Caller, WaitingCall], Awaitable[bool] | bool]
"""True if the caller may see the call and let it run."""

ValuesFor: TypeAlias = Callable[[str], Awaitable[Mapping[str, Any]] | Mapping[str, Any]]
"""The `values` of the caller with that id."""
