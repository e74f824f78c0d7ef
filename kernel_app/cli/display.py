"""A run as it happens: each speaker under its name, with routing and calls dimmed."""

import zlib
from dataclasses import dataclass, field

from kernel_app import events as ev
from kernel_app.cli.terminal import as_json, console, inert, one_line

_COLOURS = ("cyan", "magenta", "green", "yellow", "blue")
_CONTROL_FUNCTIONS = ("transfer_to_agent", "exit_loop")
_WIDTH = 160


async def print_json(event: ev.Event) -> None:
    print(as_json(event.to_dict()), flush=True)


@dataclass
class _Block:
    """A reply or an aside. Only the first block is being written, so that parallel branches do not mix."""

    agent: str | None
    pieces: list[str] = field(default_factory=list)
    begun: bool = False
    finished: bool = False


class Display:
    def __init__(self, *, quiet: bool = False) -> None:
        self._quiet = quiet
        self._console = console()
        self._blocks: list[_Block] = []
        self._writing: dict[ev.Path, _Block] = {}

    async def __call__(self, event: ev.Event) -> None:
        if isinstance(event, ev.TextDelta | ev.AgentMessage) and event.path:
            streamed = event.path in self._writing
            if not streamed:
                self._blocks.append(self._writing.setdefault(event.path, _Block(event.agent)))
            block = self._writing[event.path]
            if isinstance(event, ev.TextDelta) or not streamed:
                block.pieces.append(event.text)
            if isinstance(event, ev.AgentMessage):
                block.pieces.append(" [cut off]" * event.incomplete)
                self._writing.pop(event.path).finished = True
        elif isinstance(event, ev.RunEnded):
            for block in self._blocks:
                block.finished = True
            self._writing.clear()
        elif not self._quiet and (aside := describe(event)):
            self._blocks.append(_Block(None, [aside], finished=True))
        self._flush()

    def _flush(self) -> None:
        while self._blocks:
            block = self._blocks[0]
            text = "".join(block.pieces)
            block.pieces.clear()
            if block.agent is None:
                self._console.print(f"  {one_line(text, _WIDTH)}", style="dim")
            else:
                if not block.begun:
                    colour = _COLOURS[zlib.crc32(block.agent.encode()) % len(_COLOURS)]
                    self._console.print(f"{inert(block.agent)}:", style=f"bold {colour}", end=" ")
                print(inert(text), end="\n" if block.finished else "", flush=True)
            block.begun = True
            if not block.finished:
                return
            self._blocks.pop(0)


def describe(event: ev.Event) -> str | None:
    """One line for an event other than speech, if it is worth one."""
    match event:
        case ev.Selected():
            return f"→ {event.agent} ({event.by}: {event.reason})"
        case ev.Transfer():
            return f"→ {event.to} (transfer from {event.agent})"
        case ev.Judged(done=True) | ev.Judged(by="fallback"):
            return f"{'■ done' if event.done else '□ not done'} ({event.by}: {event.reason})"
        case ev.Escalated():
            return f"■ {event.agent} ends the loop"
        case ev.ToolResult() if event.error is not None:
            return f"✗ {event.function}: {event.error}"
        case ev.ToolEvent() if event.function in _CONTROL_FUNCTIONS:
            return None
        case ev.ToolCall():
            return f"⚙ {call_text(event)}"
        case ev.ToolResult():
            return f"← {as_json(event.result)}"
        case ev.StateChanged():
            return f"{event.key} deleted" if event.deleted else f"{event.key} = {as_json(event.value)}"
    return None


def call_text(call: ev.ToolEvent) -> str:
    return inert(f"{call.function}({as_json(call.arguments)[1:-1]})")
