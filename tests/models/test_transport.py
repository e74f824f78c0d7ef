"""What HTTP has to offer between us and a model's server."""

import gzip
import ssl
import subprocess
import time
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from kernel_app import Message, ModelError, ModelRequest, OpenAIChatService, ToolSpec

WHOLE = b'{"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}'


@asynccontextmanager
async def answering(*responses, **options):
    """A server's address, and the requests that it has had."""
    requests, waiting = [], list(responses)

    async def handle(request):
        await request.read()
        requests.append(request)
        return waiting.pop(0) if waiting else web.Response(body=WHOLE)

    server = RawTestServer(handle)
    await server.start_server(**options)
    async with server:
        yield str(server.make_url("")), requests


def zipped(body, status=200):
    return web.Response(body=gzip.compress(body), status=status, headers={"Content-Encoding": "gzip"})


async def test_the_base_urls_query_goes_with_every_request_as_json(ask):
    async with answering() as (url, requests):
        await ask(OpenAIChatService("m", f"{url}/v1?api-version=2024-10-21&sig=a%2Bb%3D"))
    assert (requests[0].path, requests[0].content_type) == ("/v1/chat/completions", "application/json")
    assert dict(requests[0].query) == {"api-version": "2024-10-21", "sig": "a+b="}


async def test_compressed_replies_and_errors_are_read(ask):
    async with answering(zipped(WHOLE), zipped(b'{"error": {"message": "no such thing"}}', 404)) as (url, _):
        service = OpenAIChatService("m", url)
        assert (await ask(service)).text == "ok"
        with pytest.raises(ModelError, match="HTTP 404: no such thing"):
            await ask(service)


async def test_retry_after_is_waited_for(ask):
    async with answering(web.Response(status=429, headers={"Retry-After": "0.7"})) as (url, requests):
        started = time.monotonic()
        assert (await ask(OpenAIChatService("m", url))).text == "ok"
    assert (len(requests), time.monotonic() - started >= 0.7) == (2, True)


async def test_a_load_balancers_cookie_is_sent_back_on_the_same_connection(ask):
    async with answering(web.Response(body=WHOLE, headers={"Set-Cookie": "node=7; Path=/"})) as (url, requests):
        service = OpenAIChatService("m", url)
        for _ in range(2):
            await ask(service)
    assert (requests[1].cookies["node"], requests[0].protocol) == ("7", requests[1].protocol)


@pytest.mark.parametrize("variable", ["http_proxy", "ALL_PROXY"])
async def test_the_environments_proxy_is_used_except_for_loopback(ask, monkeypatch, variable):
    async with answering() as (proxy, proxied), answering() as (url, direct):
        monkeypatch.setenv("no_proxy", "other.invalid")
        monkeypatch.setenv("http_proxy", "")
        monkeypatch.setenv(variable, proxy.replace("//", "//ann:secret@"))
        await ask(OpenAIChatService("m", "http://models.invalid/v1", "key"))
        await ask(OpenAIChatService("m", url))
    [headers] = [it.headers for it in proxied]
    assert (headers["Host"], headers["Authorization"], len(direct)) == ("models.invalid", "Bearer key", 1)
    assert headers["Proxy-Authorization"] == "Basic YW5uOnNlY3JldA=="


async def test_a_message_is_encoded_once_and_changed_functions_are_sent_anew(scripted, api):
    scripted.respond(lambda request: "ok")
    service, first, tools = OpenAIChatService("m", scripted.url, api=api), Message("user", "one"), []
    forms = []
    for name in "ab":
        tools.append(ToolSpec(name, "", {"type": "object"}))
        await service.complete(ModelRequest([first], tools))
        forms += first.encoded.values()
    assert forms[0] is forms[1]
    assert [len(it.body["tools"]) for it in scripted.requests] == [1, 2]


async def test_a_certificate_is_refused_by_name_until_its_authority_is_trusted(ask, tmp_path, monkeypatch):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test -addext"
    subprocess.run([*make.split(), "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True, capture_output=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(tmp_path / "cert", tmp_path / "key")
    async with answering(ssl=context) as (url, _):
        with pytest.raises(ModelError, match=r"certificate is not trusted \(self.signed.*SSL_CERT_FILE"):
            await ask(OpenAIChatService("m", url, max_retries=0))
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        assert (await ask(OpenAIChatService("m", url))).text == "ok"
