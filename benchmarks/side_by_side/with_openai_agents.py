"""The OpenAI Agents SDK: handoffs and, since it has no group chat, orchestration in code with a structured output."""

import uuid
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import closing
from functools import partial
from typing import Any

from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    Runner,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)
from pydantic import BaseModel

from side_by_side import work
from side_by_side.client import client

ROUTE_CALLS, REVIEW_CALLS = 2, 2 * work.TURNS + 1
set_tracing_disabled(True)


class Decision(BaseModel):
    choice: str


def _model(url: str, name: str, crowded: bool = False) -> Any:
    return (OpenAIResponsesModel if name == work.RESPONDER else OpenAIChatCompletionsModel)(name, client(url, crowded))


def _alone(url: str, model: str, crowded: bool = False) -> Agent:
    tools: list[Any] = [function_tool(tool) for tool in work.tools()]
    return Agent("Assistant", instructions=work.INSTRUCTIONS, model=_model(url, model, crowded), tools=tools)


def _members(url: str, members: Mapping[str, str]) -> dict[str, Agent]:
    model = _model(url, work.SPEAKER)
    return {
        name: Agent(name, handoff_description=about, instructions=work.instructions(name), model=model)
        for name, about in members.items()
    }


async def _stream(agent: Agent, text: str) -> AsyncIterator[str]:
    async for event in Runner.run_streamed(agent, text).stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            yield event.data.delta


def assistant(url: str, crowded: bool = False, model: str = work.ASSISTANT) -> Callable[[], work.Say]:
    agent = _alone(url, model, crowded)

    async def say(items: list[Any], text: str) -> str:
        result = await Runner.run(agent, [*items, {"role": "user", "content": text}])
        items[:] = result.to_input_list()
        return str(result.final_output)

    return lambda: partial(say, [])


def stored(url: str, file: str) -> Callable[[], work.Say]:
    agent = _alone(url, work.ASSISTANT, crowded=True)

    async def say(text: str) -> str:
        with closing(SQLiteSession(uuid.uuid4().hex, file)) as session:
            return str((await Runner.run(agent, text, session=session)).final_output)

    return lambda: say


def talker(url: str) -> work.Stream:
    return partial(_stream, _alone(url, work.TALKER))


def desk(url: str, team: work.Desk) -> work.Stream:
    members: list[Any] = list(_members(url, work.described(team)).values())
    return partial(_stream, Agent("Desk", instructions=work.ROUTE, model=_model(url, work.DECIDER), handoffs=members))


def studio(url: str) -> work.Say:
    members = _members(url, work.STUDIO)
    decider = Agent("Decider", instructions=work.MODERATE, model=_model(url, work.DECIDER), output_type=Decision)

    async def say(text: str) -> str:
        items: list[Any] = [{"role": "user", "content": text}]
        while (name := (await Runner.run(decider, items)).final_output.choice) != work.DONE:
            result = await Runner.run(members[name], items)
            items, text = result.to_input_list(), result.final_output
        return text

    return say
