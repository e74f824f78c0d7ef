"""Strategies written for Semantic Kernel, run as they are."""

import copy
from collections import deque
from collections.abc import Awaitable, Iterator, Set
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel
from semantic_kernel.agents.strategies import (
    KernelFunctionSelectionStrategy,
    KernelFunctionTerminationStrategy,
    SelectionStrategy,
    TerminationStrategy,
)
from semantic_kernel.contents import ChatHistoryReducer, ChatHistorySummarizationReducer, ChatMessageContent

from kernel_app import events as ev
from kernel_app.agents.agent import AnyAgent
from kernel_app.agents.strategy import Choice, Floor, Selection, Termination, Verdict, current_floor
from kernel_app.errors import AgentError, ConfigError
from kernel_app.messages import Message
from kernel_app.run.run import Run
from kernel_app.sk.contents import to_content
from kernel_app.sk.service import chat_services
from kernel_app.sk.tool_kernel import in_run, without_approvals
from kernel_app.values import as_text, digest, jsonable

T = TypeVar("T")

_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}


def as_selection(given: Any) -> Selection:
    """Ours as it is. A Semantic Kernel strategy, or one of ours with `select_agent` overridden, behind our protocol."""
    if _is_ours(given, Selection, "next", "select_agent"):
        return given  # type: ignore[no-any-return]
    if not isinstance(given, SelectionStrategy):
        raise ConfigError(f"{type(given).__name__} is not a selection strategy")
    return _SkSelection(strategy=given, initial_agent=given.initial_agent)


def as_termination(given: Any) -> Termination:
    """Ours as it is, or a Semantic Kernel strategy behind our protocol."""
    if _is_ours(given, Termination, "should_terminate", "should_agent_terminate"):
        return given  # type: ignore[no-any-return]
    if not isinstance(given, TerminationStrategy) and not hasattr(given, "should_terminate_async"):
        raise ConfigError(f"{type(given).__name__} is not a termination strategy")
    shared = {name: getattr(given, name) for name in ("maximum_iterations", "automatic_reset") if hasattr(given, name)}
    return _SkTermination(strategy=given, **shared)


class _SkSelection(Selection):
    strategy: Any

    async def choose(self, floor: Floor) -> Choice:
        strategy = _for_session(self.strategy, floor)
        strategy.has_selected = bool(floor.turns or self.initial_agent or strategy.has_selected)
        agents = [member.origin or member for member in floor.members]
        chosen = await _with_floor(floor, strategy.next(agents, _history(floor)))
        _log_position(self.strategy, strategy, floor.run)
        if chosen is None:
            raise AgentError(f"{type(strategy).__name__} chose no agent")
        return Choice(floor.member(chosen), type(strategy).__name__, "its own rule")


class _SkTermination(Termination):
    strategy: Any

    async def judge(self, floor: Floor) -> Verdict:
        strategy, agent = _for_session(self.strategy, floor), floor.turns[-1].agent
        ask = getattr(strategy, "should_terminate", None) or strategy.should_terminate_async
        done = await _with_floor(floor, ask(agent.origin or agent, _history(floor)))
        _log_position(self.strategy, strategy, floor.run)
        return Verdict(bool(done), type(strategy).__name__, "its own rule")


def _is_ours(given: Any, base: type, *sk_methods: str) -> bool:
    return isinstance(given, base) and all(getattr(type(given), it) is getattr(base, it) for it in sk_methods)


def _history(floor: Floor) -> list[ChatMessageContent]:
    """Semantic Kernel's strategies take the last message for the last turn's, so a silent turn gets an empty one."""
    silent = [Message("assistant", "", floor.last.agent.name)] if floor.last and not floor.last.text else []
    return [to_content(message) for message in (*floor.history, *silent)]


async def _with_floor(floor: Floor, call: Awaitable[T]) -> T:
    token = current_floor.set(floor)
    try:
        return await call
    finally:
        current_floor.reset(token)


def _for_session(strategy: Any, floor: Floor) -> Any:
    """The session's own copy, which in a reopened session starts where the log says that it had come to."""
    run, copies = floor.run, floor.run.place.scope.copies
    if copies is None:
        return strategy
    if (key := (id(strategy), run.agent.name)) not in copies:
        own = _own_copy(strategy)
        logged = run.transcript.latest(ev.StrategyChanged, _name_in_log(strategy, run))
        for name, holder, field in _fields(own):
            if logged and name in logged.fields:
                holder[field] = _decoded(logged.fields[name], floor, like=holder[field])
        copies[key] = own
    return copies[key]


