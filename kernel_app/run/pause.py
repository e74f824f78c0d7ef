"""A person's answer to a call that waits for approval."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Decision:
    """Yes or no. The model is told the `reason` for a no."""

    approved: bool
    reason: str = ""
