"""Where the command sends a key, and a conversation."""

import sqlite3
from contextlib import closing

import pytest

from kernel_app import load_team
from kernel_app.testing import ScriptedServer, call

TOOLS = """
from kernel_app import tool

@tool(approval=True)
def pay() -> str:
    return "paid"
"""


@pytest.fixture
def elsewhere(monkeypatch):
    """The environment's server, with its key."""
    with ScriptedServer() as server:
        server.respond(lambda request: "from elsewhere")
        for name, value in {"BASE_URL": server.url, "API_KEY": "sk-environment-key", "CHAT_MODEL_ID": "usual"}.items():
            monkeypatch.setenv(f"OPENAI_{name}", value)
        yield server


@pytest.fixture
def payer(team_file, tmp_path, scripted):
    (tmp_path / "tools.py").write_text(TOOLS)
    scripted.respond(lambda request: "Paid." if request.messages[-1]["role"] == "tool" else call("tools-pay"))
    return lambda models="": team_file(f"{models}\nagents: {{A: {{plugins: [tools.py]}}}}")


def keys_sent(server):
    return {
        value
        for it in server.requests
        for name, value in it.headers.items()
        if name.lower() in ("authorization", "x-key")
    }


def test_another_base_url_gets_neither_the_environments_key_nor_the_files(command, scripted, elsewhere, payer):
    own = (
        f"models: {{default: {{name: m, base_url: '{elsewhere.url}', api_key: sk-file-key, headers: {{X-Key: abc}}}}}}"
    )
    for path in (payer(), payer(own), payer("models: {default: {name: m, api_key: '${OPENAI_API_KEY}'}}")):
        assert command("run", path, "pay", "--base-url", scripted.url).code == 3
    assert (len(scripted.requests), keys_sent(scripted)) == (3, set())
    command("run", payer(own), "hi", "--base-url", f"{elsewhere.url}/")
    assert keys_sent(elsewhere) == {"Bearer sk-file-key", "abc"}


def test_a_session_goes_on_with_its_own_model_and_address(command, scripted, elsewhere, payer):
    path = payer()
    assert command("run", path, "pay", "--session", "s", "--model", "own", "--base-url", scripted.url).code == 3
    assert "Paid." in command("sessions", "approve", "s").out
    assert command("run", path, "again", "--session", "s").code == 3
    assert command("sessions", "approve", "s", "--model", "newer").code == 0
    assert [it.body["model"] for it in scripted.requests] == ["own", "own", "own", "newer"]
    assert (elsewhere.requests, keys_sent(scripted)) == ([], set())


def test_also_when_the_environment_chose_them_and_has_changed(command, scripted, elsewhere, payer, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setenv("OPENAI_BASE_URL", scripted.url)
        earlier.setenv("OPENAI_API_KEY", "sk-earlier-key")
        command("run", payer(), "pay", "--session", "s")
    assert "Paid." in command("sessions", "approve", "s").out
    assert (elsewhere.requests, keys_sent(scripted)) == ([], {"Bearer sk-earlier-key"})


def test_a_key_in_an_address_is_not_stored_and_has_to_be_given_again(command, scripted, elsewhere, payer, tmp_path):
    store, url = ["--store", f"sqlite:///{tmp_path}/s.db"], f"{scripted.url}?key=0123456789abcdef"
    command("run", payer(), "pay", "--session", "s", "--base-url", url, *store)
    refused = command("sessions", "approve", "s", *store)
    assert (refused.code, "Give --base-url again" in refused.err, elsewhere.requests) == (2, True, [])
    assert command("sessions", "approve", "s", "--base-url", url, *store).code == 0
    with closing(sqlite3.connect(tmp_path / "s.db")) as database:
        assert "0123456789abcdef" not in "".join(database.iterdump())


def test_a_variable_in_a_flag_is_not_expanded(command, scripted, elsewhere, payer):
    command("run", payer(), "pay", "--model", "${OPENAI_API_KEY}", "--base-url", scripted.url)
    assert scripted.requests[0].body["model"] == "${OPENAI_API_KEY}"


def test_the_cost_of_a_run_is_shown(command, scripted, team_file):
    scripted.play("Hello.")
    model = f"{{name: m, base_url: '{scripted.url}', price: {{input: 300, output: 1500}}}}"
    path = team_file(f"models: {{default: {model}}}\nagents: {{A: {{}}}}")
    assert command("run", path, "hi").out.splitlines()[-1] == "  15 tokens, $0.0105"


def test_a_file_that_comes_to_name_its_model_outranks_what_the_environment_chose(command, scripted, elsewhere, payer):
    path = payer()
    command("run", path, "hi", "--session", "s")
    path.write_text(payer(f"models: {{default: {{name: filed, base_url: '{scripted.url}'}}}}").read_text())
    command("run", path, "pay", "--session", "s")
    assert ([it.body["model"] for it in scripted.requests], len(elsewhere.requests)) == (["filed"], 1)


@pytest.mark.parametrize("entry", ["root", "member", "session"])
async def test_an_agent_that_is_invoked_by_itself_keeps_the_files_models(scripted, elsewhere, team_file, entry):
    scripted.respond(lambda request: request.choices[-1] if request.choices else "Hi")
    team = load_team(
        team_file(f"""
        models:
          other: {{name: other, base_url: "{scripted.url}"}}
          default: {{name: own, base_url: "{scripted.url}"}}
        agents: {{Chat: {{type: group_chat, members: [A, B], max_iterations: 1}}, A: {{}}, B: {{}}}}
        """)
    )
    if entry == "session":
        await team.root.session().run("go")
    else:
        assert [it async for it in (team.root if entry == "root" else team.agents["A"]).invoke_stream("go")]
    assert ({it.body["model"] for it in scripted.requests}, elsewhere.requests) == ({"own"}, [])


def test_a_called_function_asks_the_model_at_the_given_address(command, scripted, elsewhere, tmp_path):
    (plugin := tmp_path / "asking.py").write_text(
        "from kernel_app import Run, tool\n"
        "class Asking:\n"
        "    @tool\n"
        "    async def ask(self, run: Run) -> str: return (await run.ask('Private?')).text\n"
    )
    scripted.play("Kept here.")
    done = command("call", f"{plugin}:Asking.ask", "--base-url", scripted.url)
    assert (done.out, elsewhere.requests) == ("Kept here.\n", [])
