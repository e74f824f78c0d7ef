import asyncio
import base64
import json
from contextlib import asynccontextmanager

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from kernel_app import File, HumanAgent, Limits, Team, agent, tool
from kernel_app.testing import Reply, call

ANN, BOB = "a" * 16, "b" * 16


async def sessions(server, **options):
    return [it["id"] for it in (await server.http.get("/v1/sessions", **options)).json()]


def said(request):
    return [it["content"] for it in request.messages if it["role"] != "system"]


@pytest.fixture
async def responses(serve, chat_agent, scripted):
    """Of a team that repeats each request in capitals."""
    scripted.respond(lambda request: request.last.upper())
    server = await serve(chat_agent())
    api = server.openai().responses

    async def ask(text, after=None, **options):
        return await api.create(model="A", input=text, previous_response_id=after and after.id, **options)

    api.ask, api.server = ask, server
    return api


async def test_a_response_and_its_stream_fit_openais_types(serve, scripted, pair):
    scripted.play(*["A draft.", "Too short."] * 2)
    api = (await serve(pair)).openai().responses
    whole = await api.create(model="pair", input="Hi", metadata={"ticket": "7"}, max_output_tokens=50)
    events = [it async for it in await api.create(model="pair", input="Hi", stream=True)]
    Response.model_validate(whole.to_dict())
    for event in events:
        TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())
    deltas = "".join(it.delta for it in events if it.type == "response.output_text.delta")
    assert whole.output_text == deltas == "**Writer:**\nA draft.\n\n**Critic:**\nToo short."
    assert (events[0].type, events[-1].type) == ("response.created", "response.completed")
    assert [it.sequence_number for it in events] == [*range(len(events))]
    assert (whole.usage.total_tokens, scripted.requests[0].body["max_tokens"]) == (30, 50)
    for response in (whole, events[-1].response):
        assert (await api.retrieve(response.id)).to_dict() == response.to_dict()


async def test_a_conversation_is_one_session_and_going_on_twice_is_a_fork(responses, scripted):
    one = await responses.ask("one")
    two = await responses.ask("two", one)
    assert await sessions(responses.server) == [one.kernel_app["session"]]
    other = await responses.ask("other", one)
    await responses.ask("three", two)
    await responses.ask("more", other)
    assert said(scripted.requests[3]) == ["one", "ONE", "two", "TWO", "three"]
    assert said(scripted.requests[4]) == ["one", "ONE", "other", "OTHER", "more"]
    assert len(await sessions(responses.server)) == 2
    assert [(await responses.retrieve(it.id)).output_text for it in (one, two, other)] == ["ONE", "TWO", "OTHER"]


async def test_going_on_from_one_response_at_once_does_not_mix(responses, scripted):
    one = await responses.ask("one")
    await asyncio.gather(*(responses.ask(word, one) for word in "abcde"))
    assert sorted(map(said, scripted.requests[1:])) == [["one", "ONE", word] for word in "abcde"]


async def test_instructions_hold_for_one_response_and_system_messages_last(responses, scripted):
    message = [{"role": "developer", "content": "Be kind."}, {"role": "user", "content": "one"}]
    one = await responses.ask(message, instructions="Be brief.")
    await responses.ask(message, one, instructions="Be long.")
    counts = [[it.system.count(text) for text in ("Be kind.", "Be brief.", "Be long.")] for it in scripted.requests]
    assert counts == [[1, 1, 0], [1, 0, 1]]


async def test_store_false_keeps_nothing(responses, scripted):
    one = await responses.ask("one")
    aside = await responses.ask("aside", one, store=False)
    await responses.ask("alone", store=False)
    await responses.ask("two", one)
    assert said(scripted.requests[1]) == ["one", "ONE", "aside"]
    assert said(scripted.requests[3]) == ["one", "ONE", "two"]
    assert len(await sessions(responses.server)) == 1
    with pytest.raises(openai.NotFoundError):
        await responses.ask("more", aside)


