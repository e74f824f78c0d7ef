"""Google's ADK on its own OpenAI integration: `sub_agents` and, since it has no group chat, a custom agent."""

import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from functools import partial

from google.adk.agents import BaseAgent, InvocationContext, LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.events import Event
from google.adk.integrations.openai import OpenAILlm, OpenAIResponsesLlm
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai import types
from pydantic import BaseModel

from side_by_side import work
from side_by_side.client import client

ROUTE_CALLS, REVIEW_CALLS = 2, 2 * work.TURNS + 1


class Decision(BaseModel):
    choice: str


class Studio(BaseAgent):
    """Its first sub-agent decides which of the others speaks."""

    async def _run_async_impl(self, ctx: InvocationContext) -> AsyncGenerator[Event, None]:
        while True:
            async for event in self.sub_agents[0].run_async(ctx):
                yield event
            if (speaker := self.find_sub_agent(ctx.session.state["next"]["choice"])) is None:
                return
            async for event in speaker.run_async(ctx):
                yield event


def _model(url: str, name: str, crowded: bool = False) -> OpenAILlm:
    return (OpenAIResponsesLlm if name == work.RESPONDER else OpenAILlm)(model=name, client=client(url, crowded))


def _runner(agent: BaseAgent) -> Runner:
    return Runner(app_name="benchmark", agent=agent, session_service=InMemorySessionService(), auto_create_session=True)


def _alone(url: str, model: str, crowded: bool = False) -> Runner:
    return _runner(
        LlmAgent(name="Assistant", instruction=work.INSTRUCTIONS, model=_model(url, model, crowded), tools=work.tools())
    )


def _members(url: str, members: Mapping[str, str]) -> list[BaseAgent]:
    model = _model(url, work.SPEAKER)
    return [
        LlmAgent(name=name, description=about, instruction=work.instructions(name), model=model)
        for name, about in members.items()
    ]


async def _texts(runner: Runner, session: str, text: str, mode: StreamingMode) -> AsyncIterator[str]:
    message, config = types.Content(role="user", parts=[types.Part(text=text)]), RunConfig(streaming_mode=mode)
    async for event in runner.run_async(user_id="user", session_id=session, new_message=message, run_config=config):
        wanted = event.author != "Decider" and bool(event.partial) == (mode == StreamingMode.SSE)
        if wanted and event.content and event.content.parts and event.content.parts[0].text:
            yield event.content.parts[0].text


async def _say(runner: Runner, session: str, text: str) -> str:
    return [reply async for reply in _texts(runner, session, text, StreamingMode.NONE)][-1]


def _stream(runner: Runner, text: str) -> AsyncIterator[str]:
    return _texts(runner, uuid.uuid4().hex, text, StreamingMode.SSE)


def assistant(url: str, crowded: bool = False, model: str = work.ASSISTANT) -> Callable[[], work.Say]:
    runner = _alone(url, model, crowded)
    return lambda: partial(_say, runner, uuid.uuid4().hex)


def stored(url: str, file: str) -> Callable[[], work.Say]:
    runner = _alone(url, work.ASSISTANT, crowded=True)
    runner.session_service = SqliteSessionService(file)
    return lambda: partial(_say, runner, uuid.uuid4().hex)


def talker(url: str) -> work.Stream:
    return partial(_stream, _alone(url, work.TALKER))


def desk(url: str, team: work.Desk) -> work.Stream:
    members = _members(url, work.described(team))
    root = LlmAgent(name="Decider", instruction=work.ROUTE, model=_model(url, work.DECIDER), sub_agents=members)
    return partial(_stream, _runner(root))


def studio(url: str) -> work.Say:
    model = _model(url, work.DECIDER)
    decider = LlmAgent(
        name="Decider", instruction=work.MODERATE, model=model, output_schema=Decision, output_key="next"
    )
    runner = _runner(Studio(name="Studio", sub_agents=[decider, *_members(url, work.STUDIO)]))
    return lambda text: _say(runner, uuid.uuid4().hex, text)
