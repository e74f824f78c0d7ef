"""A run as it happens: each speaker under its name, with routing and calls dimmed."""

import zlib

from kernel_app import events as ev
from kernel_app.cli.item_order import ItemOrder
from kernel_app.cli.status_line import StatusLine
from kernel_app.cli.terminal import as_json, complain, console
from kernel_app.inert import inert, one_line, unbroken
from kernel_app.log.reply_order import ReplyOrder

_COLOURS = ("cyan", "magenta", "green", "yellow", "blue")
_CONTROL_FUNCTIONS = ("transfer_to_agent", "exit_loop", "ask_user")
_WIDTH = 160


async def print_json(event: ev.Event) -> None:
    print(as_json(event.to_dict()), flush=True)


def warn_if_dropped(event: ev.Event) -> None:
    if isinstance(event, ev.ApprovalDropped):
        complain(dropped_text(event), "warning")


class Display:
    def __init__(self, *, quiet: bool = False, items: ItemOrder | None = None) -> None:
        self._quiet, self._console, self._order, self._items = quiet, console(), ReplyOrder(), items
        self._status, self._mid_reply = StatusLine(), False

    async def __call__(self, event: ev.Event) -> None:
        if isinstance(event, ev.ToolResult | ev.RunEnded):
            self._status.clear()
        for ready in self._items.after(event) if self._items else [event]:
            self._show(ready)
        if isinstance(event, ev.Progress) and not self._quiet:
            self._status.show(event, mid_reply=self._mid_reply)

    def ask(self, question: ev.InputNeeded) -> None:
        self._name(question.agent)
        print(inert(question.prompt), flush=True)

    def _name(self, agent: str) -> None:
        colour = _COLOURS[zlib.crc32(agent.encode()) % len(_COLOURS)]
        self._console.print(f"{inert(agent)}:", style=f"bold {colour}", end=" ")

    def _show(self, event: ev.Event) -> None:
        if isinstance(event, ev.TextDelta | ev.AgentMessage) and event.path:
            self._order.write(event)
        elif isinstance(event, ev.RunEnded):
            self._order.finish()
        if not self._quiet and (aside := describe(event)):
            self._order.aside(aside)
        for block, text in self._order.read():
            if block.agent is None:
                self._status.clear()
                self._console.print(f"  {one_line(text, _WIDTH)}", style="dim")
            elif text or block.finished:
                self._status.clear()
                self._mid_reply = not block.finished
                if not block.begun:
                    self._name(block.agent)
                mark = " [cut off]" if block.end and block.end.incomplete else ""
                print(inert(text) + mark, end="\n" if block.finished else "", flush=True)


def describe(event: ev.Event) -> str | None:
    """One line for an event other than speech, if it is worth one."""
    match event:
        case ev.Selected():
            return f"→ {event.agent} ({event.by}: {event.reason})"
        case ev.Transfer():
            return f"→ {event.to} (transfer from {event.agent})"
        case ev.Judged(done=True) | ev.Judged(by="fallback"):
            return f"{'■ done' if event.done else '□ not done'} ({event.by}: {event.reason})"
        case ev.ModelCalled(outcome="failed", failure=None) if event.code:
            return f"↻ {event.model} failed ({event.code})"
        case ev.Retried():
            return f"↻ {event.agent} tries again in {event.seconds:.1f} s (retry {event.attempt}): {event.error}"
        case ev.ApprovalDecided():
            return f"{'✓' if event.approved else '✗'} {verdict(event)}: {call_text(event)}"
        case ev.ContextReduced():
            return f"✂ {event.agent}'s context is reduced to about {event.tokens:,} tokens"
        case ev.RunEnded() if event.usage.cost:
            return f"{event.usage.input_tokens + event.usage.output_tokens:,} tokens, {dollars(event.usage.cost)}"
        case ev.Escalated():
            return f"■ {event.agent} ends the loop"
        case ev.ToolResult() if event.error is not None:
            return f"✗ {event.function}: {event.error}"
        case ev.ToolEvent() if event.function in _CONTROL_FUNCTIONS:
            return None
        case ev.ToolCall():
            return f"⚙ {call_text(event)}"
        case ev.ToolResult() if event.files:
            return f"← {', '.join(map(str, event.files))} {as_json(event.result) if event.result else ''}".rstrip()
        case ev.ToolResult():
            return f"← {as_json(event.result)}"
        case ev.StateChanged():
            return f"{event.key} deleted" if event.deleted else f"{event.key} = {as_json(event.value)}"
    return None


def dollars(cost: float) -> str:
    return f"${cost:.{6 if cost < 0.001 else 4}f}"


def call_text(call: ev.ToolEvent) -> str:
    """The call in full. A preview comes first, and never in its place, as it may leave something out."""
    text = f"{call.function}({as_json(call.arguments)[1:-1]})"
    preview = call.preview if isinstance(call, ev.ApprovalNeeded | ev.ApprovalDropped) else ""
    return unbroken(f"{preview} · {text}" if preview else text)


def verdict(decided: ev.ApprovalDecided) -> str:
    what = "edited and approved" if decided.edited else "approved" if decided.approved else "denied"
    return f"{what} by {decided.by}" if decided.by else what


def dropped_text(call: ev.ApprovalDropped) -> str:
    return f"the new message dropped a call that waited for approval, so it will not run: {call_text(call)}"
