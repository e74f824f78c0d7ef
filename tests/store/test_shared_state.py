"""`user:` and `app:` state, and a user's memory."""

import asyncio
import json

import pytest

from kernel_app import ConfigError, File, ParallelAgent, SessionBusyError, SqlStore, Team, agent, load_team
from kernel_app.errors import SessionChangedError
from kernel_app.testing import call


@agent
async def writer(run):
    """Runs its request, which is Python."""
    await asyncio.sleep(0)
    exec(run.request, {"state": run.state})


@pytest.fixture
async def store(url):
    async with SqlStore(url) as opened:
        yield opened


@pytest.fixture(params=["memory", "stored"])
def where(request, store):
    return {"store": store} if request.param == "stored" else {}


async def test_each_prefix_is_shared_as_far_as_it_says(where):
    team = Team(writer)
    await team.session(user="ann", **where).run("state.update({'user:a': 1, 'app:b': 2, 'c': 3})")
    await team.session(**where).run("state['user:mine'] = 4")
    seen = [(await team.session(user=user, **where).run("pass")).state for user in ("ann", "bob", None)]
    assert seen == [{"user:a": 1, "app:b": 2}, {"app:b": 2}, {"app:b": 2}]
    assert (await Team(writer, name="Other").session(user="ann", **where).run("pass")).state == {}


async def test_sessions_that_run_at_once_lose_no_write(where):
    team = Team(writer, state={"app:left": 100})
    code = "state['app:left'] -= 1; state.setdefault('user:seen', []).append({n})"
    code += "; state.setdefault('app:by', {{}})['{n}'] = 1"
    await asyncio.gather(*(team.session(user="ann", **where).run(code.format(n=n)) for n in range(20)))
    state = (await team.session(user="ann", **where).run("pass")).state
    assert (state["app:left"], sorted(state["user:seen"]), len(state["app:by"])) == (80, list(range(20)), 20)


async def test_a_deletion_reaches_a_session_that_had_the_key(where):
    team = Team(writer)
    await (first := team.session(user="ann", **where)).run("state['user:a'] = 1")
    await team.session(user="ann", **where).run("del state['user:a']")
    assert (await first.run("pass")).state == {}


async def test_a_resumed_run_sees_what_it_saw_and_adds_its_write_once(store):
    @agent
    async def slow(run):
        run.state["app:n"] += 1
        if run.request == "wait":
            await run.ask_user(f"It is {run.state['app:n']}. Go on?")
        return run.state["app:n"]

    team = Team(slow, state={"app:n": 0})
    await team.session("s", store=store).run("wait")
    await team.session(store=store).run("go")
    assert (await team.session("s", store=store).run("yes")).text == "1"
    assert (await team.session("s", store=store).run("go")).text == "3"


async def test_a_deleted_key_is_built_on_its_default_again(where):
    team = Team(writer, state={"app:left": 10})
    for code in ("del state['app:left']", "state['app:left'] -= 1"):
        await team.session(**where).run(code)
    assert (await team.session(**where).run("pass")).state == {"app:left": 9}


async def test_the_host_can_set_a_shared_key_to_nothing():
    team = Team(writer)
    await team.session(user="ann").run("state.update({'user:n': 5, 'user:all': [1]})")
    await team.session(user="ann").run("pass", state={"user:n": 0, "user:all": []})
    assert (await team.session(user="ann").run("pass")).state == {"user:n": 0, "user:all": []}


@pytest.mark.parametrize(
    ("start", "change", "end"),
    [
        (["a", "b", "c"], "it[:] = [*it[1:], str({n})]", ["b", "c", "7", "8"]),
        ([1, 2, 3], "it[:] = [*it[1:], {n}]", [2, 3, 7, 8]),
        ([0, 7, 0], "it[0] += {n}", [15, 7, 0]),
        ([{"n": 1}, {"n": 2}], "it[1]['n'] += {n}", [{"n": 1}, {"n": 17}]),
    ],
)
async def test_a_list_that_two_sessions_change_at_once_has_both_changes(start, change, end):
    team = Team(writer, state={"app:it": start})
    await asyncio.gather(*(team.session().run("it = state['app:it']; " + change.format(n=n)) for n in (7, 8)))
    assert (await team.session().run("pass")).state == {"app:it": end}


