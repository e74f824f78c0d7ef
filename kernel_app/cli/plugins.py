"""`kernel-app plugins`."""

from __future__ import annotations

import sys
from collections.abc import Container
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

import typer

from kernel_app.cli import options, scaffold
from kernel_app.cli.terminal import as_json, console
from kernel_app.errors import ConfigError
from kernel_app.inert import one_line

if TYPE_CHECKING:
    from kernel_app.registry.registry import Entry, Registry

app = typer.Typer(help="See what is installed, or start a plugin package.", no_args_is_help=True)
app.command("new")(scaffold.new_plugin)


@app.command("list")
def list_plugins(context: typer.Context, json: options.Json = False) -> None:
    """What each installed package offers, and what failed to load."""
    from kernel_app.registry.registry import Registry

    with redirect_stdout(sys.stderr):  # A package may print as it is imported.
        registry = Registry()
        rows = [_row(entry, registry, context.find_root().obj) for entry in registry.entries]
    rows += [
        {"kind": it.kind, "name": it.name or it.distribution, "distribution": it.distribution, "version": it.version}
        | {"functions": [], "error": it.error}
        for it in registry.failures
    ]
    if json:
        print(as_json(rows))
        return
    terminal = console()
    for package in dict.fromkeys((row["distribution"], row["version"]) for row in rows):
        terminal.print(one_line(" ".join(package)), style="bold")
        for row in (row for row in rows if (row["distribution"], row["version"]) == package):
            about = f"FAILED: {row['error']}" if row["error"] else ", ".join(row["functions"])
            line = f"  {row['kind'].replace('_', ' '):<12} {one_line(row['name']):<16} {one_line(about)}"
            terminal.print(line.rstrip(), style="red" if row["error"] else None)


def _row(entry: Entry, registry: Registry, commands: Container[str]) -> dict[str, Any]:
    from kernel_app.registry.registry import BUILT_IN
    from kernel_app.sk.functions import marked_methods

    functions = []
    error = (
        BUILT_IN
        if entry.kind == "command" and entry.name in commands
        else registry.name_conflict(entry.kind, entry.name)
    )
    try:
        if entry.kind == "plugin" or not entry.built_in:
            loaded = entry.load()
            methods = [loaded] if hasattr(loaded, "__kernel_function__") else marked_methods(loaded)
            functions = [method.__kernel_function_name__ for method in methods]
    except ConfigError as failure:
        error = str(failure)
    about = {"kind": entry.kind, "name": entry.name, "distribution": entry.distribution, "version": entry.version}
    return about | {"functions": functions, "error": error}
