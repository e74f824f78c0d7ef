import asyncio
import json
import logging
import os
import runpy
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
from semantic_kernel.connectors.mcp import MCPStdioPlugin
from uv import find_uv_bin

from kernel_app import ConfigError, Team, load_team
from kernel_app.testing import call, calls
from kernel_app_plugins.mcp import McpPlugin

SCRIPT = Path(__file__).with_name("mcp_server.py")
CHILD = {"command": sys.executable, "args": ["-S", str(SCRIPT)]}


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def test_every_page_of_tools_is_offered_and_text_comes_back_plain(team_with, use, scripted, caplog, capfd):
    await use(team_with(S=CHILD | {"env": {"SHAPELESS": 1}}), "S-echo", text="pong")

    assert scripted.requests[-1].last == "pong"
    assert scripted.requests[0].tools == [
        f"S-{it}" for it in ("echo", "create", "about", "fail", "die", "hang", "mixed", "data", "flood", "grow")
    ]
    assert all(f"S.{it} is left out" in caplog.text for it in ("invalid", "shapeless", "task"))
    assert "Starting up" not in capfd.readouterr().err


async def test_each_kind_of_result_has_a_plain_form(team_with, use):
    team = team_with(S=CHILD | {"env": {"TOKEN": "tok-123456"}})

    mixed = await use(team, "S-mixed")

    assert (mixed.result, mixed.files[0].media_type) == ("one\ntwo", "image/png")
    assert (await use(team, "S-data")).result == {"rows": 3}
    assert (await use(team, "S-fail")).error == "No such city. [hidden]"
    assert "'text' is a required property" in (await use(team, "S-echo")).error


async def test_only_a_tool_that_says_so_is_safe_to_repeat():
    async with McpPlugin(**CHILD) as tools:
        assert [tool.title for tool in tools if tool.policy.idempotent] == ["echo"]


async def test_the_child_starts_at_the_team_file_without_our_secrets(team_with, use, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-ours")
    team = team_with(S={"command": f"{sys.executable} -S {SCRIPT}", "env": {"PORT": 80, "DEBUG": True}})

    about = json.loads((await use(team, "S-about")).result)

    assert "OPENAI_API_KEY" not in about["env"]
    assert (about["env"]["PORT"], about["env"]["DEBUG"], about["cwd"]) == ("80", "true", str(tmp_path.resolve()))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"command": "no-such-program"}, r"\(no-such-program\) did not start: No such file"),
        ({"command": [sys.executable, "-c", "import no_such_module"]}, "It said: ModuleNotFoundError"),
        ({"command": [sys.executable, "-c", "import sys; sys.stdin.read()"], "timeout": 0.2}, "no answer within 0.2"),
    ],
)
async def test_a_server_that_does_not_start_is_named_before_any_model_call(team_with, scripted, settings, cause):
    with pytest.raises(ConfigError, match=f'MCP server "Broken".*{cause}'):
        await team_with(Broken=settings).run("Go.")
    assert not scripted.requests


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, 'either "command"'),
        ({"command": "x", "url": "http://127.0.0.1/"}, 'either "command"'),
        ({"command": "x", "headers": {"A": "b"}}, '"headers" with "url"'),
        ({"command": "x", "cwd": "nowhere"}, "there is no folder"),
        ({"comand": "x"}, 'Did you mean "command"'),
        ({"url": "localhost:8000"}, "starts with http://"),
        ({"url": "http://127.0.0.1/", "headers": {"Authorization": "top\nsecret"}}, "one line of ASCII"),
    ],
)
async def test_wrong_settings_are_refused_at_load(team_with, settings, cause):
    with pytest.raises(ConfigError, match=cause) as refusal:
        team_with(S=settings)
    assert "secret" not in str(refusal.value)


async def test_a_server_that_dies_in_a_call_is_started_again_for_the_next(team_with, use):
    team = team_with(S=CHILD)

    died = await use(team, "S-die")
    assert "may or may not have taken effect" in died.error and died.outcome_unknown
    assert (await use(team, "S-echo", text="back")).result == "back"


async def test_a_server_that_died_between_calls_costs_no_call(team_with, use):
    team = team_with(S=CHILD)
    pid = json.loads((await use(team, "S-about")).result)["pid"]
    os.kill(pid, signal.SIGKILL)
    while is_running(pid):
        await asyncio.sleep(0.01)

    assert json.loads((await use(team, "S-about")).result)["pid"] != pid


