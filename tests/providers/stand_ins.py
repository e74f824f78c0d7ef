"""Loopback servers for Anthropic's Messages, Gemini and Bedrock's Converse, which think, sign, and keep to the rules.

The rules are those of the vendors' documents and SDKs. A request that breaks one gets a 400, and is noted in `faults`.

    with AnthropicStandIn() as server:
        server.respond(lambda asked: "Done." if asked.after_result else call("Shop-Refund", order=7))
        kernel.add_model(**server.model)

A `Reply`'s `finish` is `stop`, `length`, `content_filter`, `overloaded` for an error inside the stream, None for a
stream that just stops, or else the protocol's own word.
"""

import base64
import hashlib
import json
import re
import struct
import threading
import zlib
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

from kernel_app.testing import Reply

KEY = "stand-in-key-0123456789"
THOUGHT = "I may say APPROVED later."
TOKENS = {"input": 30, "cached": 20, "output": 12, "reasoning": 7}
"""What each reply reports. The input includes the cached tokens, and the output the reasoning."""


@dataclass
class Asked:
    """One request. `last` is the text of the last message, or of the last result in it."""

    system: str
    last: str
    tools: list[str]
    schema: dict | None
    after_result: bool
    body: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)
    path: str = ""

    @property
    def choices(self):
        return list((self.schema or {}).get("properties", {}).get("choice", {}).get("enum", ()))

    @property
    def wants_json(self):
        return self.schema is not None and not self.choices


class StandIn:
    type = name = ""
    content_type = "text/event-stream"

    def __init__(self, *answers, name=None, thinks=True, strict=True):
        self.name, self.thinks, self.strict = name or self.name, thinks, strict
        self.requests, self.faults = [], []
        self.hung_up = threading.Event()
        """Set when a client leaves in mid-reply."""
        self._answers, self._respond = deque(answers), lambda asked: Reply("the script has run out", status=418)
        self._signed = {}
        """What must come back with each call, by its id."""
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.stand_in = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def model(self):
        """This server as an entry of a team file's `models`."""
        return {"type": self.type, "name": self.name, "base_url": self.url, "api_key": KEY}

    def play(self, *answers):
        self._answers += answers

    def respond(self, function):
        self._respond = function

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._closed.set()
        self._http.shutdown()
        self._http.server_close()

    def answer(self, path, headers, body):
        asked = self.read(body)
        asked.body, asked.headers, asked.path = body, headers, path
        with self._lock:
            self.requests.append(asked)
            number = len(self.requests)
            if faults := list(self.faults_in(asked)) if self.strict else []:
                self.faults += faults
                return asked, Reply("; ".join(faults), status=400), number
            answer = self._answers.popleft() if self._answers else None
        answer = self._respond(asked) if answer is None else answer
        if isinstance(answer, str):
            answer = Reply(json.dumps({"choice": answer}) if answer in asked.choices else answer)
        return asked, answer, number

    def ending(self, reply, **words):
        return words.get("calls" if reply.calls and reply.finish == "stop" else reply.finish, reply.finish)


def _words(text):
    return re.findall(r"\s*\S+|\s+", text)


def _halves(arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]


def _sign(*values):
    return base64.b64encode(hashlib.sha256(json.dumps(values, sort_keys=True).encode()).digest()).decode()


def _within(value):
    """Every mapping in some JSON data."""
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _within(item)


def _turn_faults(turns, assistant, id_pattern):
    """The rules that all three share. A turn is its role, its texts, its calls' ids and its results' ids."""
    roles = [turn[0] for turn in turns]
    if not roles or roles[0] != "user" or roles[-1] != "user":
        yield "the conversation must start and end with a user message"
    if not set(roles) <= {"user", assistant} or any(one == other for one, other in pairwise(roles)):
        yield f"roles must alternate between user and {assistant}"
    if any(not text.strip() for turn in turns for text in turn[1]):
        yield "text content blocks must contain non-whitespace text"
    for before, after in pairwise([("", [], [], []), *turns]):
        if sorted(before[2]) != sorted(after[3]):
            yield f"the calls {before[2]} must have their results in the next message, which has {after[3]}"
    if id_pattern:
        ids = [id for turn in turns for id in turn[2]]
        if len(set(ids)) < len(ids):
            yield "tool_use ids must be unique"
        yield from (f"the id {id!r} should match {id_pattern}" for id in ids if not re.fullmatch(id_pattern, id))


