"""What one run may spend."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

from kernel_app.errors import ConfigError
from kernel_app.events import Reason, Usage


@dataclass(frozen=True, slots=True)
class Limits:
    """The most that one run may use, over the whole tree of agents and their strategies. `cost` is in US dollars."""

    model_calls: int = 500
    tokens: int = 2_000_000
    seconds: float = 1800
    cost: float | None = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not ((isinstance(value, int | float) and value >= 0) or (name, value) == ("cost", None)):
                raise ConfigError(f"the limit of {name} must be a number, not {value!r}. For no limit, give math.inf.")


class Stop(BaseException):
    """Ends the run without failing it. Not an `Exception`, so that a tool's or agent's `except` lets it pass."""

    def __init__(self, reason: Reason, detail: str) -> None:
        self.reason, self.detail = reason, detail


class Meter:
    """Counts a model call as it starts, so that parallel branches cannot pass the limit together."""

    def __init__(self, limits: Limits, spent: Iterable[Usage]) -> None:
        self._limits = limits
        self._calls, self._tokens, self._cost = 0, 0, 0.0
        for usage in spent:
            self._calls += usage.model_calls
            self.add(usage.input_tokens + usage.output_tokens, usage.cost or 0)

    def add(self, tokens: int, cost: float) -> None:
        self._tokens += tokens
        self._cost += cost

    def reached(self, calls: int) -> str | None:
        """The limit that leaves no room for that many more calls, if one does."""
        limits = self._limits
        if limits.cost is not None and self._cost >= limits.cost:
            return "cost"
        if self._tokens >= limits.tokens:
            return "tokens"
        return "model_calls" if self._calls + calls > limits.model_calls else None

    def start_call(self) -> None:
        if name := self.reached(1):
            raise Stop("budget", f"the run reached its limit of {name}: {getattr(self._limits, name)}")
        self._calls += 1


class Clock:
    """Interrupts the run when its time is up, or when it is cancelled."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._timeout = asyncio.timeout(seconds)
        self._pauses, self._left = 0, 0.0
        self._cancelled = self._running = False

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        self._running = True
        if self._cancelled:
            self.cancel()

    async def __aexit__(self, kind: type[BaseException] | None, error: BaseException | None, trace: None) -> None:
        self._running = False
        try:
            await self._timeout.__aexit__(kind, error, trace)
        except TimeoutError:
            if self._cancelled:
                raise Stop("cancelled", "") from None
            raise Stop("budget", f"the run reached its limit of seconds: {self._seconds:g}") from None

    def cancel(self) -> None:
        self._set(0)
        self._cancelled = True

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Do not count this time, which goes to one-off work such as a download."""
        now = asyncio.get_running_loop().time
        self._pauses += 1
        if self._pauses == 1 and not self._cancelled:
            self._left = (self._timeout.when() or 0) - now()
            self._set(None)
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses and not self._cancelled:
                self._set(now() + self._left)

    def _set(self, when: float | None) -> None:
        if self._running and not self._timeout.expired():
            self._timeout.reschedule(when)
