"""Finding, before a run, a state key that is read before anything can write it or is written by two branches."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from kernel_app.agents.agent import Agent
from kernel_app.agents.fan_out import conflict
from kernel_app.errors import ConfigError
from kernel_app.run.scope import Inherited

_ANYTHING = "*"


@dataclass(frozen=True, slots=True)
class EarlyRead:
    """A read that only the host's state can meet. `writer` is an agent that writes the key, but too late."""

    agent: str
    key: str
    writer: str | None
    near: str | None
    in_text: bool
    """It may be in instructions or a question, and is not a workflow's setting."""

    @property
    def error(self) -> ConfigError:
        cause = f'before "{self.writer}" writes it' if self.writer else "but nothing writes it"
        fix = f"Give it as initial state, make it optional with {{{self.key}?}}, or escape it as \\{{{self.key}}}."
        fix = fix if self.in_text else "Give it as initial state."
        fix = f'Did you mean "{self.near}"?' if self.near and not self.writer else fix
        return ConfigError(f'"{self.agent}" reads the state key "{self.key}" {cause}. {fix}', agent=self.agent)


class DataFlow:
    def __init__(self, root: Agent, inherited: Mapping[str, Inherited]) -> None:
        self._inherited = inherited
        self._writes: dict[str, dict[str, str]] = {}
        self._early: list[EarlyRead] = []
        self._visited: set[str] = set()
        self._all = self._written_by(root)
        self._visit(root, set())

    def unmet(self, known: Iterable[str]) -> list[EarlyRead]:
        given = set(known) if self._early else set()
        return [read for read in self._early if not _within(read.key, given)]

    def _written_by(self, agent: Agent) -> dict[str, str]:
        """Each key that may be written at or below the agent, and by whom."""
        if agent.name not in self._writes:
            keys = [_ANYTHING] * agent.writes_freely + [agent.output_key or ""] * bool(agent.output_key)
            below = {key: by for child in agent.children for key, by in self._written_by(child).items()}
            self._writes[agent.name] = below | dict.fromkeys(keys, agent.name)
        return self._writes[agent.name]

    def _visit(self, agent: Agent, before: set[str]) -> None:
        if agent.name in self._visited:
            return
        self._visited.add(agent.name)
        self._read(agent, agent.reads("\n\n".join(self._inherited[agent.name].instructions)), before)
        self._read(agent, agent.reads_at_end(), before | self._written_by(agent).keys())
        if agent.traits.at_once:
            self._refuse_conflicts(agent)
        known = before | {*agent.provides} | ({_ANYTHING} if agent.writes_freely else set())
        for child in agent.children:
            if agent.traits.in_order or agent.traits.at_once:
                self._visit(child, known)
                known = known if agent.traits.at_once else known | self._written_by(child).keys()
            else:  # Any of the others may have spoken first, if only in an earlier request.
                own = self._written_by(child)
                self._visit(child, known | {key for key, by in self._written_by(agent).items() if own.get(key) != by})

    def _read(self, agent: Agent, keys: Iterable[str], written: set[str]) -> None:
        for key in keys:
            if _ANYTHING not in written and not _within(key, written):
                writer = self._all.get(key) or self._all.get(key.split(".")[0])
                near = get_close_matches(key, self._all, n=1, cutoff=0.75)
                self._early.append(EarlyRead(agent.name, key, writer, near[0] if near else None, agent.traits.speaks))

    def _refuse_conflicts(self, parallel: Agent) -> None:
        writers: dict[str, Agent] = {}
        for branch in parallel.sub_agents:
            for key in self._written_by(branch).keys() - {_ANYTHING}:
                if (first := writers.setdefault(key, branch)) is not branch:
                    raise ConfigError(conflict(parallel, first, branch, key), agent=branch.name)


def _within(key: str, keys: set[str]) -> bool:
    return key in keys or key.split(".")[0] in keys