async def test_a_call_that_hangs_times_out_and_the_server_goes_on(team_with, use):
    team = team_with(S=CHILD | {"timeout": 0.3, "startup_timeout": 30})

    assert "No result within 0.3 s" in (await use(team, "S-hang")).error
    assert (await use(team, "S-echo", text="still here")).result == "still here"


async def test_several_servers_opened_in_one_task_close_from_another_and_open_again(team_with, use, scripted):
    team = team_with(A=CHILD, B=CHILD, mcp=CHILD)
    scripted.play(calls(call("A-about"), call("B-about"), call("mcp-about")), "Done.")
    await asyncio.create_task(team.run("Go."))
    pids = {json.loads(message["content"])["pid"] for message in scripted.requests[-1].messages[-3:]}

    await asyncio.create_task(team.aclose())

    assert len(pids) == 3
    assert not any(map(is_running, pids))
    assert (await use(team, "B-echo", text="again")).result == "again"


async def test_a_team_opened_by_a_blocking_call_also_serves_async_code(team_with, use, scripted):
    team = team_with(S=CHILD)
    scripted.play("Hello.")
    team.run_sync("Hello.")

    assert (await use(team, "S-echo", text="other loop")).result == "other loop"


async def test_semantic_kernels_own_mcp_plugin_works_as_an_object_and_by_name(chat_agent, team_with, use):
    async with MCPStdioPlugin(name="S", **CHILD, load_prompts=False) as plugin:
        assert (await use(Team(chat_agent(plugins=[plugin])), "S-echo", text="pong")).result == "pong"
    team = team_with(S=CHILD | {"type": "semantic_kernel.connectors.mcp:MCPStdioPlugin", "load_prompts": False})
    assert (await use(team, "S-echo", text="pong")).result == "pong"


async def test_the_official_server_is_reached_over_streamable_http(app, team_with, use):
    @app.tool()
    def add(a: int, b: int) -> int:
        return a + b

    async with team_with(S={"url": app.url}) as team:
        assert (await use(team, "S-add", a=2, b=3)).result == "5"


class Faulty(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    answer = staticmethod(runpy.run_path(str(SCRIPT))["answer"])

    def do_POST(self):
        request, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        tool = request.get("params", {}).get("name")
        if self.path.startswith("/s/"):
            echo = {"content": [], "structuredContent": {"at": self.path}}
            failure = {"content": [{"type": "text", "text": f"No {self.path}"}], "isError": True}
            answer = {"jsonrpc": "2.0", "id": request.get("id"), "result": failure if tool == "fail" else echo}
            answer = json.dumps(answer) if tool else self.answer(request)
            self.reply(*((200, f"data: {answer}\n\n", "text/event-stream") if "id" in request else (202,)))
        elif self.path != "/mcp":
            self.reply({"/page": 200, "/moved": 307}.get(self.path, 404), "<p>Hello", "text/html")
        elif self.headers["Authorization"] != "Bearer tok-123456":
            self.reply(401)
        elif self.headers.get("Mcp-Session-Id", server.session) != server.session:
            self.reply(404)
        elif tool == "die":
            server.deaths += 1
            self.reply(200, ": working\n\n", "text/event-stream", missing=100)
        else:
            self.reply(200 if "id" in request else 202, self.answer(request) or "")

    def reply(self, status, body="", kind="application/json", missing=0):
        self.send_response(status)
        headers = {"Content-Type": kind, "Content-Length": len(body) + missing, "Connection": "close"}
        elsewhere = f"http://localhost:{self.server.server_port}/mcp"
        for name, value in (headers | {"Mcp-Session-Id": self.server.session, "Location": elsewhere}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *words):
        pass


@pytest.fixture
def faulty():
    with ThreadingHTTPServer(("127.0.0.1", 0), Faulty) as server:
        server.session, server.deaths, server.url = "first", 0, f"http://127.0.0.1:{server.server_port}"
        server.settings = {"url": f"{server.url}/mcp", "headers": {"Authorization": "Bearer tok-123456"}}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("path", "cause"),
    [("/mcp", "HTTP 401"), ("/wrong?key=secret", "HTTP 404"), ("/page", "not MCP"), ("/moved", "HTTP 307")],
)
async def test_an_address_that_does_not_serve_us_says_why(faulty, team_with, path, cause):
    with pytest.raises(ConfigError, match=f'"S" .* did not start: .*{cause}') as refusal:
        await team_with(S={"url": faulty.url + path, "headers": {"Authorization": "Bearer secret"}}).prepare()
    assert "secret" not in str(refusal.value)


