import asyncio
from typing import Annotated

import pytest

from kernel_app import Caller, ConfigError, Host, SqlStore, Team, ToolError, create_app, tool
from kernel_app.testing import Reply, call, calls

ANN, BOB, SUE = ({"X-User": name} for name in ("ann", "bob", "sue"))


def authenticate(request):
    return Caller(user := request.headers["X-User"], {"account": user.upper()})


def staff(caller, call):
    return caller.id == "sue" and call.arguments["amount"] <= 1000


@pytest.fixture
def desk(serve, chat_agent, payments):
    """Starts a server on which a refund needs approval, and its `prepare` refuses one of 13."""

    def check(amount):
        if amount == 13:
            raise ToolError("Not 13.")
        return f"Refund {amount}"

    @tool(approval=True, prepare=check)
    def refund(amount: int, account: Annotated[str, Host()]) -> str:
        """Give money back."""
        payments.append((account, amount))
        return "private receipt"

    async def start(may_approve=staff, **options):
        server = await serve(
            chat_agent(plugins=[refund]), authenticate=authenticate, may_approve=may_approve, **options
        )
        server.http.headers.update(ANN)
        return server

    return start


async def waiting(server, scripted, *then):
    scripted.play(call("refund", amount=600), *then)
    session = await server.session()
    return session, (await server.say(session, "A private request")).json()["pending"][0]["id"]


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


async def test_an_answer_applies_only_to_the_call_that_it_names(desk, scripted, payments):
    server = await desk(None)
    session, id = await waiting(server, scripted, call("refund", amount=900))
    for verb in ("approve", "deny"):
        assert refusal(await server.http.post(f"{session}/{verb}")) == (400, "call_required")
        assert refusal(await server.post(session, verb, call="")) == (400, "call_required")
    assert [(await server.post(session, "approve", call=id)).status_code for _ in range(2)] == [200, 409]
    assert payments == [("ANN", 600)]
    assert [it["arguments"] for it in (await server.http.get("/v1/approvals")).json()] == [{"amount": 900}]
    assert (await server.http.get("/v1/approvals", headers=SUE)).json() == []


@pytest.mark.parametrize("wait", [False, True])
@pytest.mark.parametrize(("may_approve", "who"), [(None, ANN), (staff, SUE)])
async def test_a_bad_edit_is_a_400_and_the_call_still_waits(desk, scripted, payments, may_approve, who, wait):
    server = await desk(may_approve)
    session, id = await waiting(server, scripted, "Done.")
    for edit in ({"amount": "lots"}, {"amont": 1}, {"account": "EVE"}, {"amount": 13}):
        response = await server.post(session, "approve", call=id, arguments=edit, headers=who, wait=wait)
        assert refusal(response) == (400, "invalid_arguments")
    assert [it["arguments"] for it in (await server.http.get(session)).json()["pending"]] == [{"amount": 600}]
    assert (await server.post(session, "approve", call=id, by="boss", headers=who)).status_code == 400
    assert (await server.post(session, "approve", call=id, arguments={"amount": 250}, headers=who)).status_code == 200
    (decided,) = [it for it in await server.events(session, None, params={"follow": False}) if "approved" in it]
    assert (decided["by"], decided["arguments"], payments) == (who["X-User"], {"amount": 250}, [("ANN", 250)])


async def test_a_supervisor_sees_and_answers_the_call_and_nothing_else(desk, scripted, payments):
    server = await desk()
    session, id = await waiting(server, scripted, "A private reply")
    assert refusal(await server.post(session, "approve", call=id)) == (403, "approval_not_allowed")
    assert refusal(await server.post(session, "deny", call=id, headers=BOB)) == (404, "session_not_found")
    assert [(await server.http.get("/v1/approvals", headers=it)).json() for it in (ANN, BOB)] == [[], []]
    listed = await server.http.get("/v1/approvals", headers=SUE)
    assert [(it["id"], it["owner"], it["preview"]) for it in listed.json()] == [(id, "ann", "Refund 600")]
    for path in ("", "/events"):
        assert (await server.http.get(session + path, headers=SUE)).status_code == 404
    for verb in ("messages", "fork", "resume", "cancel", "dismiss", "answer"):
        assert (await server.post(session, verb, headers=SUE)).status_code == 404
    for amount in (5000, "5000"):
        raised = await server.post(session, "approve", call=id, arguments={"amount": amount}, headers=SUE)
        assert raised.status_code == 403
    twice = await asyncio.gather(*(server.post(session, "approve", call=id, headers=SUE) for _ in range(2)))
    done, late = sorted(twice, key=lambda it: it.status_code)
    assert (done.json()["status"], done.json()["by"], late.status_code) == ("completed", "sue", 409)
    assert "private" not in listed.text + done.text + late.text
    assert payments == [("ANN", 600)]
    assert (await server.http.get(session)).json()["messages"][-1]["text"] == "A private reply"


async def test_a_model_that_gives_two_calls_one_id_does_not_get_the_second_approved(desk, scripted, payments):
    def refund(amount):
        function = {"name": "refund", "arguments": f'{{"amount": {amount}}}'}
        return Reply(deltas=[{"tool_calls": [{"index": 0, "id": "same", "type": "function", "function": function}]}])

    scripted.play(refund(5), refund(900))
    server = await desk()
    await server.say(session := await server.session())
    statuses = [(await server.post(session, "approve", call="same", headers=SUE)).status_code for _ in range(2)]
    assert (statuses, payments) == ([200, 409], [("ANN", 5)])


