"""Deciding on a call from a terminal: yes, no, or yes with other arguments."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kernel_app.cli import options
from kernel_app.cli.display import call_text
from kernel_app.cli.terminal import as_json, complain, console
from kernel_app.errors import ConfigError, ToolError
from kernel_app.inert import unbroken
from kernel_app.run.pause import Decision

if TYPE_CHECKING:
    from kernel_app.events import ApprovalNeeded
    from kernel_app.run.scope import TeamLike


async def read_edit(team: TeamLike, call: ApprovalNeeded, typed: Mapping[str, str]) -> dict[str, Any]:
    """The typed values as the call's function takes them. Raises `ConfigError` if it does not."""
    from kernel_app.session.waiting import refused_edit

    changes = options.arguments_of(typed, await _schema_of(team, call))
    try:
        await team.check_arguments(call, changes)
    except ToolError as error:
        raise refused_edit(call, str(error)) from None
    return changes


def ask_about(call: ApprovalNeeded, team: TeamLike, runner: asyncio.Runner, by: str) -> Decision:
    """An edited call is shown again, so that only a yes to what is on the screen runs it."""
    terminal, changes = console(stderr=True), dict[str, Any]()
    while True:
        shown = replace(call, arguments=call.arguments | changes, preview="")
        terminal.print(f"{unbroken(call.agent)} wants to run {call_text(shown)}", style="bold yellow")
        if call.preview and not changes:
            terminal.print(f"  {unbroken(call.preview)}", style="bold")
        answer = _input("Allow? y, n, e to edit, or a reason to refuse: ")
        if answer.lower() in ("y", "yes"):
            return Decision(True, "", changes or None, by)
        if answer.lower() not in ("e", "edit"):
            return Decision(False, "" if answer.lower() in ("n", "no") else answer, by=by)
        names = {**shown.arguments, **runner.run(_schema_of(team, call))["properties"]}
        now = {name: as_json(shown.arguments[name]) if name in shown.arguments else "not given" for name in names}
        typed = {name: text for name in names if (text := _input(f"  {name} (Enter keeps {now[name]}): "))}
        try:
            changes |= runner.run(read_edit(team, shown, typed))
        except ConfigError as error:
            complain(error)


async def _schema_of(team: TeamLike, call: ApprovalNeeded) -> Mapping[str, Any]:
    """For a function that cannot be found outside a run, an argument that is text now stays text."""
    await team.prepare()
    if tool := await team.tool_of(call):
        return dict(tool.input_schema)
    return {"properties": {name: {"type": "string"} for name, it in call.arguments.items() if isinstance(it, str)}}


def _input(prompt: str) -> str:
    return console(stderr=True).input(unbroken(prompt), markup=False, emoji=False).strip()
