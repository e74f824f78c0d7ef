"""Every error that kernel-app raises on purpose. Each message names the thing, the cause and the fix."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any


class KernelAppError(Exception):
    """The base of our errors. Tell them apart by class or `code`, never by their words.

    `agent` is the one at fault, if any is. When a run fails, `result` is the `RunResult` that it had come to.
    """

    code = "error"
    result: Any = None

    def __init__(self, message: str = "", *, code: str = "", agent: str = "") -> None:
        super().__init__(message)
        self.code, self.agent = code or self.code, agent


class ConfigError(KernelAppError, ValueError):
    """A team, a file, a setting or an input is wrong. Trying again will not help."""

    code = "config"
    place = ""
    """The `file:line` of the mistake, which leads the message."""

    def __str__(self) -> str:
        return f"{self.place}: {self.args[0]}" if self.place else super().__str__()


class SettingError(ConfigError):
    """A setting is wrong. `where` leads to it, so that a team file can give the line."""

    def __init__(self, message: str, where: Iterable[str | int] = ()) -> None:
        super().__init__(message)
        self.where = tuple(where)


class AgentError(KernelAppError):
    """An agent, a strategy or a filter failed. The original exception is the `__cause__`."""

    code = "agent_failed"


class ToolError(KernelAppError):
    """Raise this in a tool to tell the model what went wrong. The text of any other exception is kept from it."""

    code = "tool_failed"


class ModelError(KernelAppError):
    """A model call failed. `status` is the HTTP status, if there was one, and `reason` the cause without the address.

    `retry` asks the run to make the call again. A service sets it for a passing failure that it has not retried itself,
    such as one in mid-stream.
    """

    code = "model_failed"

    def __init__(
        self,
        message: str = "",
        status: int | None = None,
        *,
        code: str = "",
        agent: str = "",
        reason: str = "",
        retry: bool = False,
    ) -> None:
        super().__init__(message, code=code, agent=agent)
        self.status, self.reason, self.retry = status, reason or message, retry


class ModelAuthError(ModelError):
    """The server refused the key. The code is `no_key` if there was none to send."""

    code = "key_refused"


class ModelRateLimitError(ModelError):
    """The server still said "too many requests" after the retries."""

    code = "rate_limited"


class ModelConnectionError(ModelError):
    """The server dropped the connection or, with the code `unreachable`, could not be reached."""

    code = "connection_lost"


class ModelContextError(ModelError):
    """The request does not fit the model's context. `limit` is its size in tokens, if the server said."""

    code = "context_length"
    limit: int | None = None


class StoreError(KernelAppError):
    """The session store could not be read or written."""

    code = "store_failed"


class SessionChangedError(StoreError):
    """A write was refused, because someone else made, added to or deleted the session first."""

    code = "session_changed"


class SessionBusyError(KernelAppError):
    """Another process is running this session."""

    code = "session_busy"


class ResumeError(ConfigError):
    """There is nothing to resume or approve, or the log no longer fits the team."""

    code = "cannot_resume"


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Word the complaint about a name that does not exist, with the nearest one that does."""
    names = {candidate.casefold(): candidate for candidate in known}
    if near := get_close_matches(name.casefold(), names, n=1):
        return f'no {kind} "{name}". Did you mean "{names[near[0]]}"?'
    choices = f" Choose from: {', '.join(list(names.values())[:30])}." if names else ""
    return f'no {kind} "{name}".{choices}'


def refuse_unknown(kind: str, given: Iterable[str], known: Collection[str]) -> None:
    """Raise `SettingError` for the first of the `given` keys that is not `known`."""
    for name in given:
        if name not in known:
            raise SettingError(unknown(kind, str(name), known), [name])


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Turn a failed import inside the block into one line that gives the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f'{feature} needs the "{extra}" extra (no module {error.name}): pip install "kernel-app[{extra}]"',
            code="missing_extra",
        ) from error
