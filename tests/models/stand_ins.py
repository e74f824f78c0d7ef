"""Loopback servers that enforce what public reports say of each provider. None is the provider itself.

Each is a context manager with `url`, `respond(function)`, `faults`, and `model`, its mapping in a team file.
"""

import json
import re
from dataclasses import replace

from kernel_app.testing import Reply, ScriptedServer


class StandIn(ScriptedServer):
    """A client can learn some rules only by being refused. Breaking one is a fault until it has asked again rightly."""

    name = ""

    def __init__(self, *answers):
        self._unanswered = {}
        self.issued = {}
        """What must come back with each call, by its id."""
        super().__init__(*answers)

    @property
    def model(self):
        return {"name": self.name, "base_url": self.url, "api_key": "stand-in-key"}

    def service(self, **options):
        return super().service(self.name, **options)

    def rules(self, request):
        """Faults that no client need make."""
        return ()

    def refusals(self, request):
        """The provider's words for what it does not take."""
        return ()

    def deltas(self, reply, number):
        return list(reply.stream(number))

    def _faults_in(self, request):
        yield from super()._faults_in(request)
        yield from self.rules(request)

    def _answer(self, request):
        question = json.dumps([request.system, request.text, request.tools])
        with self._lock:
            if earlier := self._unanswered.pop(question, None):
                self.faults.remove(earlier)
            if refusal := next(iter(self.refusals(request)), None):
                self.requests.append(request)
                self.faults.append(refusal)
                self._unanswered[question] = refusal
                return Reply(refusal, status=400), 0
        reply, number = super()._answer(request)
        if reply.deltas is None and reply.status == 200:
            reply = replace(reply, deltas=self.deltas(reply, number))
        return reply, number


def replies_in(request):
    return [message for message in request.messages if message["role"] == "assistant"]


def calls_in(messages):
    return [call for message in messages for call in message.get("tool_calls", ())]


def started_calls(deltas):
    return [call for call in calls_in(deltas) if "id" in call]


def strangers(request, *known):
    """Fields of other providers."""
    fields = {name for it in (*request.messages, *calls_in(request.messages)) for name in it}
    usual = {"role", "content", "tool_calls", "tool_call_id", "id", "type", "function"}
    return [f"another provider's {name}" for name in fields - usual - set(known)]


class OpenAI(StandIn):
    """The newest models: they always reason, and take functions only on the Responses API."""

    name = "gpt-5.6-luna"

    @property
    def model(self):
        return super().model | {"api": "responses"}

    def refusals(self, request):
        if request.api == "chat" and request.tools:
            yield (
                f"Function tools with reasoning_effort are not supported for {self.name} in /v1/chat/completions. "
                "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
            )
        if "temperature" in request.body:
            yield "Unsupported parameter: 'temperature' is not supported with this model."

    def rules(self, request):
        body, sealed = request.body, None
        if request.api == "chat":
            return
        if body.get("store") is not False or "reasoning.encrypted_content" not in body.get("include", ()):
            yield "the conversation is stored, or its reasoning is not asked for"
        if "stream_options" in body or body.get("max_output_tokens", 16) < 16:
            yield "a parameter that this API does not take"
        if any(tool.get("strict") is not False for tool in body.get("tools", ())):
            yield "a function that is strict by default"
        for item, following in zip(body["input"], [*body["input"][1:], {}], strict=True):
            if item.get("type") == "reasoning":
                sealed = item.get("encrypted_content")
                if sealed != "sealed_" + item["id"].split("_")[1] or "summary" not in item:
                    yield "reasoning that cannot be verified"
                if "id" not in following:
                    yield "reasoning without the item that followed it"
            elif item.get("type") == "function_call":
                if not re.fullmatch(r"[\w-]{1,64}", item["call_id"]):
                    yield "a call id that is too long or has odd characters"
                if self.issued.get(item["call_id"], sealed) != sealed:
                    yield "a call without the reasoning that came before it"
            elif item.get("role") != "assistant":
                sealed = None
            if "id" in item and not sealed:
                yield "an item's id without its reasoning"

    def deltas(self, reply, number):
        deltas = super().deltas(replace(reply, reasoning=reply.reasoning or "Let me see."), number)
        self.issued |= {call["id"]: f"sealed_{number}" for call in started_calls(deltas)}
        return deltas


