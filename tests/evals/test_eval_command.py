import json

import pytest

from kernel_app.testing import Reply

TEAM = """
agents:
  Desk: {type: group_chat, members: [Sales, Support], selection: prompt, termination: answered}
  Sales: {}
  Support: {}
"""
CASES = "text,agent,lang\nbuy,Sales,en\nbuy more,Sales,en\nbroken,Support,en\nbuy \x1b[2J[red]again,Support,de\n"
CASES += "not labelled yet,,en\n"


@pytest.fixture
def run(command, scripted, team_file):
    scripted.respond(lambda it: ("Sales" if "buy" in it.last else "Support") if it.choices else "Certainly.")
    words = "eval", team_file(TEAM), team_file(CASES, "cases.csv"), "--model", "m", "--base-url", scripted.url
    return lambda *flags: command(*words, *flags)


def test_it_prints_failures_confusion_accuracy_and_cost(run):
    done = run("--by", "lang")
    lines = [" ".join(line.split()) for line in done.out.splitlines()]
    assert done.code == 0
    assert lines[0].endswith(r"cases.csv:5: buy \x1b[2J[red]again")
    assert {"expected Support, got Sales", "Sales 2 2", "Support 2 1 Sales 1", "de 1 0 0.0%"} <= set(lines)
    assert lines[-3:-1] == ["accuracy: 75.0% (3 of 4)", "model calls: 8; tokens: 80 in, 40 out"]
    assert lines[-1].startswith("latency: median")
    assert "left out, having nothing to check: 1 of 5 cases" in done.err


def test_json_is_one_document_that_carries_other_columns(run):
    report = json.loads(run("--json", "--routing-only", "--by", "LANG").out)
    assert (report["accuracy"], report["usage"]["model_calls"], report["by"]["LANG"]["en"]["passed"]) == (0.75, 4, 3)
    assert report["confusion"] == {"Sales": {"Sales": 2}, "Support": {"Support": 1, "Sales": 1}}
    last = report["results"][-1]
    assert (last["passed"], last["agent"], last["case"]["extra"]) == (False, "Sales", {"lang": "de"})


@pytest.mark.parametrize(("share", "code"), [("0.75", 0), ("0.76", 1), ("75", 2), ("nan", 2)])
def test_min_accuracy_sets_the_exit_code(run, share, code):
    assert run("--min-accuracy", share).code == code


def test_it_fails_if_every_run_does(run, scripted):
    scripted.respond(lambda request: Reply("unsupported setting", status=422))
    done = run()
    assert done.code == 1
    assert "every run failed" in done.err


def test_a_column_that_no_case_has_is_refused(run):
    done = run("--by", "lagn")
    assert done.code == 2
    assert 'Did you mean "lang"' in done.err
