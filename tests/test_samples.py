import json
import runpy
import sys
from pathlib import Path

import pytest

from kernel_app import load_team
from kernel_app.teamfile import samples
from kernel_app.testing import call

SAMPLES = Path(__file__).parents[1] / "samples"
SCHEDULE = [call("OfficePlugin-GetSchedule", date="明天"), "Two events."]
OFFICE = ["CopyWriterAgent", "A phone.", "yes", "OfficeSecretaryAgent", *SCHEDULE, "yes"]


def to(name):
    return call("transfer_to_agent", agent_name=name)


def score(number):
    return json.dumps({"feedback": "Shorter.", "score": number})


RUNS = {
    "office": (OFFICE[3:], ["OfficeSecretaryAgent"]),
    "office_zh": (OFFICE[:3], ["CopyWriterAgent"]),
    "office_fast": ([], ["OfficeSecretaryAgent"]),
    "secretary": (SCHEDULE, ["Secretary"]),
    "support": ([call("Shop-Refund", order=1001, amount=40), "Refunded."], ["Clerk"]),
    "report": (
        ['{"subject": "s", "topics": ["a", "b"]}', "note", "note", "report", score(5), "better"],
        ["Planner", "Researcher", "Researcher", "Writer", "Reviewer", "Rewriter"],
    ),
    "helpdesk": (["Helper", call("Help-Search", query="battery"), "Three weeks."], ["Helper"]),
    "review": (["One", "Not approved.", "Two", "Approved."], ["CopyWriter", "ArtDirector"] * 2),
    "consult": (["I will answer myself.", to("CloudEngineer"), "Cloud Run."], ["CloudEngineer"]),
    "consult_ja": ([to("SalesAdviser"), "はい。"], ["SalesAdviser"]),
    "experts": ([to("MathsExpert"), "4"], ["MathsExpert"]),
    "dev_team": ([to("ReviewAndTest"), "A bug.", "A test."], ["Reviewer", "TestWriter"]),
    "pipeline": (["facts", "analysis", "report"], ["Extractor", "Analyst", "Reporter"]),
    "briefing": ([], ["Weather", "News", "Traffic", "Summary"]),
    "critic": (["draft", score(5), "better", score(8)], ["Drafter", "Critic", "Rewriter", "Critic"]),
    "quality_loop": (["Atmospheric scattering.", "Air bends blue light."], ["Writer", "Checker"] * 2),
    "design_review": (
        ["needs", "design", call("SecurityExpert", request="design"), "risks", "review"],
        ["Requirements", "Designer", "Reviewer"],
    ),
}


def obliging(request):
    if request.choices:
        return request.choices[-1]
    if request.body.get("tool_choice") == "required":
        return SCHEDULE[0] if "Office" in request.tools[0] else call(request.tools[0])
    return request.last


@pytest.mark.parametrize("name", samples.names())
async def test_every_sample_runs(scripted, monkeypatch, name):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)  # The router is not to download its embedding model.
    script, speakers = RUNS[name]
    scripted.play(*script)
    scripted.respond(obliging)
    async with load_team(name, "scripted", scripted.url) as team:
        result = await team.run("What is on my schedule tomorrow?")
    assert (result.reason, [message.name for message in result.messages]) == ("completed", speakers)
    assert not [event for event in result.events if getattr(event, "error", None)]


@pytest.mark.parametrize("name", samples.names())
def test_every_sample_can_be_copied_checked_and_drawn(command, tmp_path, name):
    assert command("new", name, tmp_path).code == 0
    drawn = command("check", tmp_path / f"{name}.yaml", "--mermaid")
    assert (drawn.code, drawn.out.splitlines()[0]) == (0, "flowchart TD")
    assert all(f'"{agent}' in drawn.out for agent in load_team(name).agents)


@pytest.mark.parametrize(
    ("program", "script", "printed"),
    [
        ("office_chat.py", OFFICE, ["CopyWriterAgent: A phone.", "OfficeSecretaryAgent: Two events."]),
        ("quality_loop.py", RUNS["quality_loop"][0], ["Air bends blue light.", "Score 100 (completed)"]),
    ],
)
def test_the_python_programs_run(scripted, monkeypatch, capsys, program, script, printed):
    monkeypatch.setenv("OPENAI_CHAT_MODEL_ID", "scripted")
    monkeypatch.setenv("OPENAI_BASE_URL", scripted.url)
    monkeypatch.setattr(sys, "argv", [program])
    scripted.play(*script)
    runpy.run_path(str(SAMPLES / program), run_name="__main__")
    assert set(printed) <= set(capsys.readouterr().out.splitlines())