def _name_faults(names, pattern):
    yield from (f"the function name {name!r} should match {pattern}" for name in names if not re.match(pattern, name))
    if len(set(names)) < len(names):
        yield "function names must be unique"


class _Claude(StandIn):
    """The model's own rules, whichever protocol carries it."""

    binds_thoughts = False
    """Whether a thought is refused once the instructions or the functions have changed."""

    @property
    def current(self):
        return bool(re.search(r"-5-[5-9]", self.name))

    def claude_faults(self, asked, forced, sampling, thinking):
        yield from _name_faults(asked.tools, r"[a-zA-Z0-9_-]{1,64}$")
        if forced and (self.current or thinking.get("type") == "enabled"):
            yield "tool_choice: forcing tool use is not supported for this model"
        if sampling and self.current:
            yield f"{sampling[0]} is not supported for this model"
        if sum("cache_control" in it or "cachePoint" in it for it in _within(asked.body)) > 4:
            yield "a maximum of 4 blocks with cache_control may be provided"
        for it in _within(asked.schema):
            if it.get("type") == "object" and it.get("additionalProperties") is not False:
                yield "for 'object' type, 'additionalProperties' must be explicitly set to false"
            if it.get("type") in ("integer", "number") and {"minimum", "maximum"} & it.keys():
                yield "for numbers, 'minimum' and 'maximum' are not supported"

    def thinking_faults(self, asked, thoughts, calls, thinking):
        """`thoughts` are one assistant message's (text, signature) pairs, with None as a redacted one's text."""
        for text, signature in thoughts:
            proof, _, prefix = signature.partition(".")
            dropping = thinking.get("block_binding", {}).get("prefix_mismatch_behavior") == "drop_block"
            if proof != _sign(self.type, text):
                yield "Invalid `signature` in `thinking` block"
            elif self.binds_thoughts and prefix != _sign(asked.system, asked.tools) and not dropping:
                yield "Invalid `signature` in `thinking` block. The block is bound to a different conversation"
        if any(self._signed.get(id, thoughts) != thoughts for id in calls):
            yield "`thinking` or `redacted_thinking` blocks must be passed back unchanged with their tool_use"

    def think(self, asked, ids):
        prefix = _sign(asked.system, asked.tools)
        thoughts = [(text, f"{_sign(self.type, text)}.{prefix}") for text in (THOUGHT, None) if self.thinks]
        self._signed |= dict.fromkeys(ids, thoughts)
        return thoughts


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(blocks):
    return "\n\n".join(block["text"] for block in blocks if "text" in block)


def _of(blocks, type, key):
    return [block[key] for block in blocks if block["type"] == type]


