"""Google's ADK at the other end, in both directions."""

import asyncio
import json
import os
import re
from collections import Counter
from pathlib import Path

import pytest

from kernel_app import AgentGroupChat, DefaultTerminationStrategy
from kernel_app_plugins.a2a import A2AAgent

pytestmark = pytest.mark.slow

TOKEN = "t" * 16


async def test_an_adk_agent_is_in_our_group_chat_and_our_team_is_in_theirs(serve, chat_agent, scripted):
    python = Path(os.environ.get("KERNEL_APP_TEST_CLIENTS", "")) / "adk/bin/python"
    if not python.exists():
        pytest.skip("ADK is not installed: source .ci/clients")
    turns, last = Counter(), {}

    def numbered(request):
        turns[name := re.search(r"You are (\w+)", request.system)[1]] += 1
        last[name] = request.text
        return f"{name} line {turns[name]}"

    scripted.respond(numbered)
    served = await serve(chat_agent("Judge"), tokens=[TOKEN])
    card, script = f"{served.url}/a2a/Judge/.well-known/agent-card.json", Path(__file__).with_name("adk_peer.py")
    adk = await asyncio.create_subprocess_exec(python, "-I", script, scripted.url, card, TOKEN, stdin=-1, stdout=-1)
    try:
        # Its card names localhost:8000, which is not where it listens.
        critic = A2AAgent(name="Critic", url=f"http://127.0.0.1:{int(await adk.stdout.readline())}")
        ends = DefaultTerminationStrategy(maximum_iterations=4)
        chat = AgentGroupChat(agents=[chat_agent("Writer"), critic], termination_strategy=ends)
        result = await chat.session().run("A slogan")
        said = [it.content for it in result.messages]
        assert said == ["Writer line 1", "Critic line 1", "Writer line 2", "Critic line 2"]
        assert [last["Critic"].count(it) for it in ("A slogan", *said[:3])] == [1, 1, 1, 1]
        assert "[Critic] said: Critic line 1" in last["Writer"]

        for number, text in enumerate((b"A poem\n", b"Another\n"), 1):
            adk.stdin.write(text)
            assert json.loads(await adk.stdout.readline()) == [
                ["Poet", f"Poet line {number}"],
                ["Ours", f"Judge line {number}"],
                ["Editor", f"Editor line {number}"],
            ]
        assert [last["Judge"].count(it) for it in ("A poem", "Judge line 1", "Poet line 2")] == [1, 1, 1]
        assert "Judge line 2" in last["Editor"]
    finally:
        if adk.returncode is None:
            adk.kill()
        await adk.communicate()
