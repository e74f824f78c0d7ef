import asyncio
from dataclasses import fields
from typing import get_args

import pytest

from kernel_app import HumanAgent, LoopAgent, ParallelAgent, Run, SequentialAgent, Team, agent, tool
from kernel_app import events as ev
from kernel_app.serve.outcomes import public_event
from kernel_app.testing import call


@pytest.fixture
def form():
    colour = HumanAgent(name="Colour", question="Which colour?", choices=["red", "blue"])
    size = HumanAgent(name="Size", output_schema={"type": "object", "properties": {"cm": {"type": "integer"}}})
    return ParallelAgent(name="A", sub_agents=[colour, size])


async def test_a_question_is_listed_and_the_next_message_answers_it(serve, scripted, chat_agent):
    scripted.play(call("ask_user", question="Which order?"), "Order 7 is on its way.")
    server = await serve(chat_agent(ask_user=True), authenticate=lambda request: "ann")
    session = await server.session()
    shown = (await server.say(session, "Where is it?")).json()
    assert (shown["status"], shown["questions"][0]["question"]) == ("awaiting_input", "Which order?")
    assert (await server.http.get("/v1/sessions")).json()[0]["questions"] == shown["questions"]
    started = (await server.say(session, "7", wait=False)).json()
    events = await server.events(session, params={"after": started["after"]})
    assert (events[0]["type"], events[0]["by"], events[-1]["reason"]) == ("input_given", "ann", "completed")
    said = [it["text"] for it in (await server.http.get(session)).json()["messages"]]
    assert said == ["Where is it?", "Which order?", "7", "Order 7 is on its way."]


async def test_questions_are_answered_by_id_and_a_wrong_answer_is_asked_for_again(serve, form):
    server = await serve(form)
    session = await server.session()
    colour, size = (await server.say(session)).json()["questions"]
    assert (colour["choices"], list(size["schema"]["properties"])) == (["red", "blue"], ["cm"])
    left = (await server.post(session, "answer", question=size["id"], answer={"cm": 3})).json()["questions"]
    assert left == [colour]
    assert (await server.post(session, "answer", question=size["id"], answer="red")).status_code == 409
    assert (await server.post(session, "answer", question="", answer="red")).status_code == 400
    assert (await server.say(session, images=["https://example.com/a.png"])).status_code == 400
    assert "not one of the choices" in (await server.say(session, "green")).json()["questions"][0]["problem"]
    assert (await server.say(session, "Red")).json()["status"] == "completed"


async def test_after_a_dismissal_the_next_message_is_a_new_request(serve, form):
    server = await serve(form)
    session = await server.session()
    await server.say(session, "One")
    dismissed = (await server.post(session, "dismiss")).json()
    assert (dismissed["status"], dismissed["questions"]) == ("cancelled", [])
    assert [it["text"] for it in (await server.say(session, "Two")).json()["runs"]] == ["One", "Two"]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_completion_says_which_question_waits_and_where_to_answer(serve, stream):
    server = await serve(HumanAgent(name="A", question="Which colour?", choices=["red", "blue"]))
    text = (await server.complete(stream=stream)).text
    session = "/v1/sessions/" + (await server.http.get("/v1/sessions")).json()[0]["id"]
    assert ("A asks: Which colour? (red / blue)" in text, f"/#{session.rpartition('/')[2]}" in text) == (True, True)
    assert (await server.say(session, "red")).json()["status"] == "completed"


async def test_a_fork_is_the_callers_and_leaves_out_the_named_run(serve, scripted, chat_agent):
    scripted.play("1.", "2.", "3.")
    server = await serve(chat_agent(), authenticate=lambda request: request.headers.get("X-User", "ann"))
    session = await server.session()
    await server.say(session, "One")
    second = (await server.say(session, "Two")).json()["runs"][1]["id"]
    assert (await server.post(session, "fork", before="other")).status_code == 400
    made = await server.post(session, "fork", before=second)
    fork = f"/v1/sessions/{made.json()['id']}"
    assert (made.status_code, (await server.http.get(fork, headers={"X-User": "bob"})).status_code) == (201, 404)
    assert [it["text"] for it in (await server.say(fork, "Three")).json()["messages"]] == ["One", "1.", "Three", "3."]
    assert (await server.http.post(f"{session}/fork")).json()["messages"][-1]["text"] == "2."
    assert len((await server.http.get("/v1/sessions")).json()) == 3