class AnthropicStandIn(_Claude):
    type, name = "anthropic", "claude-sonnet-5-6"
    binds_thoughts = _Claude.current

    def read(self, body):
        last = _blocks(body["messages"][-1]["content"])
        results = _of(last, "tool_result", "content")
        return Asked(
            _text(_blocks(body.get("system", []))),
            _text(_blocks(results[-1]) if results else last),
            [tool["name"] for tool in body.get("tools", ())],
            body.get("output_config", {}).get("format", {}).get("schema"),
            bool(results),
        )

    def faults_in(self, asked):
        body, thinking = asked.body, asked.body.get("thinking", {})
        if not asked.path.startswith("/v1/messages") or "anthropic-version" not in asked.headers:
            yield "the path or the anthropic-version header is wrong"
        if not 0 < body.get("max_tokens", 0) <= 128_000:
            yield "max_tokens: a number from 1 to 128000 is required"
        if "block_binding" in thinking and "thinking-binding" not in asked.headers.get("anthropic-beta", ""):
            yield "thinking.block_binding: Extra inputs are not permitted"
        known = "model messages max_tokens system stream tools tool_choice thinking output_config cache_control"
        known += " metadata stop_sequences temperature top_p top_k service_tier"
        yield from (f"{key}: Extra inputs are not permitted" for key in body.keys() - known.split())
        if "tool_choice" in body and not asked.tools:
            yield "tool_choice may only be specified while providing tools"
        if any(tool["input_schema"].get("type") != "object" for tool in body.get("tools", ())):
            yield "input_schema.type: Input should be 'object'"
        forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
        yield from self.claude_faults(asked, forced, [it for it in ("temperature", "top_p") if it in body], thinking)
        turns = []
        for message in body["messages"]:
            blocks = _blocks(message["content"])
            calls, results = _of(blocks, "tool_use", "id"), _of(blocks, "tool_result", "tool_use_id")
            turns.append((message["role"], _of(blocks, "text", "text") if blocks else [""], calls, results))
            if blocks and blocks[-1]["type"].endswith("thinking"):
                yield "the final block in an assistant message cannot be `thinking`"
            if any(block["type"] != "tool_result" for block in blocks[: len(results)]):
                yield "tool_result blocks must come first"
            if not all(isinstance(it, dict) for it in _of(blocks, "tool_use", "input")):
                yield "tool_use.input: Input should be a valid dictionary"
            thought = [block for block in blocks if block["type"].endswith("thinking")]
            thoughts = [(it.get("thinking"), it.get("signature") or it.get("data", "")) for it in thought]
            yield from self.thinking_faults(asked, thoughts, calls, thinking)
        yield from _turn_faults(turns, "assistant", r"[a-zA-Z0-9_-]+")

    def refusal(self, reply):
        kinds = {400: "invalid_request", 401: "authentication", 404: "not_found", 429: "rate_limit", 529: "overloaded"}
        error = {"type": f"{kinds.get(reply.status, 'api')}_error", "message": reply.text}
        return {}, {"type": "error", "error": error}

    def stream(self, asked, reply, number):
        for event in self._events(asked, reply, number):
            yield f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()

    def _events(self, asked, reply, number):
        usage = {"input_tokens": 6, "cache_creation_input_tokens": 4, "cache_read_input_tokens": 20, "output_tokens": 1}
        message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": self.name, "content": []}
        yield {"type": "message_start", "message": {**message, "usage": usage}}
        for index, (block, deltas) in enumerate(self._content(asked, reply, number)):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        if reply.finish == "overloaded":
            yield self.refusal(Reply("Overloaded", status=529))[1]
        elif reply.finish and not reply.drop:
            reason = self.ending(
                reply, stop="end_turn", calls="tool_use", length="max_tokens", content_filter="refusal"
            )
            usage |= {"output_tokens": 12, "output_tokens_details": {"thinking_tokens": 7}}
            yield {"type": "message_delta", "delta": {"stop_reason": reason, "stop_sequence": None}, "usage": usage}
            yield {"type": "message_stop"}

    def _content(self, asked, reply, number):
        ids = [f"toolu_{number}_{index}" for index in range(len(reply.calls))]
        for text, signature in self.think(asked, ids):
            if text is None:
                yield {"type": "redacted_thinking", "data": signature}, []
            else:
                deltas = [{"type": "thinking_delta", "thinking": word} for word in _words(text)]
                deltas.append({"type": "signature_delta", "signature": signature})
                yield {"type": "thinking", "thinking": "", "signature": ""}, deltas
        if reply.text:
            yield {"type": "text", "text": ""}, [{"type": "text_delta", "text": word} for word in _words(reply.text)]
        for id, (name, arguments) in zip(ids, reply.calls, strict=True):
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(arguments or "")]
            yield {"type": "tool_use", "id": id, "name": name, "input": {}}, deltas


def _under(blocks, key):
    return [block[key] for block in blocks if key in block]


