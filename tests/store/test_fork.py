import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")]


@pytest.fixture
def host(url, scripted):
    def run(scenario):
        scripted.respond(lambda request: "Hello.")
        script = Path(__file__).with_name("forking.py")
        command = [sys.executable, "-W", "ignore::DeprecationWarning", script, scenario, url, scripted.url]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        return done.stdout + done.stderr

    return run


def test_parent_and_children_go_on_running_sessions_in_a_store_used_before_the_fork(host):
    assert host("runs") == "done\n"


def test_a_fork_amid_another_threads_transactions_loses_no_write(host):
    assert host("writes") == "done\n"


def test_a_session_held_at_the_fork_is_busy_for_the_child_until_the_parent_is_done(host):
    assert host("holds") == "done\n"


def test_a_child_does_not_keep_the_locks_of_a_parent_that_died(host):
    assert host("dies") == "done\n"
