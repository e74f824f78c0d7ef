"""A served team, driven by a2a-sdk's own client."""

import asyncio
import sys
import uuid
from contextlib import AsyncExitStack

import httpx
import pytest
from a2a import types as a2a
from a2a.client import A2AClientError, ClientConfig, create_client
from a2a.helpers import get_data_parts, new_data_part
from a2a.utils import errors
from starlette.applications import Starlette
from starlette.routing import Mount

from kernel_app import File, ServerLimits, agent
from kernel_app.serve.a2a import routes
from kernel_app.testing import Reply, call

ANN, BOB, SUE = "a" * 16, "b" * 16, "s" * 16
CARD = "/.well-known/agent-card.json"


@pytest.fixture
async def connect():
    async with AsyncExitStack() as stack:

        async def to(served, team="A", token=None, **config):
            if token:
                http = httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"})
                config["httpx_client"] = await stack.enter_async_context(http)
            client = await create_client(f"{served.url}/a2a/{team}", ClientConfig(**config) if config else None)
            return await stack.enter_async_context(client)

        yield to


def request(*parts, **ids):
    parts = [a2a.Part(text=it) if isinstance(it, str) else it for it in parts]
    return a2a.SendMessageRequest(
        message=a2a.Message(message_id=uuid.uuid4().hex, role="ROLE_USER", parts=parts, **ids)
    )


async def gathered(updates):
    """The task, put together from a stream by the protocol's rules."""
    task, artifacts = None, {}
    async for update in updates:
        if update.HasField("task"):
            task, artifacts = update.task, {it.artifact_id: it for it in update.task.artifacts}
        elif update.HasField("status_update"):
            task.status.CopyFrom(update.status_update.status)
        elif (chunk := update.artifact_update).append:
            artifacts[chunk.artifact.artifact_id].parts[0].text += chunk.artifact.parts[0].text
        else:
            artifacts[chunk.artifact.artifact_id] = chunk.artifact
    return a2a.Task(id=task.id, context_id=task.context_id, status=task.status, artifacts=artifacts.values())


def send(client, *parts, **ids):
    return gathered(client.send_message(request(*parts, **ids)))


def get(client, task):
    return client.get_task(a2a.GetTaskRequest(id=task.id))


def cancel(client, task):
    return client.cancel_task(a2a.CancelTaskRequest(id=task.id))


def state(task):
    return a2a.TaskState.Name(task.status.state).removeprefix("TASK_STATE_")


def replies(task):
    return [(it.name, it.parts[0].text) for it in task.artifacts]


def remark(task):
    return task.status.message.parts[0].text


def call_in(task):
    return get_data_parts(task.status.message.parts)[0]["calls"][0]


@pytest.fixture
def gate():
    return asyncio.Event()


@pytest.fixture
def slow(gate):
    @agent(name="A")
    async def wait(run):
        await run.show("Wor")
        await gate.wait()
        return "Worked."

    return wait


async def begun(client):
    asked = request("Go")
    asked.configuration.return_immediately = True
    return await gathered(client.send_message(asked))


@pytest.mark.parametrize("config", [{}, {"streaming": False}])
async def test_each_reply_is_an_artifact_streamed_or_not(serve, pair, scripted, connect, config):
    scripted.play("A long first draft, 草稿。", "Too short.")
    client = await connect(await serve(pair), "pair", **config)
    task = await send(client, "Write")
    assert (state(task), replies(task)) == (
        "COMPLETED",
        [("Writer", "A long first draft, 草稿。"), ("Critic", "Too short.")],
    )
    stored = await get(client, task)
    assert list(stored.artifacts) == list(task.artifacts)
    assert [it.parts[0].text for it in stored.history] == ["Write"]


async def test_text_streams_before_the_end_and_a_quiet_stream_is_kept_open(serve, slow, gate, connect, monkeypatch):
    monkeypatch.setattr("kernel_app.serve.a2a.endpoint.PING_SECONDS", 0.05)
    async with httpx.AsyncClient(timeout=httpx.Timeout(30, read=1)) as http:
        served = await serve(slow)
        await served.http.get(f"/a2a/A{CARD}")
        updates = (await connect(served, httpx_client=http)).send_message(request("Go"))
        assert state((await anext(updates)).task) == "WORKING"
        assert (await anext(updates)).artifact_update.artifact.parts[0].text == "Wor"
        asyncio.get_running_loop().call_later(1.3, gate.set)
        rest, end = [it async for it in updates]
    assert (rest.artifact_update.artifact.parts[0].text, rest.artifact_update.last_chunk) == ("Worked.", True)
    assert state(end.status_update) == "COMPLETED"


