"""Mistakes in an agent's keys, put in the words of the file and not of the classes behind it."""

import inspect
from collections.abc import Sequence
from typing import Any

from kernel_app.agents.agent import Agent
from kernel_app.errors import ConfigError, unknown
from kernel_app.registry.factories import SettingError, accepts
from kernel_app.run.retry import Retry
from kernel_app.teamfile.spec import AgentSpec
from kernel_app.tools.toolbox import ApprovalRule

_TESTS = ("equals", "at_least", "at_most")
_OWN_KEYS = {
    "chat": ("ask_user", "transfer_to", "approve", "instructions_from"),
    "loop": ("until", "exit_loop", "on_exhausted"),
    "map": ("over", "as", "member"),
    "switch": ("cases", "otherwise"),
    "human": ("question", "choices"),
}
"""Keys that only one built-in type has."""
_TYPE_WITH = {key: kind for kind, keys in _OWN_KEYS.items() for key in keys}


def check_keys(spec: AgentSpec, factory: type[Agent]) -> None:
    """So that a misspelt key is matched against the file's keys, and not the class's fields."""
    given, own = spec.given(), _OWN_KEYS.get(spec.type, ())
    built_in = spec.type in (*_OWN_KEYS, "sequential", "parallel", "group_chat")
    for key in given if built_in or factory.traits.transfers else ():
        if key in own or accepts(factory, key):
            continue
        if built_in and (kind := _TYPE_WITH.get(key)):
            raise SettingError(f'no setting "{key}" for a {spec.type} agent. It goes with "type: {kind}".', [key])
        if key not in AgentSpec.model_fields and (own or factory.traits.transfers):
            extra = ["plugins"] if factory.traits.transfers else ["members"] if spec.type == "loop" else []
            known = ["type", *extra, *(name for name in AgentSpec.model_fields if accepts(factory, name)), *own]
            raise SettingError(unknown("setting", key, dict.fromkeys(known)), [key])
    if built_in:
        _check_values(spec, given)


def _check_values(spec: AgentSpec, given: dict[str, Any]) -> None:
    for key in given.keys() & {"members", "sub_agents", "instructions"} if spec.type == "human" else ():
        raise SettingError(f'a human has a "question", and no "{key}"', [key])
    if not str(given.get("as", "item")).isidentifier():
        raise SettingError('as is the name of a state key, such as "topic": letters, digits and _', ["as"])
    _refuse_others(spec.until, ("state", *_TESTS), "until")
    for index, case in enumerate(spec.cases if isinstance(spec.cases, list) else ()):
        _refuse_others(case, ("state", *_TESTS, "to"), "cases", index)


def as_retry(given: Any) -> Any:
    given = int(given) if isinstance(given, str) and given.isdecimal() else given
    if not isinstance(given, int | dict) or isinstance(given, bool):
        raise ConfigError("retry is a number, or {times: 2, backoff: 0.5}")
    _refuse_others(given, list(Retry.model_fields))
    return Retry.model_validate(given) if isinstance(given, dict) else given


def as_rule(given: Any) -> Any:
    _refuse_others(given, ("function", "argument", *_TESTS))
    return ApprovalRule.model_validate(given) if isinstance(given, dict) else given


def as_instructions(function: Any) -> Any:
    try:
        inspect.signature(function).bind("run")
    except (TypeError, ValueError):
        raise ConfigError("instructions_from names a function that takes the run alone, as in def name(run)") from None
    return function


def _refuse_others(entries: Any, known: Sequence[str], *where: str | int) -> None:
    for key in entries if isinstance(entries, dict) else ():
        if key not in known and not (key == "key" and "state" in known):  # A condition's `state` has that name too.
            raise SettingError(unknown("key", str(key), known), [*where, key])
