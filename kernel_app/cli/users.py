"""`kernel-app users`."""

from dataclasses import asdict
from typing import Annotated

import typer

from kernel_app.cli import options
from kernel_app.cli.driver import with_store
from kernel_app.cli.terminal import as_json, note
from kernel_app.cli.typed_lines import forget_lines
from kernel_app.inert import one_line

app = typer.Typer(no_args_is_help=True, help="List and erase all that is stored about one user.")
User = Annotated[str, typer.Argument(metavar="USER", help="As given to --user, or a served caller's id.")]


@app.command()
def show(user: User, store: options.Store = None, json: options.Json = False) -> None:
    """List a user's sessions, and their `user:` state with each team."""
    held = with_store(store, lambda it: it.held_about(user))
    if json:
        print(as_json(asdict(held), indent=2))
        return
    for info in held.sessions:
        print(one_line(f"session {info.id} with {info.team}: {info.title}"))
    for team, state in held.state.items():
        for key, value in state.items():
            print(f"{one_line(f'{key} with {team}')}: {as_json(value)}")
    if not (held.sessions or held.state):
        note("nothing is stored about that user")


@app.command()
def erase(user: User, store: options.Store = None) -> None:
    """Remove a user's sessions, files and `user:` state for good."""
    held = with_store(store, lambda it: it.erase_user(user))
    for info in held.sessions:
        forget_lines(info.id)
    note(f"erased {len(held.sessions)} sessions and {sum(map(len, held.state.values()))} state keys")
