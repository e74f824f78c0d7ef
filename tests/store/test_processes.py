import random
import threading
import time
from collections import Counter

import pytest

from kernel_app.log.paths import effective_events
from kernel_app.log.transcript import INTERRUPTED
from tests.store.fixtures import stored, until

SLOW = pytest.mark.slow


def transcript(events):
    said = [(it.agent, it.text) for it in effective_events(events) if it.type == "message"]
    calls = [(it.agent, it.function, it.arguments) for it in effective_events(events) if it.type == "tool_call"]
    state = {it.key: it.value for it in events if it.type == "state"}
    return said, calls, state, Counter(it.type for it in events if it.type != "run_ended")


def assert_whole(url, session, commands, teams):
    """The session is the undisturbed one, but for unsafe calls that were in flight."""
    events = stored(url, session)
    assert transcript(events) == transcript(stored(url, "undisturbed"))
    assert [it.seq for it in events] == list(range(1, len(events) + 1))
    for reported in (event for command in commands for event in command.events if "seq" in event):
        assert (events[reported["seq"] - 1].type, events[reported["seq"] - 1].time) == (
            reported["type"],
            reported["time"],
        )
    effects, results = teams.effects(session), [it for it in events if it.type == "tool_result"]
    assert {it.error for it in results} <= {None, INTERRUPTED}
    assert len(set(effects)) == len(effects)
    assert set(teams.effects("undisturbed")) - set(effects) <= {it.arguments["entry"] for it in results if it.error}


@pytest.mark.parametrize(
    ("url", "kills"),
    [("sqlite", 1), pytest.param("sqlite", 50, marks=SLOW), pytest.param("postgres", 10, marks=SLOW)],
    indirect=["url"],
)
def test_a_run_killed_at_random_moments_ends_as_an_undisturbed_one_does(url, teams, spawn, scripted, kills):
    chance, flags = random.Random(kills), ["--store", url, "--json"]
    undisturbed = spawn("run", teams.nested, "go", "--session", "undisturbed", *flags)
    assert undisturbed.wait() == 0, undisturbed.err
    lines, needed = len(undisturbed.events), len(scripted.requests)
    while kills > 0:
        session, commands = f"s{len(scripted.requests)}", []
        before, words = len(scripted.requests), ["run", teams.nested, "go", "--session", session]
        while not commands or stored(url, session)[-1].type != "run_ended":
            commands.append(command := spawn(*words, *flags))
            moment = chance.randrange(1, lines // 2) if kills > 0 else lines * 2
            until(lambda it=command, moment=moment: it.out.count("\n") >= moment or not it.process.is_alive())
            time.sleep(chance.uniform(0, 0.01))
            assert command.kill() in (0, -9), command.err
            kills -= stored(url, session)[-1].type != "run_ended"
            words = ["sessions", "resume", session]
        assert_whole(url, session, commands, teams)
        # A kill loses the requests in flight alone: one for each parallel branch.
        assert len(scripted.requests) - before <= needed + 2 * (len(commands) - 1)


def test_a_second_process_is_told_that_the_session_is_busy_until_the_first_dies(url, teams, spawn, scripted, command):
    released = threading.Event()
    scripted.respond(lambda request: "done" if released.wait(60) else "never released")
    first = spawn("run", teams.plain, "first", "--session", "s", "--store", url)
    until(lambda: scripted.requests)
    for words in (["run", teams.plain, "second", "--session"], ["sessions", "resume"], ["sessions", "delete"]):
        refused = command(*words, "s", "--store", url)
        assert (refused.code, "is busy" in refused.err) == (1, True)
    first.kill()
    released.set()
    until(lambda: command("sessions", "resume", "s", "--store", url).code == 0)
    assert [it.text for it in stored(url, "s") if hasattr(it, "text")] == ["first", "done"]


@SLOW
def test_processes_that_race_for_one_session_never_interleave(url, teams, spawn):
    racers = [spawn("run", teams.plain, *f"{name * 15}", "--session", "s", "--store", url) for name in "abcd"]
    for racer in racers:
        assert racer.wait() == 0 or "is busy" in racer.err
    events = stored(url, "s")
    turn = ["user_message", "model_call", "message", "run_ended"]
    assert [it.type for it in events] == turn * (len(events) // 4)
    assert len(events) >= 4 * 15
    sizes = [int(it.text.split()[3]) for it in events if it.type == "message"]
    assert sizes == list(range(2, len(sizes) * 2 + 1, 2))


@SLOW
@pytest.mark.parametrize(("url", "count"), [("sqlite", 20), ("postgres", 8)], indirect=["url"])
def test_processes_on_different_sessions_of_a_new_database_all_succeed(url, teams, spawn, count):
    flags = ["--store", url, "--state", "temp:code=1"]
    commands = [spawn("run", teams.nested, "go", "--session", f"s{number}", *flags) for number in range(count)]
    assert [(it.wait(), it.err.splitlines()[1:]) for it in commands] == [(0, [])] * count
    assert all(transcript(stored(url, f"s{number}")) == transcript(stored(url, "s0")) for number in range(count))


@SLOW
def test_a_disk_that_takes_no_more_stops_the_run_and_leaves_the_session_whole(sqlite_url, teams, spawn):
    flags = ["--store", sqlite_url, "--json"]
    assert spawn("run", teams.nested, "go", "--session", "undisturbed", *flags).wait() == 0
    full = spawn("run", teams.nested, "go", "--session", "s", *flags, max_file_size=200_000)
    assert full.wait() == 1
    assert full.err.splitlines()[-1].startswith("error: the session store (")
    assert (full.events[-1]["reason"], "Traceback" in full.err) == ("error", False)
    assert spawn("sessions", "resume", "s", *flags).wait() == 0
    assert_whole(sqlite_url, "s", [full], teams)
