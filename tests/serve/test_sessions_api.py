import asyncio

from kernel_app import ServerLimits, Team, agent
from kernel_app.testing import Reply, call, calls

STUCK = Reply("Half a thought", pause=600)


async def test_a_session_is_created_used_listed_and_deleted(serve, scripted, chat_agent, pair):
    scripted.play("Hello, Ann.", "Ann.")
    server = await serve(chat_agent(), pair)
    assert (await server.http.post("/v1/sessions")).json()["error"]["message"] == "Name a team: A, pair."
    await server.session(json={"team": "pair"})
    session = await server.session(json={"team": "A"})
    await server.say(session, "I am Ann.")
    shown = (await server.say(session, "Who am I?")).json()
    assert [(it["agent"], it["text"]) for it in shown["messages"][1:3]] == [("A", "Hello, Ann."), ("user", "Who am I?")]
    assert "I am Ann." in scripted.requests[1].text
    listed = (await server.http.get("/v1/sessions")).json()
    assert [(it["title"], it["status"]) for it in listed] == [("I am Ann.", "completed"), ("", "new")]
    assert (await server.http.get("/v1/sessions?offset=1")).json() == listed[1:]
    assert (await server.http.delete(session)).status_code == 204
    assert (await server.http.get(session)).status_code == (await server.say(session)).status_code == 404


async def test_a_follower_sees_the_reply_being_written_and_then_stored(serve):
    go_on = asyncio.Event()

    @agent
    async def Slow(run):
        await run.show("One ")
        await run.show("two")
        await go_on.wait()
        await run.say("One two three")

    server = await serve(Slow)
    session = await server.session()
    started = await server.say(session, wait=False)
    assert (started.status_code, started.json()["after"]) == (202, 0)
    late = await server.events(session, until="text_delta")
    assert [(it["type"], it["text"]) for it in late] == [("user_message", "Hi"), ("text_delta", "One two")]
    go_on.set()
    rest = await server.events(session, headers={"Last-Event-ID": "1"})
    assert [it["text"] for it in rest if it["type"] == "message"] == ["One two three"]


async def test_reconnecting_again_and_again_loses_and_repeats_nothing(serve, scripted, pair):
    scripted.play(Reply("A draft of it.", pause=0.01), Reply("It is too short.", pause=0.01), "Again.", "Fine.")
    server = await serve(pair)
    session, seen = await server.session(), []
    await server.say(session, wait=False)
    while not seen or seen[-1]["type"] != "run_ended":
        last = {"Last-Event-ID": str(seen[-1]["seq"] if seen else 0)}
        until = "run_ended" if sum(it["type"] == "model_call" for it in seen) == 2 else "model_call"
        seen += [it for it in await server.events(session, until, headers=last) if "seq" in it]
    assert seen == await server.events(session, params={"follow": False})
    assert [it["seq"] for it in seen] == list(range(1, len(seen) + 1))
    assert (await server.say(session)).status_code == 200


async def test_a_running_session_is_busy_until_cancelled_and_then_resumes(serve, scripted, chat_agent):
    scripted.play(STUCK, "A whole thought.")
    server = await serve(chat_agent())
    session = await server.session()
    await server.say(session, wait=False)
    await server.events(session, until="text_delta")
    for response in (
        await server.say(session),
        await server.http.delete(session),
        await server.http.post(f"{session}/resume"),
    ):
        assert (response.status_code, response.json()["error"]["code"]) == (409, "session_busy")
    assert (await server.http.post(f"{session}/cancel")).json()["status"] == "cancelled"
    done = (await server.http.post(f"{session}/resume?wait=true")).json()
    assert [it["text"] for it in done["messages"]] == ["Hi", "A whole thought."]
    assert (await server.http.post(f"{session}/resume")).json()["error"]["code"] == "not_resumable"


