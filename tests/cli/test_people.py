import io
import json
import shlex
import sys
from types import SimpleNamespace

import pytest

from kernel_app import events as ev
from kernel_app.cli.options import arguments_of
from kernel_app.cli.status_line import StatusLine
from kernel_app.testing import Reply, call, calls

SHOP = '''
from pathlib import Path
from kernel_app import Run, ToolError, tool

def known(amount: float):
    if amount == 13:
        raise ToolError("unlucky")

class Shop:
    @tool(prepare=known)
    def refund(self, order: str, amount: float) -> str:
        """Refund."""
        with Path(__file__).with_name("paid").open("a") as file:
            print(repr(order), amount, file=file)
        return "refunded"

    @tool
    async def count(self, run: Run) -> str:
        """Count."""
        for n in range(100):
            await run.progress("counting \\x1b[2J", n / 100)
        return "100"
'''
CLERK = """
plugins: {Shop: {type: "shop.py:Shop"}}
agents:
  Clerk: {ask_user: true, plugins: [Shop], approve: [{function: Shop.refund, argument: amount, at_least: 100}]}
"""
PANEL = """
agents:
  Panel: {type: parallel, members: [Ann, Bob]}
  Ann: {type: human, question: Tea or not, choices: [tea, quit]}
  Bob: {type: human, question: "How many? \\e[2J"}
"""
REFUND = call("Shop-refund", order="A1", amount=600)