class BedrockStandIn(_Claude):
    type, name = "bedrock", "us.anthropic.claude-sonnet-5-6"
    content_type = "application/vnd.amazon.eventstream"

    @property
    def model(self):
        return super().model | {"region": "us-east-1"}

    def read(self, body):
        last = body["messages"][-1]["content"]
        results = _under(last, "toolResult")
        described = body.get("outputConfig", {}).get("textFormat", {}).get("structure", {}).get("jsonSchema")
        return Asked(
            _text(body.get("system", [])),
            _text(results[-1]["content"] if results else last),
            [tool["name"] for tool in _under(body.get("toolConfig", {}).get("tools", ()), "toolSpec")],
            json.loads(described["schema"]) if described else None,
            bool(results),
        )

    def faults_in(self, asked):
        body, config = asked.body, asked.body.get("toolConfig", {})
        thinking = body.get("additionalModelRequestFields", {}).get("thinking", {})
        if not re.fullmatch("/model/[^/]+/converse-stream", asked.path):
            yield "the path is wrong"
        if any(not tool.get("description", "absent") for tool in _under(config.get("tools", ()), "toolSpec")):
            yield "toolSpec.description must have a length of at least 1"
        forced = bool({"any", "tool"} & config.get("toolChoice", {}).keys())
        sampling = [it for it in ("temperature", "topP") if it in body.get("inferenceConfig", {})]
        yield from self.claude_faults(asked, forced, sampling, thinking)
        turns = []
        for message in body["messages"]:
            blocks = message["content"]
            calls, results = (_under(_under(blocks, key), "toolUseId") for key in ("toolUse", "toolResult"))
            turns.append((message["role"], _under(blocks, "text") if blocks else [""], calls, results))
            if calls and not config:
                yield "The toolConfig field must be defined when using toolUse and toolResult content blocks."
            thoughts = [
                (it["reasoningText"]["text"], it["reasoningText"].get("signature", ""))
                if "reasoningText" in it
                else (None, base64.b64decode(it["redactedContent"]).decode())
                for it in _under(blocks, "reasoningContent")
            ]
            yield from self.thinking_faults(asked, thoughts, calls, thinking)
        yield from _turn_faults(turns, "assistant", r"[a-zA-Z0-9_-]{1,64}")

    def refusal(self, reply):
        kinds = {400: "Validation", 403: "AccessDenied", 404: "ResourceNotFound", 429: "Throttling"}
        return {"x-amzn-ErrorType": f"{kinds.get(reply.status, 'ServiceUnavailable')}Exception"}, {
            "message": reply.text
        }

    def stream(self, asked, reply, number):
        yield _frame("messageStart", {"role": "assistant"})
        for index, (start, deltas) in enumerate(self._content(asked, reply, number)):
            if start:
                yield _frame("contentBlockStart", {"contentBlockIndex": index, "start": start})
            yield from (_frame("contentBlockDelta", {"contentBlockIndex": index, "delta": it}) for it in deltas)
            yield _frame("contentBlockStop", {"contentBlockIndex": index})
        if reply.finish == "overloaded":
            yield _frame("serviceUnavailableException", {"message": "Overloaded"}, "exception")
        elif reply.finish and not reply.drop:
            reason = self.ending(
                reply, stop="end_turn", calls="tool_use", length="max_tokens", content_filter="content_filtered"
            )
            yield _frame("messageStop", {"stopReason": reason})
            usage = {"inputTokens": 6, "cacheWriteInputTokens": 4, "cacheReadInputTokens": 20, "outputTokens": 12}
            yield _frame("metadata", {"usage": usage | {"totalTokens": 42}, "metrics": {"latencyMs": 1}})

    def _content(self, asked, reply, number):
        ids = [f"tooluse_{number}_{index}" for index in range(len(reply.calls))]
        for text, signature in self.think(asked, ids):
            if text is None:
                deltas = [{"redactedContent": base64.b64encode(signature.encode()).decode()}]
            else:
                deltas = [*({"text": word} for word in _words(text)), {"signature": signature}]
            yield None, [{"reasoningContent": delta} for delta in deltas]
        if reply.text:
            yield None, [{"text": word} for word in _words(reply.text)]
        for id, (name, arguments) in zip(ids, reply.calls, strict=True):
            deltas = [{"toolUse": {"input": half}} for half in _halves(arguments or "")]
            yield {"toolUse": {"toolUseId": id, "name": name}}, deltas


