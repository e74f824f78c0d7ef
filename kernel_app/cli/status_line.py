"""How far a long function is. It goes to standard error, since it is no part of any reply."""

from rich.cells import set_cell_size
from rich.control import Control
from rich.segment import ControlType

from kernel_app import events as ev
from kernel_app.cli.terminal import console
from kernel_app.inert import one_line


class StatusLine:
    """On a terminal, one line that is written over. Elsewhere, a line for each new text or tenth of the work."""

    def __init__(self) -> None:
        self._console, self._drawn = console(stderr=True), False
        self._last: dict[tuple[str, str], tuple[str, int]] = {}

    def show(self, event: ev.Progress, *, mid_reply: bool) -> None:
        share = "" if event.fraction is None else f" {event.fraction:.0%}"
        line = one_line(f"… {event.agent}{share}: {event.text}".removesuffix(": "), 160)
        if not self._console.is_terminal or self._console.is_dumb_terminal:
            if self._last.get((event.agent, event.id)) != (stage := (event.text, int((event.fraction or 0) * 10))):
                self._last[event.agent, event.id] = stage
                self._console.print(f"  {line}")
        elif not mid_reply:
            self.clear()
            self._console.print(set_cell_size(f"  {line}", self._console.width - 1).rstrip(), style="dim", end="")
            self._drawn = True

    def clear(self) -> None:
        if self._drawn:
            self._console.control(Control(ControlType.CARRIAGE_RETURN, (ControlType.ERASE_IN_LINE, 2)))
            self._drawn = False
