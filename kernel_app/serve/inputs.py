"""What a remote caller may send with a message, by whichever protocol. It needs no `serve` extra, as MCP does not."""

from collections.abc import Mapping
from typing import Any

from kernel_app.errors import ConfigError, unknown
from kernel_app.log.state import APP
from kernel_app.team.team import Team


def examples_for(team: Team) -> list[str]:
    return [example for agent in team.agents.values() for example in agent.examples[:2]]


def inputs_of(team: Team) -> list[str]:
    """Other keys are closed to callers, since instructions and loop conditions trust them. `app:` is everyone's."""
    needed = [read.key for read in team.data_flow.unmet(team.state) if not read.key.startswith(APP)]
    return list(dict.fromkeys([*team.inputs, *needed]))


def checked_state(team: Team, given: object) -> Mapping[str, Any]:
    if not isinstance(given := {} if given is None else given, Mapping):
        raise ConfigError("state must be an object, with values for the team's inputs", code="invalid_state")
    for key in given:
        if key not in (inputs := inputs_of(team)):
            raise ConfigError(f"The team has {unknown('input', key[:100], inputs)}", code="invalid_state")
    return given