async def test_the_keys_in_an_address_are_neither_logged_nor_reported(faulty, team_with, use, caplog):
    caplog.set_level(logging.DEBUG)
    keys = "pass-word", "Zk81hQp0aa7X", "q%2Fuery-key", "k9z"
    url = faulty.url.replace("//", "//me:{}@") + "/s/{}/mcp?api_key={}&token={}"
    async with team_with(S={"url": url.format(*keys)}) as team:
        result, error = (await use(team, "S-data")).result, (await use(team, "S-fail")).error
        async with httpx.AsyncClient() as hosts_own:
            await hosts_own.get(f"{faulty.url}/Zk81hQp0aa7X/the-hosts-own")

    assert result == {"at": "/s/[hidden]/mcp?api_key=[hidden]&[hidden]"}
    assert error == f"No {result['at']}"
    assert "HTTP Request: POST" in caplog.text
    [with_a_key] = [it for it in caplog.messages if any(key in it for key in (*keys, "uery-key"))]
    assert "the-hosts-own" in with_a_key


async def test_a_childs_complaint_is_logged_and_reported_without_its_keys(team_with, caplog):
    caplog.set_level(logging.DEBUG)
    code = "import os, sys; sys.exit(f'Error: {sys.argv[1]} refused {os.environ[\"TOKEN\"]}')"
    args = ["-S", "-c", code, "http://127.0.0.1/mcp?key=url-123456"]
    with pytest.raises(ConfigError, match=r"key=\[hidden\] refused \[hidden\]"):
        await team_with(S={"command": sys.executable, "args": args, "env": {"TOKEN": "tok-123456"}}).prepare()
    assert "key=[hidden] refused [hidden]" in caplog.text


async def test_a_restarted_http_server_costs_no_call(faulty, team_with, use):
    team = team_with(S=faulty.settings)
    await team.prepare()
    faulty.session = "second"

    assert (await use(team, "S-echo", text="pong")).result == "pong"


async def test_an_answer_that_breaks_off_is_reported_and_the_call_is_not_repeated(faulty, team_with, use):
    team = team_with(S=faulty.settings)

    assert "was lost" in (await use(team, "S-die")).error
    assert (await use(team, "S-echo", text="pong")).result == "pong"
    assert faulty.deaths == 1


@pytest.mark.slow
async def test_a_published_server_answers_and_reports_its_errors(team_with, use, tmp_path):
    uv, home = find_uv_bin(), tmp_path / "server"
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, home], check=True)
    subprocess.run([uv, "pip", "install", "-q", "--python", home, "mcp-server-time==2026.10.19"], check=True)
    team = team_with(Time={"command": "./server/bin/mcp-server-time", "args": ["--local-timezone", "UTC"]})

    noon = await use(team, "Time-convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Taipei")
    wrong = await use(team, "Time-get_current_time", timezone="Mars/Olympus")

    assert "T20:00:00+08:00" in noon.result
    assert "Mars/Olympus" in wrong.error


async def test_a_command_may_start_in_the_home_folder_and_have_arguments_that_are_not_text(team_with, use, monkeypatch):
    monkeypatch.setenv("HOME", str(Path(sys.executable).parent))
    monkeypatch.setenv("USERPROFILE", os.environ["HOME"])
    server = {"command": f"~/{Path(sys.executable).name}", "args": [*CHILD["args"], 8080, True]}

    assert (await use(team_with(S=server), "S-echo", text="pong")).result == "pong"


async def test_a_version_number_in_a_team_file_keeps_its_zeros(team_file, use, scripted):
    server = f"{{type: mcp, timeout: 20.50, env: {{PYTHON: 3.10}}, {json.dumps(CHILD)[1:]}"
    text = f"plugins: {{S: {server}}}\nagents: {{A: {{plugins: [S], settings: {{temperature: 0.50}}}}}}"

    async with load_team(team_file(text), "scripted", scripted.url) as team:
        assert json.loads((await use(team, "S-about")).result)["env"]["PYTHON"] == "3.10"


def test_the_manuals_first_example_works(command, tmp_path):
    page = (SCRIPT.parents[3] / "docs/tool-sources.md").read_text("utf-8")
    server, team = (page.split(f"```{it}\n")[1].split("```")[0] for it in ("python", "yaml"))
    (tmp_path / "stock.py").write_text(server)
    (tmp_path / "shop.yaml").write_text(team.replace("python", json.dumps(sys.executable)))

    assert command("call", "Stock.count", "item=tea", "--team", str(tmp_path / "shop.yaml")).out == "12\n"
