"""Every error that kernel-app raises on purpose. Each message names the thing, the cause and the fix."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kernel_app.runs.result import RunResult


class KernelAppError(Exception):
    """The base of our errors. When a run fails, `result` holds what it had produced by then."""

    result: RunResult | None = None


class ConfigError(KernelAppError, ValueError):
    """A team, a file, a setting or an input is wrong. Trying again will not help."""


class AgentConfigError(ConfigError):
    """A mistake in how one agent is set up. A team file uses `agent` to give the line."""

    def __init__(self, agent: str, message: str) -> None:
        super().__init__(message)
        self.agent = agent


class AgentError(KernelAppError):
    """An agent, a strategy or a filter failed. The original exception is the `__cause__`."""


class ToolError(KernelAppError):
    """Raise this in a tool to tell the model what went wrong. The text of any other exception is kept from it."""


class ModelError(KernelAppError):
    """A model call failed. `status` is the HTTP status, if there was one."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class ModelAuthError(ModelError):
    """The server refused the key."""


class ModelRateLimitError(ModelError):
    """The server still said "too many requests" after the retries."""


class ModelConnectionError(ModelError):
    """The server could not be reached, or dropped the connection."""


class StoreError(KernelAppError):
    """The session store could not be read or written."""


class SessionChangedError(StoreError):
    """A write was refused, because someone else made, added to or deleted the session first."""


class SessionBusyError(KernelAppError):
    """Another process is running this session."""


class ResumeError(ConfigError):
    """There is nothing to resume or approve, or the log no longer fits the team."""


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Word the complaint about a name that does not exist, with the nearest one that does."""
    names = {candidate.casefold(): candidate for candidate in known}
    if near := get_close_matches(name.casefold(), names, n=1):
        return f'no {kind} "{name}". Did you mean "{names[near[0]]}"?'
    choices = f" Choose from: {', '.join(list(names.values())[:30])}." if names else ""
    return f'no {kind} "{name}".{choices}'


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Turn a failed import inside the block into one line that gives the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f'{feature} needs the "{extra}" extra (no module {error.name}): pip install "kernel-app[{extra}]"'
        ) from error