def noting(name, *, asks=False):
    async def note(run):
        await asyncio.sleep(0.02 * asks)
        run.state["app:n"] = run.state.get("app:n", 0) + 1
        run.state.setdefault("user:notes", []).append(name)
        if asks:
            await run.ask_user("Go on?")

    note.__name__ = name
    return agent(note)


@agent
async def gatherer(run):
    await asyncio.gather(*map(run.delegate, run.agent.sub_agents))


@pytest.mark.parametrize("root", [gatherer, ParallelAgent(name="All", sub_agents=[writer.model_copy()])])
async def test_each_branchs_write_is_shared_once_while_one_waits_and_after(store, root):
    team = Team(root.model_copy(update={"sub_agents": [noting("a"), noting("b"), noting("c", asks=True)]}))
    for message, reason in (("Go.", "awaiting_input"), ("Yes.", "completed")):
        assert (await team.session("s", store=store, user="ann").run(message)).reason == reason
        shared = await store.shared(team.name, "ann")
        assert (shared["app:n"], sorted(json.loads(shared["user:notes"]))) == (b"3", ["a", "b", "c"])


async def test_a_session_with_no_message_is_still_its_users(store):
    team = Team(writer)
    first = await (session := team.session(store=store, user="ann", state={"user:pin": 1})).run("pass")
    await session.fork(first.run_id, id="fork")
    await Team(noting("a")).session("silent", store=store, user="ann").run([])
    for id in ("fork", "silent"):
        with pytest.raises(ConfigError, match="belongs to another user"):
            await team.session(id, store=store, user="bob").run("pass")
    assert (await store.erase_user("ann")).state == {"writer": {"user:pin": 1}, "a": {"user:notes": ["a"]}}
    assert not await store.sessions()


async def test_files_that_a_crash_left_without_a_message_are_erased_with_their_user(store, monkeypatch):
    file, team = File("a.txt", "private"), Team(writer)
    await (session := team.session(store=store, user="ann")).run("pass", files=[file])
    monkeypatch.setattr(store, "append", None)
    for start in (session.fork, lambda: team.session(store=store, user="ann").run("pass", files=[file])):
        with pytest.raises(TypeError):
            await start()
    assert len((await store.erase_user("ann")).sessions) == 3 and not await store.sessions()


async def test_a_session_that_is_not_stored_does_not_bring_back_what_was_erased(store):
    team = Team(noting("new", asks=True))
    await team.session("s", store=store, user="ann").submit("Go.", state={"user:notes": ["old"]})
    unstored = await team.session("s", store=store).fork(store=None)
    await store.erase_user("ann")
    await unstored.resume()
    assert (await store.held_about("ann")).state == {"new": {"user:notes": ["new"]}}


async def test_a_session_remembers_its_user_and_refuses_another(store):
    team = Team(writer)
    await team.session("s", store=store, user="ann").run("pass")
    await (await team.session("s", store=store).fork(id="copy")).run("state['user:a'] = 1")
    assert (await store.held_about("ann")).state == {"writer": {"user:a": 1}}
    stranger = team.session("s", store=store, user="bob")
    for attempt in (stranger.refresh, stranger.fork, lambda: stranger.run("pass")):
        with pytest.raises(ConfigError, match="belongs to another user"):
            await attempt()
    assert (stranger.events, stranger.state) == ([], {})


async def test_a_user_is_erased_whole_or_not_at_all(store):
    team = Team(writer)
    for id, user in (("a", "ann"), ("b", "ann"), ("c", "bob")):
        await team.session(id, store=store, user=user).run("state['user:name'] = 'x'")
    async with store.lock("a"):
        with pytest.raises(SessionBusyError):
            await store.erase_user("ann")
    assert len((await store.erase_user("ann")).sessions) == 2
    left = [await store.held_about(user) for user in ("ann", "bob")]
    assert [(len(it.sessions), it.state) for it in left] == [(0, {}), (1, {"writer": {"user:name": "x"}})]


