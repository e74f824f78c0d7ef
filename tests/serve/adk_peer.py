"""Google ADK's side of test_a2a_adk.py. It runs in an environment of its own.

It serves an agent over A2A and prints the port. Then, for each line that it reads, it runs a team of its own that has
our served team as a member, and prints what was said.
"""

import asyncio
import json
import socket
import sys

import httpx
import uvicorn
from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import LlmAgent, SequentialAgent
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai import types

MODEL, CARD, TOKEN = sys.argv[1:]


class Scripted(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        said = "\n".join(part.text or "" for content in llm_request.contents for part in content.parts)
        system = llm_request.config.system_instruction
        body = {
            "model": self.model,
            "messages": [{"role": "system", "content": system}, {"role": "user", "content": said}],
        }
        async with httpx.AsyncClient() as http:
            text = (await http.post(f"{MODEL}/chat/completions", json=body)).json()["choices"][0]["message"]["content"]
        parts = [types.Part(text="Thinking it over.", thought=True), types.Part(text=text)]
        yield LlmResponse(content=types.Content(role="model", parts=parts))


def llm_agent(name):
    return LlmAgent(name=name, model=Scripted(model="scripted"), instruction=f"You are {name}.")


async def main():
    bound = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(to_a2a(llm_agent("Critic")), log_level="error"))
    serving = asyncio.create_task(server.serve([bound]))
    print(bound.getsockname()[1], flush=True)

    http = httpx.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60)
    ours = RemoteA2aAgent(name="Ours", agent_card=CARD, httpx_client=http)
    runner = InMemoryRunner(SequentialAgent(name="Theirs", sub_agents=[llm_agent("Poet"), ours, llm_agent("Editor")]))
    session = await runner.session_service.create_session(app_name=runner.app_name, user_id="ann")
    while line := await asyncio.to_thread(sys.stdin.readline):
        message = types.Content(role="user", parts=[types.Part(text=line.strip())])
        events = [it async for it in runner.run_async(user_id="ann", session_id=session.id, new_message=message)]
        whole = [it for it in events if it.error_message or (it.content and not it.partial)]
        said = [(it.author, it.error_message or it.content.parts[-1].text) for it in whole]
        print(json.dumps(said), flush=True)
    server.should_exit = True
    await serving


asyncio.run(main())
