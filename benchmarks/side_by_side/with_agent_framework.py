"""Microsoft Agent Framework: `Agent`, and `GroupChatBuilder` with an agent as the orchestrator."""

from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from typing import Any

from agent_framework import Agent, AgentResponse, AgentResponseUpdate, AgentSession
from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient

from side_by_side import work
from side_by_side.client import client

ROUTE_CALLS, REVIEW_CALLS = 3, 2 * work.TURNS + 1


def _model(url: str, name: str, crowded: bool = False) -> Any:
    kind = OpenAIChatClient if name == work.RESPONDER else OpenAIChatCompletionClient
    return kind(model=name, async_client=client(url, crowded))


def _alone(url: str, model: str, crowded: bool = False) -> Any:
    return Agent(
        client=_model(url, model, crowded),
        name="Assistant",
        instructions=work.INSTRUCTIONS,
        tools=work.tools(),
        default_options={"store": False} if model == work.RESPONDER else None,
    )


def _group(url: str, members: Mapping[str, str], instructions: str) -> Callable[[], Any]:
    """A workflow holds its conversation, so each request gets a new one."""
    from agent_framework.orchestrations import GroupChatBuilder

    model = _model(url, work.SPEAKER)
    agents = [
        Agent(client=model, name=name, description=about, instructions=work.instructions(name))
        for name, about in members.items()
    ]
    decider = Agent(client=_model(url, work.DECIDER), name="Decider", instructions=instructions)
    return lambda: GroupChatBuilder(participants=agents, orchestrator_agent=decider, output_from="all").build()


def assistant(url: str, crowded: bool = False, model: str = work.ASSISTANT) -> Callable[[], work.Say]:
    agent = _alone(url, model, crowded)

    async def say(session: AgentSession, text: str) -> str:
        return str((await agent.run(text, session=session)).text)

    return lambda: partial(say, agent.create_session())


def talker(url: str) -> work.Stream:
    agent = _alone(url, work.TALKER)
    return lambda text: (update.text async for update in agent.run(text, stream=True))


def desk(url: str, team: work.Desk) -> work.Stream:
    new_workflow = _group(url, work.described(team), work.ROUTE)

    async def stream(text: str) -> AsyncIterator[str]:
        async for event in new_workflow().run(text, stream=True):
            if event.type == "output" and isinstance(event.data, AgentResponseUpdate) and event.executor_id in team:
                yield event.data.text

    return stream


def studio(url: str) -> work.Say:
    new_workflow = _group(url, work.STUDIO, work.MODERATE)

    async def say(text: str) -> str:
        outputs = [it for it in (await new_workflow().run(text)).get_outputs() if isinstance(it, AgentResponse)]
        return [str(said.text) for it in outputs for said in it.messages if said.author_name in work.STUDIO][-1]

    return say
