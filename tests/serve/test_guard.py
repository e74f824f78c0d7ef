import sys
from pathlib import Path
from typing import Annotated

import httpx
import pytest
from fastapi import FastAPI

import kernel_app.serve
from kernel_app import Caller, ConfigError, Host, ServerLimits, Team, create_app
from kernel_app.testing import call

ANN, BOB = ({"Authorization": f"Bearer {name * 8}"} for name in ("ann", "bob"))
TOKENS = ["ann" * 8, "bob" * 8]


async def test_another_sites_page_cannot_drive_the_server(serve, scripted, chat_agent):
    server = await serve(chat_agent())
    for headers in (
        {"Host": "other.example"},
        {"Host": "localhost.other.example"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ):
        assert (await server.complete(headers=headers)).status_code == 403, headers
    assert not scripted.requests
    for headers in ({"Origin": server.url}, {"Host": "localhost:80"}, {"Host": "[::1]:80"}):
        assert (await server.http.get("/v1/models", headers=headers)).status_code == 200


async def test_listed_hosts_and_origins_are_let_in(serve, chat_agent):
    server = await serve(chat_agent(), tokens=TOKENS, hosts=["agents.example"], origins=["https://app.example/"])
    allowed = await server.http.get(
        "/v1/models", headers=ANN | {"Host": "agents.example", "Origin": "https://app.example"}
    )
    assert (allowed.status_code, allowed.headers["Access-Control-Allow-Origin"]) == (200, "https://app.example")
    assert (await server.http.get("/v1/models", headers=ANN | {"Host": "other.example"})).status_code == 403


async def test_without_authentication_another_machine_is_refused(serve, chat_agent):
    in_process = httpx.ASGITransport((await serve(chat_agent())).app, client=("192.0.2.1", 1234))
    async with httpx.AsyncClient(transport=in_process) as client:
        assert (await client.get("http://localhost/v1/models")).json()["error"]["code"] == "needs_tokens"


async def test_a_token_is_needed_and_sees_only_its_own_sessions(serve, chat_agent, tmp_path):
    server = await serve(chat_agent(), tokens=TOKENS)
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": TOKENS[0]}):
        assert (await server.complete(headers=headers)).status_code == 401
    assert (await server.http.get("/healthz")).json() == {"status": "ok"}
    session = await server.session(headers=ANN)
    verbs = ("messages", "cancel", "resume", "approve", "deny", "answer", "dismiss", "fork")
    routes = [("GET", ""), ("DELETE", ""), ("GET", "/events")]
    for method, rest in routes + [("POST", f"/{it}") for it in verbs]:
        assert (await server.http.request(method, session + rest, headers=BOB, json={})).status_code == 404
    assert [len((await server.http.get("/v1/sessions", headers=it)).json()) for it in (ANN, BOB)] == [1, 0]
    assert (await (await serve(chat_agent())).http.get(session)).status_code == 404
    assert not any(TOKENS[0].encode() in file.read_bytes() for file in tmp_path.glob("sessions.db*") if file.is_file())


async def test_a_mounted_app_uses_the_hosts_authentication_and_values(serve, scripted, chat_agent):
    def balance(account: Annotated[str, Host()]) -> str:
        """The balance."""
        return f"{account} holds 5"

    def authenticate(request):
        if (user := request.headers.get("X-User")) == "crash":
            raise RuntimeError("password=hunter2")
        return user and Caller(user, {"account": user.upper()})

    def mounted(app):
        host = FastAPI()
        host.mount("/agents", app)
        return host

    scripted.play(call("balance"), "Five.")
    server = await serve(
        chat_agent(plugins=[balance], approve=["balance"]), authenticate=authenticate, wrap=mounted, prefix="/agents"
    )
    assert (await server.http.get("/v1/models")).status_code == 401
    crashed = await server.complete(headers={"X-User": "crash"})
    assert (crashed.status_code, "hunter2" in crashed.text) == (500, False)
    answer = (await server.complete(headers={"X-User": "ann"})).json()
    approve = f"{server.url}/v1/sessions/{answer['kernel_app']['session']}/approve"
    assert approve in answer["choices"][0]["message"]["content"]
    named = {"call": answer["kernel_app"]["pending"][0]}
    assert (await server.http.post(approve, json=named, headers={"X-User": "bob"})).status_code == 404
    await server.http.post(approve + "?wait=true", json=named, headers={"X-User": "ann"})
    assert scripted.requests[1].last == "ANN holds 5"


async def test_too_much_input_is_a_413(serve, scripted, chat_agent):
    async def in_pieces():
        for _ in range(3):
            yield b" " * 500

    server = await serve(chat_agent(), limits=ServerLimits(body_bytes=1000, messages=2))
    for response, limit in [
        (await server.complete("x" * 1000), "1,000 bytes"),
        (await server.http.post("/v1/chat/completions", content=in_pieces()), "1,000 bytes"),
        (await server.complete(messages=[{"role": "user", "content": "Hi"}] * 3), "2 messages"),
    ]:
        assert response.status_code == 413
        assert limit in response.json()["error"]["message"]
    assert not scripted.requests


async def test_the_page_is_served_under_a_strict_policy(serve, chat_agent):
    server = await serve(chat_agent())
    for file in (Path(kernel_app.serve.__file__).parent / "page").iterdir():
        response = await server.http.get(f"/page/{file.name}")
        assert response.content == file.read_bytes()
        assert "innerHTML" not in response.text
    policy = (await server.http.get("/")).headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    assert (await server.http.get("/docs")).headers["Content-Security-Policy"] == policy
    assert (await server.http.get("/page/..%2Fapp.py")).json()["error"]["code"] == "not_found"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"tokens": ["short"]}, "at least 16"),
        ({"tokens": []}, "at least 16"),
        ({"tokens": TOKENS, "authenticate": print}, "not both"),
        ({"origins": ["*"]}, "an origin is"),
        ({"hosts": ["example.com:80"]}, "no port"),
    ],
)
def test_an_unsafe_or_mistaken_option_is_refused(chat_agent, options, complaint):
    with pytest.raises(ConfigError, match=complaint):
        create_app(Team(chat_agent()), **options)


def test_two_teams_of_one_name_are_refused(chat_agent):
    with pytest.raises(ConfigError, match='two teams are named "A"'):
        create_app([Team(chat_agent()), Team(chat_agent())])


def test_a_missing_extra_is_one_line_with_the_install_command(monkeypatch, command):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    for name in ("application", "listener"):
        monkeypatch.delitem(sys.modules, f"kernel_app.serve.{name}", raising=False)
    with pytest.raises(ConfigError, match=r"kernel-app\[serve\]"):
        create_app("office")
    result = command("serve", "office")
    assert (result.code, result.err.count("\n")) == (2, 1)
    assert "kernel-app[serve]" in result.err