@pytest.fixture
def desk(team_file, scripted, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_BASE_URL", scripted.url)
    monkeypatch.setenv("OPENAI_CHAT_MODEL_ID", "scripted")
    team_file(SHOP, "shop.py")
    (paid := tmp_path / "paid").touch()
    return SimpleNamespace(clerk=team_file(CLERK), panel=team_file(PANEL), paid=lambda: paid.read_text().splitlines())


@pytest.fixture
def keyboard(monkeypatch):
    def type_in(*lines):
        monkeypatch.setattr(sys, "stdin", typed := io.StringIO("".join(f"{line}\n" for line in lines)))
        typed.isatty = lambda: True
        monkeypatch.setattr(sys.stderr, "isatty", lambda: True)

    return type_in


def logged(command, kind, session="s"):
    events = map(json.loads, command("sessions", "export", session).out.splitlines())
    return [event for event in events if event["type"] == kind]


def test_a_question_ends_a_run_with_code_3_and_the_next_message_answers_it(command, desk, scripted):
    scripted.play(call("ask_user", question="Which order?"), "Found it.")
    asked = command("run", desk.clerk, "Refund me", "--session", "s", "-q")
    assert (asked.code, asked.out) == (3, "Clerk: Which order?\n")
    assert "awaiting_input" in command("sessions", "list").out
    assert "Clerk waits for an answer to: Which order?" in command("sessions", "show", "s").out
    assert "sessions answer" in command("sessions", "approve", "s").err
    assert command("run", desk.clerk, "A1", "--session", "s").out == "Clerk: Found it.\n"
    assert (scripted.requests[1].last, len(scripted.requests)) == ("A1", 2)
    assert command("sessions", "answer", "s", "again").code == 2


def test_a_later_message_on_the_command_line_answers_an_earlier_ones_question(command, desk, scripted):
    scripted.play(call("ask_user", question="Which order?"), "Found it.")
    result = command("run", desk.clerk, "Refund me", "A1")
    assert (result.code, result.out) == (0, "You: Refund me\nClerk: Which order?\nYou: A1\nClerk: Found it.\n")


def test_each_waiting_question_has_a_command_that_answers_it_alone(command, desk):
    asked = command("run", desk.panel, "go", "--session", "s", "--json")
    assert json.loads(asked.out.splitlines()[-1])["reason"] == "awaiting_input"
    ann, bob = (shlex.split(line)[4:-1] for line in asked.err.splitlines() if line.startswith("To go on"))
    assert command(*bob, "two", "--by", "bob").code == 3
    assert "no waiting question" in command(*bob, "three").err
    wrong = command(*ann, "coffee")
    assert (wrong.code, wrong.out) == (3, "Ann: That is not one of the choices. Tea or not (tea / quit)\n")
    assert command("sessions", "answer", "s", "Tea").code == 0
    shown = command("sessions", "show", "s").out
    assert "You (bob): two" in shown and "waits" not in shown and "\x1b" not in shown


def test_a_chat_asks_one_question_at_a_time_and_takes_quit_as_a_choice(command, desk, keyboard):
    keyboard("go", "coffee", "quit", "two", "quit", "never read")
    result = command("run", desk.panel, "--session", "s")
    assert [it["text"] for it in logged(command, "input_accepted")] == ["quit", "two"]
    assert result.out.count("Tea or not") == 2 and result.out.count("How many? \\x1b[2J") == 1
    assert "2 questions wait" in result.err and len(logged(command, "user_message")) == 1


def test_a_chat_opens_with_the_question_that_waits_and_can_dismiss_it(command, desk, keyboard):
    command("run", desk.panel, "go", "--session", "s")
    keyboard("/dismiss", "afresh")
    assert command("run", desk.panel, "--session", "s").out.startswith("Ann: Tea or not")
    assert [it["text"] for it in logged(command, "user_message")] == ["go", "afresh"]
    assert [command("sessions", "dismiss", "s").code for _ in range(2)] == [0, 2]


def test_an_edited_call_runs_as_edited_and_is_shown_with_who_decided(command, desk, scripted):
    scripted.play(REFUND, "Done.")
    command("run", desk.clerk, "Refund me", "--session", "s")
    for edit, cause in [("amount=lots", "amount"), ("amout=5", 'Did you mean "amount"'), ("amount=13", "unlucky")]:
        refused = command("sessions", "approve", "s", "--set", edit)
        assert (refused.code, desk.paid()) == (2, []) and cause in refused.err
    result = command("sessions", "approve", "s", "--set", "amount=250.50", "--set", "order=007", "--by", "sue")
    ran = 'Shop.refund("order": "007", "amount": 250.5)'
    assert (result.code, desk.paid()) == (0, ["'007' 250.5"]) and f"Approving {ran}" in result.err
    (line,) = (it for it in command("sessions", "show", "s").out.splitlines() if "edited and approved by sue at" in it)
    assert line.endswith(ran)


@pytest.mark.parametrize(
    ("field", "typed", "value"),
    [
        ({"type": "string"}, "true", "true"),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "12", "12"),
        ({"$ref": "#/$defs/Code"}, "12", "12"),
        ({"type": "boolean"}, "true", True),
        ({"type": "array"}, '["a"]', ["a"]),
        ({}, "12", 12),
    ],
)
def test_a_typed_value_is_read_by_the_functions_schema(field, typed, value):
    schema = {"properties": {"x": field}, "$defs": {"Code": {"enum": ["12", "13"]}}}
    assert arguments_of({"x": typed}, schema) == {"x": value}


def test_an_edit_must_name_its_call_when_several_wait_and_a_denial_says_who(command, desk, scripted):
    scripted.play(calls(REFUND, call("Shop-refund", order="B2", amount=700)), "No.")
    command("run", desk.clerk, "Refund me", "--session", "s")
    assert "--call" in command("sessions", "approve", "s", "--set", "amount=1").err
    assert command("sessions", "deny", "s", "--by", "sue").err.count("Denying Shop.refund") == 2
    assert ([it["by"] for it in logged(command, "approval_decided")], desk.paid()) == (["sue", "sue"], [])


def test_approve_leaves_alone_a_call_that_came_to_wait_while_it_loaded_the_team(command, desk, scripted, monkeypatch):
    from kernel_app.cli import go_on

    scripted.play(REFUND, call("Shop-refund", order="A1", amount=9000))
    command("run", desk.clerk, "Refund me", "--session", "s")

    def overtaken(*args, **options):
        monkeypatch.setattr(go_on, "open_session", opens)
        assert command("sessions", "approve", "s").code == 3
        return opens(*args, **options)

    opens = go_on.open_session
    monkeypatch.setattr(go_on, "open_session", overtaken)
    assert (command("sessions", "approve", "s").code, desk.paid()) == (2, ["'A1' 600.0"])


