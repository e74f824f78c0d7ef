"""An agent made of one async function."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, overload

from kernel_app.agents.agent import Agent
from kernel_app.run.run import Run

Speak = Callable[[Run], Awaitable[Any]]


class FunctionAgent(Agent):
    function: Speak

    async def speak(self, run: Run) -> None:
        if (reply := await self.function(run)) is not None:
            await run.say(reply)


@overload
def agent(function: Speak, /, **fields: Any) -> Agent: ...
@overload
def agent(**fields: Any) -> Callable[[Speak], Agent]: ...
def agent(function: Speak | None = None, /, **fields: Any) -> Any:
    """Turn `async def name(run)` into an agent. What it returns is its reply. `fields` are those of any agent."""

    def build(speak: Speak) -> Agent:
        return FunctionAgent(function=speak, **{"name": speak.__name__, "description": inspect.getdoc(speak), **fields})

    return build(function) if function else build