async def test_a_supervisor_answers_each_of_several_calls_within_their_limit(desk, scripted, payments):
    scripted.play(calls(*(call("refund", amount=it) for it in (1, 2, 5000))))
    server = await desk()
    one, two, large = (await server.say(session := await server.session())).json()["pending"]
    assert (await server.post(session, "deny", call=one["id"], headers=SUE)).json()["approved"] is False
    done = (await server.post(session, "approve", call=two["id"], arguments={"amount": 3}, headers=SUE)).json()
    assert (done["arguments"], done["status"], payments) == ({"amount": 3}, "awaiting_approval", [("ANN", 3)])
    assert (await server.post(session, "approve", call=large["id"], headers=SUE)).status_code == 404
    assert (await server.http.get("/v1/approvals", headers=SUE)).json() == []


async def test_the_requester_may_take_a_call_back(desk, scripted, payments):
    server = await desk()
    session, id = await waiting(server, scripted, "Fine.")
    assert ((await server.post(session, "deny", call=id)).json()["status"], payments) == ("completed", [])


async def later(caller, call):
    return True


@pytest.mark.parametrize(
    ("may_approve", "status"),
    [(later, 200), (lambda *it: later(*it), 200), (lambda *_: 1 / 0, 404), (lambda *_: "no", 404), (lambda: True, 404)],
)
async def test_only_true_from_may_approve_is_a_yes(desk, scripted, may_approve, status):
    server = await desk(may_approve)
    session, id = await waiting(server, scripted, "Done.")
    assert len((await server.http.get("/v1/approvals", headers=SUE)).json()) == (status == 200)
    assert (await server.post(session, "approve", call=id, headers=SUE)).status_code == status


@pytest.mark.parametrize("how", ["values_for", "the owner looks"])
async def test_another_process_goes_on_only_with_the_owners_values(desk, scripted, payments, how):
    session, id = await waiting(await desk(), scripted, "Done.")
    other = await desk()
    assert refusal(await other.post(session, "approve", call=id, headers=SUE)) == (409, "owner_values_unknown")
    if how == "values_for":
        other = await desk(values_for=lambda owner: {"account": owner.upper()})
    else:
        await other.http.get(session)
    await other.post(session, "approve", call=id, headers=SUE)
    assert payments == [("ANN", 600)]


async def test_a_completion_says_that_somebody_else_must_approve(desk, scripted, payments):
    scripted.play(call("refund", amount=600), "Done.")
    server = await desk()
    answer = (await server.complete()).json()
    assert "Somebody else must approve it." in answer["choices"][0]["message"]["content"]
    kept = answer["kernel_app"]
    await server.post(f"/v1/sessions/{kept['session']}", "approve", call=kept["pending"][0], headers=SUE)
    assert payments == [("ANN", 600)]


async def test_the_list_reads_only_served_sessions_that_wait(desk, scripted, store_url, monkeypatch):
    server = await desk(later)
    scripted.play("Hello.", call("refund", amount=1))
    await server.say(await server.session())
    await server.app.state.service.teams["A"].session("local", store=store_url, values={"account": "X"}).run("Hi")
    (first, _), (second, _) = await waiting(server, scripted), await waiting(server, scripted)
    read, load = [], SqlStore.load
    monkeypatch.setattr(SqlStore, "load", lambda self, id, after=0: read.append(id) or load(self, id, after))
    for query, listed, logs in (("", [first, second], 2), ("limit=1", [first], 1), ("offset=1", [second], 2)):
        read.clear()
        found = (await server.http.get(f"/v1/approvals?{query}", headers=SUE)).json()
        assert ([f"/v1/sessions/{it['session']}" for it in found], len(read)) == (listed, logs)


async def test_a_call_that_waits_beside_a_question_is_listed(serve, scripted, payer):
    scripted.play(calls(call("pay", to="Bob", amount=5), call("ask_user", question="Why?")))
    server = await serve(payer.model_copy(update={"ask_user": True}))
    assert (await server.say(await server.session())).json()["status"] == "awaiting_input"
    assert len((await server.http.get("/v1/approvals")).json()) == 1


async def test_an_approver_token_approves_every_call_but_its_own(serve, scripted, payer, payments):
    user, boss = ({"Authorization": f"Bearer {it * 16}"} for it in "ub")
    scripted.play(call("pay", to="Bob", amount=5), "Paid.", call("pay", to="Me", amount=9))
    server = await serve(payer, tokens=["u" * 16], approver_tokens=["b" * 16])
    for asker, status in ((user, 202), (boss, 403)):
        session = await server.session(headers=asker)
        id = (await server.post(session, "messages", text="Pay", headers=asker)).json()["pending"][0]["id"]
        assert (await server.post(session, "approve", call=id, headers=asker)).status_code == 403
        assert (await server.post(session, "approve", call=id, headers=boss, wait=False)).status_code == status
        if asker is user:
            await server.events(session, "message", headers=user)
    assert payments == [("Bob", 5)]
    with pytest.raises(ConfigError, match="need tokens"):
        create_app(Team(payer), approver_tokens=["b" * 16])


@pytest.mark.parametrize("wait", [False, True])
async def test_a_message_that_drops_a_call_says_so(desk, scripted, payments, wait):
    server = await desk()
    session, id = await waiting(server, scripted, "Fine.")
    after = (await server.http.get(session)).json()["last_event"]
    assert [it["id"] for it in (await server.say(session, "Well?", wait=wait)).json()["dropped"]] == [id]
    assert "approval_dropped" in [it["type"] for it in await server.events(session, params={"after": after})]
    assert ((await server.post(session, "approve", call=id, headers=SUE)).status_code, payments) == (409, [])
