import asyncio
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from kernel_app import ConfigError, Message, ModelError, ModelRequest, ToolSpec
from kernel_app_plugins.local import LocalChatService
from kernel_app_plugins.local.cache import cached

HELLO = [Message("user", "Hello")]


@pytest.fixture
def listener():
    """A loopback port that accepts connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server, f"http://127.0.0.1:{server.getsockname()[1]}"


async def test_the_runtime_enforces_what_is_asked_quietly_and_with_no_network(hub, listener, monkeypatch, capfd):
    cached("owner/tiny")
    capfd.readouterr()
    for name in ("HTTP_PROXY", "http_proxy", "HF_ENDPOINT"):
        monkeypatch.setenv(name, listener[1])
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    service = LocalChatService("owner/tiny", context=1024)
    colour = {"type": "object", "properties": {"colour": {"$ref": "#/$defs/c"}}, "required": ["colour"]}
    colour |= {"$defs": {"c": {"enum": ["red", "青"]}}, "additionalProperties": False}
    try:
        await asyncio.wait_for(asyncio.gather(service.prepare(), service.prepare()), 60)
        chosen = await asyncio.wait_for(service.complete(ModelRequest(HELLO, choices=['A "1"', "秘書"])), 60)
        shaped = await service.complete(ModelRequest(HELLO, schema=colour))
        called = await service.complete(ModelRequest(HELLO, [ToolSpec("P-Paint", "Paints.", colour)], "required"))
        with pytest.raises(ModelError, match="does not fit its context of 1024 tokens"):
            await service.complete(ModelRequest([Message("user", "long " * 300)]))
    finally:
        await service.aclose()
    assert chosen.text in ('A "1"', "秘書")
    assert json.loads(shaped.text)["colour"] in ("red", "青")
    assert (called.text, [call.name for call in called.calls]) == ("", ["P-Paint"])
    assert json.loads(called.calls[0].arguments)["colour"] in ("red", "青")
    assert capfd.readouterr() == ("", "")
    with pytest.raises(BlockingIOError):
        listener[0].accept()


async def test_the_runtime_allows_one_call_for_each_day_that_is_named(hub):
    cached("owner/tiny")
    service, day = LocalChatService("owner/tiny", context=2048), {"properties": {"on": {"type": "string"}}}
    tools = [ToolSpec("Look", "Looks.", {**day, "required": ["on"]}, days=["on"])]
    never_stop = {"logit_bias": [["<|im_end|>", -50]]}
    try:
        reply = await service.complete(ModelRequest([Message("user", "Monday or Friday?")], tools, settings=never_stop))
    finally:
        await service.aclose()
    assert {call.arguments.lower() for call in reply.calls} <= {'{"on": "monday"}', '{"on": "friday"}'}
    assert reply.calls and not reply.incomplete


async def test_cancelling_the_first_run_stops_its_download(hub, listener, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", listener[1])
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    loop = asyncio.get_running_loop()
    preparing = asyncio.create_task(LocalChatService("owner/tiny").prepare())
    connection, _ = await asyncio.wait_for(loop.sock_accept(listener[0]), 60)
    with connection:
        assert b"owner/tiny" in await loop.sock_recv(connection, 65536)
        preparing.cancel()
        assert await asyncio.wait_for(loop.sock_recv(connection, 65536), 5) == b""


async def test_an_unknown_repository_is_one_clear_line(hub, monkeypatch):
    class NotFound(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), NotFound) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        with pytest.raises(ConfigError, match=r'^embedded model "owner/typo": Hugging Face has no such repository.*$'):
            await LocalChatService("owner/typo").prepare()
        server.shutdown()


async def test_a_file_that_is_no_model_is_named(hub, tmp_path):
    (tmp_path / "broken.gguf").write_text("not a model")
    with pytest.raises(ModelError, match=r"cannot load .*broken\.gguf"):
        await LocalChatService("broken.gguf", base_dir=tmp_path).prepare()


async def test_a_missing_libgomp_says_what_to_install(monkeypatch, tmp_path):
    (tmp_path / "xllamacpp.py").write_text('raise ImportError("libgomp.so.1: cannot open shared object file")')
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ConfigError, match="apt install libgomp1"):
        await LocalChatService().prepare()


async def test_a_missing_extra_fails_only_on_use_and_gives_the_install_command(monkeypatch):
    monkeypatch.setattr("kernel_app_plugins.local.server.find_spec", lambda name: None)
    service = LocalChatService()
    with pytest.raises(ConfigError, match=r'pip install "kernel-app\[local\]"'):
        await service.prepare()


@pytest.mark.parametrize(("name", "complaint"), [("absent.gguf", "no model file"), ("llama", "OWNER/REPO")])
def test_a_bad_name_is_refused_at_once(name, complaint):
    with pytest.raises(ConfigError, match=complaint):
        LocalChatService(name)