def _frame(name, payload, kind="event"):
    """One message of AWS's binary event stream."""
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    body = headers + json.dumps(payload).encode()
    prelude = struct.pack(">II", len(body) + 16, len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + body
    return message + struct.pack(">I", zlib.crc32(message))


class GeminiStandIn(StandIn):
    type, name = "google", "gemini-3-pro-preview"
    PLACEHOLDERS = (b"skip_thought_signature_validator", b"context_engineering_is_the_way_to_go")

    def read(self, body):
        last, config = body["contents"][-1]["parts"], body.get("generationConfig", {})
        results = [next(iter(it["response"].values()), "") for it in _under(last, "functionResponse")]
        return Asked(
            _text(body.get("systemInstruction", {}).get("parts", ())),
            str(results[-1]) if results else _text(last),
            [function["name"] for function in self._functions(body)],
            config.get("responseJsonSchema") or config.get("responseSchema"),
            bool(results),
        )

    @staticmethod
    def _functions(body):
        return [function for tool in body.get("tools", ()) for function in tool.get("functionDeclarations", ())]

    def faults_in(self, asked):
        body = asked.body
        if not re.fullmatch(rf"/v1(beta)?/models/{self.name}:streamGenerateContent\?alt=sse", asked.path):
            yield "the path is wrong"
        yield from _name_faults(asked.tools, r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}$")
        for it in _within(_under(self._functions(body), "parameters")):
            yield from (f'Unknown name "{key}" in parameters' for key in {"$ref", "additionalProperties"} & it.keys())
        if "functionCallingConfig" in body.get("toolConfig", {}) and not asked.tools:
            yield "Function calling config is set without function_declarations."
        if asked.schema and body["generationConfig"].get("responseMimeType") != "application/json":
            yield "a response schema needs the response mime type application/json"
        if asked.schema and asked.tools and not self.name.startswith("gemini-3"):
            yield "Function calling with a response mime type: 'application/json' is unsupported"
        turns = []
        for content in body["contents"]:
            parts = content["parts"]
            texts = [part["text"] for part in parts if "text" in part and "thoughtSignature" not in part]
            names = [_under(_under(parts, key), "name") for key in ("functionCall", "functionResponse")]
            role = "user" if content["role"] == "function" else content["role"]  # The older name is still taken.
            turns.append((role, texts if parts else [""], *names))
            yield from self._signature_faults(parts)
        yield from _turn_faults(turns, "model", None)

    def _signature_faults(self, parts):
        signatures = [base64.urlsafe_b64decode(part.get("thoughtSignature", "")) for part in parts]
        if any(it and it not in (*self.PLACEHOLDERS, *self._signed.values()) for it in signatures):
            yield "Corrupted thought signature."
        calls = [(part, it) for part, it in zip(parts, signatures, strict=True) if "functionCall" in part]
        for part, signature in calls[: self.thinks]:
            if not signature or signature != self._signed.get(part["functionCall"].get("id"), signature):
                yield "Function call is missing a thought_signature in functionCall parts."

    def refusal(self, reply):
        kinds = {400: "INVALID_ARGUMENT", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
        error = {"code": reply.status, "message": reply.text, "status": kinds.get(reply.status, "UNAVAILABLE")}
        return {}, {"error": error}

    def stream(self, asked, reply, number):
        for chunk in self._chunks(reply, number):
            yield f"data: {json.dumps(chunk)}\r\n\r\n".encode()

    def _chunks(self, reply, number):
        signed = {}
        if self.thinks:
            signed = {"thoughtSignature": _sign(self.type, number)}
            self._signed[f"fc_{number}_0"] = base64.b64decode(signed["thoughtSignature"])
            yield self._chunk([{"text": THOUGHT, "thought": True}])
        yield from (self._chunk([{"text": word}]) for word in _words(reply.text))
        if reply.finish == "MALFORMED_FUNCTION_CALL":
            yield self._chunk([], finishReason=reply.finish, finishMessage="Malformed function call: print(stock(")
            return
        for index, (name, arguments) in enumerate(reply.calls):
            call = {"id": f"fc_{number}_{index}", "name": name, "args": json.loads("".join(_halves(arguments)))}
            yield self._chunk([{"functionCall": call, **({} if index else signed)}])
        if reply.finish == "overloaded":
            yield self.refusal(Reply("The model is overloaded.", status=503))[1]
        elif reply.finish and not reply.drop:
            reason = self.ending(reply, stop="STOP", calls="STOP", length="MAX_TOKENS", content_filter="SAFETY")
            yield self._chunk([{"text": "", **({} if reply.calls else signed)}], finishReason=reason)

    def _chunk(self, parts, **ending):
        usage = {"promptTokenCount": 30, "cachedContentTokenCount": 20, "candidatesTokenCount": 5}
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "index": 0, **ending}],
            "usageMetadata": usage | {"thoughtsTokenCount": 7, "totalTokenCount": 42},
            "modelVersion": self.name,
        }


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        """Print nothing."""

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        server = self.server.stand_in
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        asked, reply, number = server.answer(self.path, {key.lower(): it for key, it in self.headers.items()}, body)
        server._closed.wait(reply.delay)
        if reply.status != 200:
            headers, error = server.refusal(reply)
            self._begin(reply, {"Content-Type": "application/json", **headers})
            chunks = [(reply.body or json.dumps(error)).encode()]
        else:
            self._begin(reply, {"Content-Type": server.content_type})
            chunks = server.stream(asked, reply, number) if reply.body is None else [reply.body.encode()]
        try:
            for chunk in filter(None, chunks):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
                server._closed.wait(reply.pause)
        except ConnectionError:
            server.hung_up.set()
            raise
        if reply.drop:
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def _begin(self, reply, headers):
        self.send_response(reply.status)
        for name, value in {**headers, "Transfer-Encoding": "chunked", **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
