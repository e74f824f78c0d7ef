import json

import pytest

from kernel_app.testing import call
from tests.background.test_worker import status, temporal
from tests.cli.test_people import SHOP
from tests.store.fixtures import stored, until

__all__ = ["temporal"]

TEAM = """
state: {orders: [A1, B2]}
plugins: {Shop: {type: "shop.py:Shop"}}
agents:
  Each: {type: map, over: orders, as: order, member: Clerk, output_key: notes}
  Clerk: {instructions: "{order}", ask_user: true, plugins: [Shop], approve: [Shop]}
"""


@pytest.fixture
def refunds(team_file, teams, scripted):
    @scripted.respond
    def clerk(request):
        if not request.after_result:
            return call("ask_user", question=f"How much for {request.system}?")
        return (
            call("Shop-refund", order=request.system, amount=int(request.last)) if request.last.isdigit() else "Done."
        )

    team_file(SHOP, "shop.py")
    return team_file(TEAM)


def test_a_worker_takes_a_maps_answers_an_edit_and_a_fork(temporal, sqlite_url, refunds, spawn, command, monkeypatch):
    monkeypatch.setenv("KERNEL_APP_STORE", sqlite_url)
    worker, paid = spawn("worker"), refunds.with_name("paid")

    def send(*words, session="s"):
        jobs = worker.err.count(f'session "{session}"')
        result = command(*words, "--detach")
        assert result.code == 0, result.err
        until(lambda: worker.err.count(f'session "{session}"') > jobs)
        return result

    def waiting(kind):
        return {it.path[1]: it.id for it in stored(sqlite_url, "s") if it.type == kind}

    send("run", refunds, "go", "--session", "s")
    assert status(sqlite_url) == "awaiting_input"
    command("sessions", "fork", "s", "--id", "twin")
    answered = send(
        "sessions", "answer", "s", "700", "--question", waiting("input_needed")["branch:2"], "--by", "bob", "--json"
    )
    assert [(it["type"], it["by"]) for it in map(json.loads, answered.out.splitlines())] == [("input_given", "bob")]
    send("run", refunds, "600", "--session", "s")
    first = ["sessions", "approve", "s", "--call", waiting("approval_needed")["branch:1"]]
    assert command(*first, "--set", "amount=lots", "--detach").code == 2
    send(*first, "--set", "amount=13")
    assert "unlucky" in command("sessions", "show", "s").out and not paid.exists()
    send(*first, "--set", "amount=250.5", "--set", "order=007", "--by", "sue")
    send("sessions", "deny", "s")
    assert (status(sqlite_url), paid.read_text()) == ("completed", "'007' 250.5\n")
    assert [it.by for it in stored(sqlite_url, "s") if it.type == "approval_decided"] == ["sue", ""]

    for amount in ("1", "2"):  # The fork waits in a run with the same id as the one that has ended.
        send("sessions", "answer", "twin", amount, session="twin")
    assert (status(sqlite_url, "twin"), status(sqlite_url)) == ("awaiting_approval", "completed")
    assert send("run", refunds, "again", "--session", "twin", session="twin").err.count("dropped a call") == 2