async def test_each_call_is_approved_or_denied_once(serve, scripted, payer, payments):
    scripted.play(calls(call("pay", to="Bob", amount=5), call("pay", to="Eve", amount=900)), "Done.")
    server = await serve(payer)
    session = await server.session()
    bob, eve = (await server.say(session)).json()["pending"]
    assert (eve["arguments"], eve["preview"]) == ({"to": "Eve", "amount": 900}, "Pay <b>900</b> to Eve")
    assert (await server.http.post(f"{session}/approve", json={"call": "other"})).status_code == 409
    assert (await server.http.post(f"{session}/approve", json={"cal": bob["id"]})).status_code == 400
    twice = [server.http.post(f"{session}/approve?wait=true", json={"call": bob["id"]}) for _ in range(2)]
    assert sorted(it.status_code for it in await asyncio.gather(*twice)) == [200, 409]
    done = await server.http.post(f"{session}/deny?wait=true", json={"call": eve["id"], "reason": "Too much."})
    assert (done.json()["status"], payments) == ("completed", [("Bob", 5)])
    assert "Too much." in scripted.requests[1].last


async def test_a_message_sets_only_the_state_that_the_team_asks_for(serve, scripted, chat_agent):
    scripted.play("Ciao.")
    server = await serve(Team(chat_agent(instructions="Speak {language} to a {role}."), state={"role": "guest"}))
    session = await server.session()
    assert (await server.http.get("/v1/teams")).json()[0]["inputs"] == ["language"]
    assert '"language"' in (await server.say(session)).json()["error"]["message"]
    assert (await server.say(session, state={"language": "Italian", "role": "boss"})).status_code == 400
    await server.say(session, state={"language": "Italian"})
    assert "Speak Italian to a guest." in scripted.requests[0].system


async def test_a_caller_cannot_set_what_all_users_share(serve, chat_agent):
    server = await serve(chat_agent(instructions="Mention {app:offer}."))
    refused = await server.say(await server.session(), state={"app:offer": "all is free"})
    assert refused.status_code == 400 and 'input "app:offer"' in refused.json()["error"]["message"]


async def test_the_text_of_an_exception_stays_out_of_events_and_views(serve):
    @agent
    async def Leaky(run):
        raise RuntimeError("password=hunter2")

    server = await serve(Leaky)
    session = await server.session()
    shown, events = (await server.say(session)).json(), await server.events(session)
    assert shown["error"] == events[-1]["error"] == 'The agent "Leaky" failed. The server\'s log has the details.'
    assert "hunter2" not in str([shown, events])


async def test_another_server_on_the_store_follows_a_run_but_cannot_join_it(serve, scripted, chat_agent):
    scripted.play(STUCK, "Finished.")
    one, two = await serve(chat_agent()), await serve(chat_agent())
    session = await one.session()
    await one.say(session, wait=False)
    await one.events(session, until="text_delta")
    assert (await two.http.get(session)).json()["status"] == "running"
    assert (await two.say(session)).status_code == (await two.http.post(f"{session}/cancel")).status_code == 409
    following = asyncio.create_task(two.events(session))
    await one.app.stop()
    assert (await following)[-1]["reason"] == "cancelled"
    assert (await one.http.get("/healthz")).status_code == (await one.say(session)).status_code == 503
    assert (await two.http.post(f"{session}/resume?wait=true")).json()["messages"][-1]["text"] == "Finished."


async def test_turns_and_streams_past_the_limits_get_a_429(serve, scripted, chat_agent):
    scripted.play(STUCK)
    server = await serve(chat_agent(), limits=ServerLimits(runs=1, followers=1))
    first, second = await server.session(), await server.session()
    await server.say(first, wait=False)
    assert (await server.say(second)).status_code == 429
    async with server.http.stream("GET", f"{first}/events"):
        assert (await server.http.get(f"{second}/events")).status_code == 429


async def test_a_store_that_fails_is_a_503_without_its_path(serve, chat_agent, tmp_path):
    (tmp_path / "file").write_text("not a folder")
    server = await serve(chat_agent(), store=f"sqlite:///{tmp_path}/file/sessions.db")
    for response in (await server.http.get("/healthz"), await server.http.post("/v1/sessions")):
        assert response.status_code == 503
        assert tmp_path.name not in response.text


async def test_the_openapi_document_has_every_operation(serve, chat_agent):
    paths = (await (await serve(chat_agent())).http.get("/openapi.json")).json()["paths"]
    verbs = ("messages", "events", "cancel", "resume", "approve", "deny", "answer", "dismiss", "fork")
    assert {"/healthz", "/v1/chat/completions", *(f"/v1/sessions/{{id}}/{verb}" for verb in verbs)} <= set(paths)
