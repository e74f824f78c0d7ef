"""What one server accepts."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ServerLimits:
    """A request past `body_bytes` or `messages` gets a 413. One past `runs` or `followers` gets a 429."""

    body_bytes: int = 10 * 2**20
    messages: int = 1000
    """In one chat completion."""
    runs: int = 512
    """Completions and session turns in progress at once."""
    followers: int = 1024
    """Event streams of sessions that are open at once."""