async def test_a_remark_beside_a_call_is_no_part_of_the_result(serve, chat_agent, scripted, connect):
    def look() -> str:
        return "rain"

    scripted.play(Reply("Let me look.", calls=call("look").calls), "Rain.")
    task = await send(await connect(await serve(chat_agent(plugins=[look]))), "Weather?")
    assert replies(task) == [("A", "Rain.")]


@pytest.mark.parametrize("context", ["", "my own/id 一"])
async def test_a_context_goes_on_at_another_replica_for_its_owner_alone(serve, chat_agent, scripted, connect, context):
    scripted.respond(lambda request: "OK")
    one, two = [await serve(chat_agent(), chat_agent("B"), tokens=[ANN, BOB]) for _ in range(2)]
    first = await send(await connect(one, token=ANN), "I am Ann", context_id=context)
    await one.app.aclose()
    ann, bob = await connect(two, token=ANN), await connect(two, token=BOB)
    second = await send(ann, "Who am I?", context_id=first.context_id)
    assert "I am Ann" in scripted.requests[-1].text
    assert second.context_id == first.context_id == (context or first.context_id)
    assert replies(await get(ann, first)) == [("A", "OK")]
    for other in (bob, await connect(two, "B", ANN)):
        await send(other, "Who am I?", context_id=first.context_id)
        assert "I am Ann" not in scripted.requests[-1].text
        for attempt in (get, cancel, lambda client, task: send(client, "Hi", task_id=task.id)):
            with pytest.raises(errors.TaskNotFoundError):
                await attempt(other, first)
    page = await ann.list_tasks(a2a.ListTasksRequest(page_size=1))
    rest = await ann.list_tasks(a2a.ListTasksRequest(page_size=1, page_token=page.next_page_token))
    assert ([it.id for it in (*page.tasks, *rest.tasks)], rest.next_page_token) == ([second.id, first.id], "")


@pytest.fixture
def asker():
    @agent(name="A")
    async def ask(run):
        return f"{run.request} in " + await run.ask_user("Which colour?", choices=["red", "blue"])

    return ask


@pytest.mark.parametrize("config", [{}, {"streaming": False}])
async def test_the_next_message_answers_a_question(serve, asker, connect, config):
    client = await connect(await serve(asker), **config)
    task = await send(client, "Paint")
    assert (state(task), remark(task)) == ("INPUT_REQUIRED", "Which colour? (red / blue)")
    assert state(await send(client, "green", task_id=task.id)) == "INPUT_REQUIRED"
    done = await send(await connect(await serve(asker), **config), "red", context_id=task.context_id)
    assert (done.id, state(done), replies(done)) == (task.id, "COMPLETED", [("A", "Paint in red")])
    with pytest.raises(errors.UnsupportedOperationError, match="has ended"):
        await send(client, "blue", task_id=task.id)


async def test_an_approval_is_for_the_call_that_it_names(serve, payer, payments, scripted, connect):
    scripted.play(call("pay", to="Bo", amount=5), call("pay", to="Eve", amount=900), "Done.")
    client = await connect(await serve(payer))
    task = await send(client, "Pay")
    first = call_in(task)
    assert (state(task), first["arguments"]) == ("INPUT_REQUIRED", {"to": "Bo", "amount": 5})
    for vague in ("yes", f"approve {first['call']} if it is under 3"):
        assert "names no call" in remark(await send(client, vague, task_id=task.id))
    assert not payments
    second = call_in(await send(client, f"approve {first['call']}", task_id=task.id))
    with pytest.raises(errors.UnsupportedOperationError, match="does not wait"):
        await send(client, f"approve {first['call']}", context_id=task.context_id)
    answer = {"call": second["call"], "approved": True}
    bad = await send(client, new_data_part(answer | {"arguments": {"amount": "lots"}}), task_id=task.id)
    assert "cannot run with those arguments" in remark(bad)
    with pytest.raises(errors.InvalidParamsError, match="approved"):
        await send(client, new_data_part(answer | {"approved": "no"}), task_id=task.id)
    done = await send(client, new_data_part(answer | {"arguments": {"amount": 9}}), task_id=task.id)
    assert (state(done), payments) == ("COMPLETED", [("Bo", 5), ("Eve", 9)])


