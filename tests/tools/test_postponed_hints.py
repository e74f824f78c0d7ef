from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import pytest

from kernel_app import ConfigError, Host, Kernel, Tool, tool

if TYPE_CHECKING:
    import sqlite3
    from collections.abc import Sequence
    from decimal import Decimal

    import semantic_kernel

    from kernel_app import Run


def look(
    n: Annotated[int, "A count."],
    run: Run,
    kernel: semantic_kernel.Kernel | None,
    database: Annotated[sqlite3.Connection | None, Host()],
) -> Sequence[Decimal | str]:
    return [n, run.state["k"], type(kernel).__name__, database]


@pytest.mark.parametrize("mark", [lambda it: it, tool])
async def test_only_the_types_of_the_models_parameters_must_exist(attempt, mark):
    seen = await attempt(mark(look), '{"n": "2"}', state={"k": 1}, values={"database": "db"})
    assert (seen.fields, seen.result) == ({"n": {"type": "integer", "description": "A count."}}, [2, 1, "Kernel", "db"])


async def test_such_a_function_can_be_added_to_a_kernel(attempt):
    @tool
    def peek(run: Run) -> Decimal:
        return run.state["k"]

    assert (await attempt(Kernel().add_function("P", peek), state={"k": 1})).result == 1


def test_a_missing_type_of_the_models_parameter_is_named():
    @tool
    def pay(amounts: list[Decimal]): ...

    with pytest.raises(ConfigError, match=r'"pay".*"amounts" needs "Decimal", so import that outside TYPE_CHECKING'):
        Tool.from_function(pay)
