"""LangGraph: `create_agent` with a checkpointer, and a `StateGraph` in which a model picks the next node."""

import uuid
from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from typing import Any

import aiosqlite
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from openai import DefaultAioHttpClient
from pydantic import BaseModel

from side_by_side import work

ROUTE_CALLS, REVIEW_CALLS = 2, 2 * work.TURNS + 1


class Decision(BaseModel):
    choice: str


def _model(url: str, name: str, crowded: bool = False) -> Any:
    return ChatOpenAI(
        model=name,
        base_url=url,
        api_key=work.KEY,
        use_responses_api=name == work.RESPONDER,
        http_async_client=DefaultAioHttpClient() if crowded else None,
    )


def _alone(url: str, model: str, crowded: bool = False, saver: Any = None) -> Any:
    return create_agent(_model(url, model, crowded), work.tools(), system_prompt=work.INSTRUCTIONS, checkpointer=saver)


def _group(url: str, members: Mapping[str, str], instructions: str, again: bool) -> Any:
    """With `again`, the model is asked after every turn, and not only before the first."""
    model, decider = _model(url, work.SPEAKER), _model(url, work.DECIDER).with_structured_output(Decision)

    async def speak(name: str, state: Any) -> Any:
        return {"messages": [await model.ainvoke([("system", work.instructions(name)), *state["messages"]])]}

    async def decide(state: Any) -> Any:
        choice = (await decider.ainvoke([("system", instructions), *state["messages"]])).choice
        return END if choice == work.DONE else choice

    graph = StateGraph(MessagesState)
    for name in members:
        graph.add_node(name, partial(speak, name))
    for name in [START, *members] if again else [START]:
        graph.add_conditional_edges(name, decide, [*members, END])
    return graph.compile()


async def _say(graph: Any, thread: str, text: str) -> str:
    state = await graph.ainvoke({"messages": [("user", text)]}, {"configurable": {"thread_id": thread}})
    return str(state["messages"][-1].text)


async def _stream(graph: Any, text: str) -> AsyncIterator[str]:
    async for piece, about in graph.astream({"messages": [("user", text)]}, stream_mode="messages"):
        if about["langgraph_node"] != START:
            yield piece.text


def assistant(url: str, crowded: bool = False, model: str = work.ASSISTANT) -> Callable[[], work.Say]:
    agent = _alone(url, model, crowded, InMemorySaver())
    return lambda: partial(_say, agent, uuid.uuid4().hex)


def stored(url: str, file: str) -> Callable[[], work.Say]:
    agent = _alone(url, work.ASSISTANT, True, AsyncSqliteSaver(aiosqlite.connect(file)))
    return lambda: partial(_say, agent, uuid.uuid4().hex)


def talker(url: str) -> work.Stream:
    return partial(_stream, _alone(url, work.TALKER))


def desk(url: str, team: work.Desk) -> work.Stream:
    members = work.described(team)
    return partial(_stream, _group(url, members, f"{work.ROUTE} {members}", again=False))


def studio(url: str) -> work.Say:
    return partial(_say, _group(url, work.STUDIO, work.MODERATE, again=True), "unused")
