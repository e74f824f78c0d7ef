import json

import pytest

from kernel_app.testing import call

TOOLS = """
from kernel_app import File, tool

class Desk:
    @tool
    def shout(self, file: File):
        return File("../\\x1b[2Jloud.txt", file.text.upper())
"""


@pytest.fixture
def team(team_file, scripted, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_BASE_URL", scripted.url)
    monkeypatch.setenv("OPENAI_CHAT_MODEL_ID", "scripted")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "desk.py").write_text(TOOLS)
    (tmp_path / "note.txt").write_text("hello", "utf-16")
    return team_file("""
        plugins: {Desk: {type: "desk.py:Desk"}}
        agents: {A: {instructions: Help., plugins: [Desk], ask_user: true}}
    """)


def test_a_file_goes_in_with_the_first_message_and_one_comes_out(command, team, scripted, tmp_path):
    scripted.play(call("Desk-shout", file="note.txt"), "Done.", "Welcome.")
    ran = command("run", team, "Shout.", "Thanks.", "--attach", "note.txt", "--session", "s")
    assert ran.code == 0 and "kernel-app sessions files s --save DIR" in ran.err and "\x1b" not in ran.out + ran.err
    assert "hello" in scripted.requests[0].last and scripted.requests[2].last == "Thanks."
    assert command("sessions", "files", "s").out.splitlines() == [
        "note.txt (text/plain, 12 bytes), attached",
        "_[2Jloud.txt (text/plain, 5 bytes), returned",
    ]
    saved = json.loads(command("sessions", "files", "s", "--save", "out", "--json").out)
    assert [(tmp_path / it["path"]).read_bytes() for it in saved] == ["hello".encode("utf-16"), b"HELLO"]
    assert "You: Shout. [note.txt]" in command("sessions", "show", "s").out


@pytest.mark.parametrize(("path", "why"), [("absent.csv", "No such file"), (".", "Is a directory")])
def test_a_path_that_cannot_be_read_is_one_line_and_no_session(command, team, path, why):
    ran = command("run", team, "Look.", "--attach", path)
    assert ran.code and why in ran.err and len(ran.err.splitlines()) == 1
    assert "no sessions" in command("sessions", "list").err


def test_an_answer_brings_a_file(command, team, scripted):
    scripted.play(call("ask_user", question="Which?"), "Read.")
    command("run", team, "Read it.", "--session", "s")
    assert command("sessions", "answer", "s", "This.", "--attach", "note.txt").code == 0
    assert "hello" in scripted.requests[1].text


def test_one_function_is_called_with_a_file(command, team, tmp_path):
    command("call", "Desk.shout", "file=note.txt", "--team", team, "--attach", "note.txt", "--save", "out")
    assert [it.read_text() for it in (tmp_path / "out").iterdir()] == ["HELLO"]
