"""The `router` selection, which picks a speaker from the agents' examples with no model call."""

from kernel_app_strategies.router.selection import Router

__all__ = ["Router"]
