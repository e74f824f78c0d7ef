"""A new session from the start of another."""

import pytest

from kernel_app import ConfigError, Run, SqlStore
from kernel_app.testing import call


@pytest.fixture(params=["memory", "sqlite"])
async def store(request, tmp_path):
    yield (sql := SqlStore(f"sqlite:///{tmp_path}/s.db")) if request.param == "sqlite" else (sql := None)
    if sql:
        await sql.aclose()


@pytest.fixture
def counter(chat_agent, effects):
    def count(run: Run) -> str:
        effects.append("count")
        run.state["n"] += 1
        return f"counted {run.state['n']}"

    return chat_agent(plugins=[count])


async def test_a_message_is_edited_with_the_results_and_state_before_it(scripted, counter, effects, store):
    scripted.play(call("count"), "One.", call("count"), "Two.", "Edited.")
    session = counter.session(store=store, state={"n": 0})
    await session.run("first")
    second = await session.run("second")
    other = await session.fork(before=second.run_id)
    other = counter.session(other.id, store=store) if store else other
    assert (await other.run("other")).state == {"n": 1}
    sent = [it["content"] for it in scripted.requests[-1].messages[1:]]
    assert (sent, len(effects)) == (["first", None, "counted 1", "One.", "other"], 2)
    await session.refresh()
    assert (session.state, session.messages[-1].content) == ({"n": 2}, "Two.")
    assert {it.session for it in session.events} == {session.id}


async def test_a_fork_before_the_first_message_keeps_the_state_that_the_session_began_with(scripted, counter, store):
    scripted.play(call("count"), "One.")
    first = await (session := counter.session(store=store, state={"n": 5})).run("first")
    other = await session.fork(before=first.run_id, id="copy")
    assert (other.id, other.messages, other.state, other.resumable) == ("copy", [], {"n": 5}, False)


async def test_a_waiting_run_goes_its_own_way_in_each(scripted, publisher, effects, store):
    scripted.play(call("publish"), "Not out.", "Out.")
    await (session := publisher.session(store=store)).run("go")
    await (await session.fork()).deny()
    assert ((await session.approve()).text, effects) == ("Out.", ["publish"])


async def test_an_unknown_run_and_a_taken_id_are_refused(scripted, chat_agent, list_store):
    scripted.play("Hello.")
    await (session := chat_agent().session("s", store=list_store())).run("hi")
    with pytest.raises(ConfigError, match='no run "nope"'):
        await session.fork(before="nope")
    with pytest.raises(ConfigError, match='already a session "s"'):
        await session.fork(id="s")
