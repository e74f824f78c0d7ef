"""`kernel-app run`."""

import sys
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from kernel_app.cli import options
from kernel_app.cli.background import QUEUE, Detach, Detached, Queue, Temporal
from kernel_app.cli.driver import DISMISS, Driver, announce_model, open_session, repeated_flags
from kernel_app.cli.files import Attach, attached
from kernel_app.cli.terminal import complain, note
from kernel_app.cli.typed_lines import typed_lines
from kernel_app.errors import ConfigError, KernelAppError
from kernel_app.files import File
from kernel_app.inert import inert

if TYPE_CHECKING:
    from kernel_app.session.session import Session


def run(
    team: options.Team,
    messages: Annotated[list[str] | None, typer.Argument(metavar="[MESSAGE]...", help="One turn each.")] = None,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Go on with this session, or start it.")] = None,
    store: options.Store = None,
    state: options.State = None,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Whose session it is, for user: state.")] = None,
    attach: Attach = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
    detach: Detach = False,
    temporal: Temporal = None,
    queue: Queue = QUEUE,
) -> None:
    """Talk to a team. With no message: a chat on a terminal, or else standard input as one message.

    Attached files go with the first message.
    """
    chat = not messages and sys.stdin.isatty()
    if detach and (chat or len(messages or ()) > 1):
        raise ConfigError("--detach takes one message")
    files = attached(attach)
    with open_session(session, team, model, base_url, store, options.state_of(state), user=user) as (runner, talk):
        if detach:
            (message,) = messages or [_piped()]
            runner.run(Detached(talk, temporal, queue, json).submit(message, files=files))
            return
        announce_model(talk.team)
        driver = Driver(runner, talk, json=json, quiet=quiet, flags=repeated_flags(model, base_url, store), chat=chat)
        if chat:
            _chat(driver, talk, files)
            return
        for number, message in enumerate(messages or [_piped()], 1):
            if len(messages or ()) > 1 and not (json or quiet):
                print(f"You: {inert(message)}", flush=True)
            if code := driver.play(
                partial(talk.run, message, files=files if number == 1 else ()), more=number < len(messages or ())
            ):
                raise typer.Exit(code)


def _chat(driver: Driver, session: "Session", files: list[File]) -> None:
    note(f"session {session.id}. Ctrl-C stops a reply, and Ctrl-D leaves.")
    driver.show_waiting()

    def is_choice(line: str) -> bool:
        return any(line == choice.casefold() for question in session.questions[:1] for choice in question.choices)

    # A team's guardrail must see a text before it is stored anywhere.
    for message in typed_lines(session.id, save=session.team.on_input is None, is_choice=is_choice):
        try:
            if message == DISMISS:
                driver.dismiss()
            else:
                sent, files = files, []
                driver.play(partial(session.run, message, files=sent))
        except KernelAppError as error:
            complain(error)


def _piped() -> str:
    return sys.stdin.buffer.read().decode("utf-8-sig", "replace").strip()