async def test_an_approval_obeys_may_approve(serve, payer, payments, scripted, connect):
    scripted.play(call("pay", to="Bo", amount=5), "Not paid.")
    client = await connect(await serve(payer, tokens=[ANN], approver_tokens=[SUE]), token=ANN)
    id = call_in(task := await send(client, "Pay"))["call"]
    refused = await send(client, f"approve {id}", task_id=task.id)
    assert (state(refused), "Somebody else must approve" in remark(refused)) == ("INPUT_REQUIRED", True)
    assert state(await send(client, f"deny {id} too dear", task_id=task.id)) == "COMPLETED"
    assert not payments
    assert "too dear" in scripted.requests[-1].last


async def test_a_new_task_says_which_call_it_dropped(serve, payer, scripted, connect):
    scripted.play(call("pay", to="Bo", amount=5), "Hello.")
    client = await connect(await serve(payer))
    task = await send(client, "Pay")
    assert "dropped it" in remark(await send(client, "approve invoices", context_id=task.context_id))
    assert state(await get(client, task)) == "CANCELED"


async def test_a_cancelled_tasks_call_can_never_run(serve, payer, payments, scripted, connect):
    scripted.play(call("pay", to="Bo", amount=5))
    served = await serve(payer)
    task = await send(await connect(served), "Pay")
    assert state(await cancel(await connect(await serve(payer)), task)) == "CANCELED"
    late = await served.post(f"/v1/sessions/{task.context_id}", "approve", call=call_in(task)["call"])
    assert (late.status_code, payments) == (409, [])


async def test_a_running_task_is_cancelled_where_it_runs(serve, slow, connect):
    here, there = await connect(await serve(slow)), await connect(await serve(slow))
    updates = here.send_message(request("Go"))
    task = (await anext(updates)).task
    with pytest.raises(errors.TaskNotCancelableError, match="Another server"):
        await cancel(there, task)
    with pytest.raises(errors.UnsupportedOperationError, match="is running"):
        await send(there, "More", context_id=task.context_id)
    assert state(await cancel(here, task)) == "CANCELED"
    assert state([it async for it in updates][-1].status_update) == "CANCELED"


async def test_a_task_outlives_its_client_and_is_followed_from_another_replica(serve, slow, gate, connect):
    task = await begun(await connect(await serve(slow), streaming=False))
    other = await connect(await serve(slow))
    assert state(task) == state(await get(other, task)) == "WORKING"
    asyncio.get_running_loop().call_later(0.3, gate.set)
    done = await gathered(other.subscribe(a2a.SubscribeToTaskRequest(id=task.id)))
    assert (state(done), replies(done)) == ("COMPLETED", [("A", "Worked.")])
    with pytest.raises(errors.TaskNotCancelableError):
        await cancel(other, task)


async def test_a_task_whose_process_died_has_failed(serve, chat_agent, connect):
    served = await serve(chat_agent())
    context, service = (await served.session()).rpartition("/")[2], served.app.state.service
    run = await service.teams["A"].session(context, store=service.store).submit("Hi")
    task = await get(await connect(served), a2a.Task(id=f"{run}.{context}"))
    assert (state(task), "interrupted" in remark(task)) == ("FAILED", True)


async def test_files_go_in_and_come_back_and_a_link_is_not_fetched(serve, chat_agent, scripted, connect):
    def shout(file: File) -> File:
        return File("loud.bin", b"\0" + file.data.upper())

    scripted.play(call("shout", file="note.txt"), "Here.")
    client = await connect(await serve(chat_agent(plugins=[shout])))
    note, link = a2a.Part(raw=b"hello", filename="../note.txt"), a2a.Part(url=f"{scripted.url}/x", filename="x.txt")
    task = await send(client, "Shout", note, link, new_data_part({"times": 2}))
    assert all(it in scripted.requests[0].text for it in ("hello", "was not fetched", '{"times": 2}'))
    for seen in (task, await get(client, task)):
        assert [(it.filename, it.raw) for one in seen.artifacts for it in one.parts if it.raw] == [
            ("loud.bin", b"\0HELLO")
        ]


async def test_a_failure_is_told_without_its_secrets(serve, connect):
    @agent
    async def A(run):
        raise RuntimeError("password=hunter2")

    task = await send(await connect(await serve(A)), "Go")
    assert (state(task), remark(task)) == ("FAILED", 'The agent "A" failed. The server\'s log has the details.')


async def test_bad_messages_are_refused(serve, chat_agent, connect):
    client, pushed = await connect(await serve(chat_agent())), request("Hi")
    for bad in (request(" "), request("Hi", context_id="x" * 171), request(a2a.Part(url="data:,x"))):
        with pytest.raises(errors.InvalidParamsError):
            await gathered(client.send_message(bad))
    pushed.configuration.task_push_notification_config.url = "http://127.0.0.1/"
    with pytest.raises(errors.PushNotificationNotSupportedError):
        await gathered(client.send_message(pushed))


