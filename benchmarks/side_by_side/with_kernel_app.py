"""kernel-app, with `speculate` on."""

import uuid
from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from typing import Any

from kernel_app import AgentGroupChat, ChatCompletionAgent, Kernel, OpenAIChatService, Session, Team, events
from side_by_side import work

ROUTE_CALLS, REVIEW_CALLS, GUESSES = 2, 2 * work.TURNS + 1, True


def _alone(url: str, model: str, **options: Any) -> Team:
    service = OpenAIChatService(model, url, work.KEY, api="responses" if model == work.RESPONDER else "chat")
    agent = ChatCompletionAgent(name="Assistant", instructions=work.INSTRUCTIONS, service=service, tools=work.tools())
    return Team(agent, **options)


def _group(url: str, members: Mapping[str, Mapping[str, Any]], **fields: Any) -> Team:
    from kernel_app_strategies import Moderator

    kernel, service = Kernel(), OpenAIChatService(work.SPEAKER, url, work.KEY)
    kernel.add_service(OpenAIChatService(work.DECIDER, url, work.KEY))
    agents = [
        ChatCompletionAgent(name=name, instructions=work.instructions(name), service=service, **about)
        for name, about in members.items()
    ]
    return Team(AgentGroupChat(agents, selection_strategy=Moderator(), max_iterations=10, **fields), kernel=kernel)


async def _say(talk: Team | Session, text: str) -> str:
    return (await talk.run(text)).text


async def _stream(team: Team, text: str) -> AsyncIterator[str]:
    async for event in team.session().stream(text):
        if isinstance(event, events.TextDelta):
            yield event.text


def assistant(url: str, crowded: bool = False, model: str = work.ASSISTANT) -> Callable[[], work.Say]:
    team = _alone(url, model)
    return lambda: partial(_say, team.session())


def stored(url: str, file: str) -> Callable[[], work.Say]:
    team = _alone(url, work.ASSISTANT)
    return lambda: partial(_say, team.session(uuid.uuid4().hex, store=f"sqlite:///{file}"))


def talker(url: str) -> work.Stream:
    return partial(_stream, _alone(url, work.TALKER))


def guarded_talker(url: str) -> work.Stream:
    return partial(_stream, _alone(url, work.TALKER, on_output=lambda text: text.replace("secret", "[hidden]")))


def desk(url: str, team: work.Desk, speculate: bool = True) -> work.Stream:
    from kernel_app_strategies import Answered

    members = {name: {"examples": examples} for name, examples in team.items()}
    return partial(_stream, _group(url, members, termination_strategy=Answered(), speculate=speculate))


def studio(url: str, speculate: bool = True) -> work.Say:
    members = {name: {"description": about} for name, about in work.STUDIO.items()}
    return partial(_say, _group(url, members, speculate=speculate))