async def test_deleting_leaves_the_others_and_the_last_takes_the_session(responses):
    one = await responses.ask("one")
    two = await responses.ask("two", one)
    await responses.delete(one.id)
    for attempt in (responses.retrieve(one.id), responses.ask("more", one), responses.delete(one.id)):
        with pytest.raises(openai.NotFoundError):
            await attempt
    three = await responses.ask("three", two)
    await responses.delete(three.id)
    assert (await responses.retrieve(two.id)).output_text == "TWO"
    await responses.delete(two.id)
    assert await sessions(responses.server) == []


async def test_only_its_owner_reaches_a_response(serve, scripted, chat_agent, pair):
    scripted.play("Secret.")
    server = await serve(chat_agent(), pair, tokens=[ANN, BOB])
    ann, bob = server.openai(ANN).responses, server.openai(BOB).responses
    one = await ann.create(model="A", input="Hi")
    referring = [{"type": "item_reference", "id": one.output[0].id}, {"role": "user", "content": "Again"}]
    for attempt in (
        bob.retrieve(one.id),
        bob.delete(one.id),
        bob.create(model="A", input="Again", previous_response_id=one.id),
        bob.create(model="A", input=referring),
    ):
        with pytest.raises(openai.NotFoundError):
            await attempt
    with pytest.raises(openai.BadRequestError, match='is of "A"'):
        await ann.create(model="pair", input="Again", previous_response_id=one.id)
    assert len(scripted.requests) == 1