async def test_it_is_behind_the_servers_tokens_hosts_and_limits(serve, slow, connect):
    served = await serve(slow, tokens=[ANN], hosts=["teams.example"], limits=ServerLimits(body_bytes=2000, runs=1))
    http, ann = served.http, {"Authorization": f"Bearer {ANN}"}
    assert [(await it).status_code for it in (http.get(f"/a2a/A{CARD}"), http.post("/a2a/A", json={}))] == [401, 401]
    for header in ({"Host": "other.example"}, {"Origin": "https://other.example"}):
        assert (await http.post("/a2a/A", json={}, headers=ann | header)).status_code == 403
    assert (await http.post("/a2a/A", content=b" " * 2001, headers=ann)).status_code == 413
    assert (await http.get(f"/a2a/B{CARD}", headers=ann)).status_code == 404
    assert "bearer" in (await http.get(f"/a2a/A{CARD}", headers=ann)).json()["securitySchemes"]
    await begun(client := await connect(served, token=ANN, streaming=False))
    with pytest.raises(A2AClientError, match="429"):
        await begun(client)


async def test_a_mounted_team_answers_a_client_of_version_0_3(serve, chat_agent, scripted):
    scripted.play("Hello.")
    served = await serve(chat_agent("秘书 A"), wrap=lambda app: Starlette(routes=[Mount("/in", app)]), prefix="/in")
    url = (await served.http.get(f"/a2a/秘书 A{CARD}")).json()["url"]
    message = {"role": "user", "messageId": "1", "parts": [{"kind": "text", "text": "Hi"}]}
    body = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}
    task = (await served.http.post(url, json=body)).json()["result"]
    assert (task["status"]["state"], task["artifacts"][0]["parts"][0]["text"]) == ("completed", "Hello.")


async def test_without_the_extra_the_rest_is_served(serve, chat_agent, scripted, monkeypatch):
    monkeypatch.setitem(sys.modules, "a2a.types", None)
    routes._import.cache_clear()
    scripted.play("Hello.")
    served = await serve(chat_agent())
    assert (await served.complete()).status_code == 200
    card = await served.http.get(f"/a2a/A{CARD}")
    assert (card.status_code, 'pip install "kernel-app[a2a]"' in card.json()["error"]["message"]) == (404, True)


@pytest.mark.parametrize("config", [{}, {"streaming": False}])
async def test_a_message_that_is_sent_again_does_nothing_twice(serve, two_questions, connect, config):
    server = await serve(two_questions, tokens=[ANN, BOB])
    ann, bob = [await connect(server, token=it, **config) for it in (ANN, BOB)]
    opening = request("Tidy up")
    first, again, bobs = [await gathered(it.send_message(opening)) for it in (ann, ann, bob)]
    assert first.id == again.id != bobs.id
    answer = request("yes", task_id=first.id)
    assert [remark(await gathered(ann.send_message(answer))) for _ in range(2)] == ["Delete the account?"] * 2
    answer.message.parts[0].text = "no"
    assert [replies(await gathered(ann.send_message(answer))) for _ in range(2)] == [[("A", "yes, no")]] * 2


async def test_a_message_that_is_sent_again_waits_for_its_running_task(serve, slow, gate, connect, eventually):
    server = await serve(slow)
    client, asked = await connect(server, streaming=False), request("Go")
    asked.configuration.return_immediately = True
    first = await gathered(client.send_message(asked))
    asked.configuration.return_immediately = False
    again = asyncio.create_task(gathered(client.send_message(asked)))
    await eventually(lambda: server.app.state.service.followers)
    gate.set()
    assert ((await again).id, replies(await again)) == (first.id, [("A", "Worked.")])


async def test_metadata_sets_the_teams_inputs_and_no_other_key(serve, linguist, connect):
    client = await connect(server := await serve(linguist))
    with pytest.raises(errors.InvalidParamsError, match="language"):
        await send(client, "Hi")
    assert (await server.http.get("/v1/sessions")).json() == []
    assert "Speak Thai." in replies(await send(client, "Hi", metadata={"state": {"language": "Thai"}}))[0][1]
    for wrong, named in [({"role": "boss"}, 'input "role"'), ("Thai", "an object")]:
        with pytest.raises(errors.InvalidParamsError, match=named):
            await send(client, "Hi", metadata={"state": wrong})
