"""The samples on each provider's strict stand-in, with an approval and a restart after every model call."""

import json
import runpy
import shutil
from pathlib import Path

import pytest

from kernel_app import Decision, YamlFile, load_team
from kernel_app.teamfile import samples
from kernel_app.testing import call

OPENAI_LIKE = {
    it.__name__: it for it in runpy.run_path(str(Path(__file__).parents[1] / "models/stand_ins.py"))["STAND_INS"]
}
APPROVALS = {
    "office": ("OfficeSecretaryAgent", {"approve": ["OfficePlugin.GetSchedule"]}),
    "secretary": ("Secretary", {}),
    "consult": ("CloudEngineer", {"plugins": ["DateTimePlugin.Now"], "approve": ["DateTimePlugin.Now"]}),
    "critic": ("Drafter", {"plugins": ["DateTimePlugin.Now"], "approve": ["DateTimePlugin.Now"]}),
}
CALLS = {
    "OfficePlugin-AddEvent": {"summary": "Dentist", "start": "2031-03-04 22:00"},
    "OfficePlugin-GetSchedule": {"date": "tomorrow"},
    "transfer_to_agent": {"agent_name": "CloudEngineer"},
    "DateTimePlugin-Now": {},
}


def model(asked):
    system = str(asked.system)
    if "Choose who should speak" in system or "Answer yes or no" in system:
        return "yes" if "yes or no" in system else "OfficeSecretaryAgent"
    if "strict critic" in system:
        return json.dumps({"feedback": "Shorter.", "score": 9 if "Rewritten" in system else 5})
    name = next((it for it in CALLS if it in asked.tools), None)
    if name and not asked.after_result:
        return call(name, **CALLS[name])
    return "Rewritten." if "Rewrite the draft" in system else "Here you are."


@pytest.fixture
def stand_in(start):
    started = []

    def make(name):
        started.append(OPENAI_LIKE[name]() if name in OPENAI_LIKE else start(name))
        started[-1].respond(model)
        return started[-1]

    yield make
    for server in started:
        if type(server) in OPENAI_LIKE.values():
            server.__exit__(None, None, None)
            assert not server.faults


def with_model(sample, server, folder):
    """The sample on that server, with one of its functions waiting for approval."""
    data, (agent, keys) = YamlFile(samples.locate(sample)[0]).data, APPROVALS[sample]
    data["agents"][agent] |= keys
    if not (folder / "office.ics").exists():
        shutil.copy(samples.folder() / "office.ics", folder)
    (path := folder / "team.yaml").write_text(json.dumps({**data, "models": {"default": server.model}}))
    return path


async def with_restarts(path, message):
    """Each attempt has a team and a store of its own, as a new process would."""
    result, approvals = None, 0
    while result is None or result.reason in ("cancelled", "awaiting_approval"):
        async with load_team(path) as team:
            session = team.session("s", store=f"sqlite:///{path.parent}/sessions.db")

            async def stop(event, session=session):
                if event.type == "model_call" and not event.calls:
                    session.cancel()

            if result is None:
                result = await session.run(message, on_event=stop)
            else:
                approvals += len(result.pending)
                result = await session.resume({it.id: Decision(True) for it in result.pending}, on_event=stop)
    return result, approvals


@pytest.mark.parametrize("sample", APPROVALS)
@pytest.mark.parametrize("provider", [*OPENAI_LIKE, "anthropic", "google", "bedrock"])
async def test_a_sample_runs_through_an_approval_and_restarts(stand_in, tmp_path, provider, sample):
    result, approvals = await with_restarts(with_model(sample, stand_in(provider), tmp_path), "Please do it.")
    assert (result.reason, approvals) == ("completed", 1)
    assert {it.error for it in result.events if it.type == "tool_result"} == {None}
    assert ("Rewritten." if sample == "critic" else "Here you are.") in [it.content for it in result.messages]


@pytest.mark.parametrize(
    "providers",
    [
        ["OpenAI", "DeepSeek", "Gemini", "Mistral", "Kimi", "OpenAI"],
        ["anthropic", "google", "OpenAI", "bedrock", "anthropic"],
    ],
)
async def test_a_session_moves_from_provider_to_provider(stand_in, tmp_path, providers):
    servers = {name: stand_in(name) for name in dict.fromkeys(providers)}
    for name in providers:
        result, _ = await with_restarts(with_model("office", servers[name], tmp_path), f"What is on, {name}?")
        assert (result.reason, result.text) == ("completed", "Here you are.")
