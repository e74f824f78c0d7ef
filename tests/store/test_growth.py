"""What a store takes as its sessions and their state grow."""

import asyncio

import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st
from pydantic_core import to_json

from kernel_app import SqlStore, Team, agent, events
from kernel_app.errors import SessionChangedError
from kernel_app.store.growth import made_whole, rows_of


@agent
async def note(run):
    run.state.setdefault("book", {"notes": []})["notes"].append(run.request * 1000)


async def test_ten_times_the_notes_take_ten_times_the_space(tmp_path):
    sizes = []
    for count in (15, 150):
        async with SqlStore(f"sqlite:///{tmp_path}/{count}.db") as store:
            session = Team(note).session("s", store=store)
            for _ in range(count):
                await session.run("n")
        sizes.append((tmp_path / f"{count}.db").stat().st_size)
    assert sizes[1] < 11 * sizes[0]


async def test_a_session_catches_up_on_what_another_process_added(url):
    async with SqlStore(url) as store:
        first, second = (Team(note).session("s", store=store) for _ in range(2))
        for session, text in zip([first, first, second, first], "abcd", strict=True):
            result = await session.run(text)
        assert [it[0] for it in result.state["book"]["notes"]] == list("abcd")
        await (fork := Team(note).session((await first.fork()).id, store=store)).refresh()
        assert fork.state == result.state


leaves = st.sampled_from([0, 1, 1.0, True, None, "", "a", "ab"])
values = st.recursive(
    leaves, lambda it: st.lists(it, max_size=2) | st.dictionaries(st.sampled_from("xy"), it), max_leaves=4
)


@given(st.lists(values, min_size=2, max_size=4))
def test_any_series_of_values_is_read_back_exactly(series):
    written = [{"padding": "p" * 500, "it": value} for value in series]
    rows = [*rows_of([events.StateChanged("k", it) for it in written], {})]
    assert rows[-1]["value"] is None
    assert to_json([row["value"] for row in made_whole(rows)]) == to_json(written)


async def test_sessions_share_commits_and_one_that_is_refused_fails_alone(tmp_path):
    commits = []
    async with SqlStore(f"sqlite:///{tmp_path}/s.db") as store:
        await store.sessions()
        sa.event.listen(sa.Engine, "commit", count := commits.append)
        said = [[events.UserMessage("hi", seq=9 if n == 7 else 1)] for n in range(300)]
        done = await asyncio.gather(
            *(store.append(str(n), it, team="t", source="") for n, it in enumerate(said[:8])), return_exceptions=True
        )
        commits.clear()
        await asyncio.gather(*(store.append(str(n), said[n], team="t", source="") for n in range(8, 300)))
        sa.event.remove(sa.Engine, "commit", count)
        assert [type(it) for it in done] == [type(None)] * 7 + [SessionChangedError]
        assert (len(await store.sessions(limit=None)), len(commits) < 250) == (299, True)