def once_after(monkeypatch, store, method, meanwhile):
    """Do something between the store's next call of that method and its return."""
    original = getattr(store, method)

    async def overtaken(*given):
        monkeypatch.setattr(store, method, original)
        result = await original(*given)
        await meanwhile()
        return result

    monkeypatch.setattr(store, method, overtaken)


async def test_a_session_that_starts_while_its_user_is_being_erased_is_erased_too(store, monkeypatch):
    team = Team(writer)
    await team.session(store=store, user="ann").run("state['user:name'] = 'Ann'")
    once_after(monkeypatch, store, "sessions", lambda: team.session(store=store, user="ann").run("pass"))
    assert len((await store.erase_user("ann")).sessions) == 2
    assert not await store.sessions()


@pytest.mark.parametrize("read", ["shared", "load"])
async def test_a_run_or_fork_that_had_read_a_user_before_the_erasure_stores_nothing(store, monkeypatch, read):
    team = Team(writer)
    await (first := team.session(store=store, user="ann")).run("state['user:name'] = 'Ann'")
    once_after(monkeypatch, store, read, lambda: store.erase_user("ann"))
    with pytest.raises(SessionChangedError):
        await (first.fork() if read == "load" else team.session(store=store, user="ann").run("pass"))
    assert not await store.sessions()


def test_the_command_remembers_lists_and_erases_a_user(scripted, team_file, command, tmp_path):
    path = team_file("agents: {A: {instructions: 'Known: {user:memory?}', plugins: [MemoryPlugin]}}")
    store = ["--store", f"sqlite:///{tmp_path}/s.db"]
    scripted.play(call("MemoryPlugin-Remember", fact="Allergic to quinces"), "Noted.", "Hi.", "Hi.")
    for user in ("ann", "ann", "bob"):
        assert command("run", path, "hi", "--user", user, "--model", "m", "--base-url", scripted.url, *store).code == 0
    assert [it.system for it in scripted.requests[2:]] == ['Known: ["Allergic to quinces"]', "Known: "]
    held = json.loads(command("users", "show", "ann", "--json", *store).out)
    assert (len(held["sessions"]), held["state"]) == (2, {"team": {"user:memory": ["Allergic to quinces"]}})
    assert "erased 2 sessions" in command("users", "erase", "ann", *store).err
    assert not [file for file in tmp_path.glob("s.db*") if b"quinces" in file.read_bytes()]


async def test_facts_are_found_by_their_words_and_forgotten_only_by_name(scripted, team_file):
    path = team_file("plugins: {MemoryPlugin: {embeddings: false}}\nagents: {A: {plugins: [MemoryPlugin]}}")
    facts = ["Drinks green tea", "住在台北", *(f"Fact {n}" for n in range(20))]
    session = load_team(path, "m", scripted.url).session(user="ann", state={"user:memory": facts})
    steps = [
        ("Recall", "tea"),
        ("Recall", "台北"),
        ("Forget", "tea"),
        ("Forget", "drinks green tea."),
        ("Remember", "fact 3"),
    ]
    scripted.play(
        *(call(f"MemoryPlugin-{name}", **{"query" if name == "Recall" else "fact": it}) for name, it in steps), "Done."
    )
    assert (await session.run("go")).state == {"user:memory": facts[1:]}
    tea, taipei, near = (it.last for it in scripted.requests[1:4])
    assert (tea, taipei, "Drinks green tea" in near) == ('["Drinks green tea"]', '["住在台北"]', True)


def test_a_store_that_cannot_share_refuses_a_user():
    with pytest.raises(ConfigError, match="Use a SqlStore"):
        Team(writer).session(store=object(), user="ann")
