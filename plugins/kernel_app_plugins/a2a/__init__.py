"""An agent of any framework as a member of a team, over the A2A protocol."""

from kernel_app_plugins.a2a.agent import A2AAgent

__all__ = ["A2AAgent"]
