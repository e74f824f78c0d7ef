"""A team's model calls, kept in a file so that a test needs a model only once."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, get_args

from kernel_app.errors import ConfigError, unknown
from kernel_app.testing.tape import Tape

if TYPE_CHECKING:
    from kernel_app.agents.agent import Agent
    from kernel_app.kernel import Kernel
    from kernel_app.team.team import Team

T = TypeVar("T", bound="Team | Agent | Kernel")
Mode = Literal["missing", "all", "none"]


class Recording:
    """Records to `path` if that is missing, and otherwise answers from it. Use it with `with`.

    `record="all"` records afresh, and `"none"` never calls a model. Nothing is written if the block fails, or
    if a model could not answer. A request that the model refused is recorded with its refusal.
    """

    def __init__(self, path: str | Path, record: Mode = "missing") -> None:
        if record not in get_args(Mode):
            raise ConfigError(unknown("mode of recording", str(record), get_args(Mode)))
        self.path = Path(path)
        if record == "none" and not self.path.exists():
            raise ConfigError(f"{self.path}: there is no such recording, and recording is turned off")
        self.replaying = record != "all" and self.path.exists()
        self._tape = Tape(self.path, replaying=self.replaying)
        self._attached: list[tuple[Kernel, Any]] = []

    def attach(self, target: T) -> T:
        """Take over the model calls of a team, of an agent and all below it, or of a kernel. Returns the target."""
        from kernel_app.kernel import Kernel
        from kernel_app.testing.taped_service import taping_filter

        kernel = getattr(target, "kernel", target)
        if not isinstance(kernel, Kernel):
            raise ConfigError("a stock Semantic Kernel kernel cannot be recorded: attach Team(agent), and run that")
        if all(kernel is not other for other, _ in self._attached):
            kernel.add_filter("model_call", taping := taping_filter(self._tape))
            self._attached.append((kernel, taping))
        return target

    def load_team(self, team: str | Path, model: str | None = None, base_url: str | None = None, **more: Any) -> Team:
        """`load_team` and `attach`. On replay the file's models are not built, so their `${KEY}`s need not be set."""
        from kernel_app.kernel import Kernel
        from kernel_app.sk.service import chat_services
        from kernel_app.teamfile import samples
        from kernel_app.teamfile.loader import load_team
        from kernel_app.testing.taped_service import TapedService, described

        if not self.replaying:
            loaded = load_team(team, model, base_url, **more)
            self._tape.models |= {id: described(it) for id, it in chat_services(loaded.kernel).items()}
            return self.attach(loaded)
        kernel = more.pop("kernel", None) or Kernel()
        for id, fields in self._tape.models.items():
            kernel.add_service(TapedService(service_id=id, tape=self._tape, **fields), overwrite=True)
        loaded = load_team(team, kernel=kernel, **more)
        self._tape.of_sample = loaded.source in samples.names()
        return self.attach(loaded)

    def ignore(self, *patterns: str) -> None:
        """Blank out what these regular expressions match in requests, such as today's date."""
        self._tape.ignore(patterns)

    def close(self, *, failed: bool = False) -> None:
        """Write the file or, on replay, raise `ReplayError` unless the calls were those recorded."""
        for kernel, taping in self._attached:
            kernel.model_call_filters.remove(taping)
        self._attached.clear()
        if not failed:
            self._tape.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *rest: object) -> None:
        self.close(failed=failure is not None)
