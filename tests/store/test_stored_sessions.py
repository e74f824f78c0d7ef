import asyncio
from typing import Annotated

import pytest

from kernel_app import Host, ModelError, ResumeError, SessionChangedError, SqlStore, Team, load_team
from kernel_app.testing import Reply, call


async def test_a_reopened_session_sends_the_model_what_a_live_one_does(url, teams, scripted):
    def sent():
        shown = [[(it["role"], it.get("content")) for it in request.messages] for request in scripted.requests]
        scripted.requests.clear()
        return sorted(shown, key=repr)

    async with load_team(teams.nested) as team:
        live = team.session()
        for message in ("one", "two"):
            await live.run(message)
        expected = sent()
        for message in ("one", "two"):
            await team.session("s", store=url).run(message)
    assert sent() == expected


async def test_a_tool_that_ran_before_a_model_error_is_not_run_again(url, scripted, chat_agent):
    sent = []

    def send() -> dict:
        sent.append(1)
        return {"id": 7}

    scripted.respond(lambda request: Reply("down", status=500) if sent else call(request.tools[0]))
    async with Team(chat_agent(plugins=[send])) as team:
        with pytest.raises(ModelError):
            await team.session("s", store=url).run("send it")
        scripted.play("sent")
        result = await team.session("s", store=url).resume()
    assert (result.text, sent) == ("sent", [1])
    assert [it.result for it in result.events if it.type == "tool_result"] == [{"id": 7}]


async def test_keys_and_host_values_are_never_stored(sqlite_url, tmp_path, scripted, chat_agent):
    def fetch(token: Annotated[str, Host()]) -> int:
        return len(token)

    scripted.respond(lambda request: request.last if len(request.messages) > 2 else call(request.tools[0]))
    async with Team(chat_agent(plugins=[fetch])) as team:
        assert (await team.session(store=sqlite_url, values={"token": "swordfish"}).run("go")).text == "9"
        written = b"".join(path.read_bytes() for path in tmp_path.glob("sessions.db*"))
    assert b"fetch" in written
    assert b"swordfish" not in written and b"scripted-key" not in written


async def test_a_summary_is_stored_as_data_and_not_asked_for_again(sqlite_url, team_file, scripted):
    path = team_file("agents: {A: {instructions: Talk, reducer: {type: summarize, keep: 4}}}")
    scripted.respond(lambda request: "reply" if request.system.startswith("Talk") else "the gist")

    async def summaries(reopen):
        scripted.requests.clear()
        async with load_team(path, "scripted", scripted.url) as team:
            live = team.session()
            for number in range(14):
                await (team.session("s", store=sqlite_url) if reopen else live).run(f"message {number}")
        return [request.messages for request in scripted.requests]

    assert await summaries(reopen=True) == await summaries(reopen=False)
    assert "the gist" in scripted.requests[-1].text


async def test_runs_through_different_objects_queue_and_see_each_other(url, teams):
    async with load_team(teams.plain) as team:
        results = await asyncio.gather(*(team.session("s", store=SqlStore(url)).run(text) for text in "abc"))
    assert [it.text for it in results] == [f"Echo has read {size} messages" for size in (2, 4, 6)]


async def test_refreshing_during_a_run_adds_no_event_twice(url, teams):
    async with load_team(teams.nested) as team:
        session = team.session("s", store=url)
        running = asyncio.create_task(session.run("go"))
        while not running.done():
            await session.refresh()
    assert [it.seq for it in session.events] == list(range(1, len(running.result().events) + 1))


async def test_a_deleted_conversation_is_not_carried_into_a_new_one_with_its_id(url, teams):
    async with load_team(teams.plain) as team, SqlStore(url) as store:
        old = team.session("s", store=store)
        await old.run("private")
        await store.delete("s")
        await team.session("s", store=store).run("public")
        with pytest.raises(SessionChangedError, match="deleted"):
            await old.run("more")


async def test_a_resume_that_names_its_run_leaves_a_later_one_alone(sqlite_url, teams, scripted):
    async with load_team(teams.plain) as team:
        session = team.session("s", store=sqlite_url)
        first, _ = await session.submit("first"), await session.submit("second")
        with pytest.raises(ResumeError, match="not the last run"):
            await session.resume(run_id=first)
    assert not scripted.requests


def test_one_session_serves_several_event_loops(url, teams):
    session = load_team(teams.nested).session("s", store=url)
    results = [asyncio.run(session.run("one")), session.run_sync("two"), asyncio.run(session.run("three"))]
    assert {it.text.split()[0] for it in results} == {"Specialist"}
