import asyncio
from contextlib import asynccontextmanager

import httpx
from fastapi import FastAPI
from mcp import ClientSession, types
from mcp.client.streamable_http import streamable_http_client

from kernel_app import Caller, HumanAgent, ServerLimits, agent
from kernel_app.testing import Reply, call

ANN, BOB = "a" * 16, "b" * 16
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def by_name(request):
    name = request.headers["authorization"].split()[1]
    return Caller(name, {"desk": f"{name}'s desk"})


@asynccontextmanager
async def connected(server, token="none", path="/mcp", **options):
    async with (
        httpx.AsyncClient(headers=bearer(token), verify=False, trust_env=False, timeout=30) as http,
        streamable_http_client(server.url + path, http_client=http) as (read, write, connection),
        ClientSession(read, write, **options) as client,
    ):
        await client.initialize()
        client.connection = connection()
        yield client


def filling(*forms):
    left = list(forms)

    async def fill(context, params):
        fill.asked.append(params.message)
        return types.ElicitResult(action="accept", content=left.pop(0))

    fill.asked = []
    return fill


async def test_each_team_has_an_address_also_when_mounted(serve, scripted, chat_agent, pair):
    def host(app):
        (outer := FastAPI()).mount("/agents", app)
        return outer

    scripted.play("A draft.", "Too short.")
    server = await serve(chat_agent(), pair, wrap=host, prefix="/agents", tokens=[ANN])
    async with connected(server, ANN, "/mcp/pair") as client:
        assert [it.name for it in (await client.list_tools()).tools] == ["pair"]
        assert "Too short." in (await client.call_tool("pair", {"message": "Hi"})).content[0].text
    for path in ("/mcp", "/mcp/other"):
        assert (await server.http.post(path, json=PING, headers=bearer(ANN))).status_code == 404


async def test_it_is_behind_the_tokens_and_the_host_and_origin_checks(serve, chat_agent):
    server = await serve(chat_agent(), tokens=[ANN, BOB], hosts=["example.com"])
    async with connected(server, ANN) as client:
        usual = {"Accept": "application/json, text/event-stream", "Mcp-Session-Id": client.connection}
        for path in ("/mcp", "/mcp/A"):
            for headers, status in [
                (bearer(ANN), 200),
                ({}, 401),
                (bearer(BOB), 404),
                (bearer(ANN) | {"Host": "other.example"}, 403),
                (bearer(ANN) | {"Origin": "https://other.example"}, 403),
            ]:
                assert (await server.http.post(path, json=PING, headers=usual | headers)).status_code == status


async def test_sessions_values_and_user_state_are_the_callers(serve):
    @agent
    async def A(run):
        run.state["user:visits"] = run.state.get("user:visits", 0) + 1
        return f"{run.values['desk']}: {run.state['user:visits']}"

    server = await serve(A, authenticate=by_name)
    async with connected(server, "ann") as ann, connected(server, "bob") as bob:
        results = [(await it.call_tool("A", {"message": "Hi"})).structuredContent for it in (ann, ann, bob)]
        refused = await bob.call_tool("A", {"message": "Hi", "session": results[0]["session"]})
    assert [it["text"] for it in results] == ["ann's desk: 1", "ann's desk: 2", "bob's desk: 1"]
    assert (refused.isError, "no session" in refused.content[0].text) == (True, True)
    listed = (await server.http.get("/v1/sessions", headers=bearer("bob"))).json()
    assert [it["id"] for it in listed] == [results[2]["session"]]


async def test_a_question_is_put_to_the_person(serve):
    server = await serve(HumanAgent(name="A", question="Which colour?", choices=["red", "blue"]))
    async with connected(server, elicitation_callback=filling({"answer": "red"})) as client:
        assert (await client.call_tool("A", {"message": "Hi"})).structuredContent["reason"] == "completed"


async def test_a_form_cannot_approve_what_its_caller_may_not(serve, scripted, payer, payments):
    server = await serve(payer, authenticate=by_name, may_approve=lambda caller, it: it.arguments["amount"] < 100)
    scripted.play(call("pay", to="Bob", amount=500), call("pay", to="Bob", amount=5), "Paid.")
    form = filling({"approve": True, "changes": '{"amount": 900}'}, {"approve": True})
    async with connected(server, "ann", elicitation_callback=form) as client:
        large = await client.call_tool("A", {"message": "Pay 500"})
        assert ("Somebody else must approve it." in large.content[0].text, form.asked) == (True, [])
        small = await client.call_tool("A", {"message": "Pay 5"})
    assert ("you may not approve that" in form.asked[1], payments) == (True, [("Bob", 5)])
    events = await server.app.state.service.store.load(small.structuredContent["session"])
    assert [it.by for it in events if it.type == "approval_decided"] == ["ann"]


async def test_without_forms_a_call_is_approved_in_the_page(serve, scripted, payer, payments):
    scripted.play(call("pay", to="Bob", amount=5), "Paid.")
    server = await serve(payer)
    async with connected(server) as client:
        result = (await client.call_tool("A", {"message": "Pay"})).structuredContent
    assert f"{server.url}/#{result['session']}" in result["text"]
    (waiting,) = (await server.http.get("/v1/approvals")).json()
    await server.post(f"/v1/sessions/{result['session']}", "approve", call=waiting["id"])
    assert payments == [("Bob", 5)]


async def test_its_runs_count_toward_the_limit_and_can_be_cancelled(serve, scripted, chat_agent, eventually):
    scripted.play(Reply("Late.", delay=600))
    server = await serve(chat_agent(), limits=ServerLimits(runs=1))
    async with connected(server) as client:
        first = asyncio.create_task(client.call_tool("A", {"message": "Hi"}))
        await eventually(lambda: scripted.requests)
        (session,) = (await server.http.get("/v1/sessions")).json()
        assert "limit of 1 runs" in (await client.call_tool("A", {"message": "Hi"})).content[0].text
        await server.post(f"/v1/sessions/{session['id']}", "cancel")
        assert (await first).structuredContent["reason"] == "cancelled"


async def test_a_run_that_is_cancelled_elsewhere_is_an_error(serve, scripted, chat_agent, eventually):
    scripted.play(Reply("Late.", delay=600))
    server = await serve(chat_agent())
    async with connected(server) as client:
        calling = asyncio.create_task(client.call_tool("A", {"message": "Hi"}))
        await eventually(lambda: scripted.requests)
        (session,) = (await server.http.get("/v1/sessions")).json()
        await server.post(f"/v1/sessions/{session['id']}", "cancel")
        result = await calling
    assert (result.isError, result.content[0].text) == (True, "[The run was cancelled.]")


async def test_state_sets_the_teams_inputs_and_a_refused_call_leaves_no_session(serve, linguist):
    server = await serve(linguist)
    async with connected(server) as client:
        for state in ({}, {"language": "Thai", "role": "boss"}):
            assert (await client.call_tool("A", {"message": "Hi", "state": state})).isError
        assert (await server.http.get("/v1/sessions")).json() == []
        result = await client.call_tool("A", {"message": "Hi", "state": {"language": "Thai"}})
    assert "Speak Thai." in result.content[0].text
