"""`kernel-app run`."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Annotated

import typer

from kernel_app.cli import options
from kernel_app.cli.driver import Driver, announce_model, event_loop, repeated_flags
from kernel_app.cli.terminal import complain, inert, note
from kernel_app.errors import KernelAppError


def run(
    team: options.Team,
    messages: Annotated[list[str] | None, typer.Argument(metavar="[MESSAGE]...", help="One turn each.")] = None,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Go on with this session, or start it.")] = None,
    store: options.Store = None,
    state: options.State = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Talk to a team. With no message: a chat on a terminal, or else standard input as one message."""
    from kernel_app.store.sql import SqlStore
    from kernel_app.teamfile.loader import load_team

    initial = options.state_of(state)
    loaded, sessions = load_team(team, model, base_url, inputs=initial), SqlStore(store)
    announce_model(loaded)
    with event_loop(loaded, sessions) as runner:
        talk = loaded.session(session, store=sessions, state=initial)
        driver = Driver(runner, talk, json=json, quiet=quiet, flags=repeated_flags(model, base_url, store))
        if not messages and sys.stdin.isatty():
            note(f"session {talk.id}. Ctrl-C stops a reply, and Ctrl-D leaves.")
            for message in _typed_lines():
                try:
                    driver.play(partial(talk.run, message))
                except KernelAppError as error:
                    complain(error)
            return
        for message in messages or [sys.stdin.buffer.read().decode("utf-8-sig", "replace").strip()]:
            if len(messages or ()) > 1 and not (json or quiet):
                print(f"You: {inert(message)}", flush=True)
            if code := driver.play(partial(talk.run, message)):
                raise typer.Exit(code)


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401  (gives `input` history, and editing that knows wide characters)
    while True:
        try:
            line = input("\nYou: ").strip()
        except KeyboardInterrupt:
            continue
        except EOFError:
            print()
            return
        if line in ("exit", "quit"):
            return
        if line:
            yield line
