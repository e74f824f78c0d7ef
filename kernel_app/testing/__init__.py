"""For testing teams offline: a scripted server, recordings, and pytest fixtures that come with the package."""

from kernel_app.testing.recording import Recording
from kernel_app.testing.script import Reply, Request, call, calls
from kernel_app.testing.server import ScriptedServer
from kernel_app.testing.tape import ReplayError

__all__ = ["Recording", "ReplayError", "Reply", "Request", "ScriptedServer", "call", "calls"]
