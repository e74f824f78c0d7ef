"""Pydantic AI: `Agent`, and what its docs call programmatic hand-off, with a structured output."""

from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from typing import Any

from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from side_by_side import work
from side_by_side.client import client

ROUTE_CALLS, REVIEW_CALLS = 2, 2 * work.TURNS + 1


class Decision(BaseModel):
    choice: str


def _model(url: str, name: str, crowded: bool = False) -> Any:
    kind = OpenAIResponsesModel if name == work.RESPONDER else OpenAIChatModel
    return kind(name, provider=OpenAIProvider(openai_client=client(url, crowded)))


def _alone(url: str, model: str, crowded: bool = False) -> Agent:
    return Agent(_model(url, model, crowded), instructions=work.INSTRUCTIONS, tools=work.tools())


def _members(url: str, names: Iterable[str]) -> dict[str, Agent]:
    model = _model(url, work.SPEAKER)
    return {name: Agent(model, name=name, instructions=work.instructions(name)) for name in names}


async def _stream(agent: Agent, text: str) -> AsyncIterator[str]:
    """By default pieces are held back for 0.1 s, which would delay the first word."""
    async with agent.run_stream(text) as result:
        async for piece in result.stream_text(delta=True, debounce_by=None):
            yield piece


def assistant(url: str, crowded: bool = False, model: str = work.ASSISTANT) -> Callable[[], work.Say]:
    agent = _alone(url, model, crowded)

    async def say(history: list[Any], text: str) -> str:
        result = await agent.run(text, message_history=history)
        history[:] = result.all_messages()
        return str(result.output)

    return lambda: partial(say, [])


def talker(url: str) -> work.Stream:
    return partial(_stream, _alone(url, work.TALKER))


def desk(url: str, team: work.Desk) -> work.Stream:
    members = _members(url, work.described(team))
    decider = Agent(
        _model(url, work.DECIDER), instructions=f"{work.ROUTE} {work.described(team)}", output_type=Decision
    )

    async def stream(text: str) -> AsyncIterator[str]:
        async for piece in _stream(members[(await decider.run(text)).output.choice], text):
            yield piece

    return stream


def studio(url: str) -> work.Say:
    members = _members(url, work.STUDIO)
    decider = Agent(_model(url, work.DECIDER), instructions=work.MODERATE, output_type=Decision)

    async def say(text: str) -> str:
        history: list[Any] = []
        while (name := (await decider.run(text, message_history=history)).output.choice) != work.DONE:
            result = await members[name].run(text, message_history=history)
            history, text = result.all_messages(), result.output
        return text

    return say
