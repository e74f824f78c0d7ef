import os
import select
import shlex
import signal

import pytest

from kernel_app.cli.driver import repeated_flags
from kernel_app.testing import call, calls
from tests.store.fixtures import postgres_url, spawn, sqlite_url, stored, teams, until, url

__all__ = ["postgres_url", "spawn", "sqlite_url", "teams", "url"]


def test_a_nested_call_is_approved_from_another_process_once_only(url, teams, spawn):
    asked = spawn("run", teams.payer, "pay", "--session", "s", "--store", url)
    assert (asked.wait(), teams.effects("s")) == (3, [])
    assert 'Clerk waits for approval of [b]Pay 2 · Ledger.pay("amount": 2)' in asked.err
    racers = [spawn("sessions", "approve", "s", "--store", url) for _ in range(2)]
    assert [it.wait() for it in racers].count(0) == 1
    assert teams.effects("s") == ["paid-2"]
    assert stored(url, "s")[-1].reason == "completed"


def test_calls_are_answered_one_by_one_and_the_model_hears_the_reason(command, teams, scripted):
    scripted.play(call("Clerk", request="pay"), calls(call("Ledger-pay", amount=1), call("Ledger-pay", amount=2)))
    assert command("run", teams.payer, "pay", "--session", "s").code == 3
    assert command("sessions", "show", "s").out.count("waits for approval") == 2
    assert command("sessions", "resume", "s").code == 3
    assert "no waiting call" in command("sessions", "approve", "s", "--call", "other").err
    assert command("sessions", "approve", "s", "--call", "call_2_1").code == 3
    assert command("sessions", "deny", "s", "--reason", "too little").code == 0
    assert teams.effects("s") == ["paid-2"]
    assert "too little" in scripted.requests[2].text


def test_the_suggested_command_approves_only_the_call_that_was_shown(command, teams, scripted):
    scripted.play(call("Clerk", request="pay"), call("Ledger-pay", amount=1), call("Ledger-pay", amount=1000))
    hint = command("run", teams.payer, "pay", "--session", "s").err.splitlines()[-1]
    words = shlex.split(hint.removeprefix("To go on: kernel-app").removesuffix("(or deny)"))
    assert [command(*words).code, command(*words).code] == [3, 2]
    assert teams.effects("s") == ["paid-1"]


@pytest.mark.parametrize("store", ["postgresql://me:hunter2@db/x", "postgresql://db/x?password=hunter2"])
def test_a_suggested_command_never_repeats_a_password(store):
    assert repeated_flags("m", None, store) == ["--model", "m", "--store", "URL"]


@pytest.mark.parametrize(
    ("typed", "code", "effects"),
    [(b"y\n", 0, ["paid-2"]), (b"\n", 0, []), (b"yesterday\n", 0, []), (b"\x04", 130, []), (None, 130, [])],
)
def test_a_terminal_asks_at_once_and_only_a_yes_runs_the_call(sqlite_url, teams, spawn, typed, code, effects):
    keyboard, terminal = pytest.importorskip("pty").openpty()
    run = spawn("run", teams.payer, "pay", "--session", "s", "--store", sqlite_url, terminal=os.ttyname(terminal))
    screen = bytearray()

    def asked():
        if select.select([keyboard], [], [], 0)[0]:
            screen.extend(os.read(keyboard, 4096))
        return b"Allow?" in screen

    until(asked)
    assert b'Clerk wants to run Ledger.pay("amount": 2)' in screen
    assert b"[b]Pay 2" in screen
    if typed:
        os.write(keyboard, typed)
    else:
        os.kill(run.process.pid, signal.SIGINT)
    assert (run.wait(), teams.effects("s")) == (code, effects)
    assert stored(sqlite_url, "s")[-1].reason == ("awaiting_approval" if code else "completed")
    asked()
    assert (b"sessions approve s" in screen) == bool(code)
    os.close(keyboard), os.close(terminal)