class DeepSeek(StandIn):
    """Thinking mode: reasoning comes back with every call, and nothing can force a call or a schema."""

    name = "deepseek-v4-flash"

    def refusals(self, request):
        if request.body.get("tool_choice") == "required":
            yield "Thinking mode does not support this tool_choice"
        if request.body.get("response_format", {}).get("type") == "json_schema":
            yield "This response_format type is unavailable now"
        if any("reasoning_content" not in it for it in replies_in(request) if "tool_calls" in it):
            yield "The `reasoning_content` in the thinking mode must be passed back to the API."

    def rules(self, request):
        yield from strangers(request, "reasoning_content")
        for message in replies_in(request):
            thought = message.get("reasoning_content", "").strip()
            if any(self.issued.get(call["id"], "") != thought for call in calls_in([message])):
                yield "a call came back without its own reasoning"

    def call_id(self, number, index):
        return f"call_{index:02}_deepseek{number}"

    def thought(self, number):
        return f"Thought {number}." if number % 2 else ""  # It often thinks nothing, and wants that back too.

    def deltas(self, reply, number):
        thought = reply.reasoning or self.thought(number)
        deltas = super().deltas(replace(reply, reasoning=""), number)
        for call in started_calls(deltas):
            call["id"] = self.call_id(number, call["index"])
            self.issued[call["id"]] = thought
        return [{"reasoning_content": thought[:3]}, {"reasoning_content": thought[3:]}, *deltas]


class Kimi(DeepSeek):
    """As DeepSeek, but empty reasoning counts as none, the temperature is fixed, and its call ids are odd."""

    name = "kimi-k2.5"

    def refusals(self, request):
        if request.body.get("tool_choice") == "required":
            yield "tool_choice 'required' is incompatible with thinking enabled"
        if request.body.get("temperature", 1) != 1:
            yield "invalid temperature: only 1 is allowed for this model"
        if any(not it.get("reasoning_content") for it in replies_in(request) if "tool_calls" in it):
            yield "thinking is enabled but reasoning_content is missing in assistant tool call message at index 2"

    def call_id(self, number, index):
        return f"functions.call:{number}{index}"

    def thought(self, number):
        return f"Thought {number}."


class Gemini(StandIn):
    """Gemini 3's compatible endpoint signs the first call of a reply, and checks those of the current turn."""

    name = "gemini-3-flash-preview"
    placeholder = "skip_thought_signature_validator"

    @staticmethod
    def signature(call):
        return call.get("extra_content", {}).get("google", {}).get("thought_signature")

    def refusals(self, request):
        asked = max(place for place, it in enumerate(request.messages) if it["role"] == "user")
        if any(not self.signature(it["tool_calls"][0]) for it in request.messages[asked:] if "tool_calls" in it):
            yield "Function call is missing a thought_signature in functionCall parts."

    def rules(self, request):
        yield from strangers(request, "extra_content")
        for call in calls_in(request.messages):
            own = self.issued.get(call["id"])
            if self.signature(call) not in ([own] if own else [None, self.placeholder]):
                yield "a call came back without its own signature"

    def deltas(self, reply, number):
        calls = [it | {"id": f"function-call-{number}-{n}"} for n, it in enumerate(reply.tool_calls(number))]
        for first in calls[:1]:
            self.issued[first["id"]] = f"signed-{number}"
            first["extra_content"] = {"google": {"thought_signature": f"signed-{number}"}}
        return [*super().deltas(Reply(reply.text), number), *({"tool_calls": [call]} for call in calls)]


class Mistral(StandIn):
    """Call ids are nine letters or digits, and a field that it does not know is refused."""

    name = "mistral-large-latest"

    def refusals(self, request):
        if "stream_options" in request.body:
            yield "[{'loc': ['body', 'stream_options'], 'msg': 'Extra inputs are not permitted'}]"
        for call in calls_in(request.messages):
            if not re.fullmatch("[A-Za-z0-9]{9}", call["id"]):
                yield f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9."

    def rules(self, request):
        return strangers(request)

    def deltas(self, reply, number):
        calls = [it | {"id": f"M{number:06}{n:02}", "index": n} for n, it in enumerate(reply.tool_calls(number))]
        return [*super().deltas(Reply(reply.text), number), {"tool_calls": calls}]


STAND_INS = [OpenAI, DeepSeek, Kimi, Gemini, Mistral]
