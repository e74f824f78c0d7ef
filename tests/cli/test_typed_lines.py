import stat
import sys
import threading

import pytest
from platformdirs import user_data_path
from prompt_toolkit.application import create_app_session
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput

from kernel_app.cli.typed_lines import typed_lines

UP, LEFT, BACKSPACE, CTRL_C, CTRL_D = "\x1b[A", "\x1b[D", "\x7f", "\x03", "\x04"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the data folder is moved aside only on Linux")


@pytest.fixture
def chat(monkeypatch):
    def chat(keys, session="s", save=True):
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        with create_pipe_input() as keyboard, create_app_session(keyboard, DummyOutput()):
            # The history loads while the prompt waits, so the keys must not be there before it.
            typist = threading.Timer(0.2, keyboard.send_text, [keys + CTRL_D])
            typist.start()
            return list(typed_lines(session, save=save))

    return chat


def history():
    return list(user_data_path("kernel-app", appauthor=False).glob("history/*"))


def test_a_line_can_be_edited_dropped_or_pasted_whole(chat):
    keys = f"明日行程{LEFT}{LEFT}{BACKSPACE}天\rnever mind{CTRL_C}\r\x1b[200~one\ntwo\x1b[201~\r"
    assert chat(keys) == ["明天行程", "one\ntwo"]


def test_a_later_chat_recalls_a_line_from_a_file_that_only_this_user_can_read(chat):
    chat("What is on today?\r")
    (file,) = history()
    assert (stat.S_IMODE(file.parent.stat().st_mode), stat.S_IMODE(file.stat().st_mode)) == (0o700, 0o600)
    assert chat(f"{UP}\r", "later") == ["What is on today?"]


def test_nothing_is_written_for_a_team_with_a_guardrail(chat):
    assert (chat("my card is 4111\r", save=False), history()) == (["my card is 4111"], [])


def test_deleting_a_session_deletes_what_was_typed_in_it(chat, command, scripted, team_file):
    scripted.play("Hello.")
    command("run", team_file("agents: {A: {}}"), "Hi", "--session", "s", "--model", "m", "--base-url", scripted.url)
    chat("private\r", "s"), chat("other\r", "t")
    assert command("sessions", "delete", "s").code == 0
    assert ["other" in it.read_text() for it in history()] == [True]


def test_a_history_that_cannot_be_written_does_not_end_the_chat(chat):
    user_data_path("kernel-app", appauthor=False, ensure_exists=True).joinpath("history").touch()
    assert chat("Hello\r") == ["Hello"]
