"""For testing teams with no model: a scripted server, and pytest fixtures that come with the package."""

from kernel_app.testing.script import Reply, Request, call, calls
from kernel_app.testing.server import ScriptedServer

__all__ = ["Reply", "Request", "ScriptedServer", "call", "calls"]
