"""A request that is refused before its run begins leaves nothing in the store, by whichever protocol it came."""

import pytest

from kernel_app import ServerLimits, SqlStore
from kernel_app.testing import Reply
from tests.serve.test_mcp_http import connected


def a2a(method, **ids):
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "Go"}], **ids}
    return "/a2a/A", {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}}


@pytest.mark.parametrize("cause", ["too many runs", "the team cannot start"])
async def test_it_leaves_no_session(serve, scripted, chat_agent, store_url, monkeypatch, cause):
    scripted.play("One.", "Two.", Reply(delay=600))
    server = await serve(chat_agent(), limits=ServerLimits(runs=1))
    first = await server.openai().responses.create(model="A", input="one")
    await server.openai().responses.create(model="A", input="two", previous_response_id=first.id)
    if cause == "too many runs":
        await server.say(await server.session(), wait=False)
    else:
        monkeypatch.setattr("kernel_app.Team.prepare", None)
    chat, response = {"model": "A", "messages": [{"role": "user", "content": "Go"}]}, {"model": "A", "input": "Go"}
    requests = [
        a2a(method, **ids) for method in ("SendMessage", "SendStreamingMessage") for ids in ({}, {"contextId": "c"})
    ]
    for stream in ({"stream": False}, {"stream": True}):
        requests += [("/v1/chat/completions", chat | stream), ("/v1/responses", response | stream)]
        requests += [("/v1/responses", response | stream | {"previous_response_id": first.id})]
    async with SqlStore(store_url) as store:
        before = {it.id for it in await store.sessions()}
        for path, body in requests:
            answer = await server.http.post(path, json=body, headers={"A2A-Version": "1.0"})
            assert ("limit of 1 runs" if cause == "too many runs" else "cannot start") in answer.text
        async with connected(server) as client:
            assert (await client.call_tool("A", {"message": "Go"})).isError
        assert {it.id for it in await store.sessions()} == before
