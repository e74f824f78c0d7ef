"""The `kernel-app` command. Its modules import Semantic Kernel only inside the commands that need it."""

import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Annotated, Any

import typer

from kernel_app.cli import background, call, check, eval, plugins, run, scaffold, serve, sessions, users
from kernel_app.cli.quick_start import defer_what_can_wait
from kernel_app.cli.terminal import complain, set_up_logging
from kernel_app.concurrency import wait_for_functions
from kernel_app.errors import ConfigError, KernelAppError
from kernel_app.tracing.export import export_traces

_COMMANDS: dict[str, Callable[..., Any] | typer.Typer] = {
    "run": run.run,
    "check": check.check,
    "call": call.call,
    "eval": eval.evaluate,
    "new": scaffold.new,
    "plugins": plugins.app,
    "sessions": sessions.app,
    "users": users.app,
    "worker": background.worker,
    "serve": serve.serve,
    "mcp": serve.mcp,
}
_UsageError: Any = typer.BadParameter.__base__  # Click's, which newer versions of Typer keep a private copy of.


def main() -> None:
    """Exit codes: 0 ended, 1 failed or over budget, 2 bad usage or file, 3 waiting for a person."""
    defer_what_can_wait()
    sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    try:
        app = _app(next((word for word in sys.argv[1:] if not word.startswith("-")), None))
        sys.exit(app(standalone_mode=False, obj=_COMMANDS) or 0)
    except _UsageError as error:
        if message := error.format_message():  # With no arguments there is none, and the help has been shown.
            complain(f"{message.rstrip('.')}. See --help.")
        sys.exit(2)
    except typer.Abort:
        sys.exit(130)
    except KernelAppError as error:
        logging.getLogger("kernel_app").debug("the cause", exc_info=error)
        complain(error)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python would complain again as it exits.
        sys.exit(1)
    finally:
        try:
            wait_for_functions()
        except KeyboardInterrupt:
            sys.stdout.flush()
            os._exit(130)


def _app(wanted: str | None) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    # What a command returns is dropped, so that it is not taken for an exit code.
    app.callback(context_settings={"help_option_names": ["-h", "--help"]}, result_callback=lambda *_, **__: None)(
        _options
    )
    commands = dict(_COMMANDS)
    if wanted is None and "--version" not in sys.argv:
        commands |= _of_packages()
    elif wanted and wanted not in commands:
        from kernel_app.registry.registry import Registry

        registry = Registry()
        if wanted not in registry.names("command"):
            raise ConfigError(registry.missing("command", wanted, commands))
        commands[wanted] = registry.find("command", wanted)
    for name, command in commands.items():
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def _of_packages() -> dict[str, Any]:
    """For the help. A command that cannot be loaded is left out, and `plugins list` says why."""
    from kernel_app.registry.registry import Registry

    registry, found = Registry(), {}
    for name in registry.names("command"):
        with suppress(KernelAppError):
            if name not in _COMMANDS:
                found[name] = registry.find("command", name)
    return found


def _show_version(asked: bool) -> None:
    if asked:
        print(f"kernel-app {version('kernel-app')}")
        raise typer.Exit


def _options(
    debug: Annotated[bool, typer.Option("--debug", help="Log the tracebacks behind errors.")] = False,
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Teams of AI agents, on Semantic Kernel. Try: kernel-app run office"""
    set_up_logging(debug=debug)
    export_traces()
