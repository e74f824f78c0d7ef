"""The one way to wait for a person: log what is asked, stop the run, and find the answer when it is resumed."""

from dataclasses import dataclass

from kernel_app.run.limits import Stop


@dataclass(frozen=True, slots=True)
class Decision:
    """Yes or no. The model is told the `reason` for a no."""

    approved: bool
    reason: str = ""


class Pause(Stop):
    """Ends the attempt once all that runs beside it has finished, or waits too. A user's code never sees it."""
