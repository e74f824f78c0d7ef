import json
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from kernel_app import Team
from kernel_app.testing import Reply
from tests.store.fixtures import sqlite_url, teams

__all__ = ["sqlite_url", "teams"]

HOSTILE = "\x1b[2J```\n![x](image.png) <script>alert(1)</script>\n# heading\n````"


@pytest.fixture(autouse=True)
def _store(_own_environment, monkeypatch, sqlite_url):
    monkeypatch.setenv("KERNEL_APP_STORE", sqlite_url)


def test_sessions_are_listed_shown_exported_and_deleted(command, teams):
    live = command("run", teams.nested, "Write it", "--session", "s", "--json").out.splitlines()
    command("run", teams.plain, "你好", "--session", "later")
    rows = [row.split() for row in command("sessions", "list").out.splitlines()[1:]]
    assert [(row[0], row[1], *row[4:]) for row in rows] == [
        ("later", "plain", "completed", "你好"),
        ("s", "nested", "completed", "Write", "it"),
    ]
    limited = command("sessions", "list", "--json", "--limit", 1)
    assert [it["source"] for it in json.loads(limited.out)] == [str(teams.plain)]
    assert "--limit" in limited.err
    assert command("sessions", "show", "later", "-q").out == "You: 你好\nEcho: Echo has read 2 messages\n"
    assert 'Ledger.write("entry": "Writer-2")' in command("sessions", "show", "s").out
    for words in (["export"], ["show", "--json"]):
        assert command("sessions", *words, "s").out.splitlines() == [it for it in live if '"seq"' in it]
    assert command("sessions", "delete", "s").code == 0
    assert [it["id"] for it in json.loads(command("sessions", "list", "--json").out)] == ["later"]


@pytest.mark.parametrize("verb", ["show", "export", "delete", "resume", "approve", "deny"])
def test_an_unknown_session_is_one_line(command, verb):
    result = command("sessions", verb, "nope")
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert 'no session "nope"' in result.err


def test_what_was_said_stays_text_on_the_terminal_and_in_markdown(command, teams, scripted):
    scripted.play(Reply(HOSTILE, calls=[("Ledger-write", {"entry": HOSTILE})]), HOSTILE)
    command("run", teams.nested, HOSTILE, "--session", "`<b>`")
    for words in (["list"], ["show", "`<b>`"], ["export", "`<b>`"]):
        assert "\x1b" not in command("sessions", *words).out
    page = MarkdownIt().render(command("sessions", "export", "`<b>`", "--format", "markdown").out)
    assert "&lt;script&gt;" in page
    assert not [it for it in ("\x1b", "<img", "<script", "<b>", "<h1>heading") if it in page]


def test_a_failed_run_says_how_to_resume_and_its_team_is_remembered(command, teams, scripted, monkeypatch, tmp_path):
    scripted.play(Reply("no", status=400))
    monkeypatch.chdir(teams.plain.parent)
    failed = command("run", "plain.yaml", "hi", "--session", "s")
    assert (failed.code, "kernel-app sessions resume s" in failed.err) == (1, True)
    assert "ended: error" in command("sessions", "show", "s").out
    monkeypatch.chdir(tmp_path)
    assert command("sessions", "resume", "s").out == "Echo: Echo has read 2 messages\n"
    again = command("sessions", "resume", "s")
    assert (again.code, "no interrupted run" in again.err) == (2, True)


def test_a_moved_team_is_given_again_and_a_changed_one_is_refused(command, teams, scripted):
    scripted.play(Reply("no", status=400))
    command("run", teams.plain, "hi", "--session", "s")
    moved = teams.plain.rename(teams.plain.with_name("moved.yaml"))
    assert "plain.yaml" in command("sessions", "resume", "s").err
    assert "no longer fits" in command("sessions", "resume", "s", "--team", teams.payer).err
    assert command("sessions", "resume", "s", "--team", moved).code == 0


def test_state_that_the_session_holds_need_not_be_given_again(command, teams, team_file, scripted):
    path = team_file("""
        agents:
          Both: {type: sequential, members: [Reader, Writer]}
          Reader: {instructions: "Reader {draft}"}
          Writer: {instructions: Writer, output_key: draft}
    """)
    scripted.play(Reply("no", status=400))
    assert command("run", path, "one", "--session", "s", "--state", "draft=seed").code == 1
    assert command("sessions", "resume", "s").code == 0
    assert command("run", path, "two", "--session", "s").code == 0
    assert scripted.requests[-2].system.startswith("Reader Writer has read")


def test_a_session_from_a_team_built_in_python_asks_for_a_team(command, chat_agent, scripted, sqlite_url):
    scripted.play("hello")
    Team(chat_agent()).session("s", store=sqlite_url).run_sync("hi")
    assert "Give --team" in command("sessions", "resume", "s").err


def test_reading_sessions_imports_neither_semantic_kernel_nor_alembic(command, teams):
    command("run", teams.plain, "hi", "--session", "s")
    script = """
import contextlib, sys
from kernel_app.cli import main
for words in (["--help"], ["sessions", "list"], ["sessions", "show", "s"]):
    sys.argv[1:] = words
    with contextlib.suppress(SystemExit):
        main()
print({"semantic_kernel", "alembic", "temporalio"} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("Echo has read 2 messages\nset()\n")