def test_the_prompt_edits_a_call_and_asks_again_after_an_edit_that_is_refused(command, desk, scripted, keyboard):
    scripted.play(REFUND, "Done.")
    keyboard("e", "", "lots", "e", "", "13", "y", "e", "true", "250", "y")
    result = command("run", desk.clerk, "Refund me")
    assert (result.code, desk.paid()) == (0, ["'true' 250.0"])
    assert "unlucky" in result.err and 'wants to run Shop.refund("order": "true", "amount": 250)' in result.err


@pytest.mark.parametrize("flag", ["--quiet", "--json"])
def test_a_dropped_call_is_always_reported(command, desk, scripted, flag):
    scripted.play(REFUND, "Hello.")
    command("run", desk.clerk, "Refund me", "--session", "s")
    assert "warning: the new message dropped" in command("run", desk.clerk, "Hi", "--session", "s", flag).err
    assert "will not run: Shop.refund" in command("sessions", "show", "s").out


def test_a_fork_goes_on_from_before_a_run_that_show_names(command, desk, scripted):
    scripted.play("One.", "Two.", "Other.")
    command("run", desk.clerk, "first", "second", "--session", "s")
    runs = [it.split()[1].rstrip(",") for it in command("sessions", "show", "s").out.splitlines() if "  run " in it]
    (fork,) = command("sessions", "fork", "s", "--before", runs[1]).out.splitlines()
    command("run", desk.clerk, "edited", "--session", fork)
    assert command("sessions", "show", fork, "-q").out == "You: first\nClerk: One.\nYou: edited\nClerk: Other.\n"
    assert "second" not in scripted.requests[-1].text
    assert [command("sessions", "fork", "s", *it).code for it in (["--before", "x"], ["--id", fork])] == [2, 2]


def test_progress_is_status_and_never_part_of_the_reply(command, desk, scripted):
    scripted.play(call("Shop-count"), "A hundred.")
    result = command("run", desk.clerk, "Count")
    assert "counting" not in result.out and result.err.count("counting \\x1b[2J") == 10


def test_on_a_terminal_progress_is_written_over_and_leaves_a_streaming_reply_alone(monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    status = StatusLine()
    for text, mid_reply in [("one", False), ("two", False), ("three", True)]:
        status.show(ev.Progress("A", text), mid_reply=mid_reply)
    status.clear()
    err = capsys.readouterr().err
    assert err.count("\r\x1b[2K") == 2 and "\n" not in err and "three" not in err


def test_a_retry_and_a_nested_loop_that_gave_up_are_reported(command, desk, scripted, team_file):
    team = team_file("""
        agents:
          All: {type: sequential, members: [Polish, Last]}
          Polish: {type: loop, members: [Writer], max_iterations: 1, until: {state: draft, equals: good}}
          Writer: {output_key: draft, retry: {times: 1, backoff: 0}}
          Last: {}
    """)
    scripted.play(Reply("no", status=400), "bad", "Bye.")
    result = command("run", team, "go", "--session", "s")
    assert result.code == 0 and "↻ Writer tries again" in result.out and 'warning: "Polish" stopped' in result.err
    assert '"Polish" stopped' in command("sessions", "show", "s", "-q").out


@pytest.mark.parametrize(
    "member", ["{}", "{type: sequential, members: [A, B]}", "{type: loop, members: [A, B], max_iterations: 1}"]
)
def test_a_maps_replies_come_in_the_order_of_its_items(command, desk, scripted, team_file, member):
    team = team_file(f"""
        root: All
        state: {{items: [x1, x2, x3]}}
        agents:
          All: {{type: sequential, members: [Each, Last]}}
          Each: {{type: map, over: items, member: Worker}}
          Worker: {member}
          A: {{}}
          B: {{}}
          Last: {{instructions: Last}}
    """)

    @scripted.respond
    def slowest_first(request):
        item = "end" if request.system else request.text.strip()[:2]
        return Reply(f"on {item}", delay={"x1": 0.1, "x2": 0.05}.get(item, 0))

    said = [line.split()[-1] for line in command("run", team, "go", "-q").out.splitlines()]
    assert said == [*(item for item in ("x1", "x2", "x3") for _ in range(1 if member == "{}" else 2)), "end"]
