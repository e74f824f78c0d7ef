"""Drives the server at OPENAI_BASE_URL with the framework that is named, on its defaults, and prints what it saw."""

import asyncio
import json
import sys

from pydantic import BaseModel


class Paint(BaseModel):
    colour: str


def clock() -> str:
    """Tell the time."""
    return "noon"


async def openai_agents():
    from agents import Agent, Runner, function_tool

    agent = Agent(name="Client", model="A", instructions="Be brief.", tools=[function_tool(clock)])
    asked = await Runner.run(agent, "Paint")
    stream = Runner.run_streamed(agent, [*asked.to_input_list(), {"role": "user", "content": "red"}])
    events = [it.data async for it in stream.stream_events() if it.type == "raw_response_event"]
    streamed = "".join(it.delta for it in events if it.type == "response.output_text.delta")
    shaped = await Runner.run(agent.clone(output_type=Paint), "Recall", previous_response_id=stream.last_response_id)
    return asked.final_output, streamed, shaped.final_output.colour


async def langchain(**options):
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="A", **options)
    history = ["Paint", asked := await model.bind_tools([clock]).ainvoke("Paint"), "red"]
    streamed = "".join([it.text async for it in model.astream(history)])
    shaped = await model.with_structured_output(Paint).ainvoke([*history, ("ai", streamed), "Recall"])
    return asked.text, streamed, shaped.colour


async def langchain_responses():
    return await langchain(use_responses_api=True)


if __name__ == "__main__":
    asked, *rest = asyncio.run(globals()[sys.argv[1]]())
    print(json.dumps([asked.split("\n")[0], *rest]))