def _log_position(original: Any, own: Any, run: Run) -> None:
    before = _position(original)
    changed = {name: value for name, value in _position(own).items() if (name, value) not in before.items()}
    logged = run.transcript.latest(ev.StrategyChanged, name := _name_in_log(original, run))
    if changed != (logged.fields if logged else {}):
        run.place.signal(ev.StrategyChanged(name, changed))


def _name_in_log(strategy: Any, run: Run) -> str:
    return f"{run.agent.name} {type(strategy).__name__} {digest(as_text(_position(strategy)))}"


def _position(strategy: Any) -> dict[str, Any]:
    """The fields that a log can hold."""
    position = {}
    for name, holder, field in _fields(strategy):
        with suppress(TypeError):
            position[name] = _encoded(holder[field], outermost=True)
    return position


def _fields(strategy: Any, prefix: str = "") -> Iterator[tuple[str, dict[str, Any], str]]:
    """The name, holder and key of each field, also in the strategies that it is made of."""
    for holder in (vars(strategy), getattr(strategy, "__pydantic_private__", None) or {}):
        for field, value in holder.items():
            yield prefix + field, holder, field
            for index, item in enumerate(value if isinstance(value, list) else [value]):
                if isinstance(item, SelectionStrategy | TerminationStrategy):
                    yield from _fields(item, f"{prefix}{field}.{index}.")


def _encoded(value: Any, outermost: bool = False) -> Any:
    """As JSON: a scalar as it is, and anything else under the name of its kind. Raises `TypeError` if it has none."""
    if value is None or type(value) in (bool, int, str):
        return jsonable(value)
    if type(value) is float:
        return {"float": repr(value)}
    if isinstance(value, AnyAgent):
        return {"agent": value.name}
    if type(value) is dict or (outermost and isinstance(value, dict)):
        return {"dict": [_encoded(item) for item in value.items()]}
    if type(value) in _COLLECTIONS.values():
        items = [_encoded(item) for item in value]
        return {type(value).__name__: sorted(items, key=repr) if isinstance(value, Set) else items}
    raise TypeError(type(value))


def _decoded(data: Any, floor: Floor, like: Any = None) -> Any:
    """`like` is the field's first value, from which a `Counter` gets its class and a `deque` its length."""
    if not isinstance(data, dict):
        return data
    [(kind, held)] = data.items()
    if kind == "float":
        return float(held)
    if kind == "agent":
        return (member := floor.member(held)).origin or member
    items = [_decoded(item, floor) for item in held]
    if kind == "dict":
        mapping = copy.copy(like) if isinstance(like, dict) else {}
        mapping.clear()
        mapping.update(dict(items))
        return mapping
    return deque(items, getattr(like, "maxlen", None)) if kind == "deque" else _COLLECTIONS[kind](items)


def _own_copy(value: Any) -> Any:
    """Strategies, reducers and containers are copied all the way down. Agents, kernels and clients are shared."""
    if isinstance(value, list):
        return [_own_copy(item) for item in value]
    twin: Any = copy.copy(value) if isinstance(value, dict | set | deque) else value
    if isinstance(value, dict):
        for key, item in value.items():
            twin[key] = _own_copy(item)
    elif isinstance(value, SelectionStrategy | TerminationStrategy | ChatHistoryReducer) or (
        isinstance(value, BaseModel) and hasattr(value, "should_terminate_async")
    ):
        twin = value.model_copy()
        for fields in (twin.__dict__, twin.__pydantic_private__ or {}):
            fields.update(_own_copy(fields))
        _ask_through_run(twin)
    return twin


def _ask_through_run(own: Any) -> None:
    """Have one of Semantic Kernel's prompted strategies, or its reducer, make its model calls as the run's."""

    def run() -> Run:
        return current_floor.get().run

    if isinstance(own, ChatHistorySummarizationReducer):
        own.service = in_run(own.service, run, "summary")
    elif isinstance(own, KernelFunctionSelectionStrategy | KernelFunctionTerminationStrategy):
        purpose = "selection" if isinstance(own, SelectionStrategy) else "termination"
        services = {id: in_run(it, run, purpose) for id, it in chat_services(own.kernel).items()}
        own.kernel = without_approvals(own.kernel).model_copy(update={"services": {**own.kernel.services, **services}})
