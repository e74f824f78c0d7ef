"""The whole contract for a package that extends kernel-app. The built-ins use it too."""

from typing import Any, Protocol

import pluggy

hookspec = pluggy.HookspecMarker("kernel_app")
hookimpl = pluggy.HookimplMarker("kernel_app")
"""Marks a function of a package as a hook, such as `register_plugins`."""


class Register(Protocol):
    """What a hook is given: `register(factory, name=None, default=False)` offers a class or function by name."""

    def __call__(self, factory: Any, name: str | None = None, *, default: bool = False) -> None:
        """Offer a class or function under `name`, by default its own. `"module:name"` puts off the import.

        It is called on first use, with the team file's settings validated against its signature. `Path` settings
        start at the team file, and a parameter called `base_dir` is given that file's folder.
        The first `default` model or embedder is used where a team names none. Built-ins come first.
        """


@hookspec
def register_plugins(register: Register) -> None:
    """Classes of `@kernel_function` methods, for an agent's `plugins`."""


@hookspec
def register_plugin_types(register: Register) -> None:
    """Sources of functions, such as `mcp`, for `type` under the file's `plugins`."""


@hookspec
def register_models(register: Register) -> None:
    """Chat services, for `type` under `models`, and for `--model TYPE:NAME`."""


@hookspec
def register_embedders(register: Register) -> None:
    """Classes with `async embed(texts)`, which gives a row of numbers for each text."""


@hookspec
def register_selections(register: Register) -> None:
    """Strategies for `selection.type`."""


@hookspec
def register_terminations(register: Register) -> None:
    """Strategies for `termination.type`."""


@hookspec
def register_reducers(register: Register) -> None:
    """History reducers for `reducer.type`."""


@hookspec
def register_agents(register: Register) -> None:
    """Agent classes for an agent's `type`."""


@hookspec
def register_filters(register: Register) -> None:
    """Classes for the file's `filters`, with a method named for each kind of call that they go around."""


@hookspec
def register_commands(register: Register) -> None:
    """Functions that become `kernel-app NAME`, with their parameters as options."""
