import io
import json
import socket
import sys

import pytest

from kernel_app.testing import Reply, call

OFFICE = [
    "CopyWriterAgent",
    "好手機",
    "yes",
    "OfficeSecretaryAgent",
    call("OfficePlugin-GetSchedule", date="2027-01-04"),
    "Busy.",
    "yes",
]


@pytest.fixture
def run(command, scripted):
    return lambda *words: command("run", *words, "--model", "m", "--base-url", scripted.url)


def test_each_speaker_is_shown_under_its_name_in_plain_text(scripted, run):
    scripted.play(*OFFICE)
    done = run("office", "copy", "schedule")
    assert (done.code, done.err) == (0, f"model: m at {scripted.url}\n")
    lines = done.out.splitlines()
    assert [line for line in lines if not line.startswith(" ")] == [
        *("You: copy", "CopyWriterAgent: 好手機", "You: schedule", "OfficeSecretaryAgent: Busy.")
    ]
    assert '  ⚙ OfficePlugin.GetSchedule("date": "2027-01-04")' in lines
    assert "\x1b" not in done.out


def test_json_prints_one_event_a_line_and_nothing_else(scripted, run):
    scripted.play(*OFFICE[3:])
    events = [json.loads(line) for line in run("office", "schedule", "--json").out.splitlines()]
    assert all({"type", "session", "run", "path"} <= event.keys() for event in events)
    assert all(("seq" in event) == (event["type"] != "text_delta") for event in events)
    assert next(it["result"]["date"] for it in events if it["type"] == "tool_result") == "2027-01-04"
    assert events[-1]["usage"] == {
        **{"model_calls": 4, "input_tokens": 40, "output_tokens": 20},
        **{"cached_tokens": 0, "reasoning_tokens": 0, "cost": None},
    }


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_models_text_cannot_act_on_the_terminal(scripted, run, team_file, flags):
    scripted.play("\x1b]0;title\x07\x9b2J\r[red]x[/red]\u202e")
    shown = run(team_file("agents: {A: {}}"), "go", *flags).out
    assert "[red]x[/red]" in shown
    assert not set(shown) & set("\x1b\x07\x9b\r\u202e")


def test_parallel_replies_do_not_mix(scripted, run, team_file):
    scripted.respond(lambda request: Reply(" ".join(request.system * 5), pause=0.01))
    team = team_file("agents: {P: {type: parallel, members: [A, B]}, A: {instructions: a}, B: {instructions: b}}")
    assert sorted(run(team, "go", "-q").out.splitlines()) == ["A: a a a a a", "B: b b b b b"]


def test_standard_input_is_one_message_and_state_is_json_or_text(scripted, run, team_file, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\ufeffone\n二\n".encode())))
    scripted.play("ok")
    run(team_file("agents: {A: {instructions: '{a.b} {v}'}}"), "--state", 'a={"b": 1}', "--state", "v=1.10")
    assert (scripted.requests[0].system, scripted.requests[0].last) == ("1 1.10", "one\n二")


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply("Incorrect key sk-secret-1", status=401), "HTTP 401"),
        (Reply("no model m", status=404), "Check the model's name"),
    ],
)
def test_a_refusal_is_one_line_with_no_key(scripted, run, monkeypatch, reply, cause):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret-1")
    scripted.play(reply)
    done = run("office", "go")
    [_, line] = done.err.splitlines()
    assert (done.code, cause in line, "sk-secret-1" in line) == (1, True, False)


def test_an_unreachable_server_is_one_line(command, team_file):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        done = command(
            "run",
            team_file(f"agents: {{A: {{}}}}\nmodels: {{default: {{name: m, base_url: '{url}', max_retries: 0}}}}"),
            "go",
        )
    [_, line] = done.err.splitlines()
    assert (done.code, line.startswith(f'error: model "m" at {url}: the server cannot be reached')) == (1, True)


@pytest.mark.parametrize(
    ("team", "cause"),
    [
        ("agents: {A: {plugins: [OfficePlugin]}}\nplugins: {OfficePlugin: {calendars: [gone.ics]}}", "gone.ics"),
        ("agents: [", "not valid YAML"),
        (None, 'Did you mean "office"?'),
    ],
)
def test_a_bad_file_is_one_line_and_exit_code_2(run, team_file, team, cause):
    done = run(team_file(team) if team else "ofice", "go")
    assert (done.code, len(done.err.splitlines()), cause in done.err, done.out) == (2, 1, True, "")


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["run"], "TEAM"), (["run", "office", "--modle", "m"], "--model"), (["serve", "office", "--port", "x"], "--port")],
)
def test_bad_usage_is_one_line_and_exit_code_2(command, words, cause):
    done = command(*words)
    assert (done.code, len(done.err.splitlines()), cause in done.err, done.out) == (2, 1, True, "")


@pytest.mark.parametrize(("words", "code"), [([], 2), (["sessions"], 2), (["run", "-h"], 0)])
def test_help_is_shown_for_no_command_and_for_h(command, words, code):
    done = command(*words)
    assert (done.code, "Usage" in done.out, done.err) == (code, True, "")


def test_output_is_utf_8_in_any_locale(command, team_file, monkeypatch):
    monkeypatch.setattr(sys, "stdout", output := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    command("check", team_file("agents: {秘書: {}}"))
    assert output.buffer.getvalue().decode().startswith("秘書")


def test_a_file_named_without_its_suffix_is_suggested(command, team_file, monkeypatch):
    monkeypatch.chdir(team_file("agents: {A: {}}", "shop.yaml").parent)
    assert 'Did you mean "shop.yaml"?' in command("check", "shop").err


@pytest.mark.parametrize(("limit", "code"), [(1, 1), (2, 0)])
def test_a_budget_stop_fails_and_the_limit_of_turns_does_not(scripted, run, team_file, limit, code):
    scripted.respond(lambda request: "ok")
    text = f"limits: {{model_calls: {limit}}}\nagents: {{L: {{type: loop, members: [A], max_iterations: 2}}, A: {{}}}}"
    assert run(team_file(text), "go").code == code


def test_check_prints_the_tree_and_finds_a_key_that_nothing_writes(command, team_file):
    assert command("check", "dev_team").out.splitlines()[:3] == [
        "Coordinator (chat)",
        "├── ReviewAndTest (sequential, by transfer)",
        "│   ├── Reviewer (chat; writes review)",
    ]
    team = team_file("agents:\n  A: {instructions: '{topic}'}")
    refused = command("check", team)
    assert (refused.code, 'team.yaml:2: "A" reads the state key "topic"' in refused.err) == (2, True)
    assert command("check", team, "--state", "topic=x").code == 0
