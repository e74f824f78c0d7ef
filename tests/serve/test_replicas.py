"""Two `kernel-app serve` processes on one PostgreSQL database."""

import asyncio

import pytest

from tests.store.fixtures import postgres_url as postgres_url

pytestmark = pytest.mark.slow


async def test_a_conversation_goes_on_at_either_and_nothing_runs_twice(
    postgres_url, serve_command, team_file, scripted
):
    scripted.respond(lambda request: " ".join(it["content"] for it in request.messages if it["role"] == "user"))
    team = team_file("name: A\nagents:\n  A: {instructions: Help.}\n")
    replicas = await asyncio.gather(*(serve_command(team, store=postgres_url) for _ in range(2)))
    apis = [it.openai().responses for it in replicas]
    first = await apis[0].create(model="A", input="one")
    branches = (
        apis[n % 2].create(model="A", input=word, previous_response_id=first.id) for n, word in enumerate("abc")
    )
    assert [it.output_text for it in await asyncio.gather(*branches)] == ["one a", "one b", "one c"]

    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "Go"}]}
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    answers = [await it.http.post("/a2a/A", json=body, headers={"A2A-Version": "1.0"}) for it in replicas]
    assert len({it.json()["result"]["task"]["id"] for it in answers}) == 1
    assert len(scripted.requests) == 5
