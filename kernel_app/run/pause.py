"""The one way to wait for a person: log what is asked, stop the run, and find the answer when it is resumed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kernel_app.run.limits import Stop


@dataclass(frozen=True, slots=True)
class Decision:
    """Yes or no, and `by` whom. The model is told the `reason` for a no.

    With a yes, `arguments` replace those of the call that have the same names.
    """

    approved: bool
    reason: str = ""
    arguments: Mapping[str, Any] | None = None
    by: str = ""


class Pause(Stop):
    """Ends the attempt once all that runs beside it has finished, or waits too. A user's code never sees it."""