async def test_a_history_of_items_reaches_the_model(responses, scripted):
    one = await responses.ask("one")
    await responses.ask(
        [
            {"role": "user", "content": [{"type": "input_text", "text": "one"}]},
            {"type": "reasoning", "id": "rs_1", "summary": []},
            {"type": "function_call", "call_id": "c1", "name": "look", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c1", "output": "seen"},
            {"type": "item_reference", "id": one.output[0].id},
            {"role": "user", "content": "two"},
        ]
    )
    assert [it or "" for it in said(scripted.requests[1])] == ["one", "", "seen", "ONE", "two"]


async def test_files_and_images_stay_with_the_conversation(serve, scripted, chat_agent):
    scripted.respond(lambda request: "Seen.")
    pixel, notes = "data:image/png;base64,iVBORw0KGgo=", base64.b64encode(b"The code is 4711.").decode()
    content = [
        {"type": "input_image", "image_url": pixel, "detail": "auto"},
        {"type": "input_file", "filename": "notes.txt", "file_data": f"data:text/plain;base64,{notes}"},
    ]
    api = (await serve(chat_agent())).openai().responses
    one = await api.create(model="A", input=[{"role": "user", "content": content}])
    for store in (True, True, False):
        await api.create(model="A", input="Again", previous_response_id=one.id, store=store)
    assert [("4711" in str(it.body), pixel in str(it.body)) for it in scripted.requests] == [(True, True)] * 4


async def test_a_file_that_a_function_returns_can_be_downloaded(serve, scripted, chat_agent):
    scripted.play(call("make"), "Done.")
    server = await serve(chat_agent(tools=[tool(name="make")(lambda: File("a.csv", "1,2"))]))
    (file,) = (await server.openai().responses.create(model="A", input="Go")).kernel_app["files"]
    assert (file["name"], (await server.http.get(file["url"])).text) == ("a.csv", "1,2")


async def test_a_refused_request_leaves_no_session(responses):
    for fields, named in [
        ({"input": " "}, "empty"),
        ({"input": " ", "stream": True}, "empty"),
        ({"input": []}, "last message"),
        ({"input": [{"content": "Hi"}]}, "needs a role"),
        ({"input": [{"role": "user", "content": [{"type": "input_file", "file_url": "x"}]}]}, "fetches no file"),
        ({"text": {"format": {"type": "json_schema"}}}, "needs its schema"),
        ({"background": True}, "/v1/sessions"),
        ({"tool_choice": "required"}, "its own tools"),
    ]:
        response = await responses.server.http.post("/v1/responses", json={"model": "A", "input": "Hi", **fields})
        assert (response.status_code, named in response.json()["error"]["message"]) == (400, True), fields
    assert await sessions(responses.server) == []


async def test_a_failed_stream_says_so_and_hides_the_cause(serve, scripted, chat_agent):
    scripted.play(Reply("account 4711 is overdrawn", status=500))
    api, events = (await serve(chat_agent())).openai().responses, []
    stream = await api.create(model="A", input="Hi", stream=True)
    events.append(await anext(stream))
    with pytest.raises(openai.APIError, match="HTTP 500"):
        _ = [it async for it in stream]
    failed = await api.retrieve(events[0].response.id)
    assert (failed.status, "4711" in failed.to_json()) == ("failed", False)


async def test_a_budget_stop_is_incomplete(serve, scripted, pair):
    scripted.play("A draft.")
    api = (await serve(Team(pair.root, limits=Limits(model_calls=1)))).openai().responses
    response = await api.create(model="pair", input="Hi")
    assert (response.status, "A draft.\n\n[Stopped" in response.output_text) == ("incomplete", True)


async def test_a_running_response_is_seen_and_cancelled_as_a_session(serve, scripted, chat_agent):
    scripted.play(Reply("Late.", delay=600))
    server = await serve(chat_agent())
    api = server.openai().responses
    stream = await api.create(model="A", input="Hi", stream=True)
    id = (await anext(stream)).response.id
    assert (await api.retrieve(id)).status == "in_progress"
    with pytest.raises(openai.ConflictError):
        await (
            server.openai().with_options(max_retries=0).responses.create(model="A", input="2", previous_response_id=id)
        )
    await server.post(f"/v1/sessions/{(await sessions(server))[0]}", "cancel")
    with pytest.raises(openai.APIError, match="cancelled"):
        _ = [it async for it in stream]
    assert (await api.retrieve(id)).status == "cancelled"


@pytest.fixture
def painter():
    @agent
    async def A(run):
        await run.say("Hello.")
        return f"Painted {await run.ask_user('Which colour?', choices=['red', 'blue'])}."

    return A


@pytest.mark.parametrize("store", [True, False])
async def test_the_next_response_answers_a_question(serve, painter, store):
    api = (await serve(painter)).openai().responses
    asked = await api.create(model="A", input="Paint", store=store)
    again = await api.create(model="A", input="green", previous_response_id=asked.id, store=store)
    red = await api.create(model="A", input="red", previous_response_id=again.id, store=store)
    await api.delete(again.id)
    blue = await api.create(model="A", input="blue", previous_response_id=asked.id, store=store)
    assert asked.output_text.startswith("Hello.\n\nA asks: Which colour? (red / blue)")
    assert again.kernel_app["reason"] == "awaiting_input"
    assert (red.output_text, blue.output_text) == ("Painted red.", "Painted blue.")
    assert (await api.retrieve(asked.id)).output_text == asked.output_text


async def test_a_history_that_ends_in_our_question_answers_it(serve):
    api = (await serve(HumanAgent(name="A", question="Which colour?"))).openai().responses
    history = [{"role": "user", "content": "Paint"}]
    history += [*(await api.create(model="A", input=history)).output, {"role": "user", "content": "red"}]
    assert (await api.create(model="A", input=history)).kernel_app["reason"] == "completed"


async def test_what_an_approval_led_to_is_retrieved_and_gone_on_from(serve, scripted, payer, payments):
    scripted.play(call("pay", to="Bob", amount=5), "Paid.", "Welcome.")
    server = await serve(payer)
    api = server.openai().responses
    waits = await api.create(model="A", input="Pay", instructions="Be brief.")
    await server.post(f"/v1/sessions/{waits.kernel_app['session']}", "approve", call=waits.kernel_app["pending"][0])
    assert (await api.retrieve(waits.id)).output_text == "Paid."
    await api.create(model="A", input="Thanks", previous_response_id=waits.id)
    assert (said(scripted.requests[2])[-3:], payments) == (["paid", "Paid.", "Thanks"], [("Bob", 5)])
    assert "Be brief." in scripted.requests[1].system


async def test_a_message_approves_nothing_and_says_what_it_dropped(serve, scripted, payer, payments):
    scripted.play(call("pay", to="Bob", amount=5), "Well.")
    api = (await serve(payer)).openai().responses
    waits = await api.create(model="A", input="Pay")
    then = await api.create(model="A", input="yes", previous_response_id=waits.id)
    assert ("dropped it" in then.output_text, then.kernel_app["dropped"], payments) == (True, ["pay"], [])


async def test_deleting_a_response_keeps_a_turn_that_was_added_in_its_session(responses):
    one, alone = await responses.ask("one"), await responses.ask("alone")
    session, http = one.kernel_app["session"], responses.server.http
    await responses.server.say(f"/v1/sessions/{session}", "In the page")
    left = [(await http.delete(f"/v1/responses/{it.id}")).json()["kernel_app"]["session"] for it in (one, alone)]
    assert (left, await sessions(responses.server)) == ([session, None], [session])


async def test_an_answer_does_not_go_to_a_question_that_its_sender_never_saw(serve, two_questions):
    server = await serve(two_questions)
    api = server.openai().responses
    first = await api.create(model="A", input="Tidy up")
    await server.say(f"/v1/sessions/{first.kernel_app['session']}", "yes")
    for named in ({}, {"question": first.kernel_app["questions"][0]}):
        with pytest.raises(openai.ConflictError, match="has gone on"):
            await api.create(model="A", input="yes", previous_response_id=first.id, extra_body=named)
    now = await api.retrieve(first.id)
    (question,) = now.kernel_app["questions"]
    assert f'"question": "{question}"' in now.output_text
    done = await api.create(model="A", input="no", previous_response_id=first.id, extra_body={"question": question})
    assert done.output_text == "yes, no"


@pytest.mark.parametrize(("reply", "kind"), [("Paid.", "refusal"), ("{}", "refusal"), ('{"ok": 1}', "output_text")])
async def test_a_reply_after_an_approval_is_checked_against_the_format(serve, scripted, payer, reply, kind):
    scripted.play(call("pay", to="Bob", amount=5), reply)
    server = await serve(payer)
    api, schema = server.openai().responses, {"type": "object", "required": ["ok"]}
    text = {"format": {"type": "json_schema", "name": "receipt", "schema": schema}}
    waits = await api.create(model="A", input="Pay", text=text)
    await server.post(f"/v1/sessions/{waits.kernel_app['session']}", "approve", call=waits.kernel_app["pending"][0])
    assert (await api.retrieve(waits.id)).output[0].content[0].type == kind


async def test_a_turn_that_another_replica_slips_in_is_not_mixed_into_a_branch(responses, scripted, monkeypatch):
    one, service = await responses.ask("one"), responses.server.app.state.service
    team, lock = service.teams["A"], service.store.lock

    @asynccontextmanager
    async def overtaken(id):
        if id in service.turns:
            monkeypatch.setattr(service.store, "lock", lock)
            await team.session(id, store=service.store).run("other")
        async with lock(id):
            yield

    monkeypatch.setattr(service.store, "lock", overtaken)
    await responses.ask("two", one)  # The client tries a 409 again.
    assert [said(it) for it in scripted.requests[1:]] == [["one", "ONE", "other"], ["one", "ONE", "two"]]


async def test_state_sets_the_teams_inputs_and_no_other_key(serve, linguist):
    server = await serve(linguist)
    response = await server.openai().responses.create(model="A", input="Hi", extra_body={"state": {"language": "Thai"}})
    assert "Speak Thai." in response.output_text
    assert "Speak Urdu." in (await server.complete(state={"language": "Urdu"})).text
    assert (await server.complete(state={"language": "Urdu", "role": "boss"})).json()["error"]["param"] == "state"


async def test_half_a_surrogate_pair_in_an_earlier_call_does_not_fail_the_run(responses):
    asked = {"type": "function_call", "call_id": "c\ud800", "name": "look", "arguments": '{"a": "\ud800"}'}
    given = {"type": "function_call_output", "call_id": "c\ud800", "output": "seen"}
    body = {"model": "A", "input": [{"role": "user", "content": "one"}, asked, given, {"role": "user", "content": "2"}]}
    headers = {"content-type": "application/json"}
    assert (await responses.server.http.post("/v1/responses", content=json.dumps(body), headers=headers)).is_success
