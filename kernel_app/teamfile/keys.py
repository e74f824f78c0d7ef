"""Mistakes in an agent's keys, put in the words of the file and not of the classes behind it."""

import inspect
from typing import Any

from kernel_app.agents.agent import Agent
from kernel_app.errors import ConfigError, SettingError, refuse_unknown, unknown
from kernel_app.registry.factories import keys_of
from kernel_app.registry.registry import Registry
from kernel_app.run.retry import Retry
from kernel_app.teamfile.spec import AgentSpec

FIELDS = {"members": "sub_agents", "selection": "selection_strategy", "termination": "termination_strategy"}
"""The keys that an agent's class has under a longer name."""


def check_keys(spec: AgentSpec, factory: type[Agent], registry: Registry) -> None:
    """So that a misspelt key is matched against the file's keys, and not against the fields that only Python sets."""
    if factory.model_config.get("extra") != "forbid":
        return
    for key in spec.given():
        if _takes(factory, key):
            continue
        built_ins = [it for it in registry.entries if it.kind == "agent" and it.built_in]
        if types := " or ".join(f'"type: {it.name}"' for it in built_ins if _takes(it.load(), key)):
            raise SettingError(f'no setting "{key}" for a {spec.type} agent. It goes with {types}.', [key])
        known = [it for it in (*AgentSpec.model_fields, "as") if _takes(factory, it)]
        if factory.traits.speaks:
            known.remove("members")
        raise SettingError(unknown("setting", key, [*known, *_added_fields(factory)]), [key])


def _takes(factory: type[Agent], key: str) -> bool:
    return key == "type" or not {key, FIELDS.get(key)}.isdisjoint(keys_of(factory))


def _added_fields(factory: type[Agent]) -> list[str]:
    """Those of a package's own classes, as against the core's."""
    core = next(it for it in factory.__mro__ if it.__module__.startswith("kernel_app.") and issubclass(it, Agent))
    return [name for name in factory.model_fields if name not in core.model_fields]


def as_retry(given: Any) -> Any:
    given = int(given) if isinstance(given, str) and given.isdecimal() else given
    if not isinstance(given, int | dict) or isinstance(given, bool):
        raise ConfigError("retry is a number, or {times: 2, backoff: 0.5}")
    if isinstance(given, int):
        return given
    refuse_unknown("key", given, Retry.model_fields)
    return Retry.model_validate(given)


def as_instructions(function: Any) -> Any:
    try:
        inspect.signature(function).bind("run")
    except (TypeError, ValueError):
        raise ConfigError("instructions_from names a function that takes the run alone, as in def name(run)") from None
    return function
