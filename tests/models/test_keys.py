"""A key goes only to the address that it was given with."""

import traceback

import pytest

from kernel_app import ModelAuthError, ModelError, OpenAIChatService
from kernel_app.testing import Reply, ScriptedServer

OWN = {"API_KEY": "sk-own", "ADMIN_KEY": "sk-own-admin", "ORG_ID": "org-own", "PROJECT_ID": "proj-own"}


@pytest.fixture(autouse=True)
def _environment(_own_environment, monkeypatch, scripted):
    scripted.respond(lambda request: "ok")
    for name, value in (OWN | {"CUSTOM_HEADERS": "X-Gateway: gate-own"}).items():
        monkeypatch.setenv(f"OPENAI_{name}", value)


def private(request):
    return {value for value in request.headers.values() if "own" in value or "Bearer" in value}


@pytest.mark.parametrize("home", [None, "http://127.0.0.1:1/v1", "{url}/other"])
async def test_another_server_gets_nothing_of_the_environments(scripted, ask, monkeypatch, api, home):
    if home:
        monkeypatch.setenv("OPENAI_BASE_URL", home.format(url=scripted.url))
    await ask(OpenAIChatService("m", scripted.url, api=api))
    assert private(scripted.requests[0]) == set()


@pytest.mark.parametrize("url", [None, "{url}/"])
@pytest.mark.parametrize(("key", "sent"), [(None, {"Bearer sk-own"}), ("", set()), ("given", {"Bearer given"})])
async def test_the_environments_own_server_gets_its_key_unless_one_is_given(scripted, ask, monkeypatch, url, key, sent):
    monkeypatch.setenv("OPENAI_BASE_URL", scripted.url)
    await ask(OpenAIChatService("m", url and url.format(url=scripted.url), key))
    assert private(scripted.requests[0]) == sent | {"org-own", "proj-own", "gate-own"}


async def test_a_server_that_wants_the_withheld_key_leads_to_the_rule(scripted, ask):
    scripted.play(Reply("Who are you?", status=401))
    with pytest.raises(ModelAuthError, match="goes only to OPENAI_BASE_URL") as failure:
        await ask(OpenAIChatService("m", scripted.url))
    assert failure.value.code == "no_key"


@pytest.mark.parametrize("headers", [{}, {"api-key": "b-own"}])
async def test_a_key_follows_a_redirect_only_within_its_origin(scripted, ask, headers):
    with ScriptedServer("ok") as other:
        scripted.play(*(Reply(status=307, headers={"Location": f"{it.url}/moved"}) for it in (scripted, other)))
        await ask(scripted.service(api_key="a-own", headers=headers))
    assert [private(it) for it in (scripted.requests[1], *other.requests)] == [
        {"Bearer a-own", *headers.values()},
        set(),
    ]


@pytest.mark.parametrize("blocking", [True, False])
async def test_a_function_gives_a_token_for_each_request(scripted, ask, blocking):
    tokens = iter(["first-token", "second-token"])

    async def fetch():
        return next(tokens)

    scripted.play("ok", Reply("second-token has expired", status=401))
    service = scripted.service(api_key=tokens.__next__ if blocking else fetch)
    await ask(service)
    with pytest.raises(ModelAuthError, match=r"\[hidden\] has expired"):
        await ask(service)
    with pytest.raises(ModelAuthError, match="the api_key function failed"):
        await ask(service)
    assert [it.headers["authorization"] for it in scripted.requests] == ["Bearer first-token", "Bearer second-token"]


ECHO = "x" * 470 + " query-secret-1 header-secret-2 query-secret-1 header-secret-2"


@pytest.mark.parametrize(
    "reply",
    [Reply(ECHO, status=400), Reply(body=f'data: {{"error": "{ECHO[400:]}"}}\n\n'), Reply(body=f"<p>{ECHO[400:]}")],
)
async def test_a_key_that_the_server_quotes_is_hidden(scripted, ask, api, reply):
    scripted.play(reply)
    url, headers = f"{scripted.url}?key=query-secret-1", {"Authorization": "Bearer header-secret-2"}
    with pytest.raises(ModelError, match="hidden") as failure:
        await ask(OpenAIChatService("m", url, api=api, headers=headers))
    told = "".join(traceback.format_exception(failure.value)) + failure.value.reason
    assert "query-s" not in told and "header-s" not in told
    assert scripted.requests[0].headers["authorization"] == "Bearer header-secret-2"


async def test_a_key_in_the_query_is_kept_out_of_the_logs(scripted, ask, caplog):
    scripted.respond(lambda request: Reply(status=404))
    with caplog.at_level("DEBUG"), pytest.raises(ModelError):
        await ask(OpenAIChatService("m", f"{scripted.url}?key=0123456789abcdef"))
    assert ("HTTP Response" in caplog.text, "0123456789abcdef" in caplog.text) == (True, False)
