"""The manual's examples run as they are written, on a scripted model that goes along with whatever is asked."""

import json
import re
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from opentelemetry import trace

import kernel_app
from kernel_app import load_team
from kernel_app.testing import Recording, call

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "samples/README.md", *sorted((ROOT / "docs").glob("*.md"))]
OTHER_PROTOCOLS = r"type: (anthropic|google|bedrock|a2a)\b"  # They run in tests/providers and tests/serve.
TESTED_ELSEWHERE = ("search.md", "tool-sources.md", "tutorial.md")  # They need files and servers of their own.
SAMPLE_PACKAGE = {
    file.read_text("utf-8") for kind in ("py", "yaml") for file in ROOT.glob(f"samples/kernel-app-units/**/*.{kind}")
}


def blocks(language, holding=""):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M), 1
        )
        if holding in code
        and page.name not in TESTED_ELSEWHERE
        and not re.search(OTHER_PROTOCOLS, code)
        and code not in SAMPLE_PACKAGE
    ]


def obliging(request):
    if request.choices:
        about_days = "tomorrow" in request.last and "OfficeSecretaryAgent" in request.choices
        return "OfficeSecretaryAgent" if about_days else "DONE" if "DONE" in request.choices else request.choices[0]
    if "response_format" in request.body:
        return json.dumps({"feedback": "Good.", "score": 9})
    arguments = {
        "OfficePlugin-GetSchedule": {"date": "tomorrow"},
        "Rooms-Book": {"day": "2027-01-04", "seats": 4},
        "totals": {"table": "sales.csv"},
        "refund": {"order": 7},
        "shop-stock": {"item": "tea"},
        "Translator": {"request": "The lift is out of order"},
        "transfer_to_agent": {"agent_name": "Billing"},
    }
    wanted = next((name for name in request.tools if name in arguments), None)
    wanted = None if "- Desk" in str(request.body) else wanted  # A specialist answers, and does not hand back.
    return call(wanted, **arguments[wanted]) if wanted and request.messages[-1]["role"] != "tool" else "Approved."


@pytest.fixture(autouse=True)
def _as_a_reader_would(scripted, monkeypatch, tmp_path):
    scripted.respond(obliging)
    for name, value in {"BASE_URL": scripted.url, "API_KEY": "key", "CHAT_MODEL_ID": "scripted"}.items():
        monkeypatch.setenv(f"OPENAI_{name}", value)
    monkeypatch.setattr(trace, "set_tracer_provider", lambda provider: None)  # It can be set only once a process.
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "samples/office.ics", tmp_path)
    [shop] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/getting-started.md").read_text("utf-8"), re.S)
    (tmp_path / "shop.py").write_text(shop, "utf-8")


@pytest.fixture
def offline(scripted, monkeypatch):
    """Points an example's model servers at the scripted one, and gives it the keys and credentials that it reads."""

    def point(code):
        for variable in re.findall(r"\$\{(\w+_API_KEY)\}", code):
            monkeypatch.setenv(variable, "key")
        if "DefaultAzureCredential" in code:
            credential = SimpleNamespace(get_token=lambda *scopes, **options: SimpleNamespace(token="t", expires_on=0))
            monkeypatch.setattr("azure.identity.DefaultAzureCredential", lambda: credential)
        return re.sub(r"""(base_url: "?|ChatService\(.*")https?://[^\s",}]+""", rf"\g<1>{scripted.url}", code)

    return point


@pytest.fixture
def recording(tmp_path):
    with Recording(tmp_path / "recording.json") as made:
        yield made


@pytest.mark.parametrize("code", blocks("python"))
def test_a_python_example_runs(code, scripted, offline, tmp_path, request):
    code = offline(code)
    (example := tmp_path / "example.py").write_text(code.replace("http://127.0.0.1:8000/v1", scripted.url), "utf-8")
    for name, value in runpy.run_path(str(example), run_name="__main__").items():
        if name.startswith("test_"):
            scripted.requests.clear()
            value(*map(request.getfixturevalue, value.__code__.co_varnames[: value.__code__.co_argcount]))
    failed = [it.last for it in scripted.requests if str(it.last).startswith("Error:")]
    assert not failed


@pytest.mark.parametrize("code", blocks("yaml", "agents:\n"))
async def test_a_team_file_example_loads_and_runs(code, offline, team_file):
    code = offline(code)
    async with load_team(team_file(code.replace("{type: router,", "{type: router, embeddings: false,"))) as team:
        assert (await team.run("What is on tomorrow?")).text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings], (file, anchor)


def test_the_reference_is_up_to_date_and_every_public_name_has_a_docstring():
    made = runpy.run_path(str(ROOT / "docs/reference.py"))["reference"]()
    assert made.undocumented == []
    assert {f"### {name}" for name in kernel_app.__all__ if name != "events"} <= set(made.text.splitlines())
    is_current = made.text == (ROOT / "docs/reference.md").read_text("utf-8")
    assert is_current, "run: python docs/reference.py"
