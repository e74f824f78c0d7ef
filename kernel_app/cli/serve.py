"""`kernel-app serve` and `kernel-app mcp`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from kernel_app.cli import options
from kernel_app.cli.driver import announce_model, event_loop
from kernel_app.errors import ConfigError, needs_extra
from kernel_app.serve.limits import ServerLimits

_DEFAULT = ServerLimits()


def serve(
    teams: Annotated[list[str], typer.Argument(metavar="TEAM...", help="Team files, or names of bundled samples.")],
    host: Annotated[str, typer.Option(help="Any address but loopback needs tokens.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, help="Processes that share the port and the store.")] = 1,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    store: options.Store = None,
    state: options.State = None,
    token_file: Annotated[Path | None, typer.Option(help="Bearer tokens, one a line; or KERNEL_APP_TOKENS.")] = None,
    approver_token_file: Annotated[
        Path | None, typer.Option(help="Tokens that alone approve calls, one a line; or KERNEL_APP_APPROVER_TOKENS.")
    ] = None,
    allow_host: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Answer to this host name.")] = None,
    allow_origin: Annotated[list[str] | None, typer.Option(metavar="URL", help="Let that site's pages call.")] = None,
    max_runs: Annotated[int, typer.Option(min=1, help="Runs in progress at once.")] = _DEFAULT.runs,
    max_messages: Annotated[int, typer.Option(min=1, help="Messages in one completion.")] = _DEFAULT.messages,
    max_body_bytes: Annotated[int, typer.Option(min=1, help="The size of one request.")] = _DEFAULT.body_bytes,
) -> None:
    """Serve teams: a web page, an OpenAI-compatible endpoint and a sessions API."""
    with needs_extra("serve", "serving"):
        from kernel_app.serve.listener import listen
    from kernel_app.cli.server import Server

    server = Server(
        teams,
        model,
        base_url,
        store,
        options.state_of(state),
        _tokens(token_file, "KERNEL_APP_TOKENS"),
        _tokens(approver_token_file, "KERNEL_APP_APPROVER_TOKENS"),
        allow_host or (),
        allow_origin or (),
        ServerLimits(max_body_bytes, max_messages, max_runs),
    )
    with listen(host, port, protected=server.tokens is not None) as (socket, url):
        server.run(socket, url, workers)


def mcp(
    team: options.Team,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    store: options.Store = None,
    state: options.State = None,
) -> None:
    """Offer a team as a tool to an MCP client, over standard input and output."""
    from kernel_app.cli.driver import repeated_flags
    from kernel_app.serve.mcp.tool import TeamTool
    from kernel_app.store.sql import SqlStore
    from kernel_app.teamfile.loader import load_team

    initial = options.state_of(state)
    loaded, sessions = load_team(team, model, base_url, inputs=initial), SqlStore(store)
    loaded.state = {**loaded.state, **initial}
    loaded.require(loaded.state)
    announce_model(loaded)
    with event_loop(loaded, sessions) as runner:
        runner.run(loaded.prepare())
        runner.run(TeamTool(loaded, sessions, repeated_flags(model, base_url, store)).serve_stdio())


def _tokens(file: Path | None, variable: str) -> list[str] | None:
    """No flag takes a token itself, since other users can read a command line."""
    if file is None:
        return os.environ.get(variable, "").replace(",", " ").split() or None
    try:
        lines = [line.strip() for line in file.read_text("utf-8-sig", "replace").splitlines()]
    except OSError as error:
        raise ConfigError(f"cannot read the tokens in {file}: {error.strerror}") from error
    return [line for line in lines if line and not line.startswith("#")]
