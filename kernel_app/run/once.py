"""`run.once`: a side effect of the code's own, as a step."""

from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from pydantic_core import to_json

from kernel_app import events as ev
from kernel_app.concurrency import call_off_loop, function_name
from kernel_app.errors import AgentError
from kernel_app.log.failures import error_of, failure_of
from kernel_app.run.place import Place
from kernel_app.run.steps import ENDS_RUN, Step
from kernel_app.values import digest, jsonable


def once(
    place: Place, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Coroutine[Any, Any, Any]:
    name = function_name(function)
    given = [getattr(function, "args", ()), getattr(function, "keywords", {}), args, kwargs]
    step = place.begin("once", name, digest(repr(_comparable(given))), exact=True)
    return _once(place, step, function, args, kwargs)


async def _once(
    place: Place, step: Step, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    agent, name, error = place.agent.name, step.key.name, None
    async with place.steps.taking(step):
        if isinstance(ended := step.outcome, ev.StepEnded) and step.logged:
            for change in step.logged.changes:
                place.apply(change)
        else:
            changes: list[ev.Event] = []
            try:
                if step.logged and step.logged.started:
                    unknown = (
                        f'"{agent}" was interrupted inside {name}, whose outcome is unknown, so it is not run again'
                    )
                    raise AgentError(unknown, code="outcome_unknown")
                if not getattr(getattr(function, "__tool_policy__", None), "idempotent", False):
                    await place.commit(ev.StepStarted(agent, step=step.key))
                ended = ev.StepEnded(agent, await _call(place, partial(function, *args, **kwargs), name, changes))
            except ENDS_RUN:
                raise
            except Exception as failure:
                error, ended = failure, ev.StepEnded(agent, failure=failure_of(failure))
            place.queue([*changes, ended], step.key, anew=True)
            await place.commit()
        if ended.failure:
            raise error or error_of(ended.failure)
        return jsonable(ended.result)


async def _call(place: Place, function: Callable[[], Any], name: str, changes: list[ev.Event]) -> Any:
    """Adds what the function wrote to `changes`."""
    with place.state.apart():
        try:
            result = await call_off_loop(function)
        finally:
            changes += place.changes()
    try:
        return jsonable(result)
    except ValueError:
        raise AgentError(
            f"{name} ran, but run.once cannot log its result: a {type(result).__name__} has no JSON form"
        ) from None


def _comparable(value: Any) -> Any:
    """The same in every process. An object with no JSON form, such as a client, counts by its class."""
    if isinstance(value, Mapping):
        return sorted((str(key), _comparable(item)) for key, item in value.items())
    if isinstance(value, list | tuple | set | frozenset):
        items = [_comparable(item) for item in value]
        return items if isinstance(value, list | tuple) else sorted(items, key=repr)
    if isinstance(value, Iterator):
        return type(value).__name__
    return to_json(value, bytes_mode="hex", fallback=lambda other: type(other).__name__)
