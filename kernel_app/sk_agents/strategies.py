"""Strategies and reducers written for Semantic Kernel, run as they are."""

import copy
from collections.abc import Awaitable, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel
from semantic_kernel.agents.strategies import SelectionStrategy, TerminationStrategy
from semantic_kernel.contents import ChatHistoryReducer, ChatMessageContent

from kernel_app.agents.strategy import Choice, Floor, Reducer, Selection, Termination, Verdict, current_floor
from kernel_app.errors import AgentError, ConfigError
from kernel_app.messages import Message
from kernel_app.run.run import Run
from kernel_app.sk.contents import from_contents, to_content

T = TypeVar("T")


def as_selection(given: Any) -> Selection:
    """Ours as it is. A stock strategy, or one of ours with `select_agent` overridden, behind our protocol."""
    if _is_ours(given, Selection, "next", "select_agent"):
        return given  # type: ignore[no-any-return]
    if not isinstance(given, SelectionStrategy):
        raise ConfigError(f"{type(given).__name__} is not a selection strategy")
    return _StockSelection(stock=given, initial_agent=given.initial_agent)


def as_termination(given: Any) -> Termination:
    """Ours as it is, or a stock strategy behind our protocol."""
    if _is_ours(given, Termination, "should_terminate", "should_agent_terminate"):
        return given  # type: ignore[no-any-return]
    if not isinstance(given, TerminationStrategy) and not hasattr(given, "should_terminate_async"):
        raise ConfigError(f"{type(given).__name__} is not a termination strategy")
    shared = {name: getattr(given, name) for name in ("maximum_iterations", "automatic_reset") if hasattr(given, name)}
    return _StockTermination(stock=given, **shared)


def as_reducer(given: Any) -> Reducer:
    """Ours as it is, or a stock `ChatHistoryReducer` behind our protocol."""
    if isinstance(given, Reducer):
        return given
    if not isinstance(given, ChatHistoryReducer):
        raise ConfigError(f"{type(given).__name__} is not a history reducer")
    return _StockReducer(given)


class _StockSelection(Selection):
    stock: Any

    async def choose(self, floor: Floor) -> Choice:
        strategy = _for_session(self.stock, floor.run)
        strategy.has_selected = bool(floor.turns or self.initial_agent or strategy.has_selected)
        agents = [member.origin or member for member in floor.members]
        chosen = await _with_floor(floor, strategy.next(agents, _history(floor)))
        if chosen is None:
            raise AgentError(f"{type(strategy).__name__} chose no agent")
        return Choice(floor.member(chosen), type(strategy).__name__, "its own rule")


class _StockTermination(Termination):
    stock: Any

    async def judge(self, floor: Floor) -> Verdict:
        strategy, agent = _for_session(self.stock, floor.run), floor.turns[-1].agent
        ask = getattr(strategy, "should_terminate", None) or strategy.should_terminate_async
        done = await _with_floor(floor, ask(agent.origin or agent, _history(floor)))
        return Verdict(bool(done), type(strategy).__name__, "its own rule")


class _StockReducer(Reducer):
    def __init__(self, stock: ChatHistoryReducer) -> None:
        self._stock = stock

    async def reduce(self, messages: Sequence[Message], run: Run, view: str) -> Sequence[Message]:
        contents = [to_content(message) for message in messages]
        ours = {id(content): message for content, message in zip(contents, messages, strict=True)}
        reduced = await self._stock.model_copy(update={"messages": list(contents)}).reduce()
        if reduced is None:
            return messages
        if any(id(content) not in ours and not content.content.strip() for content in reduced.messages):
            return messages  # An empty summary would lose what it replaces.
        return [kept for it in reduced.messages for kept in ([ours[id(it)]] if id(it) in ours else from_contents([it]))]


def _is_ours(given: Any, base: type, *stock_methods: str) -> bool:
    return isinstance(given, base) and all(getattr(type(given), it) is getattr(base, it) for it in stock_methods)


def _history(floor: Floor) -> list[ChatMessageContent]:
    """Stock strategies take the last message for the last turn's, so a turn that said nothing has an empty one."""
    silent = [Message("assistant", "", floor.last.agent.name)] if floor.last and not floor.last.text else []
    return [to_content(message) for message in (*floor.history, *silent)]


async def _with_floor(floor: Floor, call: Awaitable[T]) -> T:
    token = current_floor.set(floor)
    try:
        return await call
    finally:
        current_floor.reset(token)


def _for_session(strategy: Any, run: Run) -> Any:
    copies = run.scope.copies
    if copies is None:
        return strategy
    if id(strategy) not in copies:
        copies[id(strategy)] = _own_copy(strategy)
    return copies[id(strategy)]


def _own_copy(value: Any) -> Any:
    """Strategies, reducers and containers are copied all the way down. Agents, kernels and clients are shared."""
    if isinstance(value, list):
        return [_own_copy(item) for item in value]
    twin: Any = copy.copy(value) if isinstance(value, dict | set) else value
    if isinstance(value, dict):
        for key, item in value.items():
            twin[key] = _own_copy(item)
    elif isinstance(value, SelectionStrategy | TerminationStrategy | ChatHistoryReducer) or (
        isinstance(value, BaseModel) and hasattr(value, "should_terminate_async")
    ):
        twin = value.model_copy()
        for fields in (twin.__dict__, twin.__pydantic_private__ or {}):
            fields.update(_own_copy(fields))
    return twin
