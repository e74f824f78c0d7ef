import asyncio
import os
from contextlib import nullcontext

import pytest
import sqlalchemy as sa
from semantic_kernel.contents import ChatMessageContent, ImageContent

from kernel_app import ConfigError, File, SqlStore, Team, tool
from kernel_app.store.tables import events, file_chunks
from kernel_app.testing import Reply, call
from tests.store.fixtures import until

TABLE = File("table.csv", b"".join(b"row%d,needle\n" % n for n in range(50_000)))


@pytest.fixture
async def store(url):
    async with SqlStore(url) as store:
        yield store


async def held(store, table=file_chunks):
    """How many bytes the table holds."""
    return await store._read(lambda it: it.scalar(sa.select(sa.func.sum(sa.func.length(table.c.data)))) or 0)


@pytest.fixture
def reader(scripted, chat_agent):
    scripted.respond(lambda request: "Read.")
    return Team(chat_agent())


async def test_bytes_are_stored_once_and_go_with_their_last_session(store, reader):
    await reader.session("one", store=store).run("Look.", files=[TABLE])
    await reader.session("two", store=store).run("Look.", files=[File("copy.csv", TABLE.data)])
    await reader.session("one", store=store).fork(id="fork")
    assert await held(store) == len(TABLE.data) and await held(store, events) < 10_000
    for id in ("one", "two"):
        await store.delete(id)
        assert await reader.session("fork", store=store).file("table.csv") == TABLE
    await store.delete("fork")
    assert await held(store) == 0


async def test_deleting_leaves_no_trace_in_sqlites_files(sqlite_url, tmp_path, reader):
    async with SqlStore(sqlite_url) as store:
        await reader.session("one", store=store, user="ann").run("Look.", files=[TABLE])
        await store.erase_user("ann")
        assert not any(b"needle" in it.read_bytes() for it in tmp_path.glob("sessions.db*") if it.is_file())


async def test_no_other_session_reaches_a_file_nor_does_a_fork_from_before_it(store, reader):
    session = reader.session("one", store=store)
    await session.run("Hi.")
    later = await session.run("Look.", files=[TABLE])
    for other in (reader.session("two", store=store), await session.fork(later.run_id)):
        assert await store.read_file(other.id, TABLE.id) is None
        for name in (TABLE.name, TABLE.id):
            with pytest.raises(ConfigError, match="no file"):
                await other.file(name)


async def test_files_survive_a_pause_in_which_the_process_ends(url, scripted, chat_agent):
    @tool(approval=True)
    def send(table: File, note: File):
        return File("sent.txt", f"{note.text} {len(table.data)}")

    tools = [send, tool(name="write")(lambda: File("note.txt", "Hello"))]
    scripted.play(call("write"), call("send", table="table.csv", note="note.txt"), "Sent.")
    async with Team(chat_agent(tools=tools)) as team:
        await team.session("one", store=url).submit("Go.", files=[TABLE, File("empty.txt", b"")])
    async with Team(chat_agent(tools=tools)) as team:
        assert (await team.session("one", store=url).resume()).pending
    async with Team(chat_agent(tools=tools)) as team:
        result = await team.session("one", store=url).approve()
    assert result.files == [File("note.txt", "Hello"), File("sent.txt", f"Hello {len(TABLE.data)}")]
    assert scripted.requests[2].messages[:4] == scripted.requests[1].messages


async def test_only_what_a_request_shows_is_read(store, reader, monkeypatch):
    await reader.session("one", store=store).run("Look.", files=[TABLE])
    sizes, read = [], store.read_file

    async def counted(*given):
        sizes.append(len(data := await read(*given)))
        return data

    monkeypatch.setattr(store, "read_file", counted)
    await (session := reader.session("one", store=store)).refresh()
    assert [it.size for it in session.files] == [len(TABLE.data)] and session.messages and not sizes
    await session.run("And?")
    await session.run("And?")
    assert len(sizes) == 1 and sizes[0] < 100_000


async def test_a_file_that_one_session_takes_as_another_is_deleted_stays_whole(store):
    data = os.urandom(600_000)
    for n in range(8):
        await asyncio.gather(
            store.save_files(f"s{n + 1}", {"f": data}, team="A", source=""),
            store.save_files(f"t{n + 1}", {"f": data}, team="A", source=""),
            store.delete(f"s{n}"),
            store.delete(f"t{n}"),
        )
        assert await store.read_file(f"s{n + 1}", "f") == data
    assert await held(store) == len(data)


async def test_a_refused_file_leaves_nothing_in_the_store(store, reader):
    with pytest.raises(ConfigError):
        await reader.session("one", store=store).run("Look.", files=[TABLE, File("a.zip", b"PK\3\4" + bytes(50))])
    assert not await store.sessions() and await held(store) == 0


class EventsOnly:
    def __init__(self):
        self.events = []

    def lock(self, session):
        return nullcontext()

    async def load(self, session, after=0):
        return self.events[after:]

    async def append(self, session, events, *, team, source, erase=()):
        self.events += events


async def test_a_store_of_events_alone_works_until_a_file_is_used(reader, scripted, png):
    session, image = reader.session(store=(store := EventsOnly())), File("", png).url
    with pytest.raises(ConfigError, match=r"EventsOnly\) cannot keep files"):
        await session.run("Look.", files=[TABLE])
    assert not store.events
    await session.run(ChatMessageContent("user", items=[ImageContent(data_uri=image)]))
    assert store.events[0].images == (image,) and image in str(scripted.requests[0].body)


async def test_a_file_returned_into_such_a_store_fails_the_run_and_names_the_cause(scripted, chat_agent):
    scripted.play(call("draw"))
    with pytest.raises(ConfigError, match="cannot keep files"):
        await Team(chat_agent(tools=[tool(name="draw")(lambda: b"x")])).session(store=EventsOnly()).run("Go.")


@pytest.mark.slow
def test_a_file_survives_a_kill(url, spawn, teams, scripted, tmp_path):
    (tmp_path / "a.txt").write_text("needle")
    scripted.respond(lambda request: Reply("Read.", delay=30 * (len(scripted.requests) == 1)))
    running = spawn("run", teams.plain, "Look.", "--attach", tmp_path / "a.txt", "--session", "s", "--store", url)
    until(lambda: scripted.requests)
    running.kill()
    (tmp_path / "a.txt").unlink()
    until(lambda: not asyncio.run(SqlStore(url).is_busy("s")))
    assert spawn("sessions", "resume", "s", "--store", url).wait() == 0
    assert "needle" in scripted.requests[1].last
