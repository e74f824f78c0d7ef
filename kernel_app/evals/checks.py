"""Comparing what a run did with what its case expects."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from kernel_app import events as ev
from kernel_app.evals.cases import Case, ExpectedCall
from kernel_app.log.merge import MISSING
from kernel_app.log.state import lookup
from kernel_app.session.result import RunResult
from kernel_app.values import as_text, folded

_CONTROL_FUNCTIONS = ("transfer_to_agent", "exit_loop", "find_tools")


def calls_in(result: RunResult) -> list[ev.ToolCall]:
    """The calls that were asked for, run or not, other than those that steer the team or look for functions."""
    return [it for it in result.events if isinstance(it, ev.ToolCall) and it.function not in _CONTROL_FUNCTIONS]


def faults_in(result: RunResult, case: Case) -> Iterator[str]:
    """What is wrong with the calls, the state and the reply."""
    made = calls_in(result)
    rejected = {it.id for it in result.events if isinstance(it, ev.ToolResult) and it.rejected}
    resolved = {it.id: it.arguments for it in result.pending}
    valid = [[it, replace(it, arguments=resolved.get(it.id, it.arguments))] for it in made if it.id not in rejected]
    if case.function:
        wanted = ExpectedCall(function=case.function, arguments=case.arguments)
        if not any(_is_call(wanted, call) for call in valid):
            yield f"expected {_listed([wanted])}, got {_listed(made, rejected)}"
    if case.calls is not None and not (len(case.calls) == len(made) and _paired(case.calls, valid)):
        yield f"expected {_listed(case.calls)}, got {_listed(made, rejected)}"
    for key, expected in case.state.items():
        if not fits(expected, value := lookup(result.state, key)):
            yield f"expected {key} = {as_text(expected)}, got {'no value' if value is MISSING else as_text(value)}"
    returned = folded(" ".join(as_text(it.result) for it in result.events if isinstance(it, ev.ToolResult)))
    for text in case.returns:
        if folded(text) not in returned:
            yield f'expected "{text}" in the result of a call, got {_listed(made, rejected)}'
    yield from _faults_in_replies(result, case)


def _faults_in_replies(result: RunResult, case: Case) -> Iterator[str]:
    missing = [text for text in case.contains if folded(text) not in folded(result.text)]
    missing += [pattern for pattern in case.matches if not _search(pattern, result.text)]
    for text in missing:
        yield f'expected "{text}" in the reply, got ' + (f'"{result.text}"' if result.text else "no reply")
    for said in (it.text for it in result.events if isinstance(it, ev.AgentMessage)):
        for pattern in case.avoids:
            if found := _search(pattern, said):
                yield f'did not expect "{found[0]}" in the reply "{said}"'


def fits(expected: Any, value: Any) -> bool:
    """Equal, but for letter case, spacing and an object's other keys. `{"one_of": [...]}` offers a choice."""
    match expected:
        case {"one_of": list(choices)} if len(expected) == 1:
            return any(fits(choice, value) for choice in choices)
        case None:
            return value is None or value is MISSING
        case dict():
            return isinstance(value, Mapping) and all(fits(it, value.get(key)) for key, it in expected.items())
        case list():
            return isinstance(value, list) and len(value) == len(expected) and all(map(fits, expected, value))
        case str():
            return isinstance(value, str) and folded(expected) == folded(value)
    return bool(expected == value) and isinstance(expected, bool) == isinstance(value, bool)


def _search(pattern: str, text: str) -> re.Match[str] | None:
    """In the text as it was written too, since a pattern cannot be folded: "ß" and "！" are not in folded text."""
    return re.search(pattern, folded(text), re.IGNORECASE) or re.search(pattern, " ".join(text.split()), re.IGNORECASE)


def _is_call(expected: ExpectedCall, forms: Sequence[ev.ToolCall]) -> bool:
    """`forms` are one call as the model made it, and as it was put up for approval."""
    names = forms[0].function, forms[0].function.partition(".")[2], forms[0].name
    return folded(expected.function) in map(folded, names) and any(
        fits(expected.arguments, it.arguments) for it in forms
    )


def _paired(expected: Sequence[ExpectedCall], made: Sequence[Sequence[ev.ToolCall]]) -> bool:
    """True if each expected call can have a call of its own. A loose one gives way to a stricter one."""
    fitting = [[n for n, call in enumerate(made) if _is_call(wanted, call)] for wanted in expected]
    taken: dict[int, int] = {}

    def place(wanted: int, tried: set[int]) -> bool:
        for call in fitting[wanted]:
            if call not in tried:
                tried.add(call)
                if call not in taken or place(taken[call], tried):
                    taken[call] = wanted
                    return True
        return False

    return all(place(wanted, set()) for wanted in range(len(expected)))


def _listed(calls: Sequence[ExpectedCall | ev.ToolCall], rejected: set[str] | None = None) -> str:
    shown = (
        f"{it.function}({as_text(it.arguments)[1:-1]})" + " (invalid)" * (getattr(it, "id", "") in (rejected or ()))
        for it in calls
    )
    return ", ".join(shown) or "no call"
