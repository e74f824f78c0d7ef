"""What an `Agent` calls for `session` and `invoke`. It cannot import these, since they are built on agents."""

from typing import Any

from kernel_app.agents.agent import Agent, Bridge
from kernel_app.session.session import Session
from kernel_app.sk_agents import invoke, stand_ins
from kernel_app.team.team import Team


class _Bridge:
    stand_in = staticmethod(stand_ins.stand_in)
    speak_by_invoking = staticmethod(invoke.speak_by_invoking)
    invoke = staticmethod(invoke.invoke)

    def session(self, agent: Agent, id: str | None, **options: Any) -> Session:
        (team := Team(agent)).shared = agent.shared_state
        return team.session(id, **options)


BRIDGE: Bridge = _Bridge()
