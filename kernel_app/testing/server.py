"""A model server on loopback that answers from a script."""

from __future__ import annotations

import json
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import TYPE_CHECKING, Any, Self

from kernel_app.testing.responses import ResponseWriter
from kernel_app.testing.script import Reply, Request
from kernel_app.testing.strict import faults_in, faults_in_responses

if TYPE_CHECKING:
    from kernel_app.sk.openai_service import OpenAIChatService

Answer = Reply | str
_USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}


class ScriptedServer:
    """Speaks chat completions and the Responses API. Every reply reports 10 input and 5 output tokens.

    While `strict`, a request that a real server might refuse gets a 400 and is noted in `faults`.
    """

    def __init__(self, *answers: Answer, strict: bool = True) -> None:
        self.strict = strict
        self.requests: list[Request] = []
        self.faults: list[str] = []
        self._answers = deque(answers)
        self._respond: Callable[[Request], Answer] | None = None
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.script = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def play(self, *answers: Answer) -> None:
        """Add answers, to be given in order."""
        self._answers += answers

    def respond(self, function: Callable[[Request], Answer]) -> Callable[[Request], Answer]:
        """Have `function` answer each request for which no listed answer is left. It can be a decorator."""
        self._respond = function
        return function

    def service(self, name: str = "scripted", **options: Any) -> OpenAIChatService:
        """A service that talks to this server, and does not retry."""
        from kernel_app.sk.openai_service import OpenAIChatService

        return OpenAIChatService(name, self.url, **{"api_key": "scripted-key", "max_retries": 0, **options})

    def close(self) -> None:
        """Stop the server. Leaving its `with` block does this."""
        self._closed.set()
        self._http.shutdown()
        self._http.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _faults_in(self, request: Request) -> Iterable[str]:
        yield from faults_in(request.chat_body)
        if request.api == "responses":
            yield from faults_in_responses(request.body)

    def _answer(self, request: Request) -> tuple[Reply, int]:
        with self._lock:
            self.requests.append(request)
            number = len(self.requests)
            if faults := list(self._faults_in(request)) if self.strict else []:
                self.faults += faults
                return Reply("; ".join(faults), status=400), number
            answer = self._answers.popleft() if self._answers else None
        if answer is None:
            answer = self._responded(request) if self._respond else Reply("the script has run out", status=418)
        return Reply(answer) if isinstance(answer, str) else answer, number

    def _responded(self, request: Request) -> Answer:
        """The function runs in the server's thread, where a failed `assert` would only drop the connection."""
        try:
            if not isinstance(answer := self._respond and self._respond(request), Reply | str):
                raise TypeError(f"it must return text or a Reply, not {type(answer).__name__}")
        except Exception as error:
            return Reply(f"the script failed: {type(error).__name__}: {error}", status=418)
        return answer


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024
    script: ScriptedServer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with suppress(ConnectionError):  # A client may cancel.
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Print nothing."""

    def do_POST(self) -> None:
        size = int(self.headers["Content-Length"])
        if len(content := self.rfile.read(size)) < size:
            return
        api = "responses" if self.path.partition("?")[0].endswith("/responses") else "chat"
        request = Request(json.loads(content), {name.lower(): value for name, value in self.headers.items()}, api)
        reply, number = self.server.script._answer(request)
        self.server.script._closed.wait(reply.delay)
        if reply.body is not None or reply.status != 200:
            self._whole(reply, json.dumps({"error": {"message": reply.text}}) if reply.body is None else reply.body)
        elif request.body.get("stream"):
            self._stream(reply, number, request)
        elif api == "responses":
            self._whole(reply, json.dumps(ResponseWriter(number).whole(reply.stream(number), reply.finish)))
        else:
            message = {"role": "assistant", "content": reply.text, "tool_calls": reply.tool_calls(number) or None}
            message |= {"reasoning_content": reply.reasoning} if reply.reasoning else {}
            self._whole(reply, _completion([{"index": 0, "message": message, "finish_reason": reply.finish}], _USAGE))

    def _begin(self, reply: Reply, headers: dict[str, str]) -> None:
        self.send_response(reply.status)
        for name, value in {**headers, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _whole(self, reply: Reply, body: str) -> None:
        self._begin(reply, {"Content-Type": "application/json", "Content-Length": str(len(body.encode()))})
        self.wfile.write(body.encode())

    def _stream(self, reply: Reply, number: int, request: Request) -> None:
        self._begin(reply, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        writer = ResponseWriter(number) if request.api == "responses" else _ChunkWriter(request)
        self._send(writer.start())
        for delta in reply.stream(number):
            self._send(writer.write(delta))
            self.server.script._closed.wait(reply.pause)
        if reply.drop:
            self.server.script._closed.wait(0.05)  # A client may discard what it has not read when the drop comes.
            self.close_connection = True
            return
        self._send(writer.end(reply.finish))
        self.wfile.write(b"0\r\n\r\n")

    def _send(self, events: Iterable[str | dict[str, Any]]) -> None:
        for it in events:
            text = f"data: {it}" if isinstance(it, str) else f"event: {it['type']}\ndata: {json.dumps(it)}"
            line = f"{text}\n\n".encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(line), line))


class _ChunkWriter:
    """The events of a chat completion."""

    def __init__(self, request: Request) -> None:
        self._usage = "stream_options" in request.body

    def start(self) -> list[str]:
        return []

    def write(self, delta: Mapping[str, Any]) -> list[str]:
        return [_completion([{"index": 0, "delta": delta, "finish_reason": None}])]

    def end(self, finish: str | None) -> list[str]:
        usage = [_completion([], _USAGE)] if self._usage else []
        return [_completion([{"index": 0, "delta": {}, "finish_reason": finish}]), *usage, "[DONE]"]


def _completion(choices: list[dict[str, Any]], usage: dict[str, int] | None = None) -> str:
    return json.dumps({"id": "scripted", "created": 0, "model": "scripted", "choices": choices, "usage": usage})