async def test_a_fork_cannot_copy_an_approval_that_is_still_to_be_used(serve, scripted, chat_agent):
    @tool(approval=True)
    async def refund(run: Run) -> str:
        """Give money back."""
        return await run.ask_user("To which card?")

    scripted.play(call("refund"))
    server = await serve(chat_agent(plugins=[refund]))
    session = await server.session()
    shown = (await server.say(session)).json()
    assert (await server.post(session, "approve", call=shown["pending"][0]["id"])).json()["questions"]
    assert (await server.post(session, "fork")).status_code == 409
    assert (await server.post(session, "fork", before=shown["runs"][0]["id"])).status_code == 201


async def test_progress_after_a_pause_is_streamed_once_and_in_order(serve, scripted, chat_agent):
    go_on = asyncio.Event()

    @tool(approval=True)
    async def export(run: Run) -> str:
        """Export it all."""
        await run.progress("One", 0.1)
        await go_on.wait()
        await run.progress("Two")
        await run.progress("Three", 1)
        return "exported"

    scripted.play(call("export"), "Done.")
    server = await serve(chat_agent(plugins=[export]))
    session = await server.session()
    id = (await server.say(session)).json()["pending"][0]["id"]
    after = {"after": (await server.post(session, "approve", call=id, wait=False)).json()["after"]}
    following = asyncio.create_task(server.events(session, params=after))
    assert (await server.events(session, "progress", params=after))[-1]["fraction"] == 0.1
    assert (
        (await server.post(session, "fork")).status_code == (await server.post(session, "dismiss")).status_code == 409
    )
    go_on.set()
    steps = [it["text"] if it["type"] == "progress" else it["type"] for it in await following]
    assert steps[:5] == ["approval_decided", "One", "Two", "Three", "tool_result"]
    assert "progress" not in [it["type"] for it in await server.events(session, params=after)]


async def test_a_retry_keeps_its_exception_from_the_caller(serve, flaky, caplog):
    server = await serve(flaky)
    session = await server.session()
    assert (await server.say(session)).json()["status"] == "completed"
    events = await server.events(session)
    assert [it["error"][:25] for it in events if it["type"] == "retried"] == ['The agent "Flaky" failed.']
    assert ("hunter2" in str(events), "hunter2" in caplog.text) == (False, True)


@pytest.mark.parametrize("kind", [it for it in get_args(ev.AnyEvent) if it is not ev.ToolResult])
def test_no_kind_of_event_passes_on_an_error_or_opaque_data(kind):
    """A function's error is left as it is, since it was written for the model and holds no exception's text."""
    names = [it.name for it in fields(kind) if it.init]
    event = kind(**{name: "secret" if name in ("error", "failure", "parts") else "" for name in names})
    assert "secret" not in repr(public_event(event))


@pytest.mark.parametrize("on_exhausted", ["continue", "fail"])
async def test_a_loop_that_gave_up_says_so(serve, on_exhausted):
    @agent
    async def Writer(run):
        await run.say("A draft.")

    until = {"state": "ok", "equals": True}
    loop = LoopAgent(name="Polish", sub_agents=[Writer], max_iterations=2, until=until, on_exhausted=on_exhausted)
    server = await serve(Team(SequentialAgent(name="A", sub_agents=[loop]), state={"ok": False}))
    shown = (await server.say(await server.session())).json()
    if on_exhausted == "fail":
        assert shown["error"].startswith('The loop "Polish" gave up')
    else:
        assert shown["exhausted"] == (await server.complete()).json()["kernel_app"]["exhausted"] == ["Polish"]
